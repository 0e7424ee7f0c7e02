"""Makes an entry: works out all of a workload's expressions for one config, but for the sizes that stay open."""

import ast
from collections.abc import Collection, Iterator
from typing import Any

from tunefleet.core.values import Problem
from tunefleet.reports.winners.c_expressions import Code, Translator, UntranslatableError
from tunefleet.reports.winners.entries import Define, Entry, ShippedArray, ShippedLaunch, Size
from tunefleet.search.expressions.evaluate import FAULTS, evaluate_node, free_names
from tunefleet.search.expressions.parse import Expression, Scope
from tunefleet.workloads.data_files import hashes_of_problem
from tunefleet.workloads.digests import digest
from tunefleet.workloads.model import Workload, expressions_in
from tunefleet.workloads.parts import Launch
from tunefleet.workloads.plan import Plan, macros_of
from tunefleet.workloads.templates import fill_placeholders, placeholders_in


def version_of(workload: Workload) -> str:
    """A winner has passed the sizes that the check lists, so those count too."""
    if not workload.edge_sizes:
        return workload.source_hash
    return digest([workload.source_hash, [{name: list(each[name]) for name in each} for each in workload.edge_sizes]])


def files_hash(workload: Workload, problem: Problem) -> str:
    """The data of this one problem has its own part, so that the rest can be compared where that data is absent."""
    data = hashes_of_problem(workload, problem)
    if not data:
        return version_of(workload)
    return f"{version_of(workload)}+{digest(data)}"


def entry_for(plan: Plan, device_class: str, open_sizes: Collection[str], won: bool) -> Entry:
    """If an expression in the open sizes has no C form, none is left open, so that all exports answer alike."""
    open_names = sorted(set(open_sizes) - _names_that_must_match(plan.instance.workload))
    try:
        return _Specialiser(plan, open_names).entry(device_class, won)
    except UntranslatableError:
        return _Specialiser(plan, []).entry(device_class, won)


def _names_that_must_match(workload: Workload) -> set[str]:
    """Return what texts and lists of values depend on. Those cannot be worked out again without the workload."""
    kernel = workload.kernel
    texts = [*kernel.flags, *kernel.sources, kernel.compiler, *workload.file_fills.values()]
    texts += [*(launch.function for launch in workload.launches), *(each.type for each in workload.arguments)]
    names = set(placeholders_in(texts))
    if kernel.generator:
        taken = workload.takes[kernel.generator]
        names.update(workload.problem if "**" in taken or not taken else taken)
    for expression in expressions_in([workload.space.parameters, [launch.defines for launch in workload.launches]]):
        names.update(expression.names)
    if any(launch.values for launch in workload.launches):
        names.add("i")  # In those values it counts the repeats.
    return set(Scope(derived=workload.derived).inputs(frozenset(names)))


