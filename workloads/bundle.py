"""A workload's files, held in memory so that they can travel to other nodes and into the store."""

import ast
import glob
import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.core.files import read_file, text_of
from tunefleet.workloads.npy_files import header_of
from tunefleet.workloads.templates import PLACEHOLDER


class Bundle:
    """Files by their path relative to the workload file. With a `folder`, those that are asked for are read from it."""

    def __init__(self, files: Mapping[str, bytes] | None = None, folder: Path | None = None) -> None:
        self.files = dict(files or {})
        self.folder = folder
        self.asked: set[str] = set()
        """The files that have been asked for."""
        self._hashes: dict[str, str] = {}
        self._read_bytes = 0

    def name(self, path: str) -> str:
        """Return the one spelling under which a path is kept."""
        path = posixpath.normpath(path.replace("\\", "/"))
        if posixpath.isabs(path):
            return "absolute" + path
        return path

    def on_disk(self, name: str) -> Path | None:
        """Return where a file or folder of the bundle lies on this machine, if it does."""
        if not self.folder:
            return None
        places = [self.folder / name]
        if name.startswith("absolute/"):
            places.append(Path(name.removeprefix("absolute")))
        for place in places:
            if place.exists():
                return place.resolve()
        return None

    def find(self, path: str, most_bytes: int = limits.BUNDLE_BYTES) -> str | None:
        """Make sure that the file is in the bundle and return its name, or None if there is no such file."""
        name = self.name(path)
        if name in self.files:
            self.asked.add(name)
            return name
        if not self.folder:
            return None
        source = self.folder / path.replace("\\", "/")
        if not os.path.isfile(source):
            return None
        size = os.path.getsize(source)
        if size <= most_bytes and self._read_bytes + size > limits.BUNDLE_BYTES:
            limit = f"the limit of {limits.BUNDLE_BYTES >> 20:,} MiB"
            raise InputError(f"with {source}, the workload's files together hold more than {limit}")
        self.files[name] = read_file(source, most_bytes)
        self.asked.add(name)
        self._read_bytes += size
        return name

    def require(self, path: str, where: str, most_bytes: int = limits.BUNDLE_BYTES) -> str:
        """As `find`, but a missing file is an InputError."""
        if name := self.find(path, most_bytes):
            return name
        advice = "Paths are relative to the workload file."
        if alike := self._alike(path):
            advice = suggest(path, alike)
        raise InputError(f"{where}: there is no file {path!r}. {advice}")

    def _alike(self, path: str) -> list[str]:
        """Return the paths of the files of the same type in the folder where this one was expected."""
        parent = posixpath.dirname(path)
        suffix = posixpath.splitext(path)[1].lower()
        if not self.folder or not suffix:
            return []
        try:
            names = os.listdir(self.folder / parent)
        except (OSError, ValueError):
            return []
        return [posixpath.join(parent, name) for name in names if name.lower().endswith(suffix)]

    def matching(self, template: str) -> list[str]:
        """Return the paths of the files that a path with `{NAME}` in it could name. None is taken in."""
        parts = PLACEHOLDER.split(template.replace("\\", "/"))[::2]
        if self.folder:
            return sorted(glob.glob("*".join(map(glob.escape, parts)), root_dir=self.folder))
        pattern = re.compile("[^/]*".join(map(re.escape, self.name("\0".join(parts)).split("\0"))))
        return sorted(filter(pattern.fullmatch, self.files))

    def glob(self, pattern: str) -> list[str]:
        """Return the paths in the folder that match, where `**` stands for any folders. None is taken in."""
        return sorted(glob.glob(pattern, root_dir=self.folder, recursive=True))

    def only(self, names: Iterable[str]) -> "Bundle":
        """Return a bundle in which all other files are empty, but for the headers of arrays."""
        emptied = {name: header_of(data) if name.lower().endswith(".npy") else b"" for name, data in self.files.items()}
        kept = {name: self.files[name] for name in names}
        return Bundle(emptied | kept)

    def sha256(self, name: str) -> str:
        if name not in self._hashes:
            self._hashes[name] = hashlib.sha256(self.files[name]).hexdigest()
        return self._hashes[name]

    def text(self, name: str) -> str:
        return text_of(self.files[name], name)

    def keep_as_utf8(self, name: str) -> str:
        """Replace a file's bytes with what every compiler reads, and return its text."""
        text = self.text(name)
        self.files[name] = text.encode()
        self._hashes.pop(name, None)
        return text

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


class Import(NamedTuple):
    """`level` is the number of dots before the name, so it is 0 unless the import is relative."""

    level: int
    dotted: str


def imports_of(module: ast.Module) -> list[Import]:
    """Return each module that it may import. In `from a import b`, `b` may be one."""
    imports = []
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            imports += [Import(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = node.module or ""
            imports.append(Import(node.level, package))
            imports += [Import(node.level, f"{package}.{alias.name}".lstrip(".")) for alias in node.names]
    return imports
