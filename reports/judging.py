"""Judges stored trials by a workload's formulas and an objective, which may both be newer than the trials."""

import contextlib
import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from tunefleet.core.errors import InputError
from tunefleet.search.expressions.parse import Scope
from tunefleet.search.objectives import TIME, Judge, Objective, Outcome
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.rows import measured_of
from tunefleet.storage.schemas import RATES, to_json
from tunefleet.storage.standing import Won
from tunefleet.storage.store import Row
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.model import Workload

COLUMNS = ["problem", "device_class", "config", "time_ms", *RATES, "extra"]


class Judges:
    """`winners` tell the facts of each device class. With no `workload`, only the stored metrics count."""

    def __init__(self, workload: Workload | None, objective: Objective, winners: Iterable[Won]) -> None:
        self._workload = workload
        self._objective = objective
        self._winners = {won.device_class: won for won in winners}
        self._judges: dict[tuple[str, str], Judge] = {}

    def outcome(self, trial: Row) -> Outcome:
        """The row must have the `COLUMNS`."""
        place = (trial["problem"], trial["device_class"])
        if place not in self._judges:
            self._judges[place] = self._judge(*place)
        rates = {name: trial[name] for name in RATES if trial[name] is not None}
        return self._judges[place].outcome(json.loads(trial["config"]), measured_of(trial) | rates)

    def _judge(self, problem: str, device_class: str) -> Judge:
        values = json.loads(problem)
        won = self._winners.get(plain_class(device_class))
        # A formula may read the device's facts, so without those its stored value stands.
        if self._workload and won and values.keys() == self._workload.problem.keys():
            with contextlib.suppress(InputError):
                instance = Instance(self._workload, values, won.facts)
                return Judge(self._objective, self._workload.metrics, instance.scope, instance.rates)
        return Judge(self._objective, scope=Scope().bind(values))

    def with_formulas(self, trials: Any) -> Any:
        """Return an Arrow table in which each timed trial's `extra` has the workload's formulas."""
        if not self._workload or not self._workload.metrics:
            return trials
        extras = pa.array(map(self._extra_with_formulas, trials.select(COLUMNS).to_pylist()), pa.string())
        return trials.set_column(trials.column_names.index("extra"), "extra", extras)

    def _extra_with_formulas(self, trial: Row) -> str:
        extra = json.loads(trial["extra"])
        if trial["time_ms"]:
            metrics = self.outcome(trial).metrics
            extra["metrics"] = {name: value for name, value in metrics.items() if name not in (TIME, *RATES)}
        return to_json(extra)
