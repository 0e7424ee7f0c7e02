"""Picks a few rows out of a large dataset, and reads again only the files that have changed since it last did."""

from datetime import datetime

from tunefleet.storage.cache_folder import recall, remember
from tunefleet.storage.store import Row, Store, rows_of

_MOST_ROWS = 20_000


def remembered_trials(store: Store, columns: list[str], **wanted: str | list[str]) -> list[Row]:
    """Return what `store.rows` would, with `finished_at` too."""
    question = ["trials", store.volume.url, columns, wanted]
    with store.reading():
        stamps = store.volume.stamps("trials")
    noted = recall(question) or {}
    by_file = {name: entry for name, entry in noted.items() if stamps.get(name) == entry[0]}
    if unread := [name for name in stamps if name not in by_file]:
        for name, tables in store.read_files("trials", unread, [*columns, "finished_at"], wanted).items():
            rows = [row | {"finished_at": row["finished_at"].isoformat()} for each in tables for row in rows_of(each)]
            by_file[name] = stamps[name], rows
    found = [row for _, rows in by_file.values() for row in rows]
    if unread and len(found) <= _MOST_ROWS:
        remember(question, by_file)
    return [row | {"finished_at": datetime.fromisoformat(row["finished_at"])} for row in found]
