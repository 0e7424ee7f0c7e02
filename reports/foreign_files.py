"""Reads the JSON of a results file that may be gzipped, or cut short by a run that was killed."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location, read_file, require_text, text_of, too_large

_KINDS = ("cache", "results")
_PIECE_BYTES = 1 << 20
_PADDING = "\x1a\0 \t\n"
"""What an editor or a crash leaves at the end of a file."""
_CLOSERS = ("}}", "]}", "}")
"""What completes a file that ends with an entry of a cache, with one of T4's results, or with another top-level key."""


@dataclass(frozen=True)
class ResultsFile:
    """`entries` are the values under the key `kind`, and `header` has the other keys."""

    header: dict[str, Any]
    kind: str
    entries: list[Any]
    cut_short: bool


def read_results_file(path: Location) -> ResultsFile:
    """Of a file that is cut short, return the entries that are whole. Raise if it is damaged before its end."""
    text = text_of(_content(Path(os.path.expanduser(path))), path)
    text = _without_trailing_comma(text.rstrip(_PADDING))
    try:
        return _split(from_json(text), cut_short=False)
    except ValueError as error:
        message = f"{path}: this is not valid JSON: {error}"
    whole_part = _read_cut_short(text)
    if whole_part and whole_part.kind:
        return whole_part
    if not text.lstrip().startswith("{"):
        raise InputError(f"{message}. T4 results and Kernel Tuner caches are JSON, plain or gzipped.")
    if _is_start_of_json(text):
        raise InputError(f"{path} holds no results: it is cut short before the end of its first entry")
    raise InputError(message)


def _content(path: Path) -> bytes:
    data = read_file(path, limits.RESULTS_FILE_BYTES)
    if data.startswith(b"\x1f\x8b"):
        try:
            # The size is found before anything is kept, so that a small file that inflates without end costs no memory.
            sizes_so_far = accumulate(map(len, _inflated(data)))
            if any(size > limits.RESULTS_FILE_BYTES for size in sizes_so_far):
                raise too_large(path, limits.RESULTS_FILE_BYTES)
            data = b"".join(_inflated(data))
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file: {error}") from None
    require_text(data, path)
    return data


def _inflated(packed: bytes) -> Iterator[bytes]:
    """Yield the content in pieces, as far as it is there."""
    with gzip.open(io.BytesIO(packed)) as file, suppress(EOFError):
        while piece := file.read1(_PIECE_BYTES):
            yield piece


def _without_trailing_comma(text: str) -> str:
    """Kernel Tuner writes a comma after each entry, and whoever closes its cache by hand may leave the last one."""
    body = text.rstrip("}] \t\n")
    if body.endswith(","):
        return body[:-1] + text[len(body) :]
    return text


def _split(document: Any, cut_short: bool) -> ResultsFile:
    header = document if isinstance(document, dict) else {}
    for kind in _KINDS:
        if isinstance(header.get(kind), dict | list):
            entries = header.pop(kind)
            if isinstance(entries, dict):
                entries = list(entries.values())
            return ResultsFile(header, kind, entries, cut_short)
    return ResultsFile(header, "", [], cut_short)


def _read_cut_short(text: str) -> ResultsFile | None:
    """Return the whole entries of a text that is not valid JSON, or None if it lacks more than its end.

    Partial parsing cannot decide this alone. It returns a half-written entry like any other, with `12` for `125`, and
    it takes a missing comma for the end of the file.
    """
    text = text[: text.rfind("}") + 1]  # Every entry is an object, so no whole one comes after this.
    for closers in _CLOSERS:
        with suppress(ValueError):
            return _split(from_json(text + closers), cut_short=True)
    if not _is_start_of_json(text):
        return None
    # The brace lies inside a value. If the entries come last, that is one of them, and it is half written.
    document = from_json(text, allow_partial=True)
    ends_in_entries = isinstance(document, dict) and next(reversed(document), "") in _KINDS
    results = _split(document, cut_short=True)
    if ends_in_entries and results.entries:
        results.entries.pop()
    return results


def _is_start_of_json(text: str) -> bool:
    """Whether its only fault is that it ends too soon. Only the words of the error tell."""
    try:
        from_json(text)
    except ValueError as error:
        return bool(text) and str(error).startswith("EOF while parsing")
    return False
