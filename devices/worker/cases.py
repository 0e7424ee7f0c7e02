"""Gets a study's data, lays it on a worker's disk, and completes its answers."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.results import Result
from tunefleet.core.values import Config, format_config
from tunefleet.devices import protocol
from tunefleet.devices.host.array_files import folder_on_disk, link_or_copy, map_array
from tunefleet.devices.protocol import Case, TimeLimits
from tunefleet.devices.user_code.data_files import why_not_saved
from tunefleet.devices.worker.failure_hints import with_hints
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.workloads.dataset import Dataset, Draw
from tunefleet.workloads.instance import Instance

Fetch = Callable[[Draw], Dataset]
"""Raises InputError if the data cannot be made."""


class UnanswerableError(Exception):
    """No config can be judged on some data. With a `result`, that is because the default config has failed so."""

    def __init__(self, cause: str, result: Result | None = None) -> None:
        super().__init__(cause)
        self.result = result


class Cases:
    def __init__(self, supervisor: Supervisor, fetch: Fetch, default: Config, limits: TimeLimits, folder: Path) -> None:
        self.default = default
        self._supervisor = supervisor
        self._fetch = fetch
        self._limits = limits
        self._folder = folder

    def open(self, instance: Instance, draw: Draw, usual: Case | None = None, must_tell: bool = False) -> Case:
        """Return a case that has all its answers. With `must_tell`, it is refused unless wrong work would show."""
        self._supervisor.close_large_case()
        try:
            case = self._keep(instance, self._fetch(draw), usual)
        except InputError as error:
            raise UnanswerableError(str(error)) from None
        try:
            if instance.workload.unreferenced:
                self._take_answer(case)
            if must_tell:
                self._vet(case)
        except UnanswerableError:
            shutil.rmtree(case.folder)
            raise
        return case

    def altered(self, usual: Case, names: list[str], judge: Config) -> Case | None:
        """Return a case with other values in these inputs, and a config's outputs as its answers, if it gives any.

        Floats are halved and bytes move up by one. Wider integers may be indices, and stay as they are.
        """
        self._supervisor.close_large_case()
        case = self._keep_altered(usual, names)
        if not case:
            return None
        if self._supervisor.run(case, protocol.TakeAnswer(judge)).ok:
            return case
        shutil.rmtree(case.folder)
        return None

    def _keep_altered(self, usual: Case, names: list[str]) -> Case | None:
        instance = usual.instance
        inputs = {name: map_array(usual.input_file(name)) for name, each in instance.arguments.items() if each.is_input}
        floats = {name: inputs[name] / 2 for name in names if inputs[name].dtype.kind in "fc"}
        moved = {name: np.roll(inputs[name], 1) for name in names if inputs[name].itemsize == 1}
        if not (floats or moved):
            return None
        return self._keep(instance, Dataset(inputs | floats | moved), usual)

    def _keep(self, instance: Instance, dataset: Dataset, usual: Case | None) -> Case:
        try:
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            case = Case(instance, folder, self._limits, dataset.scales, dataset.is_random, usual)
            if dataset.folder:
                for file in dataset.folder.iterdir():
                    link_or_copy(file, folder / file.name)
            else:
                dataset.save(folder)
        except OSError as error:
            raise TuneError(why_not_saved(folder_on_disk() or tempfile.gettempdir(), error)) from None
        return case

    def _vet(self, case: Case) -> None:
        result = self._supervisor.run(case, protocol.VetCheck())
        if not result.ok:
            raise UnanswerableError(result.message)

    def _take_answer(self, case: Case) -> None:
        result = self._supervisor.run(case, protocol.TakeAnswer(self.default))
        if result.ok:
            return
        raise UnanswerableError(
            f"there is no reference, and the default config ({format_config(self.default)}), whose output would be "
            f"the answer, ends in {result.status}. "
            "Mend it, name another in [space] default, or add a [check] reference",
            with_hints(result, case.instance),
        )
