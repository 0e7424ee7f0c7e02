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
            if status.st_size <= most_bytes:
                # Asking for a number of bytes allocates them all, so a file of known size is just read.
                data = file.read() if stat.S_ISREG(status.st_mode) else file.read(most_bytes + 1)
                if len(data) <= most_bytes:
                    return data
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}") from None
    raise too_large(path, most_bytes)


def stamp_of(path: Location) -> str:
    """Return a text that changes whenever the file does, without reading it. It is empty if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


def require_text(data: bytes, name: Location) -> None:
    """Refuse an archive or a Parquet file by name."""
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise InputError(f"{name} is {kind}.")


def decode(data: bytes) -> str:
    """Return any bytes as text, in the first of these encodings that fits them all. Line ends become newlines.

    They are UTF-8, UTF-16 with a byte order mark, Windows-1252, and Latin-1, which has a character for every byte.
    """
    from charset_normalizer import from_bytes  # Only processes that read text pay for this import.

    matches = from_bytes(
        data.removeprefix(codecs.BOM_UTF8),  # It must go even if a stray byte further on rules UTF-8 out.
        cp_isolation=["utf_8", "utf_16", "cp1252", "latin_1"],
        # It gets one empty sample. With real ones to judge, it takes some UTF-8 texts for something else.
        steps=1,
        chunk_size=0,
        preemptive_behaviour=False,  # A `coding:` comment may be left over from before the file was converted.
    )
    return str(matches[0]).replace("\r\n", "\n").replace("\r", "\n")


def text_of(data: bytes, name: Location) -> str:
    """Decode a file that has to be text. Raises InputError if the result is plainly not."""
    text = decode(data)
    if "\0" in text[:4]:
        raise InputError(
            f"{name} is not text, or is UTF-16 that is damaged or has no byte order mark. Save it as UTF-8."
        )
    return text
