"""Picks a few rows out of a dataset, and reads again only the files that have changed since it last did."""

from datetime import datetime

from tunefleet.storage.cache_folder import recall, remember
from tunefleet.storage.store import Row, Store, rows_of

_MOST_ROWS = 5000


def remembered_rows(store: Store, table: str, columns: list[str], /, **wanted: str | list[str]) -> list[Row]:
    """Return what `store.rows` would. The columns may hold text, numbers, and moments that are never null."""
    question, moments = [store.volume.url, table, columns, wanted], [name for name in columns if name.endswith("_at")]
    with store.reading():
        stamps = store.volume.stamps(table)
    names = store.files_for(table, list(stamps), wanted)
    noted = recall(question) or {}
    by_file = {name: noted[name] for name in names if name in noted and noted[name][0] == stamps[name]}
    if unread := [name for name in names if name not in by_file]:
        for name, tables in store.read_files(table, unread, columns, wanted).items():
            rows = [row | {key: row[key].isoformat() for key in moments} for each in tables for row in rows_of(each)]
            by_file[name] = stamps[name], rows
    found = [row for _, rows in by_file.values() for row in rows]
    if unread and len(found) <= _MOST_ROWS:
        remember(question, by_file)
    return [row | {key: datetime.fromisoformat(row[key]) for key in moments} for row in found]
