"""Queries a store with DuckDB."""

import re
from typing import Any

import duckdb
import pyarrow as pa

from tunefleet.search.errors import InputError
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.store import Store


def query(store: Store, text: str) -> Any:
    """Return an Arrow table. DuckDB sees copies of the tables, so no statement can change the store."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        for table, schema in SCHEMAS.items():
            mentioned = re.search(rf"(?i)\b{table}\b", text)
            connection.register(table, store.read(table) if mentioned else schema.empty_table())
        try:
            if not text.strip(" \n;"):
                raise InputError(f"the query is empty. The tables are {', '.join(SCHEMAS)}.")
            connection.execute("SET TimeZone = 'UTC'")
            answer = connection.sql(text)
            return pa.table({}) if answer is None else answer.to_arrow_table()
        except duckdb.Error as error:
            raise InputError(f"{error}\nThe tables are {', '.join(SCHEMAS)}.") from None
