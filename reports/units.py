"""Times, rates and counts as people read them."""

from collections.abc import Mapping

_UNITS = {"flops_per_s": "FLOP/s", "bytes_per_s": "B/s", "elements_per_s": "elements/s"}


def format_ms(ms: float) -> str:
    scale, unit = (1e6, "ns") if ms < 1e-3 else (1e3, "us") if ms < 1 else (1, "ms") if ms < 1e3 else (1e-3, "s")
    return f"{ms * scale:.4g} {unit}"


def format_seconds(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def format_rates(rates: Mapping[str, float]) -> str:
    def scaled(rate: float) -> str:
        factor, prefix = next((each for each in [(1e12, "T"), (1e9, "G"), (1e6, "M")] if rate >= each[0]), (1, ""))
        return f"{rate / factor:.4g} {prefix}"

    return ", ".join(scaled(rates[name]) + unit for name, unit in _UNITS.items() if name in rates)


def format_statuses(statuses: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in sorted(statuses.items(), key=lambda item: -item[1]))
