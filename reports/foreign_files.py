"""Reads the JSON of a results file that may be gzipped, or cut short by a run that was killed."""

import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location, decode, read_file, require_text, too_large

_LISTS = ("cache", "results")
_SPACE = re.compile(r"\s*")
_PIECE = 1 << 20
_GZIP = zlib.MAX_WBITS | 16


@dataclass
class ResultsFile:
    """`entries` are the values under the key `kind`, and `header` has the other keys."""

    header: dict[str, Any] = field(default_factory=dict)
    kind: str = ""
    entries: list[Any] = field(default_factory=list)
    cut_short: bool = False


def _inflated(packed: bytes) -> Iterator[bytes]:
    file, inflater = io.BytesIO(packed), zlib.decompressobj(_GZIP)
    data = file.read(_PIECE)
    while data:
        yield inflater.decompress(data, _PIECE)
        data = (inflater.unused_data.lstrip(b"\0") if inflater.eof else inflater.unconsumed_tail) or file.read(_PIECE)
        if inflater.eof:
            inflater = zlib.decompressobj(_GZIP)
    yield inflater.flush()


def _content(path: Path) -> bytes:
    data = read_file(path, limits.RESULTS_FILE_BYTES)
    if data.startswith(b"\x1f\x8b"):
        try:
            # The size is found before anything is kept, so that a small file that inflates without end costs no memory.
            if any(size > limits.RESULTS_FILE_BYTES for size in accumulate(map(len, _inflated(data)))):
                raise too_large(path, limits.RESULTS_FILE_BYTES)
            data = b"".join(_inflated(data))
        except zlib.error as error:
            raise InputError(f"{path} is a damaged gzip file: {error}") from None
    require_text(data, path)
    return data


def read_results_file(path: Location) -> ResultsFile:
    scanner = _Scanner(decode(_content(Path(os.path.expanduser(path)))))
    try:
        scanner.read()
    except json.JSONDecodeError as error:
        # Only the last entry can be torn. Anything complete after the fault means damage.
        if not scanner.document.kind or "}" in error.doc[error.pos :]:
            hint = "" if error.pos else ". T4 results and Kernel Tuner caches are JSON, plain or gzipped."
            raise InputError(f"{path}: this is not valid JSON: {error}{hint}") from None
        scanner.document.cut_short = True
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid JSON: {error}") from None
    return scanner.document


class _Scanner:
    def __init__(self, text: str) -> None:
        self.document = ResultsFile()
        self._text, self._at, self._decoder = text, 0, json.JSONDecoder()

    def _next_is(self, marks: str) -> str:
        self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
        mark = self._text[self._at : self._at + 1]
        self._at += bool(mark and mark in marks)
        return mark if mark in marks else ""

    def _expect(self, marks: str) -> str:
        if not (mark := self._next_is(marks)):
            raise json.JSONDecodeError(f"Expecting {' or '.join(marks)}", self._text, self._at)
        return mark

    def _value(self) -> Any:
        self._next_is("")
        value, self._at = self._decoder.raw_decode(self._text, self._at)
        return value

    def _keys(self, openers: str) -> Iterator[str]:
        """Step through an object or a list, whose caller reads each value. A comma may follow the last."""
        closer = "}" if self._expect(openers) == "{" else "]"
        while not self._next_is(closer):
            key = self._value() if closer == "}" else ""
            if closer == "}":
                self._expect(":")
            yield str(key)
            if self._expect("," + closer) == closer:
                return

    def read(self) -> None:
        for key in self._keys("{"):
            if key in _LISTS:
                self.document.kind = key
                for _ in self._keys("{["):
                    self.document.entries.append(entry := self._value())
                    if not (entry and isinstance(entry, dict)):
                        return  # It will be refused, so the rest is not worth reading.
            else:
                self.document.header[key] = self._value()
        if self._text[self._at :].strip("\x1a\0 \t\n"):
            raise ValueError(f"more follows the end, at line {self._text.count(chr(10), 0, self._at) + 1}")
