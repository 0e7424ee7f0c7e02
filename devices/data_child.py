"""The process in which a workload's Python code makes inputs and answers. It notes the files that are read."""

import os
import resource
import sys
import sysconfig
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tunefleet.search.errors import InputError, TuneError
from tunefleet.workloads.dataset import Draw, make_dataset
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.outside_files import OutsideFiles, as_seen_now
from tunefleet.workloads.user_code import WorkloadCode

_NUMERICS = ("numpy", "scipy", "tunefleet")
"""They come with tunefleet, and a new version of one leaves every answer as it was."""


class _Reads:
    """Python reports each file that is opened. Modules come from `sys.modules`, since only bytecode may be opened."""

    def __init__(self, own_folder: Path) -> None:
        self._read: set[str] = set()
        self._settled = {self._file_of(name) for name in list(sys.modules)}
        self._installed = tuple(each + os.sep for each in sys.path if each.endswith(("site-packages", "dist-packages")))
        self._ignored = tuple(
            f"{each}/" for each in (own_folder, sysconfig.get_path("stdlib"), "/proc", "/sys", "/dev")
        )
        sys.addaudithook(self._note)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen") and isinstance(arguments[0], str | bytes | os.PathLike):
            is_written = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
            (self._settled if is_written else self._read).add(os.path.abspath(os.fsdecode(arguments[0])))

    @staticmethod
    def _file_of(module: str) -> str:
        return str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__"))

    def news(self) -> OutsideFiles:
        """Return the files that were read since the last call."""
        imported = {self._file_of(name) for name in list(sys.modules) if name.partition(".")[0] not in _NUMERICS}
        data = {path for path in self._read if not path.endswith(".pyc") and not path.startswith(self._installed)}
        new = (imported | data) - self._settled
        self._settled |= new
        outside = [path for path in new if path.startswith(self._installed) or not path.startswith(self._ignored)]
        return as_seen_now(sorted(map(os.path.abspath, outside)))


def main() -> None:
    connection, folder = Connection(int(sys.argv[1])), Path(sys.argv[2])
    os.set_inheritable(connection.fileno(), False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[:] = connection.recv()
    workload = connection.recv()
    try:
        code, reads = WorkloadCode(workload.bundle, folder, connection.send), _Reads(folder)
    except OSError as error:
        connection.send(TuneError(f"the temporary folder {folder} cannot take the workload's files: {error}"))
        return
    while True:
        try:
            draw: Draw = connection.recv()
        except EOFError:
            return
        try:
            dataset = make_dataset(Instance(workload, draw.problem), draw.seed, draw.reach, code)
            connection.send((dataset, reads.news()))
            del dataset
        except InputError as error:
            connection.send(error)


if __name__ == "__main__":
    main()
