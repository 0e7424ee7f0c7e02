"""The tables that the store is made from. Their columns are fixed: anything new goes into `extra`."""

import json
from typing import Any

import pyarrow as pa

FORMAT = 1
FORMAT_KEY = b"tunefleet.format"

RATES = ("flops_per_s", "bytes_per_s", "elements_per_s")

_TIME = pa.timestamp("us", tz="UTC")
_FILE = pa.struct([("name", pa.string()), ("sha256", pa.string()), ("content", pa.binary())])
_IDENTITY = ("job", "study", "workload", "fingerprint", "device", "device_class", "node", "worker", "problem", "config")


def _schema(*groups: tuple[Any, tuple[str, ...]]) -> Any:
    """Each group is an Arrow type, and the names of adjacent columns that have it."""
    columns = [(name, kind) for kind, names in groups for name in names]
    return pa.schema([*columns, ("extra", pa.string())], metadata={FORMAT_KEY: str(FORMAT)})


SCHEMAS = {
    "trials": _schema(
        (pa.string(), _IDENTITY),
        (pa.int64(), ("trial",)),
        (pa.string(), ("phase", "status", "message", "verified")),
        (pa.float64(), ("time_ms",)),
        (pa.list_(pa.float64()), ("samples_ms",)),
        (pa.float64(), ("compile_ms", "wall_ms", *RATES, "cpu_mhz")),
        (_TIME, ("finished_at",)),
    ),
    "winners": _schema(
        (pa.string(), (*_IDENTITY, "source_hash", "launches")),
        (pa.float64(), ("time_ms", "default_time_ms", "speedup", "speedup_low", "speedup_high")),
        (pa.string(), ("ties", "verified")),
        (_TIME, ("finished_at",)),
    ),
    "jobs": _schema(
        (pa.string(), ("job", "workload", "state", "message", "settings")),
        (pa.list_(_FILE), ("files",)),
        (pa.string(), ("versions",)),
        (_TIME, ("started_at", "heartbeat_at", "finished_at")),
    ),
}

to_json = json.JSONEncoder(sort_keys=True, allow_nan=False).encode
