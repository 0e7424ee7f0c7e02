"""A Python module that picks the config and the launch sizes by device and problem, and imports nothing."""

import ast
from collections.abc import Iterable
from typing import Any

from tunefleet.reports.templating import render
from tunefleet.reports.winners.entries import Define, Entry, ShippedLaunch, Size, Winners
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.languages import find_language


class _Code(str):
    """Text that `repr` leaves as it is."""

    def __repr__(self) -> str:
        return str(self)


class _FromProblem(ast.NodeTransformer):
    """Has each name read from the dict `p`, so that none can clash with one of the module's."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Subscript(ast.Name("p"), ast.Constant(node.id))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        return ast.Call(node.func, [self.visit(argument) for argument in node.args], [])


def python_module(winners: Winners) -> str:
    return render(
        "choose.py.txt",
        workload=ascii(winners.workload),
        problem=ascii(winners.in_order(winners.problem)),
        takes_device_by_name="device" not in winners.problem,
        counts_blocks=find_language(winners.language).counts_blocks,
        entries=[_entry(entry, winners) for entry in winners.entries],
    )


def _entry(entry: Entry, winners: Winners) -> dict[str, str]:
    """Return the code of each of an entry's fields."""
    arrays = {name: {"type": each.type, "shape": _sizes(each.shape)} for name, each in entry.arrays.items()}
    of_problem = {"defines": _defines(entry.defines), "launches": list(map(_launch, entry.launches)), "arrays": arrays}
    fields = {
        "devices": (entry.device, entry.device_class),
        "problem": dict(sorted(entry.problem.items())),
        "won": entry.won,
        "open": entry.open,
        "holds": _Code(f"lambda p: {' and '.join(f'({_code(each)})' for each in entry.holds) or True}"),
        "config": winners.in_order(entry.config),
        **{name: getattr(entry, name) for name in ("flags", "compiler", "sources", "link", "generated")},
        **{name: _Code(f"lambda p: {value!a}") for name, value in of_problem.items()},
    }
    return {name: ascii(value) for name, value in fields.items()}


def _code(expression: str) -> str:
    return ast.unparse(_FromProblem().visit(Expression(expression).tree))


def _size(size: Size) -> Any:
    return size if isinstance(size, int) else _Code(f"int({_code(size)})")


def _sizes(sizes: Iterable[Size]) -> list[Any]:
    return list(map(_size, sizes))


def _defines(defines: Iterable[Define]) -> dict[str, str]:
    return {each.name: _Code(f"str({_size(each.expression)})") if each.expression else each.text for each in defines}


def _launch(launch: ShippedLaunch) -> dict[str, Any]:
    return {
        "function": launch.function,
        "global": _sizes(launch.threads),
        "local": _sizes(launch.local),
        "shared_bytes": _size(launch.shared_bytes),
        "timed": launch.timed,
        "repeat": _size(launch.repeat),
        "values": {name: _Code(f"lambda p: {_code(text)}") for name, text in launch.values.items()},
        "swap": launch.swap,
        "defines": _defines(launch.defines),
        **launch.command,
    }
