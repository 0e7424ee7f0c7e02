"""A job's log. It is read from the store, so it is the same from every machine and outlives the cluster."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from tunefleet.core.values import format_config
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.store import Store

_COLUMNS = ["study", "trial", "finished_at", "worker", "phase", "problem", "config", "status", "time_ms", "message"]


class LogReader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: set[object] = set()

    def new_entries(self, record: JobRecord) -> list[dict[str, Any]]:
        """Return what has not been returned before, in order. An entry has the time `at`, a `source` and a `text`."""
        new = [(key, entry) for key, entry in self._entries(record) if key not in self._seen]
        self._seen.update(key for key, _ in new)
        entries = sorted((entry for _, entry in new), key=lambda entry: entry[0])
        return [{"at": at.isoformat(), "source": source, "text": text} for at, source, text in entries]

    def _entries(self, record: JobRecord) -> Iterator[tuple[object, tuple[datetime, str, str]]]:
        yield "start", (record.started_at, "job", f"started: tuning {record.workload}")
        for at, text in record.extra.get("events", []):
            yield (at, text), (datetime.fromisoformat(at), "job", text)
        several = len(record.settings["problems"]) > 1
        for row in self._store.rows("trials", _COLUMNS, job=record.job):
            if (key := (row["study"], row["trial"])) not in self._seen:
                problem = json.loads(row["problem"]) if several else {}
                config = format_config(problem | json.loads(row["config"]))
                outcome = f"{row['time_ms']:.4g} ms" if row["time_ms"] else f"{row['status']}: {row['message']}"
                yield key, (row["finished_at"], row["worker"] or "job", f"{row['phase']} {config}: {outcome}")
        for row in self._store.rows("winners", job=record.job):
            won = f"{format_config(json.loads(row['config']))}: {row['time_ms']:.4g} ms on {row['device']}"
            yield row["study"], (row["finished_at"], "job", f"winner {won}")
        if record.state != "running":
            ended = f"{record.state}: {record.message}" if record.message else record.state
            yield "end", (record.finished_at or record.heartbeat_at, "job", ended)
