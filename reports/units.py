"""Times, rates and counts as people read them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

_COMMIT_DIGITS = 10
_MOST_FILES = 8
_UNITS = {"flops_per_s": "FLOP/s", "bytes_per_s": "B/s", "elements_per_s": "elements/s"}
_PREFIXES = {"T": 1e12, "G": 1e9, "M": 1e6}
_METRIC_TITLES = {
    "registers": "registers",
    "spill_bytes": "bytes spilled",
    "shared_bytes": "bytes of shared memory",
    "gpu_mhz": "MHz",
}
"""The metrics that back ends are known to give, each with the words that follow its value."""


def format_ms(ms: float) -> str:
    if ms < 1e-3:
        return f"{ms * 1e6:.4g} ns"
    if ms < 1:
        return f"{ms * 1e3:.4g} us"
    if ms < 1e3:
        return f"{ms:.4g} ms"
    return f"{ms * 1e-3:.4g} s"


def format_seconds(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    if minutes:
        return f"{minutes}m{rest:02}s"
    return f"{rest}s"


def format_rates(rates: Mapping[str, float]) -> str:
    return ", ".join(_format_rate(rates[name], unit) for name, unit in _UNITS.items() if name in rates)


def _format_rate(rate: float, unit: str) -> str:
    for prefix, factor in _PREFIXES.items():
        if rate >= factor:
            return f"{rate / factor:.4g} {prefix}{unit}"
    return f"{rate:.4g} {unit}"


def metric_names(metrics: Iterable[Iterable[str]]) -> list[str]:
    """Return the names that any of these has. The store sorts them, and people read the known ones in their order."""
    found = dict.fromkeys(chain.from_iterable(metrics))
    known = [name for name in _METRIC_TITLES if name in found]
    return list(dict.fromkeys([*known, *found]))


def format_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(_format_metric(name, metrics[name]) for name in metric_names([metrics]))


def _format_metric(name: str, value: float) -> str:
    if name in _METRIC_TITLES:
        return f"{value:,} {_METRIC_TITLES[name]}"
    return f"{name} {format_value(value)}"


def format_value(value: float) -> str:
    """Whole numbers keep all their digits."""
    if value == int(value) and abs(value) < 1e9:
        return f"{int(value):,}"
    return f"{value:.4g}"


def format_of(metric: str, value: float) -> str:
    """Return a metric's value, with the unit if it is a time or a rate."""
    if metric == "time_ms":
        return format_ms(value)
    if metric in _UNITS:
        return _format_rate(value, _UNITS[metric])
    return format_value(value)


def title_of(metric: str) -> str:
    return "time" if metric == "time_ms" else _METRIC_TITLES.get(metric, metric)


def beside_time(metrics: Mapping[str, float]) -> dict[str, float]:
    """Return the metrics but the time and the rates, which are shown on their own."""
    return {name: value for name, value in metrics.items() if name != "time_ms" and name not in _UNITS}


def format_statuses(statuses: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in Counter(statuses).most_common())


def format_commit(commit: str | None, dirty: bool | None) -> str:
    if not commit:
        return ""
    if dirty:
        return f"{commit[:_COMMIT_DIGITS]}-dirty"
    return commit[:_COMMIT_DIGITS]


def format_change(ratio: float) -> str:
    """`ratio` is the time after over the time before."""
    if ratio > 1:
        return f"{ratio:.2f}x slower"
    return f"{1 / ratio:.2f}x faster"


def format_interval(ratio: float, low: float, high: float) -> list[str]:
    """Return the table cells for a ratio of times and for its interval, as percentages."""
    return [f"{ratio - 1:+.1%}", f"{low - 1:+.1%} to {high - 1:+.1%}"]


def format_files(names: Sequence[str]) -> str:
    text = ", ".join(names[:_MOST_FILES])
    if len(names) > _MOST_FILES:
        text += f" and {len(names) - _MOST_FILES:,} more"
    return text
