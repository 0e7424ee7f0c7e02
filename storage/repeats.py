"""A row can lie in two files: while a store is being compacted, or once stores have been copied together."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.values import Array

KEYS = {"trials": ["study", "trial", "finished_at"], "winners": ["study", "finished_at"], "jobs": ["job"]}
"""Two runs that did not know of each other give the same numbers to different trials, so the time counts too."""
TELLING = KEYS | {"jobs": ["job", "state", "heartbeat_at"]}
"""The columns that tell repeats apart, and which of them counts."""


def without_repeats(table: str, rows: Any) -> Any:
    """The Arrow table must have the `TELLING` columns."""
    if _is_distinct(rows[KEYS[table][-1]]):
        return rows
    return rows.filter(pa.array(counting_rows(table, rows)))


def _is_distinct(column: Any) -> bool:
    return bool(pc.count_distinct(column).as_py() == len(column) - column.null_count)


def counting_rows(table: str, rows: Any) -> Array:
    """Return a mask of the rows that count: the first of each key, or for a job its latest state."""
    numbered = rows.select(TELLING[table]).append_column("row", pa.array(np.arange(rows.num_rows)))
    if table == "jobs":
        numbered = numbered.append_column("is_finished", pc.equal(rows["state"], "finished"))
        numbered = numbered.sort_by([("is_finished", "descending"), ("heartbeat_at", "descending")])
    firsts = numbered.group_by(KEYS[table], use_threads=False).aggregate([("row", "first")])
    mask = np.zeros(rows.num_rows, bool)
    mask[firsts["row_first"].to_numpy()] = True
    return mask


def rows_not_in(table: str, rows: Any, others: Any) -> Any:
    """Return the rows that count beside others, which win a tie. Those need only the `TELLING` columns."""
    both = pa.concat_tables([others.select(TELLING[table]), rows.select(TELLING[table])])
    return rows.filter(pa.array(counting_rows(table, both)[others.num_rows :]))
