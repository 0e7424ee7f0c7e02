"""Makes a workload's data in the background. Its code runs in a child, where it cannot hang or end a job."""

import threading
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue

from tunefleet.core.errors import InputError
from tunefleet.core.values import format_config
from tunefleet.devices.host.array_files import folder_on_disk
from tunefleet.devices.host.cleanup import ScratchFolder
from tunefleet.devices.user_code.data_files import SavedDataset
from tunefleet.devices.user_code.process import CodeLostError, CodeProcess
from tunefleet.workloads.data_files import files_of_problem
from tunefleet.workloads.dataset import LARGE_BYTES, Dataset, Draw, make_dataset
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload
from tunefleet.workloads.outside_files import OutsideFiles

_KEPT = 4
_KEPT_BYTES = 256 << 20
"""Of the data of variants, this much is kept in memory, and `_CHEAPER_ON_DISK` times as much in files."""
_CHEAPER_ON_DISK = 16


class DataMaker:
    """`limit_s` bounds each call of the workload's code. `outside` has the further files that it has read."""

    def __init__(self, workload: Workload, limit_s: float) -> None:
        self.outside: OutsideFiles = {}
        self._workload = workload
        self._limit_s = limit_s
        self._child: CodeProcess | None = None
        self._files_sent = 0
        self._saved: ScratchFolder | None = None
        self._kept: dict[str, Future[Dataset]] = {}
        self._orders = SimpleQueue[tuple[Draw, Future[Dataset]] | None]()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="data-maker", daemon=True)
        self._thread.start()

    def make(self, draw: Draw, keep: bool = False) -> Future[Dataset]:
        """The last few that were asked for with `keep` are made only once, and so are as many variants as fit."""
        key = repr(draw)
        if key in self._kept:
            self._kept[key] = self._kept.pop(key)
            return self._kept[key]
        made = Future[Dataset]()
        self._orders.put((draw, made))
        if keep or draw.variant:
            self._kept[key] = made
        while len(self._kept) > _KEPT:
            if draw.variant and sum(map(_cost, self._kept.values())) <= _KEPT_BYTES:
                break
            oldest = next(iter(self._kept))
            del self._kept[oldest]
        return made

    def close(self) -> None:
        self._closing.set()
        self._orders.put(None)
        self._thread.join(2)

    def _serve(self) -> None:
        while (order := self._orders.get()) and not self._closing.is_set():
            draw, made = order
            try:
                made.set_result(self._make(draw))
            except Exception as error:
                made.set_exception(error)
            del order, made  # The data must not be kept alive while this thread waits.
        self._end_child()
        if self._saved:
            self._saved.remove()

    def _make(self, draw: Draw) -> Dataset:
        instance = Instance(self._workload, draw.problem, variant=draw.variant)
        save_in = self._folder_for(instance)
        made: Dataset | SavedDataset
        if self._workload.has_code or draw.variant:
            made = self._make_in_child(instance, draw, save_in)
        else:
            made = make_dataset(instance, draw.seed, draw.reach)
            if save_in:
                made = SavedDataset.of(made, save_in)
        if isinstance(made, SavedDataset):
            return made.open()
        return made

    def _folder_for(self, instance: Instance) -> Path | None:
        """Return where its data is to be saved, if that is large."""
        if instance.data_bytes < LARGE_BYTES:
            return None
        if not self._saved:
            self._saved = ScratchFolder("tunefleet-data-", folder_on_disk())
        return self._saved.path.resolve()

    def _make_in_child(self, instance: Instance, draw: Draw, save_in: Path | None) -> Dataset | SavedDataset:
        files_of_problem(self._workload, draw.problem)
        if len(self._workload.bundle.files) > self._files_sent:  # The child has only those that were in it then.
            self._end_child()
        child = self._live_child()
        child.memory.grant(instance.data_bytes)
        try:
            answer: tuple[Dataset | SavedDataset, OutsideFiles] = child.ask((draw, save_in))
        except CodeLostError as lost:
            self._end_child()
            message = str(lost)
            if draw.problem:
                message += f" for {format_config(draw.problem)}"
            raise InputError(message) from None
        dataset, read = answer
        self.outside = read | self.outside
        return dataset

    def _live_child(self) -> CodeProcess:
        if not self._child:
            name = f"{self._workload.origin}: the process that makes the data"
            self._child = CodeProcess("tunefleet.devices.user_code.data_main", name, self._limit_s, self._closing)
            self._files_sent = len(self._workload.bundle.files)
            self._child.send_with_folder(self._workload)
        return self._child

    def _end_child(self) -> None:
        if self._child:
            self._child.close()
        self._child = None


def _cost(made: Future[Dataset]) -> int:
    if not made.done() or made.exception():
        return 0
    dataset = made.result()
    size = sum(array.nbytes for array in [*dataset.inputs.values(), *dataset.expected.values()])
    return size // _CHEAPER_ON_DISK if dataset.folder else size
