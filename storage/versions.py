"""The rule for what stands, for each version that a workload's files have had. A version is a `source_hash`."""

from typing import Any

import pyarrow as pa

from tunefleet.storage.evidence import COLUMNS
from tunefleet.storage.excerpt import Excerpt
from tunefleet.storage.jobs import job_record
from tunefleet.storage.origins import LOOKUP
from tunefleet.storage.provenance import Provenances
from tunefleet.storage.standing import Standing, standing_as_of
from tunefleet.storage.store import Store, rows_of, split_by

_COLUMNS = {"jobs": None, "winners": None, "trials": ["workload", *COLUMNS]}


class Versions:
    """Reads the workload's rows once, however many versions are asked about."""

    def __init__(self, store: Store, workload: str, provenances: Provenances) -> None:
        self._store = store
        self._tables = {table: store.read(table, columns, workload=workload) for table, columns in _COLUMNS.items()}
        self._by_version = {table: by_version(rows, provenances) for table, rows in self._tables.items()}

    def excerpt(self, source_hash: str) -> Excerpt:
        """Return the rows that were made from this version."""
        tables = {table: self._by_version[table].get(source_hash, rows[:0]) for table, rows in self._tables.items()}
        return Excerpt(self._store, tables)

    def standing(self, source_hash: str, cache: str) -> Standing | None:
        """Go by the files as the version's latest job had them. Return None if this user cannot read those."""
        excerpt = self.excerpt(source_hash)
        latest = excerpt.read("jobs").sort_by([("started_at", "descending")])[:1]
        if not latest.num_rows:
            return None
        return standing_as_of(excerpt, job_record(rows_of(latest)[0]), cache)


def by_version(rows: Any, provenances: Provenances) -> dict[str, Any]:
    """Split an Arrow table that has `job` and `extra`."""
    hashes = []
    for position, job in enumerate(rows["job"].to_pylist()):
        extra = ""
        if job.startswith(LOOKUP):  # Only there is it needed, and it is slow to fetch.
            extra = rows["extra"][position].as_py()
        hashes.append(provenances.source_hash_of({"job": job, "extra": extra}))
    marked = rows.append_column("version", pa.array(hashes, pa.string()))
    return {version: part.drop_columns("version") for (version,), part in split_by(marked, "version").items()}
