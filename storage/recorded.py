"""A recorded space: a Parquet file with a row for each config, whose columns before `time_ms` are the parameters."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tunefleet.search import limits
from tunefleet.search.axes import Key
from tunefleet.search.errors import InputError
from tunefleet.search.replay import Recording
from tunefleet.search.trials import rankable
from tunefleet.workloads.files import Location

_NUMBERS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_null)
_VALUES = (*_NUMBERS, pa.types.is_boolean, pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary)


def read_recording(path: Location) -> Recording:
    """A row fails if it has no believable time or a `status` other than ok. Of repeated configs, the last counts."""
    try:
        file = pq.ParquetFile(os.fspath(Path(path).absolute()))
        schema = file.schema_arrow
        if file.metadata.num_rows > limits.ENUMERATED_ROWS:
            raise InputError(f"{path}: a recorded space may have at most {limits.ENUMERATED_ROWS:,} rows")
        if "time_ms" not in schema.names[1:] or "fingerprint" in schema.names or len({*schema.names}) < len(schema):
            raise InputError(
                f"{path}: a recorded space has a column for each parameter, and then time_ms. This has: "
                f"{', '.join(schema.names)}. `tune export --format space` writes one from a store."
            )
        names = schema.names[: schema.names.index("time_ms")]
        for name, allowed in {**dict.fromkeys(names, _VALUES), "time_ms": _NUMBERS}.items():
            if not any(test(schema.field(name).type) for test in allowed):
                raise InputError(f"{path}: the column {name} cannot hold {schema.field(name).type}")
        columns = file.read([*names, "time_ms", *{"status"} & {*schema.names} - {*names}]).to_pydict()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from None
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a Parquet file: {error}") from None
    for name in names:
        if any(value is None or value != value for value in set(columns[name])):
            raise InputError(f"{path}: the parameter {name} has rows with no value")
    times: dict[Key, float | None] = {}
    statuses = columns["status"] if "status" in columns and "status" not in names else ["ok"] * len(columns["time_ms"])
    for *key, time_ms, status in zip(*(columns[name] for name in names), columns["time_ms"], statuses, strict=True):
        times[tuple(key)] = time_ms if rankable(time_ms) and str(status or "ok").lower() == "ok" else None
    return Recording(Path(path).name, tuple(names), times)
