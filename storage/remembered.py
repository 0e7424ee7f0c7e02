"""Picks a few rows out of a dataset, and reads again only the files that have changed since it last did."""

from datetime import datetime
from typing import Any, NamedTuple

from tunefleet.storage.cache_folder import recall, remember
from tunefleet.storage.store import Row, Store, Wanted, rows_of

_MOST_ROWS = 5000


class _Note(NamedTuple):
    """The wanted rows of a file, with their moments as text, and the stamp that the file had then."""

    stamp: str
    rows: list[Row]


def remembered_rows(store: Store, table: str, columns: list[str], /, **wanted: str | list[str]) -> list[Row]:
    """Return what `store.rows` would, but with any repeats.

    The columns may hold text, numbers, and moments that are never null.
    """
    return store.steadily(table, lambda: _rows(store, table, columns, wanted))


def _rows(store: Store, table: str, columns: list[str], wanted: Wanted) -> list[Row]:
    question = [store.volume.url, table, columns, wanted]
    moments = [name for name in columns if name.endswith("_at")]
    names = store.files(table, wanted)
    with store.reading():
        stamps = store.volume.stamps(names)
    notes = _valid_notes(question, names, stamps)
    unread = [name for name in names if name not in notes]
    if unread:
        for name, parts in store.read_files(table, unread, columns, wanted).items():
            notes[name] = _Note(stamps[name], _json_rows(parts, moments))
    rows = [row for note in notes.values() for row in note.rows]
    if unread and len(rows) <= _MOST_ROWS:
        remember(question, notes)
    for row in rows:
        for moment in moments:
            row[moment] = datetime.fromisoformat(row[moment])
    return rows


def _valid_notes(question: Any, names: list[str], stamps: dict[str, str]) -> dict[str, _Note]:
    """Return the notes on those of the named files that have not changed."""
    recalled = recall(question) or {}
    notes = {name: _Note(*recalled[name]) for name in names if name in recalled}
    return {name: note for name, note in notes.items() if note.stamp == stamps[name]}


def _json_rows(parts: list[Any], moments: list[str]) -> list[Row]:
    rows = [row for part in parts for row in rows_of(part)]
    for row in rows:
        for moment in moments:
            row[moment] = row[moment].isoformat()
    return rows
