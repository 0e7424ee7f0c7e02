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
    centred_ranks = ranks - ranks.mean()
    found = []
    for name, column in parameters.items():
        labels, levels = _levels(column)
        if len(labels) < 2:
            continue
        by_level = [times_ms[levels == level] for level in range(len(labels))]
        best_ms = [times.min() for times in by_level]
        median_ms = [np.median(times) for times in by_level]
        share = _explained_share(levels, len(labels), centred_ranks)
        found.append(Effect(name, share, labels, levels, best_ms, median_ms))
    return sorted(found, key=lambda effect: -effect.share)


def _levels(column: Any) -> tuple[list[str], Array]:
    """Return an effect's `labels` and `levels`."""
    values = pc.unique(column).sort()
    levels = pc.index_in(column, values).to_numpy()
    labels = list(map(str, values.to_pylist()))
    if pa.types.is_boolean(column.type):
        labels = [label.lower() for label in labels]
    if len(labels) <= _MOST_LEVELS:
        return labels, levels
    group_of_value = np.arange(len(labels)) * _MOST_LEVELS // len(labels)
    ranges = []
    for group in range(_MOST_LEVELS):
        members = np.flatnonzero(group_of_value == group)
        label = labels[members[0]]
        if len(members) > 1:
            label += f"..{labels[members[-1]]}"
        ranges.append(label)
    return ranges, group_of_value[levels]


def _explained_share(levels: Array, level_count: int, centred_ranks: Array) -> float:
    """Return epsilon squared of a one-way analysis of variance. `total` and `between` are sums of squares."""
    total = float(centred_ranks @ centred_ranks)
    if total <= 0:
        return 0.0
    level_sums = np.bincount(levels, centred_ranks)
    between = float((level_sums**2 / np.bincount(levels)).sum())
    degrees_of_freedom = len(centred_ranks) - level_count
    by_chance = 0.0
    if degrees_of_freedom:
        by_chance = (level_count - 1) * (total - between) / degrees_of_freedom
    return max(0.0, (between - by_chance) / total)


def best_of_pairs(rows: Effect, columns: Effect, times_ms: Array) -> Array:
    """Return the least time for each pair of levels, or NaN where none was tried."""
    grid = np.full((len(rows.labels), len(columns.labels)), np.nan)
    np.fmin.at(grid, (rows.levels, columns.levels), times_ms)
    return grid
