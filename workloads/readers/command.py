"""Turns the `[command]` table into the model, and takes the files that the command needs into the bundle."""

import glob
import os
import posixpath
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from tunefleet.core.errors import InputError, suggest
from tunefleet.search.expressions.parse import Scope
from tunefleet.search.objectives import TIME
from tunefleet.workloads.bundle import Bundle
from tunefleet.workloads.command_files import is_output, path_templates, spellings, take_named
from tunefleet.workloads.commands import EXECUTABLES, Command, filled, names_in, starts_as_a_program, stays_inside
from tunefleet.workloads.languages import COMMAND
from tunefleet.workloads.parts import Check, Kernel
from tunefleet.workloads.readers.tables import CommandTable, WorkloadFile

_KERNELS_TABLES = ("kernel", "arguments", "launch", "types")
_MADE_BY_TOOLS = {"tune-results", "__pycache__"}


class CommandParts(NamedTuple):
    """`kernel` has only the language and the files. `common_files` is as in `Workload`."""

    command: Command
    kernel: Kernel
    check: Check
    common_files: frozenset[str] | None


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
    gatherer = _FileGatherer(file, bundle, outputs, where)
    gatherer.gather(table.files, command)
    common_files = None
    if gatherer.leaves_some_to_problems:
        common_files = frozenset({entry, *bundle.asked, *(bundle.files.keys() & {EXECUTABLES})})
    files = tuple(sorted(set(common_files or bundle.files) - {entry, EXECUTABLES}))
    check = Check(expect=table.expect or "", files=outputs)
    return CommandParts(command, Kernel(COMMAND.name, (), files), check, common_files)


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
    """Asks the bundle for the files that every problem has. One that a job has kept holds its problems' files too."""

    def __init__(self, file: WorkloadFile, bundle: Bundle, outputs: tuple[str, ...], where: str) -> None:
        self.leaves_some_to_problems = False
        self._bundle = bundle
        self._outputs = outputs
        self._where = where
        self._lists = {name: values for name, values in file.space.parameters.items() if isinstance(values, list)}

    def gather(self, patterns: list[str], command: Command) -> None:
        for pattern in patterns:
            if self._bundle.folder:
                self._take_listed(pattern)
            else:
                self._take_kept(pattern)
        for template in path_templates(command):
            self._take_named(template)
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
        taken = [path for path in paths if self._is_wanted(path) and self._bundle.find(path)]
        if not taken:
            advice = "Paths are relative to the workload file."
            if not glob.has_magic(pattern):
                advice = suggest(pattern, self._bundle.glob(posixpath.join(posixpath.dirname(pattern), "*")))
            raise InputError(f"{where}: no file has a name like {pattern!r}. {advice}")

    def _take_kept(self, pattern: str) -> None:
        if self._bundle.find(pattern):
            return
        parts = self._bundle.name(posixpath.join(pattern, "**")).split("/")
        for name in self._bundle.files:
            if _matches(name.split("/"), parts) and self._is_wanted(name):
                self._bundle.find(name)

    def _is_wanted(self, path: str) -> bool:
        return _MADE_BY_TOOLS.isdisjoint(path.split("/")) and not is_output(self._bundle.name(path), self._outputs)

    def _take_named(self, template: str) -> None:
        names = names_in([template])
        if not names <= self._lists.keys():
            self.leaves_some_to_problems = True
            return
        for path in spellings(template, {name: self._lists[name] for name in sorted(names)}, Scope()):
            take_named(self._bundle, path, self._outputs)

    def _note_executables(self) -> None:
        bundle = self._bundle
        plain = [name for name, content in sorted(bundle.files.items()) if not starts_as_a_program(content)]
        executables = [name for name in plain if (path := bundle.on_disk(name)) and path.stat().st_mode & 0o100]
        if executables:
            bundle.files[EXECUTABLES] = os.fsencode("\0".join(executables))


def _matches(path: list[str], pattern: list[str]) -> bool:
    """Whether `glob` would find the path. Both are split at their slashes."""
    if not pattern:
        return not path
    if pattern[0] == "**" and _matches(path, pattern[1:]):
        return True
    if not path or (path[0].startswith(".") and not pattern[0].startswith(".")):
        return False
    if pattern[0] == "**":
        return _matches(path[1:], pattern)
    return fnmatchcase(path[0], pattern[0]) and _matches(path[1:], pattern[1:])
