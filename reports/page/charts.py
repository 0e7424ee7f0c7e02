"""The report's charts, as SVG. Their size does not grow with the number of trials."""

import functools
import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullFormatter

from tunefleet.core.values import Array
from tunefleet.reports.page.effects import Effect, better_of
from tunefleet.reports.page.scales import Scale, label_log_axis, log_ticks
from tunefleet.reports.units import format_ms, format_rates, title_of
from tunefleet.search.objectives import FASTEST, Goal

BLUE = "#1f66b8"
GREY = "#8a94a0"
ORANGE = "#d9730d"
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
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))
_MOST_DOTS = 500
_MOST_NUMBERS = 12
_MARKERS = "os^Dv*"
_TIMELINE_STEPS = 300
_LABEL_CHARACTERS = 44
"""How much text fits side by side under a chart."""
P = ParamSpec("P")


def _chart(height: float) -> Callable[[Callable[Concatenate[Any, P], None]], Callable[P, Markup]]:
    """Turn a function that draws on its first argument into one that takes the others and returns SVG."""

    def decorate(draw: Callable[Concatenate[Any, P], None]) -> Callable[P, Markup]:
        @functools.wraps(draw)
        def as_svg(*arguments: P.args, **options: P.kwargs) -> Markup:
            file = io.StringIO()
            with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
                figure = Figure((4.8, height), layout="constrained")
                draw(figure.subplots(), *arguments, **options)
                figure.savefig(file, format="svg", metadata=_NO_METADATA)
            document = file.getvalue()
            return Markup(document[document.index("<svg") :])  # Matplotlib has escaped all text.

        return as_svg

    return decorate


def _short(label: str, length: int = 16) -> str:
    if len(label) <= length:
        return label
    return f"{label[: length // 2 - 1]}…{label[-length // 2 :]}"


def _label_levels(axes: Any, effect: Effect, offset: float = 0) -> None:
    """Name a parameter's levels along the x axis, each at its number plus `offset`."""
    style = {}
    if sum(len(label) + 1 for label in effect.labels) > _LABEL_CHARACTERS:
        style = {"rotation": 45, "ha": "right"}
    positions = np.arange(len(effect.labels)) + offset
    axes.set_xticks(positions, list(map(_short, effect.labels)), **style)
    axes.set_xlabel(_short(effect.name, 40))


@_chart(3)
def best_so_far(axes: Any, seconds: Array, values: Array, may_win: Array, default: float | None, goal: Goal) -> None:
    """Only the trials that `may_win` move the line."""
    order = np.argsort(seconds, kind="stable")
    _plot_trials(axes, np.column_stack([seconds, values])[order], may_win[order], "a trial")
    counting = order[may_win[order]]
    if len(counting):
        best = better_of(goal).accumulate(values[counting])
        improvements = np.flatnonzero(np.diff(best, prepend=np.inf))[-_MOST_DOTS:]
        moments = np.append(seconds[counting][improvements], seconds.max())
        levels = np.append(best[improvements], best[-1])
        axes.step(moments, levels, where="post", color=BLUE, linewidth=2, label="best so far")
    if default is not None:
        axes.axhline(default, color=ORANGE, linestyle="--", label="default")
    axes.set_xlabel("Seconds into the search")
    Scale.of(goal.metric, _with_default(values, default)).apply(axes, "y")
    axes.figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handlelength=1.5)


def _plot_trials(axes: Any, points: Array, may_win: Array, label: str) -> None:
    """Of many, an even choice is drawn. One that cannot win is a cross."""
    stride = 1 + len(points) // _MOST_DOTS
    points = points[::stride]
    may_win = may_win[::stride]
    if may_win.any():
        axes.plot(*points[may_win].T, ".", color=GREY, alpha=0.5, label=label)
    if not may_win.all():
        axes.plot(*points[~may_win].T, "x", color=GREY, alpha=0.5, label="cannot win")


def _with_default(values: Array, default: float | None) -> Array:
    return values if default is None else np.append(values, default)


@_chart(3.8)
def front(
    axes: Any, goals: tuple[Goal, Goal], on_front: Array, tried: Array, may_win: Array, default: Array, has_steps: bool
) -> None:
    """Each array of points has a row for a config, and a column for each goal. The front's first is the winner."""
    _plot_trials(axes, tried, may_win, "tried")
    if has_steps:
        in_order = on_front[np.argsort([goals[0].loss(value) for value in on_front[:, 0]], kind="stable")]
        axes.step(*in_order.T, where="post", color=BLUE, linewidth=1)
    axes.plot(*on_front.T, "o", color=BLUE, label="front")
    if len(default):
        axes.plot(*default.T, "D", color=ORANGE, fillstyle="none", markersize=10, markeredgewidth=2, label="default")
    for number, point in enumerate(on_front[:_MOST_NUMBERS], 1):
        axes.annotate(str(number), point, xytext=(7, 5), textcoords="offset points", color=BLUE, fontsize=9)
    axes.margins(0.08)
    for side, goal, values in zip("xy", goals, np.concatenate([on_front, tried, default]).T, strict=True):
        Scale.of(goal.metric, values).apply(axes, side)
        better = "less" if goal.direction == "minimise" else "more"
        axes.set(**{f"{side}label": f"{_short(title_of(goal.metric), 24)} ({better} is better)"})
    axes.figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handletextpad=0.2)


