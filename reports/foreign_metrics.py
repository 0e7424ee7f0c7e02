"""What another tuner has measured beside the time, under names that an objective can use."""

import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from tunefleet.core import limits
from tunefleet.core.spelling import parse_number
from tunefleet.search.objectives import TIME, Metrics

FAILED = 1e20
"""Tuners mark a failure with the largest float, and Kernel Tuner before 0.4.2 with this. No measurement is as large."""
_KNOWN_NAMES = {
    "nvml_energy": "energy_j",
    "ps_energy": "energy_j",
    "nvml_power": "power_w",
    "ps_power": "power_w",
    "num_regs": "registers",
}
"""What Kernel Tuner's observers give, in our units."""
_KNOWN_UNITS = {
    **dict.fromkeys(("J", "joule", "joules", "Joule", "Joules"), ("energy_j", 1.0)),
    **dict.fromkeys(("W", "watt", "watts", "Watt", "Watts"), ("power_w", 1.0)),
    **dict.fromkeys(("uJ", "µJ"), ("energy_j", 1e-6)),
    "mJ": ("energy_j", 1e-3),
    "mW": ("power_w", 1e-3),
}


class Measurement(NamedTuple):
    """As the file has it."""

    name: Any
    value: Any
    unit: Any = None


def metric_name(name: Any) -> str:
    """Return a name that an expression can hold: `GFLOP/s` becomes `GFLOP_per_s`."""
    text = unicodedata.normalize("NFKC", str(name))
    if text.isidentifier():
        return text
    letters = (letter if f"_{letter}".isidentifier() else " " for letter in text.replace("/", " per "))
    joined = "_".join("".join(letters).split())
    return joined if joined.isidentifier() else f"metric_{joined}"


def metrics_of(measurements: Iterable[Measurement]) -> Metrics:
    """Return the numbers among them. An entry's only energy, power or register count also gets our name for that."""
    metrics: Metrics = {}
    ours: dict[str, list[float]] = {}
    for name, given, unit in measurements:
        value: Any = parse_number(given) if isinstance(given, str) else given
        if name is None or type(value) not in (int, float) or not abs(value) < FAILED:
            continue
        own_name = metric_name(name)
        while own_name in metrics or own_name == TIME:
            own_name = f"metric_{own_name}"
        if len(own_name) > limits.KEY_CHARACTERS:
            cause = f"is given too often, or has more than {limits.KEY_CHARACTERS} characters"
            raise ValueError(f"the name {name!r:.40} {cause}")
        metrics[own_name] = value
        if str(unit) in _KNOWN_UNITS:
            our_name, factor = _KNOWN_UNITS[unit]
            ours.setdefault(our_name, []).append(value * factor)
        elif own_name in _KNOWN_NAMES and not unit:
            ours.setdefault(_KNOWN_NAMES[own_name], []).append(value)
    return {name: values[0] for name, values in ours.items() if len(values) == 1} | metrics
