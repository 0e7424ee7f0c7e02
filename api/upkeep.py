"""Bringing stores together, and keeping one quick to read."""

import os
from collections.abc import Sequence
from pathlib import Path

from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.naming import winners_file_named
from tunefleet.reports.winners.file import read_winners, winners_bytes
from tunefleet.storage import compacting, merging
from tunefleet.storage.compacting import Compacted
from tunefleet.storage.merging import Merged
from tunefleet.storage.replacing import replace_file
from tunefleet.storage.store import Store


def merge(sources: Location | Sequence[Location], *, store: Location | None = None) -> Merged:
    """Copy what the store lacks of others, as `tune merge` does."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    if not all(sources):
        raise InputError("the name of a store to merge is empty")
    if file := winners_file_named(store):
        return _merge_winners(sources, file)
    return merging.merge(list(map(Store, sources)), Store(store))


def _merge_winners(sources: Sequence[Location], output: Location) -> Merged:
    """A later file replaces an earlier one's entries for the same device class and problem."""
    from tunefleet.reports.winners.merging import merged

    path = Path(output).expanduser()
    files = [path, *sources] if path.exists() else list(sources)
    if not files:
        raise InputError("name the winners files to merge")
    first, *others = map(read_winners, files)
    together = first
    for winners in others:
        together = merged(together, winners, files[0])
    had = first.entries if path.exists() else []
    try:
        replace_file(path.resolve(), winners_bytes(together))
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}") from None
    return Merged(jobs=0, trials=0, winners=sum(entry.won and entry not in had for entry in together.entries), files=0)


def compact(*, store: Location | None = None) -> Compacted:
    """Rewrite the jobs that have ended into few large files, as `tune compact` does."""
    return compacting.compact(Store(store))
