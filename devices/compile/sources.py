"""The text that the compiler gets, and its log in the user's terms."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path

from tunefleet.core.errors import TuneError
from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.devices.compile.joint_source import JointSource
from tunefleet.devices.host.locks import file_lock
from tunefleet.workloads.digests import digest
from tunefleet.workloads.includes import directives, without_comments, without_strings
from tunefleet.workloads.model import Workload
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.templates import fill_placeholders

_GENERATED = "<generated>"


class Sources:
    """A workload's kernel files, unpacked in the cache under a name that follows from their content."""

    def __init__(
        self, workload: Workload, cache: Path, names: tuple[str, ...], generated: str, functions: frozenset[str]
    ) -> None:
        """`names` are the files to compile, unless there is `generated` text."""
        kernel = workload.kernel
        bundle = workload.bundle
        contents = {name: bundle.sha256(name) for name in kernel.files}
        files_digest = digest([contents, kernel.sources, kernel.include_dirs, bundle.depth])
        self.digest = digest([files_digest, names, generated])
        self._workload = workload
        self._functions = functions
        self._cache = cache
        self._folder = cache / "sources" / files_digest
        self._root = bundle.root_in(self._folder / "files")
        # Some drivers split their options at spaces, so the include folders are reached through links with plain names.
        self._links = {self._folder / f"include{number}": name for number, name in enumerate(kernel.include_dirs)}
        self._unpack()
        self.include_folders = list(self._links)
        self.libraries = list(map(self._library, kernel.libraries))
        self.linked = [self._root / name for name in kernel.link]
        unused = {*kernel.libraries, *kernel.family}.difference(names)
        self._texts = {name: bundle.text(name) for name in kernel.files if name not in unused}
        self._compiled = names
        if generated:
            self._texts[_GENERATED] = generated
            self._compiled = (_GENERATED,)
        self._parameters = set(workload.space.names).difference(kernel.not_macros)
        self._overridden = [name for text in self._texts.values() for name in _defined_between_undefs(text)]

    def renew(self) -> None:
        """Mark the files as in use, and unpack them again if the cache has dropped them."""
        try:
            os.utime(self._folder / "files")
        except FileNotFoundError:
            self._unpack()

    def _unpack(self) -> None:
        files = self._workload.kernel.files
        needed = [*self._links, *(self._root / name for name in files)]
        with file_lock(self._folder / "lock"):
            if all(path.exists() for path in needed):
                return
            self._workload.bundle.unpack(self._folder / "files", files)
            for link, name in self._links.items():
                (self._root / name).mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(self._root / name)

    def _library(self, name: str) -> Path | str:
        """Return the path of one that came with the workload, or else its name."""
        if name in self._workload.kernel.files:
            return self._root / name
        return name

    @cached_property
    def joint_source(self) -> JointSource:
        return JointSource(self._texts, self._functions)

    @cached_property
    def code(self) -> str:
        """The sources and their headers, without C's comments and strings."""
        return without_strings(without_comments("\n".join(self._texts.values())))

    def text(self, defines: Mapping[str, str], mark: str = "") -> str:
        """The compiler's log names each file with `mark` in front."""
        before = "\n".join(f"#define {name} {value}" for name, value in defines.items())
        sources = [(name, self._texts[name]) for name in self._compiled]
        parts = [("<parameters>", before), *sources, ("<parameters again>", self.assertions(defines))]
        return "".join(f'#line 1 "{mark}{_escaped(name)}"\n{text}\n\n' for name, text in parts)

    def assertions(self, defines: Mapping[str, str]) -> str:
        """Return the lines that follow a source, so that `redefined` can tell."""
        return "".join(_assert_unchanged(name, value) for name, value in defines.items() if name in self._parameters)

    def redefined(self, log: str) -> str | None:
        """Return a parameter whose macro the compiler has found with another value, if there is one."""
        found = re.findall(r"""["'\u2018](\w+)["'\u2019] (?:macro )?redefined""", log)
        found += re.findall(r'redefinition of macro "(\w+)"', log)
        return next((name for name in [*found, *self._overridden] if name in self._parameters), None)

    def readable(self, log: str) -> str:
        """Return a compiler's log with the user's own paths."""
        for link, name in self._links.items():
            own_spelling = "" if name == "." else f"{name}/"
            for spelling in (link, link.relative_to(self._cache)):
                log = log.replace(f"{spelling}/", own_spelling)
        log = log.replace(f"{self._root}/", "")
        return re.sub(r" <Spelling=[^ ]*>", "", log).strip()

    def compile_error(self, log: str) -> Exception:
        if re.search("No space left on device|Disk quota exceeded|File size limit exceeded|File too large", log):
            return TuneError(f"the build cache {self._cache} or the temporary folder {tempfile.gettempdir()} is full")
        log = self.readable(log)
        lines = log.splitlines() or [""]
        errors = [line for line in lines if re.search(r"\berror\b", line)] or lines
        return TrialError(Status.COMPILE_ERROR, log or "the build failed and left no log", first_error=errors[0])


def error_only_in(file: str, log: str) -> str:
    """Return the text of a build's first error, if all its errors lie in this file. Otherwise return ''."""
    errors = [line for line in log.splitlines() if re.search(r"\berror:", line)]
    if errors and all(line.startswith(file) for line in errors):
        return errors[0].partition("error: ")[2]
    return ""


def _defined_between_undefs(text: str) -> list[str]:
    """Such a definition is gone by the end of the source, where the compiler is asked."""
    steps = defaultdict[str, list[str]](list)
    for kind, rest in directives(text):
        if kind in ("define", "undef") and (name := re.match(r"\w+", rest)):
            steps[name[0]].append(kind)
    return [name for name, kinds in steps.items() if "undef define undef" in " ".join(kinds)]


def _assert_unchanged(name: str, value: str) -> str:
    """Return lines that draw a complaint if the macro has another value by now. `-w` can silence only a warning."""
    as_number = ""
    if re.fullmatch(r"-?\d{1,18}", value):
        as_number = f"#if !({name} == {value})\n#error '{name}' redefined\n#endif\n"
    return f"#ifdef {name}\n{as_number}#define {name} {value}\n#endif\n"


def _escaped(name: str) -> str:
    return name.replace("\\", "\\\\").replace('"', '\\"')


_recent_sources = lru_cache(64)(Sources)


def sources_of(plan: Plan, cache: Path) -> Sources:
    workload = plan.instance.workload
    scope = plan.instance.scope.bind(plan.config)
    functions = frozenset(fill_placeholders(launch.function, scope) for launch in workload.launches)
    return _recent_sources(workload, cache, plan.sources, plan.generated, functions)
