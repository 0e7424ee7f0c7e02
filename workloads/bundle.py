"""A workload's files, held in memory so that they can travel to other nodes and into the store."""

import ast
import os
import posixpath
import re
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path

from tunefleet.search import limits
from tunefleet.search.errors import InputError, suggest
from tunefleet.workloads.files import decode, read_file

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include\b[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>|(\w))', re.MULTILINE)
_QUOTED = re.compile(r'"([^"\n]+)"')
_ANGLED = re.compile(r"<([\w./-]+)>")


class Bundle:
    """Files by their path relative to the workload file. With a `folder`, those that are asked for are read from it."""

    def __init__(self, files: Mapping[str, bytes] | None = None, folder: Path | None = None) -> None:
        self.files = dict(files or {})
        self.folder = folder
        self._read_bytes = 0

    def name(self, path: str) -> str:
        """Return the one spelling under which a path is kept."""
        path = posixpath.normpath(path.replace("\\", "/"))
        return "absolute" + path if posixpath.isabs(path) else path

    def on_disk(self, name: str) -> Path | None:
        """Return where a file or folder of the bundle lies on this machine, if it does."""
        if not self.folder:
            return None
        places = [self.folder / name]
        if name.startswith("absolute/"):
            places.append(Path(name.removeprefix("absolute")))
        return next((each.resolve() for each in places if each.exists()), None)

    def find(self, path: str, most_bytes: int = limits.BUNDLE_BYTES) -> str | None:
        """Make sure that the file is in the bundle and return its name, or None if there is no such file."""
        name = self.name(path)
        if name not in self.files and self.folder:
            source = self.folder / path.replace("\\", "/")
            if not os.path.isfile(source):
                return None
            size = os.path.getsize(source)
            if size <= most_bytes and self._read_bytes + size > limits.BUNDLE_BYTES:
                limit = f"the limit of {limits.BUNDLE_BYTES >> 20:,} MiB"
                raise InputError(f"with {source}, the workload's files together hold more than {limit}")
            self.files[name] = read_file(source, most_bytes)
            self._read_bytes += size
        return name if name in self.files else None

    def require(self, path: str, where: str, most_bytes: int = limits.BUNDLE_BYTES) -> str:
        if name := self.find(path, most_bytes):
            return name
        near = self._alike(path)
        mend = suggest(path, near) if near else "Paths are relative to the workload file."
        raise InputError(f"{where}: there is no file {path!r}. {mend}")

    def _alike(self, path: str) -> list[str]:
        """Return the paths of the files of the same type in the folder where this one was expected."""
        parent, suffix = posixpath.dirname(path), posixpath.splitext(path)[1].lower()
        try:
            names = os.listdir(self.folder / parent) if self.folder else []
        except (OSError, ValueError):
            return []
        return [posixpath.join(parent, name) for name in names if suffix and name.lower().endswith(suffix)]

    def only(self, names: Iterable[str]) -> "Bundle":
        """Return a bundle in which all other files are empty."""
        return Bundle(dict.fromkeys(self.files, b"") | {name: self.files[name] for name in names})

    def text(self, name: str) -> str:
        return decode(self.files[name])

    def gather_sources(self, paths: Iterable[str], folders: Iterable[str], mentions: Iterable[str] = ()) -> list[str]:
        """Take in source files and all that they include, as UTF-8. Return their names.

        An `#include` of a macro could name any quoted string in the sources or in `mentions`, or a `<path>` there.
        """
        mentioned = "\n".join(mentions)
        named = _QUOTED.findall(mentioned) + _ANGLED.findall(mentioned)
        pending, folders, found = deque(paths), list(folders), dict[str, None]()
        while pending:
            path = pending.popleft()
            name = self.find(path, limits.SOURCE_FILE_BYTES)
            if name is None or name in found:
                continue
            found[name] = None
            text = self.text(name)
            self.files[name] = text.encode()
            for quoted, angled, macro in dict.fromkeys(_INCLUDE.findall(text)):
                headers = _QUOTED.findall(text) + named if macro else [quoted or angled]
                beside = [] if angled else [posixpath.dirname(path)]
                pending += [posixpath.join(folder, header) for header in headers for folder in beside + folders]
        return list(found)

    def gather_python(self, path: str, where: str) -> dict[str, ast.Module]:
        """Take in a Python file and the modules beside it that it imports. Return them parsed, itself first."""
        modules: dict[str, ast.Module] = {}
        pending = [self.require(path, where, limits.SOURCE_FILE_BYTES)]
        while pending:
            name = pending.pop()
            self.files[name] = self.text(name).encode()
            try:
                modules[name] = ast.parse(self.text(name), name)
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                raise InputError(f"{where}: {name} is not valid Python: {error}") from None
            for imported in _imports(modules[name]):
                stem = posixpath.join(posixpath.dirname(path), imported.replace(".", "/"))
                found = [self.find(stem + ending, limits.SOURCE_FILE_BYTES) for ending in (".py", "/__init__.py")]
                pending += [each for each in found if each and each not in modules]
        return modules

    def unpack(self, folder: Path, names: Iterable[str]) -> Path:
        """Write files somewhere under `folder`, and return the folder that their names are relative to."""
        root = self.root_in(folder)
        root.mkdir(parents=True, exist_ok=True)
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(self.files[name])
        return root

    @property
    def depth(self) -> int:
        """How far above the workload file the bundle reaches."""
        return max((name.split("/").count("..") for name in self.files), default=0)

    def root_in(self, folder: Path) -> Path:
        """Names may start with `..`, so their root lies deep enough to keep them all inside the folder."""
        return folder.joinpath(*["up"] * self.depth)


def _imports(module: ast.Module) -> list[str]:
    names = []
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names
