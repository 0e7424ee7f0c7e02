"""The report's charts, as SVG. Their size does not grow with the number of trials."""

import functools
import io
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from tunefleet.core.values import Array
from tunefleet.reports.effects import Effect
from tunefleet.reports.units import format_ms

BLUE, GREY, ORANGE = "#1f66b8", "#8a94a0", "#d9730d"
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
}
_MOST_DOTS, _TIMELINE_STEPS = 500, 300
P = ParamSpec("P")


def _chart(height: float) -> Callable[[Callable[Concatenate[Any, P], None]], Callable[P, Markup]]:
    def decorate(draw: Callable[Concatenate[Any, P], None]) -> Callable[P, Markup]:
        @functools.wraps(draw)
        def as_svg(*arguments: P.args, **options: P.kwargs) -> Markup:
            with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
                figure = Figure((4.8, height), layout="constrained")
                draw(figure.subplots(), *arguments, **options)
                figure.savefig(
                    text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
                )
            return Markup(text.getvalue()[text.getvalue().index("<svg") :])  # Matplotlib has escaped all text.

        return as_svg

    return decorate


def _short(labels: Iterable[str], length: int = 16) -> list[str]:
    return [each if len(each) <= length else f"{each[: length // 2 - 1]}…{each[-length // 2 :]}" for each in labels]


def _time_axis(axis: Any, low: float, high: float) -> None:
    subs = (1,) if high > 100 * low else (1, 3) if high > 20 * low else (1, 2, 5)
    axis.set_major_locator(LogLocator(subs=subs, numticks=8) if high > 5 * low else MaxNLocator(4))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_ms(value)))
    axis.set_minor_formatter(NullFormatter())


def _label_levels(axes: Any, effect: Effect) -> None:
    crowded = sum(map(len, effect.labels)) + len(effect.labels) > 44
    axes.set_xticks(
        range(len(effect.labels)), _short(effect.labels), **({"rotation": 45, "ha": "right"} if crowded else {})
    )
    axes.set_xlabel(*_short([effect.name], 40))


@_chart(3)
def best_so_far(axes: Any, seconds: Array, times_ms: Array, default_ms: float | None) -> None:
    order = np.argsort(seconds, kind="stable")
    seconds, times_ms = seconds[order], times_ms[order]
    best, dots = np.minimum.accumulate(times_ms), slice(None, None, 1 + len(order) // _MOST_DOTS)
    steps = np.r_[np.flatnonzero(np.diff(best, prepend=np.inf))[-_MOST_DOTS:], len(best) - 1]
    axes.plot(seconds[dots], times_ms[dots], ".", color=GREY, alpha=0.5, label="a trial")
    axes.step(seconds[steps], best[steps], where="post", color=BLUE, linewidth=2, label="best so far")
    if default_ms:
        axes.axhline(default_ms, color=ORANGE, linestyle="--", label="default")
    axes.set(yscale="log", xlabel="Seconds into the search")
    _time_axis(axes.yaxis, *axes.get_ylim())
    axes.figure.legend(loc="outside upper center", ncols=3)


@_chart(3)
def spread(axes: Any, times_ms: Array, default_ms: float | None) -> None:
    edges = np.geomspace(times_ms.min() * 0.99, times_ms.max() * 1.01, 41)
    axes.stairs(np.histogram(times_ms, edges)[0], edges, fill=True, color=BLUE)
    if default_ms:
        axes.axvline(default_ms, color=ORANGE, linestyle="--", label="default")
        axes.figure.legend(loc="outside upper center")
    axes.set(xscale="log", ylabel="Configs")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    _time_axis(axes.xaxis, *axes.get_xlim())


@_chart(2.6)
def effect_of(axes: Any, effect: Effect) -> None:
    axes.plot(effect.median_ms, "o:", color=GREY, label="median")
    axes.plot(effect.best_ms, "o-", color=BLUE, label="best")
    axes.set_yscale("log")
    _time_axis(axes.yaxis, *axes.get_ylim())
    _label_levels(axes, effect)
    axes.figure.legend(loc="outside upper center", ncols=2)


@_chart(3.6)
def heat_map(axes: Any, rows: Effect, columns: Effect, best_ms: Array) -> None:
    low, high = np.nanmin(best_ms), min(np.nanmax(best_ms) * 1.001, 4 * np.nanmin(best_ms))
    mesh = axes.pcolormesh(
        np.ma.masked_invalid(best_ms), norm=LogNorm(low, high), cmap="viridis_r", edgecolor="white", linewidth=0.5
    )
    _label_levels(axes, columns)
    axes.set_xticks(np.arange(len(columns.labels)) + 0.5, [each.get_text() for each in axes.get_xticklabels()])
    axes.set_yticks(np.arange(len(rows.labels)) + 0.5, _short(rows.labels))
    axes.set_ylabel(*_short([rows.name], 40))
    _time_axis(axes.figure.colorbar(mesh, extend="max").ax.yaxis, low, high)


@_chart(3)
def timeline(axes: Any, spans: Mapping[str, list[tuple[str, Array, Array]]], end_s: float) -> None:
    """Each worker has a colour, beginnings and ends for each kind of work. Spans too close to tell apart are merged."""
    for row, kinds in enumerate(spans.values()):
        for colour, begins, ends in kinds:
            order = np.argsort(begins)
            begins, ends = begins[order], np.maximum.accumulate(ends[order])
            firsts = (
                np.flatnonzero(begins - np.r_[-np.inf, ends[:-1]] > end_s / _TIMELINE_STEPS) if len(order) else order
            )
            widths = np.maximum(ends[np.r_[firsts[1:], len(ends)][: len(firsts)] - 1] - begins[firsts], end_s / 1000)
            axes.broken_barh(
                list(zip(begins[firsts], widths, strict=True)), (row - 0.35, 0.7), color=colour, linewidth=0
            )
    axes.set_yticks(range(len(spans)), _short(spans, 18), fontsize=9 if len(spans) < 12 else 7)
    axes.set(xlabel="Seconds into the job", ylim=(len(spans) - 0.5, -0.5))
