"""Says of a job's trials what later rows have shown about their configs."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.errors import TuneError
from tunefleet.storage.device_classes import plain_class
from tunefleet.storage.evidence import COLUMNS
from tunefleet.storage.faults import FAULTS, is_wrong
from tunefleet.storage.jobs import job_records
from tunefleet.storage.kept_workloads import workload_of
from tunefleet.storage.remembered import remembered_rows
from tunefleet.storage.standing import Standing
from tunefleet.storage.store import Row, Store

_FEW_CONFIGS = 500
_OF_A_SUCCESS = ("time_ms", "flops_per_s", "bytes_per_s", "elements_per_s")


class Hindsight:
    """A row is judged by the workload as it is `now` if it was made from that, and otherwise by its own job's files."""

    def __init__(self, store: Store, workload: str, now: Standing | None = None) -> None:
        self._store, self._name, self._now = store, workload, now
        self._then: dict[str, Standing | None] = {}

    def as_of(self, job: str) -> Standing | None:
        """Return the rule for the files that a job ran, if it has kept them where this user can read them."""
        if job not in self._then:
            self._then[job] = None
            for record in job_records(self._store.rows("jobs", job=job)):
                with contextlib.suppress(TuneError, KeyError):
                    workload, cache = workload_of(self._store, record), record.settings["cache"]
                    self._then[job] = Standing(self._store, workload, lambda _: False, cache, as_of=job)
        return self._then[job]

    def faults(self, rows: Sequence[Row]) -> list[Row | None]:
        """Return, for each trial or winner, a row that shows its config to fail."""
        failed = self._failed({row["config"] for row in rows})
        suspects = {row["config"] for row in rows} & failed.keys()
        return [self._fault(row, failed[row["config"]], suspects) if row["config"] in failed else None for row in rows]

    def _failed(self, configs: Collection[str]) -> dict[str, list[Row]]:
        wanted: dict[str, Any] = {"workload": self._name, "status": FAULTS}
        if len(configs) <= _FEW_CONFIGS:
            wanted["config"] = sorted(configs)
        failed: dict[str, list[Row]] = {}
        for row in remembered_rows(self._store, "trials", COLUMNS, **wanted) if configs else ():
            failed.setdefault(row["config"], []).append(row)
        return failed

    def _fault(self, row: Row, failures: list[Row], suspects: set[str]) -> Row | None:
        standing = self._now if self._now and self._now.origins.is_current(row) else self.as_of(row["job"])
        if standing is None:
            alike = (each for each in failures if all(each[key] == row[key] for key in ("fingerprint", "device_class")))
            return next(filter(is_wrong, alike), None)
        standing.evidence.read(suspects)
        return standing.evidence.fault(row["config"], row["problem"], plain_class(row["device_class"]))

    def corrected(self, trials: Any) -> Any:
        """Return an Arrow table of trials in which one that passed has the status that its config has come to."""
        failed = self._store.read("trials", ["config"], workload=self._name, status=FAULTS)["config"].combine_chunks()
        is_suspect = pc.and_(pc.equal(trials["status"], "ok"), pc.is_in(trials["config"], failed))
        positions = pc.indices_nonzero(is_suspect.combine_chunks()).to_pylist()
        if not positions:
            return trials
        suspects = trials.take(positions).select(["job", "study", "fingerprint", "device_class", "problem", "config"])
        found = {at: fault for at, fault in zip(positions, self.faults(suspects.to_pylist()), strict=True) if fault}
        mask = pa.array([at in found for at in range(trials.num_rows)])
        for name in {"status", "message", *_OF_A_SUCCESS} & set(trials.column_names):
            column = trials[name].combine_chunks()
            values = [None if name in _OF_A_SUCCESS else fault[name] for fault in found.values()]
            replaced = pc.replace_with_mask(column, mask, pa.array(values, column.type))
            trials = trials.set_column(trials.column_names.index(name), name, replaced)
        return trials
