"""Turns the `[command]` table into the model, and takes the files that the command needs into the bundle."""

import glob
import itertools
import math
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tunefleet.core.errors import InputError, suggest
from tunefleet.core.values import Value
from tunefleet.search.objectives import TIME
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.commands import EXECUTABLES, Command, filled, names_in, starts_as_a_program, stays_inside
from tunefleet.workloads.languages import COMMAND
from tunefleet.workloads.parts import Check, Kernel
from tunefleet.workloads.readers.gather import gather_python
from tunefleet.workloads.readers.tables import CommandTable, WorkloadFile
from tunefleet.workloads.templates import PLACEHOLDER

_KERNELS_TABLES = ("kernel", "arguments", "launch", "types")
_MADE_BY_TOOLS = {"tune-results", "__pycache__"}
_MOST_SPELLINGS = 1000


class CommandParts(NamedTuple):
    """`kernel` has only the language and the files."""

    command: Command
    kernel: Kernel
    check: Check


def read_command(file: WorkloadFile, bundle: Bundle, entry: str, origin: str) -> CommandParts:
    table = file.command
    assert table
    where = f"{origin}: command"
    _refuse_what_is_for_kernels(file, origin)
    command = Command(
        run=_words(table.run, f"{where}.run"),
        build=_words(table.build, f"{where}.build"),
        env=table.env,
        metrics=table.metrics,
        format=table.format or "",
    )
    _require_usable_patterns(table, where)
    for name in table.env:
        if not name or "=" in name or "\0" in name:
            raise InputError(f"{where}.env: {name!r} cannot be the name of a variable")
    outputs = tuple(map(posixpath.normpath, table.outputs))
    for path in outputs:
        if not stays_inside(path):
            raise InputError(f"{where}.outputs: {path} must lie in the folder that the command runs in")
    if bundle.folder:  # Any other bundle has its files already.
        _FileGatherer(file, bundle, outputs, where).gather(table)
    files = tuple(sorted(bundle.files.keys() - {entry, EXECUTABLES}))
    return CommandParts(command, Kernel(COMMAND.name, (), files), Check(expect=table.expect or "", files=outputs))


def _refuse_what_is_for_kernels(file: WorkloadFile, origin: str) -> None:
    for key in _KERNELS_TABLES:
        if getattr(file, key):
            raise InputError(f"{origin}: {key}: this is for kernels, and cannot go with [command]")
    if keys := file.check.model_fields_set - {"sizes"}:
        raise InputError(f"{origin}: check.{min(keys)}: a command is checked by command.expect or command.outputs")


def _words(words: list[str], where: str) -> tuple[str, ...]:
    if words and not words[0]:
        raise InputError(f"{where}: the first word names the program, and cannot be empty")
    return tuple(words)


def _require_usable_patterns(table: CommandTable, where: str) -> None:
    if table.expect is not None:
        with_values = filled(table.expect, dict.fromkeys(names_in([table.expect]), "0"))
        if _compiled(with_values, f"{where}.expect").search(""):
            raise InputError(f"{where}.expect: it matches when nothing is printed, so it would check nothing")
    for name, pattern in table.metrics.items():
        if not _compiled(pattern, f"{where}.metrics.{name}").groups:
            raise InputError(f"{where}.metrics.{name}: put the number in brackets, as in 'took (\\S+) ms'")
    if table.format and TIME in table.metrics:
        raise InputError(f"{where}.metrics.{TIME}: with a `format`, the time is that format's. Give one of the two.")


def _compiled(pattern: str, where: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.MULTILINE)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{where}: this is not a regular expression: {error}") from None


class _FileGatherer:
    def __init__(self, file: WorkloadFile, bundle: Bundle, outputs: tuple[str, ...], where: str) -> None:
        self._bundle = bundle
        self._outputs = outputs
        self._where = where
        self._values = _listed_values(file)
        self._parameters = set(file.space.parameters)
        """Other names may get further values when a job is submitted."""

    def gather(self, table: CommandTable) -> None:
        for pattern in table.files:
            self._take_listed(pattern)
        # Beside a build, a word may name what that makes, and an old copy would be taken for up to date.
        for word in table.build[:1] or table.run:
            for path in self._paths_named_by(word):
                self._take_named(path)
        self._note_executables()

    def _take_listed(self, pattern: str) -> None:
        where = f"{self._where}.files"
        if posixpath.isabs(pattern):
            raise InputError(f"{where}: {pattern} is absolute. Such a file is used where it lies, and needs no copy.")
        if self._bundle.name(pattern) in self._outputs:
            raise InputError(f"{where}: {pattern} is an output, and those are removed before each run")
        if self._bundle.find(pattern):
            return
        paths = [*self._bundle.glob(pattern), *self._bundle.glob(posixpath.join(pattern, "**"))]
        wanted = [path for path in paths if _MADE_BY_TOOLS.isdisjoint(path.split("/")) and not self._is_output(path)]
        taken = [path for path in wanted if self._bundle.find(path)]
        if not taken:
            advice = "Paths are relative to the workload file."
            if not glob.has_magic(pattern):
                advice = suggest(pattern, self._bundle.glob(posixpath.join(posixpath.dirname(pattern), "*")))
            raise InputError(f"{where}: no file has a name like {pattern!r}. {advice}")

    def _paths_named_by(self, word: str) -> Iterator[str]:
        """A path may be a whole word, or the value of an option such as --input=PATH."""
        for template in dict.fromkeys([word, word.partition("=")[2]]):
            names = sorted(names_in([template]))
            lists = [self._values.get(name, []) for name in names]
            are_few = math.prod(map(len, lists)) <= _MOST_SPELLINGS
            if are_few:
                for values in itertools.product(*lists):
                    yield filled(template, dict(zip(names, values, strict=True)))
            are_all_known = are_few and all(lists) and self._parameters.issuperset(names)
            if not are_all_known and re.search(r"\w/|\.[A-Za-z]", PLACEHOLDER.sub(" ", template)):
                yield from self._bundle.matching(template)

    def _take_named(self, path: str) -> None:
        if not path or posixpath.isabs(path) or self._is_output(path):
            return
        if self._bundle.find(path) and path.endswith(".py"):
            with suppress(InputError):  # It may be for another Python than ours.
                gather_python(self._bundle, path, self._where)

    def _is_output(self, path: str) -> bool:
        patterns = (".*".join(map(re.escape, PLACEHOLDER.split(output)[::2])) for output in self._outputs)
        return any(re.fullmatch(pattern, self._bundle.name(path)) for pattern in patterns)

    def _note_executables(self) -> None:
        bundle = self._bundle
        plain = [name for name, content in sorted(bundle.files.items()) if not starts_as_a_program(content)]
        executables = [name for name in plain if (path := bundle.on_disk(name)) and path.stat().st_mode & 0o100]
        if executables:
            bundle.files[EXECUTABLES] = os.fsencode("\0".join(executables))


def _listed_values(file: WorkloadFile) -> dict[str, list[Value]]:
    """Return the values that the file gives for each parameter and problem value."""
    listed = {name: values for name, values in file.space.parameters.items() if isinstance(values, list)}
    for problem in [file.problem, *file.problems]:
        for name, value in problem.items():
            listed[name] = [*listed.get(name, []), value]
    return listed