@_chart(3)
def trend(axes: Any, moments: Array, times_ms: Array, changes: Mapping[int, str], own: list[int]) -> None:
    """`changes` has a label for each position at which the time changed. `own` are the positions of this job."""
    thinned = range(0, len(moments), 1 + len(moments) // _MOST_DOTS)
    dots = sorted({*thinned, *changes, len(moments) - 1})
    axes.plot(moments[dots], times_ms[dots], ".-", color=BLUE, linewidth=1, label="winner")
    if own:
        axes.plot(moments[own], times_ms[own], "o", color=BLUE, fillstyle="none", markersize=10, label="this job")
    for number, (at, label) in enumerate(changes.items()):
        axes.axvline(moments[at], color=ORANGE, linestyle="--", label=None if number else "sure change")
        place = {"xytext": (3, 4), "textcoords": "offset points"}
        axes.annotate(label, (moments[at], 0), rotation=90, color=ORANGE, fontsize=8, va="bottom", **place)
    # From zero, so that noise looks as small as it is.
    axes.set_ylim(0, 1.15 * times_ms.max())
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_ms(value) if value else "0"))
    dates = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(dates)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
    axes.figure.legend(loc="outside upper center", ncols=3)


@_chart(3.2)
def across_sizes(
    axes: Any, sizes: list[float], speeds: list[float], groups: list[int], title: str, rate: str | None
) -> None:
    """`speeds` are times, unless `rate` names one. Each point has the marker of its winner, numbered in `groups`."""
    points = np.array([sizes, speeds]).T
    shown = np.minimum(groups, len(_MARKERS))
    for group in np.unique(shown):
        is_other = group == len(_MARKERS)
        style = {"marker": ".", "color": GREY} if is_other else {"marker": _MARKERS[group], "color": f"C{group}"}
        axes.plot(*points[shown == group].T, linestyle="none", label="others" if is_other else f"#{group + 1}", **style)
    axes.set_xlabel(_short(title, 40))
    if max(sizes) > 8 * min(sizes):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(log_ticks(min(sizes), max(sizes)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))  # The usual one writes TeX, which is not parsed.
    if rate:
        axes.set_ylim(0, 1.1 * max(speeds))
        axes.yaxis.set_major_locator(MaxNLocator(5))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_rates({rate: value}) if value else "0"))
    else:
        axes.set_ylabel("Time")
        axes.set_yscale("log")
        label_log_axis(axes.yaxis, *axes.get_ylim())
    axes.figure.legend(loc="outside upper center", ncols=7, columnspacing=0.6, handletextpad=0)


@_chart(3)
def spread(axes: Any, values: Array, default: float | None, goal: Goal) -> None:
    scale = Scale.of(goal.metric, _with_default(values, default))
    counts, edges = np.histogram(values, scale.bins(values, 40))
    axes.stairs(counts, edges, fill=True, color=BLUE)
    if default is not None:
        axes.axvline(default, color=ORANGE, linestyle="--", label="default")
        axes.figure.legend(loc="outside upper center")
    axes.set_ylabel("Configs")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    scale.apply(axes, "x")


@_chart(2.6)
def effect_of(axes: Any, effect: Effect, goal: Goal) -> None:
    axes.plot(effect.median, "o:", color=GREY, label="median")
    axes.plot(effect.best, "o-", color=BLUE, label="best")
    Scale.of(goal.metric, np.array([*effect.best, *effect.median])).apply(axes, "y")
    _label_levels(axes, effect)
    axes.figure.legend(loc="outside upper center", ncols=2)


@_chart(3.6)
def heat_map(axes: Any, rows: Effect, columns: Effect, best: Array, goal: Goal) -> None:
    scale = Scale.of(goal.metric, best)
    low, high = np.nanmin(best), np.nanmax(best)
    if high == low:
        high += abs(high) / 1000 or 1
    if goal == FASTEST:
        high = min(high, 4 * low)  # The colours are spent on the fast cells.
    colours = "viridis_r" if goal.direction == "minimise" else "viridis"
    mesh = axes.pcolormesh(
        np.ma.masked_invalid(best), norm=scale.norm(low, high), cmap=colours, edgecolor="white", linewidth=0.5
    )
    _label_levels(axes, columns, offset=0.5)
    axes.set_yticks(np.arange(len(rows.labels)) + 0.5, list(map(_short, rows.labels)))
    axes.set_ylabel(_short(rows.name, 40))
    colour_bar = axes.figure.colorbar(mesh, extend="max" if goal == FASTEST else "neither")
    scale.label(colour_bar.ax.yaxis, low, high)


@_chart(3)
def timeline(axes: Any, spans: Mapping[str, list[tuple[str, Array, Array]]], end_s: float) -> None:
    """Each worker has a colour, beginnings and ends for each kind of work."""
    for row, kinds in enumerate(spans.values()):
        for colour, begins, ends in kinds:
            axes.broken_barh(_bars(begins, ends, end_s), (row - 0.35, 0.7), color=colour, linewidth=0)
    workers = [_short(name, 18) for name in spans]
    font_size = 9 if len(workers) < 12 else 7
    axes.set_yticks(range(len(workers)), workers, fontsize=font_size)
    axes.set(xlabel="Seconds into the job", ylim=(len(workers) - 0.5, -0.5))


def _bars(begins: Array, ends: Array, end_s: float) -> list[tuple[float, float]]:
    """Return each bar's start and width. Spans too close to tell apart share one, and none is too thin to see."""
    if not len(begins):
        return []
    order = np.argsort(begins)
    begins = begins[order]
    latest_ends = np.maximum.accumulate(ends[order])
    gaps = begins - np.append(-np.inf, latest_ends[:-1])
    firsts = np.flatnonzero(gaps > end_s / _TIMELINE_STEPS)
    lasts = np.append(firsts[1:], len(begins)) - 1
    widths = np.maximum(latest_ends[lasts] - begins[firsts], end_s / 1000)
    return list(zip(begins[firsts], widths, strict=True))
