"""Gets a study's data, lays it on a worker's disk, and completes its answers."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from tunefleet.core.errors import InputError, TuneError
from tunefleet.core.machine_faults import lack_in, lack_of
from tunefleet.core.results import Result
from tunefleet.core.values import Array, Config, format_config
from tunefleet.devices import protocol
from tunefleet.devices.backend import Reuse
from tunefleet.devices.host.array_files import folder_on_disk, link_or_copy
from tunefleet.devices.protocol import Case, TimeLimits
from tunefleet.devices.user_code.caller import outputs_named_by_verify
from tunefleet.devices.user_code.data_files import why_not_saved
from tunefleet.devices.worker.failure_hints import with_hints
from tunefleet.devices.worker.supervisor import Supervisor
from tunefleet.workloads.dataset import Dataset, Draw
from tunefleet.workloads.dtypes import widened
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.npy_files import save_array

Fetch = Callable[[Draw], Dataset]
"""Raises InputError if the data cannot be made."""


_KEPT_BYTES = 2 << 30
"""Of the cases that are kept on disk for later configs."""


class UnanswerableError(Exception):
    """No config can be judged on some data. With a `result`, that is because the default config has failed so."""

    def __init__(self, cause: str, result: Result | None = None) -> None:
        super().__init__(cause)
        self.result = result
        self.lack = lack_of(result) if result else lack_in(cause)


class Cases:
    def __init__(self, supervisor: Supervisor, fetch: Fetch, default: Config, limits: TimeLimits, folder: Path) -> None:
        self.default = default
        self._supervisor = supervisor
        self._fetch = fetch
        self._limits = limits
        self._folder = folder
        self._kept: dict[str, Case | UnanswerableError] = {}

    def get(self, instance: Instance, seed: int, must_tell: bool = False) -> Case:
        """As `open`, but the case is kept, or the reason why there is none."""
        key = repr([instance.variant, seed])
        found = self._kept.pop(key, None)
        if found is None:
            try:
                found = self.open(instance, seed, must_tell=must_tell)
            except UnanswerableError as error:
                found = error
        self._kept[key] = found
        if isinstance(found, UnanswerableError):
            raise found.with_traceback(None)
        return found

    def trim(self) -> None:
        """Delete the cases that were used longest ago, while there are too many. None may be in use."""
        cases = {key: case for key, case in self._kept.items() if isinstance(case, Case)}
        excess = sum(case.instance.data_bytes for case in cases.values()) - _KEPT_BYTES
        for key, case in list(cases.items())[:-2]:
            if excess <= 0:
                return
            excess -= case.instance.data_bytes
            shutil.rmtree(case.folder)
            del self._kept[key]

    def open(
        self, instance: Instance, seed: int, reach: float = 1, usual: Case | None = None, must_tell: bool = False
    ) -> Case:
        """Return a case with all its answers. With `must_tell`, it is refused unless wrong work would show."""
        self._supervisor.close_large_case()
        try:
            case = self._keep(instance, self._fetch(Draw(instance.problem, seed, reach, instance.variant)), usual)
        except InputError as error:
            raise UnanswerableError(str(error)) from None
        try:
            if instance.variant and instance.workload.unreferenced:
                case = replace(case, answered_in=instance.for_config(self.default).dtypes)
            self._complete_answers(case, seed, reach)
            if must_tell and not instance.workload.check.is_off:
                self._vet(case)
        except UnanswerableError:
            shutil.rmtree(case.folder)
            raise
        return case

    def _complete_answers(self, case: Case, seed: int, reach: float) -> None:
        instance = case.instance
        workload = instance.workload
        if workload.check.kernel and workload.answered:
            self._run_reference_kernel(case)
        elif workload.unreferenced and instance.for_config(self.default) is instance:
            self._take_answer(case)
        elif workload.unreferenced:
            self._convert_answers(self.open(instance.for_config(self.default), seed, reach), case)

    def _convert_answers(self, of_default: Case, case: Case) -> None:
        for name in case.instance.workload.unreferenced:
            with np.errstate(all="ignore"):
                answer = widened(of_default.expected(name)).astype(case.instance.dtypes[name])
            save_array(case.expected_file(name), answer)
        shutil.rmtree(of_default.folder)

    def _run_reference_kernel(self, case: Case) -> None:
        workload = case.instance.workload.as_reference()
        request = protocol.TakeAnswer(self.default | case.instance.variant)
        try:
            with self._supervisor.for_language(workload.device_language) as supervisor:
                result = supervisor.run(replace(case, instance=case.instance.of(workload, supervisor.facts)), request)
                self._supervisor.built_from |= supervisor.built_from
        except InputError as error:
            raise UnanswerableError(f"{workload.origin}: check.kernel: {error}") from None
        if not result.ok:
            raise UnanswerableError(f"{workload.origin}: check.kernel ends in {result.status}: {result.message}")

    def altered(self, usual: Case, changed: Mapping[str, Array], judge: Config) -> Case | None:
        """Return a case with other values in some inputs, and a config's outputs as its answers, if it gives any."""
        self._supervisor.close_large_case()
        instance = usual.instance
        inputs = {name: usual.input(name) for name, each in instance.arguments.items() if each.is_input}
        case = self._keep(instance, Dataset({**inputs, **changed}), usual)
        workload = instance.workload
        requests: list[protocol.Request[Result]] = [protocol.TakeAnswer(judge)]
        if workload.check.verify:  # It may not hold for such inputs.
            requests.append(protocol.Verify(judge, is_brief=True))
        if all(self._supervisor.run(case, request).ok for request in requests):
            return case
        shutil.rmtree(case.folder)
        return None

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
        workload = case.instance.workload
        config = self.default | case.instance.variant
        has_several_outputs = sum(argument.is_output for argument in workload.arguments) > 1
        is_right = False
        if config == self.default and has_several_outputs and outputs_named_by_verify(workload):
            is_right = self._supervisor.run(case, protocol.Verify(config, Reuse.ANY, is_brief=True)).ok
        result = self._supervisor.run(case, protocol.VetCheck(config, is_right))
        if not result.ok and (result.bad_workload or not is_right):  # A config that fails now and then has its trial.
            raise UnanswerableError(result.message)

    def _take_answer(self, case: Case) -> None:
        result = self._supervisor.run(case, protocol.TakeAnswer(self.default))
        if result.ok:
            return
        other_check = (
            "give `expect` in place of `outputs`" if case.instance.workload.command else "add a [check] reference"
        )
        raise UnanswerableError(
            f"there is no reference, and the default config ({format_config(self.default)}), whose output would be "
            f"the answer, ends in {result.status}. "
            f"Mend it, name another in [space] default, or {other_check}",
            with_hints(result, case.instance),
        )
