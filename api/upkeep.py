"""Bringing stores together, and keeping one quick to read."""

import os
from collections.abc import Sequence

from tunefleet.core.errors import InputError
from tunefleet.core.files import Location
from tunefleet.storage import compacting, merging
from tunefleet.storage.compacting import Compacted
from tunefleet.storage.merging import Merged
from tunefleet.storage.store import Store


def merge(sources: Location | Sequence[Location], *, store: Location | None = None) -> Merged:
    """Copy what the store lacks of others, as `tune merge` does."""
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    if not all(sources):
        raise InputError("the name of a store to merge is empty")
    return merging.merge(list(map(Store, sources)), Store(store))


def compact(*, store: Location | None = None) -> Compacted:
    """Rewrite the jobs that have ended into few large files, as `tune compact` does."""
    return compacting.compact(Store(store))
