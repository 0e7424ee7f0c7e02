"""What only some trials have in their `extra`: metrics, throttling, and the config whose time a twin has taken."""

import json
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.values import Config, format_config
from tunefleet.reports.units import metric_names
from tunefleet.storage.schemas import RATES


@dataclass(frozen=True)
class Details:
    metrics: dict[str, float] = field(default_factory=dict)
    throttle_reasons: list[str] = field(default_factory=list)
    twin_of: Config | None = None

    @classmethod
    def of(cls, extra: str) -> "Details":
        """`extra` is the JSON text of a trial's row."""
        stored = json.loads(extra)
        metrics = stored.get("metrics", {})
        in_order = {name: metrics[name] for name in metric_names([metrics])}
        return cls(in_order, stored.get("throttle_reasons", []), stored.get("twin_of"))

    def as_json(self) -> dict[str, Any]:
        """What the trial lacks is left out."""
        return {name: value for name, value in vars(self).items() if value}


def is_twin(trials: Any) -> Any:
    """Return a mask for an Arrow table. In a text within the JSON, the quotes would be escaped."""
    return pc.match_substring(trials["extra"], '"twin_of"')


def without_twins(trials: Any) -> Any:
    return trials.filter(pc.invert(is_twin(trials)))


def latest_details(trials: Any, config: str) -> Details:
    """Return those of the last of a study's trials that has this config, given as JSON, and has any metrics."""
    own = trials.filter(pc.equal(trials["config"], config)).sort_by([("trial", "descending")])
    details = map(Details.of, own["extra"].to_pylist())
    return next((each for each in details if each.metrics), Details())


def detail_columns(trials: Any) -> dict[str, Any]:
    """Return a column for each metric, and for `throttle_reasons` and `twin_of`, but none that would be empty."""
    details = _details_if_any(trials)
    columns = {
        "throttle_reasons": pa.array([", ".join(each.throttle_reasons) or None for each in details]),
        "twin_of": pa.array([format_config(each.twin_of or {}) or None for each in details]),
    }
    return _metric_columns(details) | _not_empty(columns)


def metric_columns(trials: Any) -> dict[str, Any]:
    """Return a column for each rate and metric that some trial has."""
    return _not_empty({name: trials[name] for name in RATES}) | _metric_columns(_details_if_any(trials))


def _details_if_any(trials: Any) -> list[Details]:
    has_any = pc.match_substring_regex(trials["extra"], '"(metrics|twin_of)"')
    if not pc.any(has_any).as_py():
        return []
    return list(map(Details.of, trials["extra"].to_pylist()))


def _metric_columns(details: list[Details]) -> dict[str, Any]:
    names = metric_names(each.metrics for each in details)
    return {name: _numbers([each.metrics.get(name) for each in details]) for name in names}


def _numbers(values: list[float | None]) -> Any:
    """Counts stay whole numbers, unless one is too large for that."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else float(value) for value in values])


def _not_empty(columns: dict[str, Any]) -> dict[str, Any]:
    return {name: column for name, column in columns.items() if column.null_count < len(column)}
