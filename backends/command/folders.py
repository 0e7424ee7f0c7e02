"""The private copies of a workload's files, one for each build. They lie in the worker's scratch folder."""

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tunefleet.core.files import stamp_of
from tunefleet.workloads.commands import executables_in
from tunefleet.workloads.model import Workload

_DAY_NS = 86_400 * 10**9


class BuildFolder:
    """A worker's children share it. None removes it, or builds in it, while another has it open.

    Commands run in `root`, which stands for the folder of the workload file.
    """

    def __init__(self, place: Path, workload: Workload, problems_files: Iterable[str] = ()) -> None:
        self.root = workload.bundle.root_in(place / "files")
        self.log = ""
        self._place = place
        self._workload = workload
        self._names = [*workload.kernel.files, *problems_files]
        self._listings: dict[str, set[str]] = {}
        self._stamps: dict[str, str] = {}
        """Of all the files that were there after the build."""
        self._as_built = workload.bundle.root_in(place / "as-built")
        """It has a copy of each file that the build has made or changed."""
        self._lock = _lock_of(place).open("w")

    def provide(self, build: Callable[[Path], str], afresh: bool) -> None:
        """Have it built, unless it is. `build` returns its log, or raises."""
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        note = self._place / "built.json"
        while afresh or not note.exists():
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            if afresh or not note.exists():
                self._build(build, note)
            afresh = False
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        built = json.loads(note.read_text())
        os.utime(note)
        self.log = built["log"]
        self._listings = {folder: set(names) for folder, names in built["listings"].items()}
        self._stamps = built["stamps"]

    def _build(self, build: Callable[[Path], str], note: Path) -> None:
        _remove(self._place)
        self.root.mkdir(parents=True)
        stamps = self._unpack(self._names)
        try:
            log = build(self.root)
        except BaseException:
            _remove(self._place)
            raise
        listings = {folder: [*folders, *files] for folder, folders, files in os.walk(self._place / "files")}
        size = sum(os.lstat(f"{folder}/{name}").st_size for folder, names in listings.items() for name in names)
        paths = [Path(folder, name) for folder, names in listings.items() for name in names]
        files = {os.path.relpath(path, self.root): path for path in paths if path.is_file() and not path.is_symlink()}
        made = [name for name, path in files.items() if stamp_of(path) != stamps.get(name)]
        for name in made:
            size += self._keep_as_built(name)
        stamps = {name: stamp_of(path) for name, path in files.items()}
        draft = note.with_suffix(".tmp")
        draft.write_text(json.dumps({"log": log, "listings": listings, "stamps": stamps, "size": size}))
        draft.replace(note)

    def _keep_as_built(self, name: str) -> int:
        """Return its size. It is dated a second back, as the workload's own files are."""
        status = (self.root / name).stat()
        os.utime(self.root / name, ns=(status.st_atime_ns, status.st_mtime_ns - 10**9))
        self._copy_of(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(self.root / name, self._copy_of(name))
        return status.st_size

    def _copy_of(self, name: str) -> Path:
        return Path(os.path.normpath(self._as_built / name))

    def _unpack(self, names: list[str]) -> dict[str, str]:
        """Return their stamps. They are dated a second back, so that a write shows however coarse the clock is.

        Binary files are older still. One may be left from an earlier build, and `make` must not take it for up to date.
        """
        bundle = self._workload.bundle
        bundle.unpack(self._place / "files", names)
        executables = executables_in(bundle)
        written_ns = min(((self.root / name).stat().st_mtime_ns for name in names), default=0) - 10**9
        for name in names:
            (self.root / name).chmod(0o700 if name in executables else 0o600)
            dated_ns = written_ns - _DAY_NS if b"\0" in bundle.files[name][:8192] else written_ns
            os.utime(self.root / name, ns=(dated_ns, dated_ns))
        return {name: stamp_of(self.root / name) for name in names}

    def reset(self) -> None:
        """Remove what runs have added, and put back the files that they have changed."""
        for folder, names in self._listings.items():
            if os.path.islink(folder) or not os.path.isdir(folder):  # A link could lead to the user's own files.
                _remove(Path(folder))
                os.mkdir(folder)
            for name in set(os.listdir(folder)) - names:
                _remove(Path(folder, name))
        root = str(self.root)
        for name in [name for name, stamp in self._stamps.items() if stamp_of(f"{root}/{name}") != stamp]:
            _remove(self.root / name)
            if self._copy_of(name).exists():
                shutil.copy2(self._copy_of(name), self.root / name)
            else:
                self._unpack([name])
            self._stamps[name] = stamp_of(self.root / name)

    def clear(self, output: str) -> Path | None:
        """Remove a file that a run is to write, and return its path. It is None if a link leads out of the folder."""
        path = self.root / output
        if not path.parent.resolve().is_relative_to(self._place.resolve()):
            return None
        _remove(path)
        return path

    def close(self) -> None:
        self._lock.close()


def trim(parent: Path, limit_bytes: int) -> None:
    """Remove the builds that were used longest ago, while they take too much together."""
    builds = sorted(_builds_in(parent))
    excess = sum(size for _, size, _ in builds) - limit_bytes
    for _, size, place in builds:
        if excess <= 0:
            return
        with _lock_of(place).open("w") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(place)
            excess -= size


def _builds_in(parent: Path) -> Iterator[tuple[float, int, Path]]:
    for note in parent.glob("*/built.json"):
        with suppress(OSError):
            yield note.stat().st_mtime, json.loads(note.read_text())["size"], note.parent


def _lock_of(place: Path) -> Path:
    return place.with_suffix(".lock")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
