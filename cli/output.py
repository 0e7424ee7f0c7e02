"""Printing. Users' text is never read as markup, and never reaches a terminal as control codes."""

import contextlib
import errno
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Terminal(io.FileIO):
    """Drops what it is given once the terminal has hung up."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return len(data)


def outlive_terminal() -> None:
    """Keep a lost terminal from failing a job. Writes can fail before SIGHUP arrives, and where it never does."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream.isatty():
            buffer = io.BufferedWriter(_Terminal(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True))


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
