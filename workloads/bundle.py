"""A workload's files, held in memory so that they can travel to other nodes and into the store."""

import ast
import os
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path

from tunefleet.core import limits
from tunefleet.core.errors import InputError, suggest
from tunefleet.core.files import decode, read_file
from tunefleet.workloads.includes import directives, headers_behind, plain_header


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

    def gather_sources(self, paths: Iterable[str], folders: Sequence[str], macros: Mapping[str, str]) -> list[str]:
        """Take in source files and all that they include, as UTF-8. Return their names.

        `macros` has, for each that is defined outside the sources, a text that holds all its values.
        """
        definitions = defaultdict(list, {name: [text] for name, text in macros.items()})
        pending, found, by_macro = deque(paths), dict[str, None](), list[tuple[str, str]]()

        def places(header: str, includer: str) -> list[str]:
            beside = [posixpath.dirname(includer)] if header.startswith('"') else []
            return [posixpath.join(folder, header[1:-1]) for folder in [*beside, *folders]]

        def take(path: str) -> None:
            name = self.find(path, limits.SOURCE_FILE_BYTES)
            if name is None or name in found:
                return
            found[name] = None
            self.files[name] = self.text(name).encode()
            for kind, rest in dict.fromkeys(directives(self.text(name))):
                if kind == "define" and (macro := re.match(r"\w+", rest)):
                    definitions[macro[0]].append(rest[macro.end() :])
                elif kind == "include" and (header := plain_header(rest)):
                    pending.extend(places(header, path))
                elif kind == "include":
                    by_macro.append((rest, path))

        tried: set[str] = set()
        while pending:
            tried.add(pending[0])
            take(pending.popleft())
            if not pending:  # Only now are all the definitions known that these could use.
                headers = ((each, path) for rest, path in by_macro for each in headers_behind(rest, definitions))
                pending.extend(place for each in headers for place in places(*each) if place not in tried)
        return list(found)

    def gather_python(self, path: str, where: str) -> dict[str, ast.Module]:
        """Take in a Python file and the modules near it that it imports. Return them parsed, itself first."""
        modules: dict[str, ast.Module] = {}
        searched = [posixpath.dirname(path), ""]
        pending = [(self.require(path, where, limits.SOURCE_FILE_BYTES), path)]
        while pending:
            name, spelt = pending.pop()
            self.files[name] = self.text(name).encode()
            try:
                modules[name] = ast.parse(self.text(name), name)
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                raise InputError(f"{where}: {name} is not valid Python: {error}") from None
            added = _added_to_path(modules[name])
            searched += [posixpath.join(base, each) for each in added for base in (posixpath.dirname(spelt), "")]
            for level, dotted in imports_of(modules[name]):
                above = posixpath.join(posixpath.dirname(spelt), *[".."] * (level - 1))
                roots = [above] if level else searched
                files = next(filter(None, (self._module_files(root, dotted) for root in roots)), [])
                pending += [each for each in files if each[0] not in modules]
        return modules

    def _module_files(self, root: str, dotted: str) -> list[tuple[str, str]]:
        """Return the names and paths of a module and of the packages that it lies in."""
        stems = accumulate(dotted.split("."), posixpath.join)
        endings = (".py", "/__init__.py")
        paths = [posixpath.join(root, stem + each) for stem in stems for each in endings] if dotted else []
        paths = paths or [posixpath.join(root, "__init__.py")]
        return [(name, path) for path in paths if (name := self.find(path, limits.SOURCE_FILE_BYTES))]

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


def _added_to_path(module: ast.Module) -> list[str]:
    """Return the relative folders that calls of `sys.path.insert` and `sys.path.append` may name."""
    folders = []
    for call in (node for node in ast.walk(module) if isinstance(node, ast.Call)):
        if isinstance(call.func, ast.Attribute) and ast.unparse(call.func) in ("sys.path.insert", "sys.path.append"):
            text = ast.unparse(call)
            folder = posixpath.join("", *re.findall(r"'([^']*)'", text))
            levels = len(re.findall(r"\.parent\b|dirname\(", text))
            folders += [] if posixpath.isabs(folder) else [posixpath.join(*[".."] * (levels - 1), folder)]
    return folders


def imports_of(module: ast.Module) -> list[tuple[int, str]]:
    """Return the number of leading dots and the name of each module that it may import."""
    names = []
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            names += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            inner = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            names += [(node.level, each) for each in [node.module or "", *inner]]
    return names
