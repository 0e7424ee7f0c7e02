"""Some of a store's rows, held in memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.storage.outlines import COLUMNS, outline_of
from tunefleet.storage.store import Store, as_choices


class Excerpt(Store):
    """Answers questions about rows from the given Arrow tables, by their names. Kept files still come from the store.

    A rule that is asked about thousands of small parts of a store would otherwise go through its files for each.
    """

    def __init__(self, store: Store, tables: Mapping[str, Any]) -> None:
        vars(self).update(vars(store))
        self._tables = tables

    def read(self, table: str, columns: Sequence[str] | None = None, /, **wanted: str | Sequence[str]) -> Any:
        rows = self._tables[table]
        for name, values in as_choices(wanted).items():
            rows = rows.filter(pc.is_in(rows[name], pa.array(values, pa.string())))
        return rows.select(list(columns or rows.column_names))

    def outline(self, table: str, among: Callable[[str], bool] | None = None, /, **wanted: str | Sequence[str]) -> Any:
        return outline_of(table, {"": [self.read(table, COLUMNS[table], **wanted)]})
