"""Says of a job's trials what later rows have shown about their configs."""

from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.evidence import COLUMNS
from tunefleet.storage.faults import FAULTS, is_wrong
from tunefleet.storage.jobs import job_record
from tunefleet.storage.remembered import remembered_rows
from tunefleet.storage.standing import Standing, standing_as_of
from tunefleet.storage.store import Row, Store

_FEW_CONFIGS = 500
_MEASUREMENTS = ("time_ms", "flops_per_s", "bytes_per_s", "elements_per_s")
"""The columns that only a trial which passed has."""


class Hindsight:
    """A row is judged by the workload as it is `now` if it was made from that, and otherwise by its own job's files."""

    def __init__(self, store: Store, workload: str, now: Standing | None = None) -> None:
        self._store = store
        self._workload_name = workload
        self._now = now
        self._by_job: dict[str, Standing | None] = {}

    def as_of(self, job: str) -> Standing | None:
        """Return the rule for the files that a job ran, if it has kept them where this user can read them."""
        if job not in self._by_job:
            self._by_job[job] = None
            for row in self._store.rows("jobs", job=job):
                record = job_record(row)
                self._by_job[job] = standing_as_of(self._store, record, record.settings.get("cache", "warm"))
        return self._by_job[job]

    def faults(self, rows: Sequence[Row]) -> list[Row | None]:
        """Return, for each trial or winner, a row that shows its config to fail."""
        configs = {row["config"] for row in rows}
        failures = self._failures_by_config(configs)
        suspects = configs & failures.keys()
        return [self._fault(row, failures, suspects) for row in rows]

    def _failures_by_config(self, configs: Collection[str]) -> dict[str, list[Row]]:
        """Where the configs are many, those of others come too."""
        if not configs:
            return {}
        wanted: dict[str, Any] = {"workload": self._workload_name, "status": FAULTS}
        if len(configs) <= _FEW_CONFIGS:
            wanted["config"] = sorted(configs)
        failures: dict[str, list[Row]] = {}
        for row in remembered_rows(self._store, "trials", COLUMNS, **wanted):
            failures.setdefault(row["config"], []).append(row)
        return failures

    def _fault(self, row: Row, failures: dict[str, list[Row]], suspects: set[str]) -> Row | None:
        if row["config"] not in suspects:
            return None
        standing = self._rule_for(row)
        if standing is None:
            return _wrong_with_the_same_fingerprint(row, failures[row["config"]])
        standing.evidence.read(suspects)
        return standing.evidence.fault(row["config"], row["problem"], plain_class(row["device_class"]))

    def _rule_for(self, row: Row) -> Standing | None:
        if self._now and self._now.origins.is_current(row):
            return self._now
        return self.as_of(row["job"])

    def corrected(self, trials: Any) -> Any:
        """Return an Arrow table of trials in which one that passed has the status that its config has come to."""
        faults = self._faults_by_position(trials)
        if not faults:
            return trials
        mask = pa.array([position in faults for position in range(trials.num_rows)])
        corrections: dict[str, list[Any]] = {name: [None] * len(faults) for name in _MEASUREMENTS}
        for name in ("status", "message"):
            corrections[name] = [fault[name] for fault in faults.values()]
        for name in corrections.keys() & set(trials.column_names):
            column = trials[name].combine_chunks()
            replaced = pc.replace_with_mask(column, mask, pa.array(corrections[name], column.type))
            trials = trials.set_column(trials.column_names.index(name), name, replaced)
        return trials

    def _faults_by_position(self, trials: Any) -> dict[int, Row]:
        """Return a fault for each of the table's trials that passed although its config fails."""
        failed = self._store.read("trials", ["config"], workload=self._workload_name, status=FAULTS)
        has_passed = pc.equal(trials["status"], "ok")
        has_failed_elsewhere = pc.is_in(trials["config"], failed["config"].combine_chunks())
        is_suspect = pc.and_(has_passed, has_failed_elsewhere)
        positions = pc.indices_nonzero(is_suspect.combine_chunks()).to_pylist()
        if not positions:
            return {}
        suspects = trials.take(positions).select(["job", "study", "fingerprint", "device_class", "problem", "config"])
        faults = self.faults(suspects.to_pylist())
        return {position: fault for position, fault in zip(positions, faults, strict=True) if fault}


def _wrong_with_the_same_fingerprint(row: Row, failures: list[Row]) -> Row | None:
    """This is all that there is to go by where a job's files cannot be read."""
    for failure in failures:
        is_alike = failure["fingerprint"] == row["fingerprint"] and failure["device_class"] == row["device_class"]
        if is_alike and is_wrong(failure):
            return failure
    return None
