"""Runs a host compiler. What differs between C, C++ and Fortran is left to a subclass."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tunefleet.backends.native.fortran_text import is_fixed_form, preprocessed_suffix, with_safe_comments
from tunefleet.backends.native.toolchain import VARIABLES, programs_of, usual_compiler
from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.devices.compile.cache import BuildCache
from tunefleet.devices.compile.compiler import Compiled
from tunefleet.devices.compile.sources import Sources
from tunefleet.workloads.languages import linked_language
from tunefleet.workloads.outside_files import as_seen_now, variables_as_seen_now
from tunefleet.workloads.plan import Plan

CALL_FILE = "<call>"
"""The name under which the log speaks of our call of the kernel."""
LOOP = "tunefleet_loop"
"""A library has a function `void (void **arguments, long count)` for each launch: this name, then its position."""
NO_NUMBER = "returns no integer or real number"
"""A build fails with this if a function cannot give `kernel.returns`. A loop puts that value after its arguments."""
_NO_UNDEFINED_SYMBOLS = "-Wl,-z,defs"
# Symbols bind inside the library, so that a kernel may share a name with a function of libc.
LIBRARY_FLAGS = ("-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic", _NO_UNDEFINED_SYMBOLS, "-lm")
# These travel among the options, since they too decide what is built.
_LINK = "--tunefleet-link="
_DEFINE = "--tunefleet-define="
_AFTER = "--tunefleet-after="
_RUNTIME_LIBRARIES = {"c++": "-lstdc++", "fortran": "-lgfortran"}
_GFORTRAN_COMPLAINT = re.compile(
    r"(?m)^(?P<place>\S.*:\d+:[\d-]+:)\n(?P<quoted>(?:[ \t].*\n|\n)*)(?P<level>(Fatal )?Error|Warning): (?P<text>.*)"
)
_FOR_THE_LINKER = re.compile(r"-(l|L|Wl,|shared$)|[^-].*\.(a|o|so[.\d]*)$")
_OF_ANY_LANGUAGE = re.compile(r"-(O|m|g|I|D|U|f(no-)?(openmp|fast-math|unroll|fp-|lto|sanitize))")


Packer = Callable[[Sequence[Any]], list[Any]]
"""From a call's arguments, to what its loop expects."""


class Workshop:
    """A folder in which one build's commands run. `read` has the files that they have read."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = ""
        self.printed = ""
        self.read: list[str] = []
        self.variables: list[str] = []
        """Those that have chosen a compiler for which no device class speaks."""

    def run(self, command: Sequence[str], text: str = "") -> bool:
        """Return whether it worked."""
        rule = self.folder / "rule"
        rule.unlink(missing_ok=True)
        done = run_compiler([*command, "-MD", "-MF", str(rule), "-MT", "built"], text, self.folder)
        self.log += done.stderr.decode(errors="replace")
        self.printed = os.fsdecode(done.stdout)
        self.read += _headers(rule)
        return done.returncode == 0

    def link(self, command: Sequence[str], text: str = "") -> bool:
        worked = self.run([*command, "-o", "built", "-Wl,--trace"], text)
        self.read += re.findall(r"/[^\n()]+", self.printed)
        return worked and (self.folder / "built").exists()


class HostCompiler(ABC):
    """`programs` are the compiler's own files, where no device class speaks for its version."""

    language: ClassVar[str]
    proof: ClassVar[str]
    """The text of a function `prove`, called as a loop is, that writes 42 to its first argument."""
    reads_as_c = False

    def __init__(self, command: list[str], target: str, cache: BuildCache, programs: Sequence[str] = ()) -> None:
        self.command = command
        self.target = target
        self._cache = cache
        self._programs = programs

    @abstractmethod
    def tail(self, sources: Sources, plan: Plan, suffix: str) -> str: ...

    def check_text(self, sources: Sources, plan: Plan) -> None:  # noqa: B027
        """Before a build, raise TrialError if the source shows that the arguments do not fit."""

    def check_types(self, sources: Sources, plan: Plan, library: Path, is_own_build: bool) -> list[Packer]:
        """After a build, raise TrialError if they do not fit. Return a `Packer` for each launch."""
        return [list] * len(plan.launches)

    def options(self, sources: Sources, plan: Plan) -> tuple[str, ...]:
        options = [*(f"-I{folder}" for folder in sources.include_folders), *plan.flags]
        for library in sources.libraries:
            if isinstance(library, Path):
                options += [str(library), f"-Wl,-rpath,{library.parent}"]
            else:
                options.append(f"-l{library}")
        options += [f"-Wl,-rpath,{flag[2:]}" for flag in plan.flags if flag.startswith("-L/")]
        library_flags = list(LIBRARY_FLAGS)
        if "-fsanitize" in "".join(options):  # Its run-time library has symbols that only the program could define.
            library_flags.remove(_NO_UNDEFINED_SYMBOLS)
        if sources.linked:
            options += [f"{_LINK}{path}" for path in sources.linked]
            options += [f"{_DEFINE}{name}={value}" for name, value in plan.defines.items()]
            options.append(_AFTER + sources.assertions(plan.defines))
        return (*options, *library_flags)

    def compile(self, artifact: str, text: str, options: Sequence[str]) -> Compiled:
        """It works in the temporary folder, which goes with the worker even if this process is killed."""
        with tempfile.TemporaryDirectory() as folder:
            workshop = Workshop(Path(folder))
            objects = self._compile_linked(workshop, options)
            worked = objects is not None and self._build(workshop, text, [*objects, *plain_options(options)])
            if worked:
                self._cache.write(artifact, Path(folder, "built").read_bytes())
                workshop.read += _loaded_with(self._cache.folder / artifact, options)
        ours = (f"{self._cache.root}/", f"{tempfile.gettempdir()}/")
        outside = [path for path in dict.fromkeys(map(os.path.normpath, workshop.read)) if not path.startswith(ours)]
        seen = as_seen_now([*outside, *self._programs]) | variables_as_seen_now(workshop.variables)
        return Compiled(worked, _one_line_a_complaint(workshop.log), seen)

    def _build(self, workshop: Workshop, text: str, options: Sequence[str]) -> bool:
        """Leave the library in the file `built`."""
        return workshop.link([*self.command, "-x", self.language, "-", "-x", "none", *options], text)

    def _compile_linked(self, workshop: Workshop, options: Sequence[str]) -> list[str] | None:
        """Return the objects of `kernel.link` and the libraries that they need, or None if one does not compile."""
        defines = [f"-D{each.removeprefix(_DEFINE)}" for each in options if each.startswith(_DEFINE)]
        paths = [each.removeprefix(_LINK) for each in options if each.startswith(_LINK)]
        after = "".join(each.removeprefix(_AFTER) for each in options if each.startswith(_AFTER))
        objects = []
        runtimes = []
        for number, path in enumerate(paths):
            language = linked_language(path)
            assert language
            stem = f"linked{number}"
            source = path
            if language.name == "fortran":
                source = _for_preprocessor(Path(path), workshop.folder / stem, after)
            elif not path.endswith(".s"):  # That gets no macros.
                source = _followed_by(Path(path), workshop.folder / stem, after)
            command = self._command_for(language.name, options)
            if not workshop.run([*command, *defines, "-c", source, "-o", f"{stem}.o"]):
                return None
            objects.append(f"{stem}.o")
            if language.name != self.language:
                workshop.read += programs_of(usual_compiler(language.name))
                workshop.variables.append(VARIABLES[language.name])
            if language.name != self.language and language.name in _RUNTIME_LIBRARIES:
                runtimes.append(_RUNTIME_LIBRARIES[language.name])
        return [*objects, *runtimes]

    def _command_for(self, language: str, options: Sequence[str]) -> list[str]:
        """Another language's compiler gets only the options that all of them know."""
        if language == self.language:
            return [*self.command, *compiling_options(plain_options(options))]
        return [*usual_compiler(language), *filter(_OF_ANY_LANGUAGE.match, options), "-fPIC"]


