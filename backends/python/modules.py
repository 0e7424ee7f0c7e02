"""Imports a kernel's module. Each build has a copy of its own, so that no config meets what another has left there."""

import ast
import importlib.machinery
import importlib.util
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from tunefleet.workloads.digests import digest
from tunefleet.workloads.plan import Plan
from tunefleet.workloads.user_code import package_for

_GENERATED = "generated.py"


class KernelModules:
    """A plan's source and the modules that it imports from the workload, which lie under `root`."""

    _current: ClassVar["KernelModules | None"] = None
    _plain_path: ClassVar[list[str]] = list(sys.path)

    def __init__(self, plan: Plan) -> None:
        kernel = plan.instance.workload.kernel
        bundle = plan.instance.workload.bundle
        names = [*kernel.files, *kernel.data]
        content = digest([{name: bundle.sha256(name) for name in names}, plan.generated, bundle.depth])
        self.folder = Path(tempfile.gettempdir(), f"kernel-{os.getpid()}-{content}")
        self.root = bundle.root_in(self.folder)
        self.source = plan.sources[0] if plan.sources else _GENERATED
        self._file = Path(os.path.normpath(self.root / self.source))
        if not self._file.exists():
            bundle.unpack(self.folder, names)
            if not plan.sources:
                self._file.write_text(plan.generated)
        self._modules: dict[str, ModuleType] = {}
        self._path = [str(self._file.parent), str(self.root), *self._plain_path]

    def load(self) -> ModuleType:
        """Run the source, and raise whatever it raises."""
        self.make_current()
        name = f"{package_for(self._file.parent, self.folder)}.{self._file.stem.replace('.', '_')}"
        loader = importlib.machinery.SourceFileLoader(name, str(self._file))
        spec = importlib.util.spec_from_file_location(name, self._file, loader=loader)
        assert spec
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        loader.exec_module(module)
        return module

    def names_read_by(self, functions: Iterable[str]) -> set[str]:
        """Return the names that these mention, directly or through the source's other functions and variables."""
        mentions: dict[str, set[str]] = defaultdict(set)
        for statement in ast.parse(self._file.read_bytes()).body:
            nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            assigned = [node.id for node in nodes if isinstance(node.ctx, ast.Store)]
            for defined in [statement.name] if hasattr(statement, "name") else assigned:
                mentions[defined].update(node.id for node in nodes)
        reached = {name.partition(".")[0] for name in functions}
        while further := {other for name in reached for other in mentions[name]} - reached:
            reached |= further
        return reached

    def make_current(self) -> None:
        """Several builds take turns in a final, and any of them may import a module or open a file when called."""
        current = KernelModules._current
        if current is self:
            return
        if current:
            current._put_away()
        sys.modules.update(self._modules)
        sys.path[:] = self._path
        os.chdir(self.root)
        KernelModules._current = self

    def _put_away(self) -> None:
        self._path = list(sys.path)
        folder = str(self.folder)
        own = [name for name, module in list(sys.modules.items()) if place_of(module).startswith(folder)]
        self._modules = {name: sys.modules.pop(name) for name in own}


def place_of(module: object) -> str:
    """Return its file, or a package's folder if it has no file. No lazy module is woken."""
    members = module.__dict__ if isinstance(module, ModuleType) else {}
    if isinstance(file := members.get("__file__"), str):
        return file
    folders = members.get("__path__")
    folders = getattr(folders, "_path", folders)  # A namespace package would search for its folders again.
    return str(folders[0]) if isinstance(folders, list) and folders else ""
