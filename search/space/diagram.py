"""A layered decision diagram: each path through it is a combination of positions, one for each layer's axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunefleet.core.values import Array

Count = np.longdouble
"""Exact for all that can be enumerated, and unlike float64 it holds the 10²⁷⁰⁰ configs that the limits allow."""


@dataclass(frozen=True)
class Layer:
    """The edges that bind one axis. Each has a position on it, and leads to a state of the next layer.

    Of this layer's `states`, `sources[i]` has the next `degrees[i]` edges, by ascending position. Others have none.
    """

    axis: int
    states: int
    sources: Array
    degrees: Array
    positions: Array
    targets: Array

    @property
    def starts(self) -> Array:
        """The number of each source's first edge."""
        return np.asarray(np.cumsum(self.degrees, dtype=np.intp) - self.degrees)

    def by_state(self, values: Array) -> Array:
        """Spread a value for each source over all states."""
        spread = np.zeros(self.states, values.dtype)
        spread[self.sources] = values
        return spread


class Diagram:
    """The first layer has one state, and so has the end. There is at least one path."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers

    def _paths_onward(self, kind: type[np.number]) -> list[Array]:
        """Return, for each layer, how many paths lead to the end from each state that its edges lead to."""
        onward: list[Array] = [np.ones(1, kind)]
        for layer in reversed(self._layers[1:]):
            by_edge = onward[-1][layer.targets]
            by_source = np.add.reduceat(by_edge, layer.starts)
            onward.append(layer.by_state(by_source))
        return onward[::-1]

    def every_path(self) -> dict[int, Array]:
        """Return a column for each axis. Rows ascend in the order of the layers."""
        columns = {}
        states = np.zeros(1, np.intp)
        for layer, onward in zip(self._layers, self._paths_onward(np.int64), strict=True):
            # List the edges of each of `states`, one run after another.
            degrees = layer.by_state(layer.degrees)[states]
            shifts = layer.by_state(layer.starts)[states] - (np.cumsum(degrees) - degrees)
            edges = np.repeat(shifts, degrees)
            edges += np.arange(len(edges))
            paths = onward[layer.targets][edges]
            if not paths.all():
                reaches_end = paths > 0
                edges = edges[reaches_end]
                paths = paths[reaches_end]
            columns[layer.axis] = np.repeat(layer.positions[edges], paths)
            states = layer.targets[edges]
        return columns

    def draw_paths(self, count: int, random: np.random.Generator) -> dict[int, Array]:
        """Return a column for each axis, of paths that are drawn uniformly and may repeat."""
        columns = {}
        states = np.zeros(count, np.intp)
        for layer, onward in zip(self._layers, self._paths_onward(Count), strict=True):
            starts = layer.starts
            paths = onward[layer.targets]
            paths_by_source = np.add.reduceat(paths, starts)
            totals = np.repeat(np.maximum(paths_by_source, 1), layer.degrees)
            # Whole numbers, so that rounding never picks another state's edge, or one that leads nowhere.
            chances = np.ceil((paths / totals).astype(np.float64) * 2**32).astype(np.int64)
            # Each edge has a stretch of the number line. A draw within a state's stretches picks one of its edges.
            ends = np.cumsum(chances)
            low = layer.by_state(ends[starts] - chances[starts])[states]
            high = layer.by_state(ends[starts + layer.degrees - 1])[states]
            edges = np.searchsorted(ends, random.integers(low, high), side="right")
            columns[layer.axis] = layer.positions[edges]
            states = layer.targets[edges]
        return columns
