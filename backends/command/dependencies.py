"""Finds the files outside its private folder that a command rests on."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tunefleet.backends.command.headers import HeaderLog
from tunefleet.backends.command.keeper import Keeper
from tunefleet.core.files import stamp_of
from tunefleet.devices.deadline import Deadline, Step
from tunefleet.workloads.outside_files import OutsideFiles, as_seen_now

_LIBRARY = re.compile(r"=> (/.*) \(0x")
_LDD_LIMIT = Deadline(Step.BUILD, 30)
_INTERPRETER = re.compile(rb"#!\s*(?:\S*/env\s+(?:-S\s+)?)?(\S+)")
_COMPILER = re.compile(
    rb"(?<![\w.-])(?:[\w-]+-)?(?:gcc|g\+\+|clang\+\+|clang|gfortran|flang|nvcc|hipcc|icp?x|rustc)(?:-\d+)?"
)
_USUAL_COMPILERS = {"CC": "cc", "CXX": "c++", "FC": ""}
_NO_FILES = ("/proc/", "/sys/", "/dev/")


class Dependencies:
    """`files` has the programs, the libraries that they load, headers, and files that are named by absolute path."""

    def __init__(self, keeper: Keeper, scratch: Path) -> None:
        self.files: OutsideFiles = {}
        self._keeper = keeper
        self._scratch = scratch
        self._ignored = (*_NO_FILES, f"{scratch}/", f"{scratch.resolve()}/")
        self._asked: set[tuple[str, str]] = set()
        self._written: set[str] = set()

    @contextmanager
    def noting(
        self, words: Sequence[str], folder: Path, environment: Mapping[str, str], stated: Iterable[str] = ()
    ) -> Iterator[None]:
        """Surround a run with this. A file that the run changes, such as a log, is no input.

        The `stated` values of its variables may name files too.
        """
        named = [part for word in [*words, *stated] for part in (word, word.partition("=")[2]) if os.path.isabs(part)]
        stamps = {path: stamp_of(path) for path in named}
        # Any word may be a program that the first one starts, as with `mpirun` or `taskset`.
        for program in filter(None, (_program(word, folder, environment) for word in words)):
            self._note([program, *self._libraries(program, folder, environment)])
            self._note_programs(_interpreter(program), folder, environment)
        try:
            yield
        finally:
            self._written.update(path for path, stamp in stamps.items() if stamp_of(path) != stamp)
            self._note([path for path in named if path not in self._written])

    @contextmanager
    def noting_headers(self, folder: Path) -> Iterator[dict[str, str]]:
        """Surround a build with this, and add the variables that it yields to the build's."""
        with HeaderLog(self._scratch) as log:
            yield log.variables
            self._note(sorted(log.headers(folder)))

    def note_compilers(self, texts: Iterable[bytes], folder: Path, environment: Mapping[str, str]) -> None:
        """What a build calls cannot be seen. So the usual compilers count, and any that its words and files name."""
        usual = [environment.get(variable, name).partition(" ")[0] for variable, name in _USUAL_COMPILERS.items()]
        named = {os.fsdecode(name) for text in texts if b"\0" not in text for name in _COMPILER.findall(text)}
        self._note_programs([*usual, *sorted(named)], folder, environment)

    def _note_programs(self, words: Iterable[str], folder: Path, environment: Mapping[str, str]) -> None:
        programs = [_program(word, folder, environment) for word in words if word]
        self._note(list(filter(None, programs)))

    def _note(self, paths: list[str]) -> None:
        new = [path for path in map(os.path.normpath, paths) if path not in self.files]
        self.files.update(as_seen_now([path for path in new if not path.startswith(self._ignored)]))

    def _libraries(self, program: str, folder: Path, environment: Mapping[str, str]) -> list[str]:
        question = (program, environment.get("LD_LIBRARY_PATH", ""))
        if question in self._asked or not _start_of(program).startswith(b"\x7fELF"):
            return []
        self._asked.add(question)
        listing = self._keeper.run([shutil.which("ldd") or "ldd", program], folder, environment, _LDD_LIMIT)
        return [os.path.join(folder, path) for path in _LIBRARY.findall(os.fsdecode(listing.stdout))]


def _program(word: str, folder: Path, environment: Mapping[str, str]) -> str | None:
    if "\0" in word:
        return None
    if "/" in word:
        return shutil.which(os.path.join(folder, word))
    searched = [os.path.join(folder, each) for each in os.get_exec_path(environment)]
    return shutil.which(word, path=os.pathsep.join(searched))


def _start_of(program: str) -> bytes:
    if not os.path.isfile(program) or not os.access(program, os.R_OK):
        return b""
    with open(program, "rb") as file:
        return file.readline(256)


def _interpreter(program: str) -> list[str]:
    found = _INTERPRETER.match(_start_of(program))
    return [os.fsdecode(found[1])] if found else []