class _Specialiser:
    def __init__(self, plan: Plan, open_names: list[str]) -> None:
        self._plan = plan
        self._instance = plan.instance
        self._workload = plan.instance.workload
        self._scope = plan.instance.scope.bind(plan.config)
        self._open = open_names
        self._holds: list[str] = []
        problem = plan.instance.problem
        variables = {name: Code(name, is_double=isinstance(problem[name], float)) for name in open_names}
        self._translator = Translator(variables)

    def entry(self, device_class: str, won: bool) -> Entry:
        plan = self._plan
        workload = self._workload
        for rule in [*workload.problem_constraints, *workload.space.conditions, *workload.space.requires]:
            if not self._is_fixed(rule.tree):
                self._holds.append(self._text(rule.tree))
        launches = [self._launch(launch) for launch in workload.launches if self._is_active(launch)]
        defines = [self._define(name, text) for name, text in plan.defines.items()]
        arrays = {name: self._array(name, array["type"]) for name, array in plan.arrays().items()}
        if workload.call_of:  # It knows only its own call's arrays, and a program needs nothing but the config.
            arrays, defines = {}, []
        return Entry(
            device_class=device_class,
            cache="cold" if self._instance.cold else "warm",
            problem=self._instance.problem,
            config=plan.config,
            files_hash=files_hash(workload, self._instance.problem),
            won=won,
            open=self._open,
            holds=list(dict.fromkeys(ast.unparse(ast.parse(text)) for text in self._holds)),
            launches=launches,
            defines=defines,
            flags=list(plan.flags),
            compiler=plan.compiler,
            sources=list(plan.sources),
            link=list(workload.kernel.link),
            generated=plan.generated,
            arrays=arrays,
        )

    def _is_active(self, launch: Launch) -> bool:
        """Another problem is served only if the same launches are."""
        if not launch.when:
            return True
        is_active = bool(launch.when.evaluate(self._scope))
        if not self._is_fixed(launch.when.tree):
            condition = self._text(launch.when.tree)
            self._holds.append(condition if is_active else f"not ({condition})")
        return is_active

    def _launch(self, launch: Launch) -> ShippedLaunch:
        if self._workload.command:
            (sized,) = self._plan.launches
            return ShippedLaunch(function=sized.function, command=sized.command)
        threads = list(map(self._size, launch.global_size))
        local = list(map(self._size, launch.local_size))
        if launch.grid:
            threads = [_product(self._size(blocks), block) for blocks, block in zip(launch.grid, local, strict=True)]
        shared_bytes = self._size(launch.shared_bytes, least=0) if launch.shared_bytes else 0
        if isinstance(shared_bytes, str):
            self._holds.append(f"({shared_bytes}) <= {self._instance.facts.local_mem_size}")
        repeat = self._size(launch.repeat, least=0) if launch.repeat else 1
        return ShippedLaunch(
            function=fill_placeholders(launch.function, self._scope),
            threads=threads,
            local=local,
            shared_bytes=shared_bytes,
            timed=not launch.is_untimed,
            repeat=repeat,
            values={name: self._in_each_repeat(value, repeat) for name, value in launch.values.items()},
            swap=list(launch.swap),
            defines=[Define(name=name, text=text) for name, text in macros_of(launch.defines, self._scope).items()],
        )

    def _in_each_repeat(self, value: Expression, repeat: Size) -> str:
        """One that is not plain arithmetic is listed for each repeat, which leaves no size open."""
        try:
            node = self._folded(value.tree, [*self._open, "i"])
            Translator(self._translator.variables | {"i": Code("i")}).code(node)
            return ast.unparse(node)
        except UntranslatableError:
            if self._open:
                raise
        listed = [value.evaluate(self._scope.bind({"i": number})) for number in range(int(repeat))]
        return Expression(f"{listed!r}[i]", value.where).text  # This refuses a list that no lookup could read.

    def _define(self, name: str, text: str) -> Define:
        expression = self._workload.kernel.defines.get(name)
        if not expression or self._is_fixed(expression.tree):
            return Define(name=name, text=text)
        if self._is_double(expression.tree):
            raise UntranslatableError
        return Define(name=name, expression=self._text(expression.tree))

    def _array(self, name: str, type_name: str) -> ShippedArray:
        argument = self._instance.arguments[name]
        shape = [self._size(extent, least=0 if argument.is_workspace else 1) for extent in argument.shape]
        inputs = {each for extent in argument.shape for each in self._workload.inputs_of(extent)}
        is_tuned = not inputs.isdisjoint(self._plan.config)
        return ShippedArray(type=type_name, shape=shape or list(self._plan.shapes[name]), depends_on_config=is_tuned)

    def _size(self, expression: Expression, least: int = 1) -> Size:
        if self._is_fixed(expression.tree):
            return int(expression.evaluate(self._scope))
        text = self._text(expression.tree)
        self._holds.append(f"({text}) >= {least}")
        if self._is_double(expression.tree):
            self._holds.append(f"({text}) == int({text})")
        return text

    def _is_fixed(self, node: ast.expr, open_names: Collection[str] | None = None) -> bool:
        return self._scope.inputs(free_names(node)).isdisjoint(self._open if open_names is None else open_names)

    def _is_double(self, node: ast.expr) -> bool:
        return self._translator.code(self._folded(node, self._open)).is_double

    def _text(self, node: ast.expr) -> str:
        """Python and C differ on a division by zero, so no problem that would have one is served."""
        folded = self._folded(node, self._open)
        self._translator.code(folded)
        self._holds += [f"({ast.unparse(divisor)}) != 0" for divisor in _divisors(folded) if free_names(divisor)]
        return ast.unparse(folded)

    def _folded(self, node: ast.expr, open_names: Collection[str]) -> ast.expr:
        def fold(part: ast.expr) -> ast.expr:
            return self._folded(part, open_names)

        if self._is_fixed(node, open_names):
            return ast.parse(repr(self._value(node)), mode="eval").body
        match node:
            case ast.Name(id=name):
                return node if name in open_names else fold(self._scope.derived[name].tree)
            case ast.IfExp() if self._is_fixed(node.test, open_names):  # The other branch need not have a value.
                return fold(node.body if self._value(node.test) else node.orelse)
            case ast.BoolOp(values=[first, *others]) if self._is_fixed(first, open_names):
                is_decided = bool(self._value(first)) == isinstance(node.op, ast.Or)
                rest = others[0] if len(others) == 1 else ast.BoolOp(node.op, others)
                return fold(first if is_decided else rest)
            case ast.IfExp():
                return ast.IfExp(fold(node.test), fold(node.body), fold(node.orelse))
            case ast.BoolOp():
                return ast.BoolOp(node.op, list(map(fold, node.values)))
            case ast.BinOp():
                return ast.BinOp(fold(node.left), node.op, fold(node.right))
            case ast.UnaryOp():
                return ast.UnaryOp(node.op, fold(node.operand))
            case ast.Compare():
                return ast.Compare(fold(node.left), node.ops, list(map(fold, node.comparators)))
            case ast.Call():
                return ast.Call(node.func, list(map(fold, node.args)), [])
            case ast.List() | ast.Tuple() | ast.Set():
                return ast.List(list(map(fold, node.elts)))
        raise UntranslatableError

    def _value(self, node: ast.expr) -> Any:
        try:
            return evaluate_node(node, self._scope)
        except FAULTS:
            raise UntranslatableError from None


def _divisors(node: ast.expr) -> Iterator[ast.expr]:
    """Yield the innermost first."""
    for part in reversed(list(ast.walk(node))):
        match part:
            case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod(), right=divisor):
                yield divisor
            case ast.Call(func=ast.Name(id="ceil_div" | "round_up"), args=[_, divisor]):
                yield divisor


def _product(blocks: Size, threads: Size) -> Size:
    if isinstance(blocks, int) and isinstance(threads, int):
        return blocks * threads
    return f"({blocks}) * ({threads})"
