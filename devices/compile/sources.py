"""The text that the compiler gets, and its log in the user's terms."""

import hashlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from tunefleet.core.errors import TuneError
from tunefleet.core.results import Status
from tunefleet.devices.backend import TrialError
from tunefleet.devices.compile.joint_source import JointSource
from tunefleet.devices.host.locks import file_lock
from tunefleet.workloads.includes import directives, without_comments, without_strings
from tunefleet.workloads.model import Workload, digest


class Sources:
    """A workload's kernel files, unpacked in the cache under a name that follows from their content."""

    def __init__(self, workload: Workload, cache: Path) -> None:
        kernel, bundle = workload.kernel, workload.bundle
        contents = {name: hashlib.sha256(bundle.files[name]).hexdigest() for name in kernel.files}
        self.digest = digest([contents, kernel.sources, kernel.include_dirs, bundle.depth])
        folder = cache / "sources" / self.digest
        root = bundle.root_in(folder / "files")
        # OpenCL splits its options at spaces, so the include folders are reached through links with plain names.
        self._links = {folder / f"include{number}": name for number, name in enumerate(kernel.include_dirs)}
        with file_lock(folder / "lock"):
            if not all(path.exists() for path in [*self._links, *(root / name for name in kernel.files)]):
                bundle.unpack(folder / "files", kernel.files)
                for link, name in self._links.items():
                    (root / name).mkdir(parents=True, exist_ok=True)
                    link.unlink(missing_ok=True)
                    link.symlink_to(root / name)
        self._cache = cache
        self.include_folders = list(self._links)
        self.libraries = [root / name if name in kernel.files else name for name in kernel.libraries]
        self._texts = {name: bundle.text(name) for name in kernel.files if name not in kernel.libraries}
        self._compiled, self._parameters = kernel.sources, set(workload.space.names)
        self._overridden = [name for text in self._texts.values() for name in _defined_between_undefs(text)]
        self.joint_source = JointSource(self._texts, {launch.function for launch in workload.launches})
        self.code = without_strings(without_comments("\n".join(self._texts.values())))
        """The sources and their headers, without comments and strings."""

    def text(self, defines: Mapping[str, str], mark: str = "") -> str:
        """The compiler's log names each file with `mark` in front."""
        parts = [("<parameters>", "\n".join(f"#define {name} {value}" for name, value in defines.items()))]
        parts += [(name, self._texts[name]) for name in self._compiled]
        parts += [
            ("<parameters again>", "".join(_still(name, defines[name]) for name in defines if name in self._parameters))
        ]
        return "".join(f'#line 1 "{mark}{_escaped(name)}"\n{text}\n\n' for name, text in parts)

    def redefined(self, log: str) -> str | None:
        """Return a parameter whose macro the compiler has found with another value, if there is one."""
        found = re.findall(r"""["'\u2018](\w+)["'\u2019] (?:macro )?redefined""", log)
        return next((name for name in [*found, *self._overridden] if name in self._parameters), None)

    def readable(self, log: str) -> str:
        """Return a compiler's log with the user's own paths."""
        for link, name in self._links.items():
            for spelling in (link, link.relative_to(self._cache)):
                log = log.replace(f"{spelling}/", "" if name == "." else f"{name}/")
        return re.sub(r" <Spelling=[^ ]*>", "", log).strip()

    def compile_error(self, log: str) -> Exception:
        if re.search("No space left on device|Disk quota exceeded|File size limit exceeded|File too large", log):
            return TuneError(f"the build cache {self._cache} or the temporary folder {tempfile.gettempdir()} is full")
        log = self.readable(log)
        errors = [line for line in log.splitlines() if re.search(r"\berror\b", line)] or log.splitlines() or [""]
        return TrialError(Status.COMPILE_ERROR, log or "the build failed and left no log", first_error=errors[0])


def _defined_between_undefs(text: str) -> list[str]:
    """Such a definition is gone by the end of the source, where the compiler is asked."""
    steps = defaultdict[str, str](str)
    for kind, rest in directives(text):
        if kind in ("define", "undef") and (name := re.match(r"\w+", rest)):
            steps[name[0]] += kind[0]
    return [name for name, each in steps.items() if "udu" in each]


def _still(name: str, value: str) -> str:
    """Return lines that draw a complaint if the macro has another value by now. `-w` can silence only a warning."""
    number = (
        f"#if !({name} == {value})\n#error '{name}' redefined\n#endif\n" if re.fullmatch(r"-?\d{1,18}", value) else ""
    )
    return f"#ifdef {name}\n{number}#define {name} {value}\n#endif\n"


def _escaped(name: str) -> str:
    return name.replace("\\", "\\\\").replace('"', '\\"')


sources_of = lru_cache(1)(Sources)
