"""Runs configs on this machine before a lookup or a header offers them, and stores what comes of that."""

import json
from contextlib import suppress
from typing import Any

from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import StoreError
from tunefleet.core.results import Phase, Result, Trial
from tunefleet.core.values import Config
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.search.messages import Effort
from tunefleet.storage.jobs import now
from tunefleet.storage.origins import DATA, LOOKUP, origin_fields
from tunefleet.storage.rows import identity_of, trial_row
from tunefleet.storage.standing import Standing, lookup_suffix
from tunefleet.storage.store import Row
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Problem
from tunefleet.workloads.spaces import build_space, default_config


class Verifier:
    """`close` writes the outcomes to the store, if there is one and it can be written."""

    def __init__(self, standing: Standing, device: Device) -> None:
        self._store, self._workload, self._device = standing.store, standing.workload, device
        self._worker = SingleWorker(device, self._limits(), lambda text: None)
        self._name = f"{LOOKUP}{now():%Y%m%d-%H%M%S-%f}{lookup_suffix(self._workload.name)}"
        self._defaults: dict[str, Config] = {}
        self._rows: list[Row] = []

    def _limits(self) -> TimeLimits:
        """A kernel or a reference that needed longer limits in its jobs needs them here too."""
        jobs = [
            json.loads(row["settings"]) for row in self._store.rows("jobs", ["settings"], workload=self._workload.name)
        ]
        names = ("timeout_s", "build_timeout_s")
        return TimeLimits(*(max([getattr(Settings, name), *(each[name] for each in jobs)]) for name in names))

    def check(self, config: Config, problem: Problem, brief: bool = False) -> Result:
        """Check it as a winner is checked or, if `brief`, as a trial is. Raises TuneError if nothing can be judged."""
        instance = Instance(self._workload, problem, self._device.facts)
        if (key := repr(problem)) not in self._defaults:
            self._defaults[key], _ = default_config(instance, build_space(instance))
        default = self._defaults[key]
        result = self._worker.evaluate(instance, config, default, 0, Effort.VERIFY if brief else Effort.AUDIT)
        self._note(instance, config, default, result, brief)
        return result

    def _note(self, instance: Instance, config: Config, default: Config, result: Result, brief: bool) -> None:
        device, workload = self._device, self._workload
        depends = {DATA: self._worker.data_from(workload), device.device_class: self._worker.built_from}
        extra: dict[str, Any] = {"origin": origin_fields(workload) | {"depends": depends, "default": default}}
        identity = identity_of(
            job=self._name,
            study=self._name,
            workload=workload.name,
            fingerprint=instance.fingerprint(device.driver, default),
            device=device.facts.name,
            device_class=device.device_class,
            problem=instance.problem,
        )
        stored = Result(
            result.status,
            result.message,
            extra={name: each for name, each in result.extra.items() if name != "output"} | extra | {"brief": brief},
        )
        self._rows.append(
            trial_row(identity, Trial(len(self._rows), Phase.VERIFY, config, stored), workload.check.verified)
        )

    def close(self) -> None:
        self._worker.close()
        with suppress(StoreError):  # An application's store may be read-only.
            if self._rows and self._store.exists():
                self._store.write_rows("trials", self._name, self._rows)
