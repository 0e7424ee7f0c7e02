"""Printing. Users' text is never read as markup, and never reaches a terminal as control codes."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: object) -> str:
    return _CONTROL.sub("?", str(text))


def say(text: str = "") -> None:
    print(plain(text).encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def note(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def say_json(value: Any) -> None:
    """What JSON has no form for becomes a number if it is one, null if it is not finite, and otherwise text."""
    try:
        print(json.dumps(value, indent=2, default=_jsonable, allow_nan=False))
    except ValueError:
        say_json(json.loads(json.dumps(value, default=_jsonable), parse_constant=lambda _: None))


def _jsonable(value: Any) -> Any:
    if hasattr(value, "as_integer_ratio"):
        return int(value) if value == int(value) else float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def say_fields(fields: Mapping[str, str]) -> None:
    for name, text in fields.items():
        if text:
            say(f"{name:<10}" + text.replace("\n", "\n" + " " * 10))


def format_launch(launch: Mapping[str, Any]) -> str:
    sizes = f": global {launch['global']}, local {launch['local'] or 'left to the driver'}"
    return f"{launch['function']}{sizes if launch['global'] else ''}"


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
