"""Which parameters matter in a study, and how."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.values import Array

_MOST_LEVELS = 16


@dataclass(frozen=True)
class Effect:
    """`share` is the part of the variance of the times' ranks that this parameter explains by itself, beyond chance.

    `levels` has each trial's position among `labels`, which are values or, where those are many, ranges of them.
    """

    name: str
    share: float
    labels: list[str]
    levels: Array
    best_ms: list[float]
    median_ms: list[float]


def effects(parameters: Mapping[str, Any], times_ms: Array) -> list[Effect]:
    """Return the parameters that vary, the most telling first."""
    _, places, counts = np.unique(times_ms, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[places]  # With times themselves, one very slow config would decide.
    found = (_effect(name, *_levels(column), times_ms, ranks - ranks.mean()) for name, column in parameters.items())
    return sorted((each for each in found if len(each.labels) > 1), key=lambda each: -each.share)


def _levels(column: Any) -> tuple[list[str], Array]:
    values = pc.unique(column).sort()
    levels = pc.index_in(column, values).to_numpy()
    labels = [str(each).lower() if pa.types.is_boolean(column.type) else str(each) for each in values.to_pylist()]
    if len(labels) <= _MOST_LEVELS:
        return labels, levels
    groups = np.arange(len(labels)) * _MOST_LEVELS // len(labels)
    ends = (np.flatnonzero(groups == group)[[0, -1]] for group in range(_MOST_LEVELS))
    return [labels[a] if a == b else f"{labels[a]}..{labels[b]}" for a, b in ends], groups[levels]


def _effect(name: str, labels: list[str], levels: Array, times_ms: Array, centred: Array) -> Effect:
    total, free = float(centred @ centred), len(centred) - len(labels)
    between = float((np.bincount(levels, centred) ** 2 / np.bincount(levels)).sum())
    by_chance = (len(labels) - 1) * (total - between) / free if free else 0
    share = max(0.0, (between - by_chance) / total) if total > 0 else 0.0
    parts = [times_ms[levels == level] for level in range(len(labels))]
    return Effect(name, share, labels, levels, [each.min() for each in parts], [np.median(each) for each in parts])


def best_of_pairs(rows: Effect, columns: Effect, times_ms: Array) -> Array:
    """Return the least time for each pair of levels, or NaN where none was tried."""
    grid = np.full((len(rows.labels), len(columns.labels)), np.nan)
    np.fmin.at(grid, (rows.levels, columns.levels), times_ms)
    return grid
