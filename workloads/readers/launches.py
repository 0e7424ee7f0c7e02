"""Turns the `[launch]` tables into the model, and refuses what the kernel's language has no use for."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest

from tunefleet.core.errors import InputError, suggest
from tunefleet.search.expressions.parse import Expression
from tunefleet.workloads.languages import Language
from tunefleet.workloads.model import Launch
from tunefleet.workloads.readers.tables import LaunchTable, WorkloadFile

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_QUALIFIED_NAME = re.compile(r"(::)?[A-Za-z_{][\w:{}]*(<[\w:{}<>, *+/%()-]*>)?", re.ASCII)


def read_launches(file: WorkloadFile, language: Language, origin: str) -> tuple[Launch, ...]:
    return _LaunchReader(file, language, origin).launches()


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
                if argument.access == "local" and "shared_bytes" in language.options:
                    cause += ". Give the size of `extern __shared__` memory as launch.shared_bytes"
                raise self._error(f"arguments.{argument.name}.access", cause)
        if language.launch == "call":
            return (self._call(),)
        if not self._file.launch:
            keys = "`grid` and `block`" if language.counts_blocks else "a `global` size"
            raise self._error("launch", f"{language.title} needs a [launch] table with {keys}")
        return tuple(map(self._launch, self._file.launch))

    def _error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self._origin}: {key}: {cause}")

    def _expression(self, text: str | None, key: str) -> Expression | None:
        if text is None:
            return None
        return Expression(text, f"{self._origin}: launch.{key}")

    def _expressions(self, texts: Iterable[str], key: str) -> tuple[Expression, ...]:
        return tuple(Expression(text, f"{self._origin}: launch.{key}") for text in texts)

    def _call(self) -> Launch:
        if self._file.launch:
            cause = f"this is for kernels that run on a grid; a {self._language.title} function is just called"
            raise self._error("launch", cause)
        if self._file.kernel.function is None:
            raise self._error("kernel.function", "this key is required")
        function = self._function(self._file.kernel.function, "kernel.function")
        return Launch(function, self._passed_arguments(None))

    def _launch(self, table: LaunchTable) -> Launch:
        if table.function:
            function = self._function(table.function, "launch.function")
        elif self._file.kernel.function:
            function = self._function(self._file.kernel.function, "kernel.function")
        else:
            raise self._error("kernel.function", "this key is required, unless each launch has its own")
        if table.shared_bytes is not None and "shared_bytes" not in self._language.options:
            advice = 'Give the kernel an argument with access = "local".'
            raise self._error("launch.shared_bytes", f"{self._language.title} has no such size. {advice}")
        launch = Launch(
            function=function,
            arguments=self._passed_arguments(table.arguments),
            when=self._expression(table.when, "when"),
            shared_bytes=self._expression(table.shared_bytes, "shared_bytes"),
        )
        if table.grid or table.block:
            return self._with_grid(launch, table)
        return self._with_global_size(launch, table)

    def _function(self, text: str, key: str) -> str:
        text = text.strip()
        if "templates" not in self._language.options:
            if not _PLAIN_NAME.fullmatch(text):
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
        global_size = self._expressions(table.global_, "global")
        return replace(launch, global_size=global_size, local_size=self._expressions(table.local, "local"))

    def _with_grid(self, launch: Launch, table: LaunchTable) -> Launch:
        """An axis that only one of the two has is 1 in the other."""
        if table.global_ or table.local or not (table.grid and table.block):
            raise self._error("launch", "give `grid` together with `block`, and then neither `global` nor `local`")
        axes = list(zip_longest(table.grid, table.block, fillvalue="1"))
        grid = self._expressions([blocks for blocks, _ in axes], "grid")
        block = self._expressions([threads for _, threads in axes], "block")
        return replace(launch, grid=grid, local_size=block)

    def _passed_arguments(self, listed: list[str] | None) -> tuple[str, ...]:
        arguments = self._file.arguments
        if listed is None:
            return tuple(argument.name for argument in arguments if argument.access != "constant")
        declared = [argument.name for argument in arguments]
        for name in listed:
            if name not in declared:
                raise self._error("launch.arguments", f"unknown argument {name!r}. {suggest(name, declared)}")
        return tuple(listed)
