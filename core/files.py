"""Reads the files that users name: within a limit, and however an editor saved them."""

import codecs
import os
import stat
from pathlib import Path

from tunefleet.core.errors import InputError

Location = str | os.PathLike[str]

_NOT_TEXT = {
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"PK\x03\x04": "a zip file. Unpack it first",
    b"BZh91AY": "compressed with bzip2. Unpack it first",
    b"\xfd7zXZ": "compressed with xz. Unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first",
    b"PAR1": "a Parquet file, where text was expected",
}


def too_large(path: Location, most_bytes: int) -> InputError:
    return InputError(f"{path} holds more than the limit of {most_bytes >> 20:,} MiB")


def read_file(path: Path, most_bytes: int) -> bytes:
    """It may be a pipe, whose size shows only as it is read."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            asked = -1 if stat.S_ISREG(status.st_mode) else most_bytes + 1
            if status.st_size <= most_bytes and len(data := file.read(asked)) <= most_bytes:
                return data
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    raise too_large(path, most_bytes)


def stamp_of(path: Location) -> str:
    """Return a text that changes whenever the file does, without reading it. It is empty if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


def require_text(data: bytes, name: Location) -> None:
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise InputError(f"{name} is {kind}.")


def decode(data: bytes) -> str:
    """Return the text of a file, however an editor saved it. Line ends become newlines."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
