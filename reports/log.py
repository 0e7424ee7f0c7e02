"""A job's log. It is read from the store, so it is the same from every machine and outlives the cluster."""

import json
from collections.abc import Hashable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from tunefleet.core.values import format_config
from tunefleet.storage.jobs import JobRecord
from tunefleet.storage.store import Row, Store

_COLUMNS = ["study", "trial", "finished_at", "worker", "phase", "problem", "config", "status", "time_ms", "message"]


class _Entry(NamedTuple):
    """`key` is the same each time that the log is read. `source` is a worker's name, or `job`."""

    key: Hashable
    at: datetime
    source: str
    text: str


class LogReader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: set[Hashable] = set()

    def new_entries(self, record: JobRecord) -> list[dict[str, Any]]:
        """Return what has not been returned before, in order. An entry has the time `at`, a `source` and a `text`."""
        new = [entry for entry in self._entries(record) if entry.key not in self._seen]
        self._seen.update(entry.key for entry in new)
        new.sort(key=lambda entry: entry.at)
        return [{"at": entry.at.isoformat(), "source": entry.source, "text": entry.text} for entry in new]

    def _entries(self, record: JobRecord) -> Iterator[_Entry]:
        yield _Entry("start", record.started_at, "job", f"started: tuning {record.workload}")
        for at, text in record.extra.events:
            yield _Entry((at, text), datetime.fromisoformat(at), "job", text)
        has_several_problems = len(record.settings["problems"]) > 1
        for row in self._store.rows("trials", _COLUMNS, job=record.job):
            key = (row["study"], row["trial"], row["finished_at"])
            if key not in self._seen:  # Trials are many, so each is put into words only once.
                text = _trial_text(row, with_problem=has_several_problems)
                yield _Entry(key, row["finished_at"], row["worker"] or "job", text)
        for row in self._store.rows("winners", job=record.job):
            config = format_config(json.loads(row["config"]))
            text = f"winner {config}: {row['time_ms']:.4g} ms on {row['device']}"
            yield _Entry(row["study"], row["finished_at"], "job", text)
        if record.has_ended:
            text = record.state
            if record.message:
                text += f": {record.message}"
            yield _Entry("end", record.finished_at or record.heartbeat_at, "job", text)


def _trial_text(row: Row, with_problem: bool) -> str:
    values = json.loads(row["config"])
    if with_problem:
        values = json.loads(row["problem"]) | values
    tried = f"{row['phase']} {format_config(values)}"
    if row["time_ms"] and row["message"]:  # A twin says whose time it has.
        return f"{tried}: {row['time_ms']:.4g} ms: {row['message']}"
    if row["time_ms"]:
        return f"{tried}: {row['time_ms']:.4g} ms"
    return f"{tried}: {row['status']}: {row['message']}"
