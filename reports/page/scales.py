"""The scale and the ticks of a chart's axis, for times and for metrics that may be zero or negative."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize, SymLogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from tunefleet.core.values import Array
from tunefleet.reports.units import format_of
from tunefleet.search.objectives import TIME

_WIDE = 100
"""Values whose sizes differ by more than this factor get a logarithmic scale."""
_MOST_DECADES = 30


def log_ticks(low: float, high: float) -> Any:
    """The wider the range, the fewer ticks there are in each decade."""
    if high > 100 * low:
        return LogLocator(subs=(1,), numticks=8)
    if high > 20 * low:
        return LogLocator(subs=(1, 3), numticks=8)
    if high > 5 * low:
        return LogLocator(subs=(1, 2, 5), numticks=8)
    return MaxNLocator(4)


def label_log_axis(axis: Any, low: float, high: float, metric: str = TIME) -> None:
    axis.set_major_locator(log_ticks(low, high))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_of(metric, value)))
    axis.set_minor_formatter(NullFormatter())


@dataclass(frozen=True)
class Scale:
    """`kind` is log, linear or symlog. The last is logarithmic on both sides of zero, from `threshold` out."""

    metric: str
    kind: str
    threshold: float = 0.0

    @classmethod
    def of(cls, metric: str, values: Array) -> "Scale":
        values = values[np.isfinite(values)]
        sizes = np.abs(values[values != 0])
        is_wide = len(sizes) and sizes.max() / _WIDE > sizes.min()
        if metric == TIME or (is_wide and values.min() > 0):
            return cls(metric, "log")
        if not is_wide:
            return cls(metric, "linear")
        decades = np.floor(np.log10([sizes.min(), sizes.max()]))
        return cls(metric, "symlog", float(10 ** max(decades[0], decades[1] - _MOST_DECADES)))

    def apply(self, axes: Any, side: str) -> None:
        """Give it to the axis `x` or `y`, once all is drawn."""
        options = {"linthresh": self.threshold} if self.kind == "symlog" else {}
        getattr(axes, f"set_{side}scale")(self.kind, **options)
        axes.autoscale(axis=side)
        self.label(getattr(axes, f"{side}axis"), *getattr(axes, f"get_{side}lim")())

    def label(self, axis: Any, low: float, high: float) -> None:
        if self.kind == "log":
            label_log_axis(axis, low, high, self.metric)
            return
        if self.kind == "linear":
            axis.set_major_locator(MaxNLocator(4))
        else:
            axis.get_major_locator().set_params(numticks=6)
            axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(lambda value, _: format_of(self.metric, value)))

    def norm(self, low: float, high: float) -> Normalize:
        """Return the same scale for colours."""
        if self.kind == "symlog":
            return SymLogNorm(self.threshold, vmin=low, vmax=high)
        return LogNorm(low, high) if self.kind == "log" else Normalize(low, high)

    def bins(self, values: Array, count: int) -> Array:
        """Return the edges of a histogram whose bars look equally wide."""
        if self.kind == "log":
            return np.geomspace(values.min() * 0.99, values.max() * 1.01, count + 1)
        if self.kind == "linear":
            margin = (np.ptp(values) or np.abs(values).max() or 1) / 100
            return np.linspace(values.min() - margin, values.max() + margin, count + 1)
        low, high = np.arcsinh(np.array([values.min(), values.max()]) / self.threshold)
        return np.asarray(np.sinh(np.linspace(low - 0.01, high + 0.01, count + 1)) * self.threshold)
