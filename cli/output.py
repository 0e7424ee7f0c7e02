"""Printing. Users' text is never read as markup, and never reaches a terminal as control codes."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNITS = {"flops_per_s": "FLOP/s", "bytes_per_s": "B/s", "elements_per_s": "elements/s"}


def plain(text: object) -> str:
    return _CONTROL.sub("?", str(text))


def say(text: str = "") -> None:
    print(plain(text).encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def note(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Lines are never wrapped or cut, so that they can be copied and searched."""
    lines = [[plain(cell).replace("\n", " ") for cell in row] for row in [header, *rows] if row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say(indent + "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


@contextlib.contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send what a workload's own code prints to stderr."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def format_ms(ms: float) -> str:
    scale, unit = (1e6, "ns") if ms < 1e-3 else (1e3, "us") if ms < 1 else (1, "ms") if ms < 1e3 else (1e-3, "s")
    return f"{ms * scale:.4g} {unit}"


def format_seconds(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
    )


def format_rates(rates: Mapping[str, float]) -> str:
    def scaled(rate: float) -> str:
        factor, prefix = next((each for each in [(1e12, "T"), (1e9, "G"), (1e6, "M")] if rate >= each[0]), (1, ""))
        return f"{rate / factor:.4g} {prefix}"

    return ", ".join(scaled(rates[name]) + unit for name, unit in _UNITS.items() if name in rates)


def format_statuses(statuses: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in sorted(statuses.items(), key=lambda item: -item[1]))
