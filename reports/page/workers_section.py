"""The report's part on the workers: their timeline, and where the time went."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tunefleet.core.values import Array
from tunefleet.reports.details import without_twins
from tunefleet.reports.page import charts
from tunefleet.reports.page.search_section import finished_s

_MOST_WORKERS = 24


@dataclass(frozen=True)
class _Spans:
    """When each trial ran, in seconds from the start of the first. `worker` has positions in `worker_names`."""

    start_s: Array
    end_s: Array
    wall_s: Array
    passed: Array
    worker: Array
    worker_names: list[str]


def workers_of(trials: Any) -> dict[str, Any] | None:
    """Return each worker's timeline and where the time went. Imported trials have neither."""
    trials = trials.filter(pc.field("wall_ms").is_valid() & (pc.field("worker") != ""))
    if not trials.num_rows:
        return None
    spans = _spans(trials)
    shown = sorted(spans.worker_names)[:_MOST_WORKERS]
    parts = _where_the_time_went(trials, spans)
    return {
        "timeline": _timeline(spans, shown),
        "shown": len(shown),
        "workers": len(spans.worker_names),
        "parts": parts,
        "total": sum(parts.values()) or 1,
    }


def _spans(trials: Any) -> _Spans:
    wall_s = trials["wall_ms"].to_numpy() / 1e3
    stored_s = finished_s(trials)
    end_s = stored_s - (stored_s - wall_s).min()
    workers = pc.dictionary_encode(trials["worker"]).combine_chunks()
    return _Spans(
        start_s=end_s - wall_s,
        end_s=end_s,
        wall_s=wall_s,
        passed=pc.equal(trials["status"], "ok").to_numpy(),
        worker=workers.indices.to_numpy(),
        worker_names=workers.dictionary.to_pylist(),
    )


def _timeline(spans: _Spans, workers: list[str]) -> str:
    bars = {}
    for name in workers:
        is_own = spans.worker == spans.worker_names.index(name)
        passed = is_own & spans.passed
        failed = is_own & ~spans.passed
        bars[name] = [
            (charts.BLUE, spans.start_s[passed], spans.end_s[passed]),
            (charts.ORANGE, spans.start_s[failed], spans.end_s[failed]),
        ]
    return charts.timeline(bars, spans.end_s.max())


def _where_the_time_went(trials: Any, spans: _Spans) -> dict[str, float]:
    """Return seconds, summed over the workers."""
    compile_s = pc.fill_null(trials["compile_ms"], 0).to_numpy() / 1e3
    building_s = np.minimum(compile_s, spans.wall_s)
    running_s = spans.wall_s - building_s
    passing_s = running_s[spans.passed].sum()
    launched = without_twins(trials.select(["samples_ms", "extra"]))
    samples_ms = pc.sum(pc.list_flatten(launched["samples_ms"])).as_py() or 0
    timing_s = min(samples_ms / 1e3, passing_s)
    return {
        "Building": building_s.sum(),
        "Timed launches": timing_s,
        "Checks and warm-up": passing_s - timing_s,
        "Configs that failed": running_s[~spans.passed].sum(),
        "Waiting": _waiting_s(spans),
    }


def _waiting_s(spans: _Spans) -> float:
    """Return how long the workers were idle between their first trial and their last."""
    first_start_s = np.full(len(spans.worker_names), np.inf)
    last_end_s = np.zeros(len(spans.worker_names))
    np.minimum.at(first_start_s, spans.worker, spans.start_s)
    np.maximum.at(last_end_s, spans.worker, spans.end_s)
    present_s = (last_end_s - first_start_s).sum()
    return max(0.0, float(present_s - spans.wall_s.sum()))
