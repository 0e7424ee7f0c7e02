"""The tables that SQL gets beside the stored ones: `history` and `current_winners`."""

from datetime import datetime
from typing import Any

import pyarrow as pa

from tunefleet.storage.current_winners import IsHereIn, current_winners
from tunefleet.storage.device_classes import compiler_of, driver_of
from tunefleet.storage.history import HistoryEntry, in_order_of_time, objective_of, read_series
from tunefleet.storage.provenance import Provenance, read_provenances
from tunefleet.storage.schemas import SCHEMAS, to_json
from tunefleet.storage.standing import Won
from tunefleet.storage.store import Row, Store

_WINNERS = SCHEMAS["winners"]
_CONTEXT = [
    ("cache", pa.string()),
    ("objective", pa.string()),
    ("metrics", pa.string()),
    ("commit", pa.string()),
    ("branch", pa.string()),
    ("dirty", pa.bool_()),
    ("labels", pa.string()),
    ("driver", pa.string()),
    ("compiler", pa.string()),
]
_OF_THE_STUDY = ["finished_at", "workload", "job", "study", "problem", "device", "device_class", "source_hash"]
_OF_THE_WINNER = ["config", "time_ms", "default_time_ms", "verified"]
_JUDGED = [
    ("status", pa.string()),
    ("change", pa.string()),
    ("change_ratio", pa.float64()),
    ("commit_before", pa.string()),
    ("changed_files", pa.list_(pa.string())),
]

VIEWS = {
    "history": pa.schema([*map(_WINNERS.field, [*_OF_THE_STUDY, *_OF_THE_WINNER]), *_CONTEXT, *_JUDGED]),
    "current_winners": pa.schema([*_WINNERS, *_CONTEXT, ("latest", pa.bool_())]),
}


def history_view(store: Store) -> Any:
    entries = in_order_of_time(read_series(store, None, {}))
    return pa.Table.from_pylist(list(map(_history_row, entries)), VIEWS["history"])


def _history_row(entry: HistoryEntry) -> Row:
    row = vars(entry) | {name: to_json(getattr(entry, name)) for name in ("labels", "problem", "config", "metrics")}
    row["finished_at"] = datetime.fromisoformat(entry.finished_at)
    if change := entry.change:
        row["change"] = change.verdict
        row["change_ratio"] = change.ratio
        row["commit_before"] = change.commit_before
        # A path need not be UTF-8.
        row["changed_files"] = [name.encode(errors="replace").decode() for name in change.files]
    return row


def current_winners_view(store: Store, is_here: IsHereIn) -> Any:
    jobs = read_provenances(store, store.rows("winners", ["job", "source_hash"]))
    rows = [_winner_row(won, jobs[won.row["job"]], latest) for won, latest in current_winners(store, is_here, jobs)]
    return pa.Table.from_pylist(rows, VIEWS["current_winners"])


def _winner_row(won: Won, job: Provenance, latest: bool) -> Row:
    return won.row | {
        "device_class": won.device_class,
        "cache": won.extra["cache"],
        "objective": objective_of(won),
        "metrics": to_json(won.metrics),
        "commit": job.commit,
        "branch": job.branch,
        "dirty": job.dirty,
        "labels": to_json(job.labels),
        "driver": driver_of(won.device_class),
        "compiler": compiler_of(won.device_class),
        "latest": latest,
    }
