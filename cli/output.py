"""Printing. Users' text is never read as markup, and never reaches a terminal as control codes."""

import contextlib
import errno
import io
import json
import os
import re
import reprlib
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FIELD_NAME_WIDTH = 10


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
    """Print a result on stdout. What its encoding lacks becomes a question mark."""
    encoding = sys.stdout.encoding
    print(plain(text).encode(encoding, "replace").decode(encoding))


def note(text: str) -> None:
    """Print progress, a warning or an error on stderr."""
    print(plain(text), file=sys.stderr, flush=True)


def say_json(value: Any) -> None:
    """What JSON has no form for becomes a number if it is one, null if it is not finite, and otherwise text."""
    try:
        print(json.dumps(value, indent=2, default=_jsonable, allow_nan=False))
    except ValueError:
        with_nan = json.dumps(value, default=_jsonable)
        say_json(json.loads(with_nan, parse_constant=lambda _: None))


def _jsonable(value: Any) -> Any:
    if hasattr(value, "as_integer_ratio"):
        return int(value) if value == int(value) else float(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return str(value)


def say_fields(fields: Mapping[str, str]) -> None:
    """Print each name with its text beside it. A field with no text is left out."""
    indent = " " * _FIELD_NAME_WIDTH
    for name, text in fields.items():
        if text:
            say(f"{name} ".ljust(_FIELD_NAME_WIDTH) + text.replace("\n", "\n" + indent))


def format_launch(launch: Mapping[str, Any]) -> str:
    if "run" in launch:
        variables = [f"{name}={shlex.quote(value)}" for name, value in launch["env"].items()]
        run = " ".join([*variables, shlex.join(launch["run"])])
        return "\n".join(filter(None, [shlex.join(launch["build"]), run]))
    further = [f"{name} {launch[name]}" for name in ("repeat", "swap", "defines") if name in launch]
    further += [f"{name} = {reprlib.repr(values)}" for name, values in launch.get("values", {}).items()]
    if "timed" in launch:
        further.append("not timed")
    return "; ".join([_format_sizes(launch), *further])


def _format_sizes(launch: Mapping[str, Any]) -> str:
    """A launch that is a plain call has no sizes."""
    if not launch["global"]:
        return str(launch["function"])
    if "grid" in launch:
        sizes = f"grid {launch['grid']}, block {launch['block']}"
        return f"{launch['function']}: {sizes}, {launch['shared_bytes']:,} bytes of dynamic shared memory"
    local = launch["local"] or "left to the driver"
    return f"{launch['function']}: global {launch['global']}, local {local}"


def command_text(words: Sequence[str], store: str | None) -> str:
    """Return a `tune` command, with the `--store` that the user gave."""
    command = ["tune", *words]
    if store:
        command += ["--store", store]
    return shlex.join(command)


def next_step(words: Sequence[str], store: str | None) -> str:
    return f"Next: {command_text(words, store)}"


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Lines are never wrapped or cut, so that they can be copied and searched."""
    lines = [list(map(_one_line, row)) for row in [header, *rows] if row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = [cell.ljust(width) for cell, width in zip(line, widths, strict=True)]
        say(indent + "  ".join(padded).rstrip())


def _one_line(cell: object) -> str:
    return plain(cell).replace("\n", " ")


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