def _for_preprocessor(fortran: Path, stem: Path, after: str) -> str:
    """Return the path of a copy that gets the macros."""
    fixed_form = is_fixed_form(fortran.name)
    copy = stem.with_suffix(preprocessed_suffix(fixed_form))
    text = with_safe_comments(fortran.read_text(errors="replace"), fixed_form)
    copy.write_text(f'#line 1 "{fortran}"\n{text}\n{after}')
    return str(copy)


def _followed_by(source: Path, stem: Path, after: str) -> str:
    """Return the path of a file that includes the source, which so still finds the headers beside it."""
    outer = stem.with_suffix(source.suffix)
    outer.write_text(f'#include "{source}"\n{after}')
    return str(outer)


def plain_options(options: Sequence[str]) -> list[str]:
    return [each for each in options if not each.startswith((_LINK, _DEFINE, _AFTER))]


def compiling_options(options: Sequence[str]) -> list[str]:
    """Leave out what only the linker takes."""
    return [each for each in options if not _FOR_THE_LINKER.match(each)]


def run_compiler(command: Sequence[str], text: str, folder: Path | None = None) -> subprocess.CompletedProcess[bytes]:
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, cwd=folder)
    except (FileNotFoundError, PermissionError):
        raise missing_compiler(command[0]) from None
    if done.returncode < 0:
        raise TrialError(Status.CRASHED, f"the compiler was ended by signal {-done.returncode}")
    return done


def missing_compiler(name: str) -> TrialError:
    """It is the machine's lack, so no later job takes it for the config's."""
    cause = f"the compiler {name} is not installed on {platform.node()}, or cannot be run"
    return TrialError(Status.UNSUPPORTED, cause)


def _one_line_a_complaint(log: str) -> str:
    """gfortran gives the place, the source's line and the complaint, in that order. Spell it as C compilers do."""

    def respell(found: re.Match[str]) -> str:
        quoted = found["quoted"].strip("\n")
        return f"{found['place']} {found['level'].lower()}: {found['text']}\n{quoted}"

    return _GFORTRAN_COMPLAINT.sub(respell, log)


def _headers(rule: Path) -> list[str]:
    """Return the files in the rule that the compiler wrote for make."""
    if not rule.exists():
        return []
    text = os.fsdecode(rule.read_bytes())
    words = re.findall(r"(?<!\S)/(?:\\.|[^\s\\])+", text)
    return [re.sub(r"\\(.)", r"\1", word).replace("$$", "$") for word in words]


def _loaded_with(library: Path, options: Sequence[str]) -> list[str]:
    """The linker does not name what a shared library needs in its turn, or what the loader will choose."""
    if not shutil.which("ldd") or not any(re.search(r"^-l(?!m$)|\.so[.\d]*$", each) for each in options):
        return []
    listed = subprocess.run(["ldd", str(library)], capture_output=True).stdout
    return re.findall(r"=> (/.*) \(0x", os.fsdecode(listed))
