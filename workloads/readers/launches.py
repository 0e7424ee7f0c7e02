"""Turns the `[launch]` tables into the model, and refuses what the kernel's language has no use for."""

import re
from dataclasses import replace
from itertools import groupby, zip_longest

from tunefleet.core.errors import InputError, suggest
from tunefleet.workloads.language_record import Language
from tunefleet.workloads.parts import Launch
from tunefleet.workloads.readers.expressions import expression_list, expression_table, optional_expression
from tunefleet.workloads.readers.tables import LaunchTable, ReferenceKernelTable, SizesTable, WorkloadFile

_PLAIN_NAME = re.compile(r"([A-Za-z_]|\{\w+\})(\w|\{\w+\})*", re.ASCII)
_QUALIFIED_NAME = re.compile(r"(::)?[A-Za-z_{][\w:{}]*(<[\w:{}<>, *+/%()-]*>)?", re.ASCII)


def read_launches(file: WorkloadFile, language: Language, origin: str) -> tuple[Launch, ...]:
    return _LaunchReader(file, language, origin).launches()


def read_reference_launch(table: ReferenceKernelTable, file: WorkloadFile, language: Language, origin: str) -> Launch:
    """If it needs sizes and gives none, it has those of the first timed launch."""
    own = table.model_dump(include=set(SizesTable.model_fields), exclude_unset=True, by_alias=True)
    timed = [launch for launch in file.launch if launch.timed]
    if language.launch == "grid" and timed and not (table.global_ or table.grid):
        own = timed[0].model_dump(include={"global_", "local", "grid", "block"}, by_alias=True) | own
    alone = file.model_copy(update={"launch": [LaunchTable.model_validate(own)]})
    (launch,) = read_launches(alone, language, f"{origin}: check.kernel")
    return launch


class _LaunchReader:
    def __init__(self, file: WorkloadFile, language: Language, origin: str) -> None:
        self._file = file
        self._language = language
        self._origin = origin

    def launches(self) -> tuple[Launch, ...]:
        language = self._language
        for argument in self._file.arguments:
            if argument.access in ("local", "constant") and argument.access not in language.options:
                cause = f"{language.title} kernels have no {argument.access} arguments"
                if argument.access == "local" and "shared_bytes" in language.options and language.launch == "grid":
                    cause += ". Give the size of `extern __shared__` memory as launch.shared_bytes"
                raise self._error(f"arguments.{argument.name}.access", cause)
        if language.launch == "grid" and not self._file.launch:
            keys = "`grid` and `block`" if language.counts_blocks else "a `global` size"
            raise self._error("launch", f"{language.title} needs a [launch] table with {keys}")
        tables = self._file.launch or [LaunchTable()]
        stages = [is_timed for is_timed, _ in groupby(table.timed for table in tables)]
        if stages.count(True) != 1:
            raise self._error("launch.timed", "some launches must be timed, and no untimed one may lie between them")
        return tuple(map(self._launch, tables))

    def _error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self._origin}: {key}: {cause}")

    def _at(self, key: str) -> str:
        return f"{self._origin}: launch.{key}"

    def _launch(self, table: LaunchTable) -> Launch:
        if table.function:
            function = self._function(table.function, "launch.function")
        elif self._file.kernel and self._file.kernel.function:
            function = self._function(self._file.kernel.function, "kernel.function")
        else:
            raise self._error("kernel.function", "this key is required, unless each launch has its own")
        has_sizes = any([table.global_, table.local, table.grid, table.block, table.shared_bytes])
        may_have_grid = self._language.launch == "grid" or self._language.grid_variant
        if has_sizes and not may_have_grid:
            cause = f"sizes are for kernels that run on a grid; a {self._language.title} function is just called"
            raise self._error("launch", cause)
        if table.shared_bytes is not None and "shared_bytes" not in self._language.options:
            advice = 'Give the kernel an argument with access = "local".'
            raise self._error("launch.shared_bytes", f"{self._language.title} has no such size. {advice}")
        launch = Launch(
            function=function,
            arguments=self._passed_arguments(table.arguments),
            when=optional_expression(table.when, self._at("when")),
            shared_bytes=optional_expression(table.shared_bytes, self._at("shared_bytes")),
            is_untimed=not table.timed,
            repeat=optional_expression(table.repeat, self._at("repeat")),
            values=expression_table(table.values, self._at("values")),
            swap=tuple(table.swap),
            defines=expression_table(table.defines, self._at("defines")),
        )
        if table.defines and self._language.imports_modules:
            raise self._error("launch.defines", f"{self._language.title} has no macros. Pass a scalar with `values`.")
        if self._language.launch == "call":
            return self._with_optional_block(launch, table) if has_sizes else launch
        if table.grid or table.block:
            return self._with_grid(launch, table)
        return self._with_global_size(launch, table)

    def _function(self, text: str, key: str) -> str:
        text = text.strip()
        if "templates" not in self._language.options:
            in_module = "modules" in self._language.options
            if not all(map(_PLAIN_NAME.fullmatch, text.split("::", 1) if in_module else [text])):
                raise self._error(key, f"{text!r} is not a name: use letters, digits and _")
        elif not _QUALIFIED_NAME.fullmatch(text):
            raise self._error(key, f"{text!r} is not a kernel's name, such as scale or demo::scale<float, {{UNROLL}}>")
        return text

    def _with_global_size(self, launch: Launch, table: LaunchTable) -> Launch:
        if not table.global_:
            raise self._error("launch", "give `global`, or `grid` and `block`")
        if table.local and len(table.local) != len(table.global_):
            raise self._error("launch.local", f"give as many sizes as `global` has ({len(table.global_)})")
        if self._language.counts_blocks and not table.local:
            raise self._error(
                "launch", f"{self._language.title} chooses no block size. Give `local`, or `grid` and `block`"
            )
        global_size = expression_list(table.global_, self._at("global"))
        local_size = expression_list(table.local, self._at("local"))
        return replace(launch, global_size=global_size, local_size=local_size)

    def _with_grid(self, launch: Launch, table: LaunchTable) -> Launch:
        """An axis that only one of the two has is 1 in the other."""
        if table.global_ or table.local or not (table.grid and table.block):
            raise self._error("launch", "give `grid` together with `block`, and then neither `global` nor `local`")
        axes = list(zip_longest(table.grid, table.block, fillvalue="1"))
        grid = expression_list([blocks for blocks, _ in axes], self._at("grid"))
        block = expression_list([threads for _, threads in axes], self._at("block"))
        return replace(launch, grid=grid, local_size=block)

    def _with_optional_block(self, launch: Launch, table: LaunchTable) -> Launch:
        """A kernel that chooses its own threads counts as having one in each block."""
        if table.global_ or table.local or not table.grid:
            raise self._error("launch", f"a {self._language.title} kernel takes `grid`, and `block` if it needs one")
        return self._with_grid(launch, table.model_copy(update={"block": table.block or ["1"]}))

    def _passed_arguments(self, listed: list[str] | None) -> tuple[str, ...]:
        arguments = self._file.arguments
        if listed is None:
            return tuple(argument.name for argument in arguments if argument.access != "constant")
        declared = [argument.name for argument in arguments]
        for name in listed:
            if name not in declared:
                raise self._error("launch.arguments", f"unknown argument {name!r}. {suggest(name, declared)}")
        return tuple(listed)
