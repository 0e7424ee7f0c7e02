"""The dataset `metrics`, which follows from `trials`: each file there has one of the same name here.

A file of metrics is written after its trials and deleted before them. So one can be missing, and is then made again.
"""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.storage.schemas import FORMAT, FORMAT_KEY, RATES, SCHEMAS

METRICS = "metrics"
_IN_COLUMNS = ("time_ms", *RATES)
_OF_THE_TRIAL = [
    "job",
    "study",
    "trial",
    "workload",
    "problem",
    "device_class",
    "config",
    "phase",
    "status",
    "finished_at",
]
SOURCE_COLUMNS = [*_OF_THE_TRIAL, *_IN_COLUMNS, "extra"]
METRICS_SCHEMA = pa.schema(
    [*map(SCHEMAS["trials"].field, _OF_THE_TRIAL), ("name", pa.string()), ("value", pa.float64())],
    metadata={FORMAT_KEY: str(FORMAT)},
)


def metrics_file(trials_file: str) -> str:
    return METRICS + trials_file.removeprefix("trials")


def metric_rows(trials: Any) -> Any:
    """Return a row for each metric of each trial. The Arrow table must have the `SOURCE_COLUMNS`."""
    in_columns = {name: trials[name].to_pylist() for name in _IN_COLUMNS}
    positions: list[int] = []
    names: list[str] = []
    values: list[float] = []
    for position, extra in enumerate(trials["extra"].to_pylist()):
        metrics = _in_extra(extra)
        for name, column in in_columns.items():
            if column[position] is not None:
                metrics[name] = column[position]
        positions += [position] * len(metrics)
        names += metrics
        values += map(float, metrics.values())
    repeated = pc.take(trials.select(_OF_THE_TRIAL), pa.array(positions, pa.int64()))
    columns = [*repeated.columns, pa.array(names, pa.string()), pa.array(values, pa.float64())]
    return pa.Table.from_arrays(columns, schema=METRICS_SCHEMA)


def _in_extra(extra: str | None) -> dict[str, float]:
    if not extra or '"metrics"' not in extra:
        return {}
    metrics = json.loads(extra).get("metrics", {})
    # Parquet holds only valid text, and JSON any.
    return {name.encode(errors="replace").decode(): value for name, value in metrics.items()}
