"""Queries a store with DuckDB."""

import re
from collections.abc import Callable
from typing import Any

import duckdb
import pyarrow as pa

from tunefleet.core.errors import InputError
from tunefleet.storage.metric_rows import METRICS, METRICS_SCHEMA, SOURCE_COLUMNS, metric_rows
from tunefleet.storage.origins import IsHere
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.store import Store
from tunefleet.storage.views import VIEWS, current_winners_view, history_view

_SCHEMAS = SCHEMAS | {METRICS: METRICS_SCHEMA} | VIEWS
_TABLES = ", ".join(_SCHEMAS)


def query(store: Store, text: str, is_here: Callable[[str], IsHere]) -> Any:
    """Return an Arrow table. DuckDB sees copies of the tables, and may open files only to read them."""
    # With no folder for temporary files, a query that outgrows the memory fails rather than spill into this one.
    with duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""}) as connection:
        for table in _SCHEMAS:
            connection.register(table, _table_for(text, table, store, is_here))
        try:
            if not text.strip(" \n;"):
                raise InputError(f"the query is empty. The tables are {_TABLES}.")
            connection.execute("SET TimeZone = 'UTC'")
            if not _only_reads(connection, text):
                connection.execute("SET enable_external_access = false; SET lock_configuration = true")
            answer = connection.sql(text)
            if answer is None:
                return pa.table({})
            return answer.to_arrow_table()
        except duckdb.PermissionException:
            raise InputError("`tune sql` writes nothing. To keep a query's result, add --csv > FILE.") from None
        except duckdb.Error as error:
            raise InputError(f"{error}\nThe tables are {_TABLES}.") from None


def _table_for(text: str, table: str, store: Store, is_here: Callable[[str], IsHere]) -> Any:
    """Only a table that the query's text mentions is worth reading."""
    if not re.search(rf"(?i)\b{table}\b", text):
        return _SCHEMAS[table].empty_table()
    if table == "current_winners":
        return current_winners_view(store, is_here)
    if table == "history":
        return history_view(store)
    if table == METRICS:  # The trials also have those that an earlier version has stored.
        return metric_rows(store.read("trials", SOURCE_COLUMNS))
    return store.read(table)


def _only_reads(connection: Any, text: str) -> bool:
    """A query can write too, by calling `enable_logging` or `enable_profiling`."""
    kinds = {statement.type for statement in connection.extract_statements(text)}
    return kinds == {duckdb.StatementType.SELECT} and not re.search("(?i)enable_(logging|profiling)", text)
