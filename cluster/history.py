"""Gives a study the stored trials that still hold for it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tunefleet.cluster.settings import Settings
from tunefleet.cluster.studies import StudySetup
from tunefleet.search.axes import Key
from tunefleet.search.study import Stage, Study
from tunefleet.search.trials import Phase, Status
from tunefleet.storage.store import Row, Store

_COLUMNS = ["job", "fingerprint", "device_class", "problem", "config", "trial", "phase", "status", "time_ms", "extra"]


class History:
    """What the store holds for a job's studies."""

    def __init__(self, store: Store, job: str, settings: Settings, setups: Sequence[StudySetup]) -> None:
        self._job, self._settings = job, settings
        wanted = {
            name: sorted({each.identity[name] for each in setups}) for name in ("workload", "problem", "device_class")
        }
        table = store.read("trials", [*_COLUMNS, "finished_at"], **wanted | ({"job": [job]} if settings.fresh else {}))
        self._rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in table.sort_by("finished_at").select(_COLUMNS).to_pylist():
            self._rows[row["problem"], row["device_class"]].append(row)
        self._won = {row["study"] for row in store.rows("winners", ["study"], job=job)}

    def restore(self, study: Study, setup: StudySetup) -> Iterator[str]:
        """Yield notices of what was reused and what was not."""
        rows = self._rows[setup.identity["problem"], setup.device_class]
        current = [row for row in rows if row["fingerprint"] == setup.fingerprint]
        searched: dict[Key, Row] = {}
        disqualified: set[Key] = set()
        for row in current:
            own, config = row["job"] == self._job, json.loads(row["config"])
            if own:
                study.next_number = max(study.next_number, row["trial"] + 1)
            if config not in study.space:
                continue
            key = study.space.key(config)
            if row["phase"] == Phase.SEARCH:
                if own or not (self._deserves_retry(row) or searched.get(key, {}).get("job") == self._job):
                    searched[key] = row
            elif row["phase"] != Phase.CONTROL and row["status"] in (Status.WRONG_RESULT, Status.MEMORY_ERROR):
                if "edge_problem" in json.loads(row["extra"]):
                    continue  # The list of edge sizes may have changed, and the next final will tell.
                disqualified.add(key)
        for key, row in searched.items():
            time_ms = None if key in disqualified else row["time_ms"]
            study.restore(study.space.config(key), Status(row["status"]), time_ms, own=row["job"] == self._job)
        if study.id in self._won:
            study.stage = Stage.DONE
        if study.reused:
            yield f"building on {study.reused:,} stored trial(s); --fresh would ignore them"
        stale = sum(row["phase"] == Phase.SEARCH and row["fingerprint"] != setup.fingerprint for row in rows)
        if stale and not current:
            yield f"{stale:,} stored trial(s) are stale and not reused: the workload has been edited since"

    def _deserves_retry(self, row: Row) -> bool:
        """A config that ran out of time is tried again under a higher limit."""
        if row["status"] != Status.TIMEOUT:
            return False
        limits = json.loads(row["extra"])
        return any(
            getattr(self._settings, name) > limits.get(name, float("inf")) for name in ("timeout_s", "build_timeout_s")
        )
