"""Which parameters matter in a study, and how."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.values import Array
from tunefleet.search.objectives import FASTEST, Goal

_MOST_LEVELS = 16


@dataclass(frozen=True)
class Effect:
    """`share` is the part of the variance of the values' ranks that this parameter explains by itself, beyond chance.

    `levels` has each trial's position among `labels`, which are values or, where those are many, ranges of them.
    """

    name: str
    share: float
    labels: list[str]
    levels: Array
    best: list[float]
    median: list[float]


def effects(parameters: Mapping[str, Any], values: Array, goal: Goal = FASTEST) -> list[Effect]:
    """Return the parameters that vary, the most telling first. `values` are those of the goal's metric."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[places]  # With times themselves, one very slow config would decide.
    centred_ranks = ranks - ranks.mean()
    found = []
    for name, column in parameters.items():
        labels, levels = _levels(column)
        if len(labels) < 2:
            continue
        by_level = [values[levels == level] for level in range(len(labels))]
        best = [better_of(goal).reduce(alike) for alike in by_level]
        median = [np.median(alike) for alike in by_level]
        share = _explained_share(levels, len(labels), centred_ranks)
        found.append(Effect(name, share, labels, levels, best, median))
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


def better_of(goal: Goal) -> np.ufunc:
    """Return the function that picks the better of two values, and passes over a NaN."""
    return np.fmin if goal.direction == "minimise" else np.fmax


def best_of_pairs(rows: Effect, columns: Effect, values: Array, goal: Goal) -> Array:
    """Return the best value for each pair of levels, or NaN where none was tried."""
    grid = np.full((len(rows.labels), len(columns.labels)), np.nan)
    better_of(goal).at(grid, (rows.levels, columns.levels), values)
    return grid
