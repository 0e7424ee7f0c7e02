"""Runs configs on this machine before a lookup or a header offers them, and stores what comes of that."""

import json
from contextlib import suppress

from tunefleet.cluster.settings import Settings
from tunefleet.core.errors import StoreError
from tunefleet.core.results import Phase, Result, Trial
from tunefleet.core.values import Config, Problem
from tunefleet.devices.device import Device
from tunefleet.devices.protocol import TimeLimits
from tunefleet.devices.worker.single import SingleWorker
from tunefleet.search.messages import Effort
from tunefleet.storage.extras import LookupSources, source_fields
from tunefleet.storage.jobs import now
from tunefleet.storage.origins import DATA, LOOKUP
from tunefleet.storage.rows import identity_of, trial_row
from tunefleet.storage.standing import Standing, lookup_suffix
from tunefleet.storage.store import Row
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.spaces import build_space, default_config

_JOBS_FOR_LIMITS = 30


class Verifier:
    """`close` writes the outcomes to the store, if there is one and it can be written."""

    def __init__(self, standing: Standing, device: Device, limits: TimeLimits | None = None) -> None:
        self._store = standing.store
        self._workload = standing.workload
        self._device = device
        self._worker = SingleWorker(device, limits or self._limits())
        self._name = f"{LOOKUP}{now():%Y%m%d-%H%M%S-%f}{lookup_suffix(self._workload.name)}"
        self._defaults: dict[str, Config] = {}
        self._rows: list[Row] = []

    def _limits(self) -> TimeLimits:
        """A kernel or a reference that needed longer limits in its latest jobs needs them here too."""
        launch_s = Settings.timeout_s
        build_s = Settings.build_timeout_s
        jobs = self._store.outline("jobs", workload=self._workload.name).sort_by("started_at")["job"]
        latest = jobs[-_JOBS_FOR_LIMITS:].to_pylist()
        for row in self._store.rows("jobs", ["settings"], job=latest, workload=self._workload.name):
            settings = json.loads(row["settings"])
            launch_s = max(launch_s, settings["timeout_s"])
            build_s = max(build_s, settings["build_timeout_s"])
        return TimeLimits(launch_s, build_s)

    def check(self, config: Config, problem: Problem, brief: bool = False) -> Result:
        """Check it as a winner is checked or, if `brief`, as a trial is. Raises TuneError if nothing can be judged."""
        instance = Instance(self._workload, problem, self._device.facts)
        key = repr(problem)
        if key not in self._defaults:
            self._defaults[key], _ = default_config(instance, build_space(instance))
        default = self._defaults[key]
        effort = Effort.VERIFY if brief else Effort.AUDIT
        result = self._worker.evaluate(instance, config, default, 0, effort)
        self._note(instance, config, default, result, brief)
        return result

    def _note(self, instance: Instance, config: Config, default: Config, result: Result, brief: bool) -> None:
        device = self._device
        workload = self._workload
        depends = {DATA: self._worker.data_from(workload), device.device_class: self._worker.built_from}
        sources = LookupSources(**source_fields(workload), depends=depends, default=default)
        extra = result.extra | {"origin": sources.as_json(), "brief": brief}
        extra.pop("output", None)
        identity = identity_of(
            job=self._name,
            study=self._name,
            workload=workload.name,
            fingerprint=instance.fingerprint(device.driver, default),
            device=device.facts.name,
            device_class=device.device_class,
            problem=instance.problem,
        )
        untimed = Result(result.status, result.message, extra=extra)
        trial = Trial(len(self._rows), Phase.VERIFY, config, untimed)
        self._rows.append(trial_row(identity, trial, workload.check.verified))

    def close(self) -> None:
        self._worker.close()
        with suppress(StoreError):  # An application's store may be read-only.
            if self._rows and self._store.exists():
                self._store.write_rows("trials", self._name, self._rows)
