"""A store in an S3 bucket, through Arrow's file system."""

import os
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
from pyarrow import fs

from tunefleet.core.errors import InputError, suggest
from tunefleet.storage.access import EVERYONE, Readers
from tunefleet.storage.claims import is_claimed, take_claim
from tunefleet.storage.s3_calls import Calls
from tunefleet.storage.volume import Lock, data_files

_OPTIONS = ("endpoint_override", "region", "scheme")
_READ_ATTEMPTS = 3


def _connect(options: dict[str, str]) -> Any:
    # Without this, the SDK would ask the cloud metadata address for credentials and a region.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    # With none, the SDK takes the profile's, and failing that us-east-1.
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or None
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None
    options_with_defaults = {"region": region, "endpoint_override": endpoint} | options
    return fs.S3FileSystem(
        **options_with_defaults,
        connect_timeout=3,
        request_timeout=20,
        allow_delayed_open=True,  # A small file then takes one request.
    )


class S3Volume:
    remote = True
    has_flock = False

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if "@" in url:
            raise InputError(
                "--store: keep credentials out of the URL. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        options = dict(parse_qsl(parts.query))
        for name in options:
            if name not in _OPTIONS:
                raise InputError(f"--store: the URL has an unknown option {name!r}. {suggest(name, _OPTIONS)}")
        if not parts.netloc or options.get("scheme", "https") not in ("http", "https"):
            raise InputError(f"--store: write {url} as s3://BUCKET/FOLDER")
        self.url = url
        self.files = _connect(options)
        folders = [folder for folder in parts.path.split("/") if folder]
        self.root = "/".join([parts.netloc, *folders])
        self.place = f"s3://{self.root}"
        self._calls = Calls()
        self._stamps: dict[str, str] = {}

    def hurry(self) -> None:
        self._calls.hurry()

    def _listing(self, folder: str) -> dict[str, Any]:
        """Return Arrow's facts on each file under a folder, by its name in the store."""
        selector = fs.FileSelector(f"{self.root}/{folder}", allow_not_found=True, recursive=True)
        entries = self._calls.make(self.files.get_file_info, selector)
        if not entries:
            self._require_bucket()
        return {entry.path.removeprefix(f"{self.root}/"): entry for entry in entries if entry.is_file}

    def _require_bucket(self) -> None:
        """Arrow lists a bucket that is not there as an empty one."""
        bucket = self.root.partition("/")[0]
        try:
            is_missing = self._calls.make(self.files.get_file_info, bucket).type == fs.FileType.NotFound
        except OSError:  # A key that may use only one folder of the bucket is not told.
            return
        if is_missing:
            raise FileNotFoundError(f"there is no bucket {bucket!r}")

    def names(self, folder: str) -> list[str]:
        found = self._listing(folder)
        names = data_files(found)
        self._stamps |= {name: f"{found[name].size}-{found[name].mtime_ns}" for name in names}
        return names

    def stamps(self, names: list[str]) -> dict[str, str]:
        return {name: self._stamps.get(name, "unlisted") for name in names}

    def starting_with(self, name: str) -> list[str]:
        folder = name.rpartition("/")[0]
        return sorted(found for found in self._listing(folder) if found.startswith(name))

    def exists(self, name: str) -> bool:
        return bool(self._calls.make(self.files.get_file_info, f"{self.root}/{name}").is_file)

    def written_at(self, folder: str) -> dict[str, datetime]:
        return {name: entry.mtime for name, entry in self._listing(folder).items()}

    def open(self, name: str) -> Any:
        return self._calls.make(self._fetch, name)

    def _fetch(self, name: str) -> Any:
        # A job's row may be replaced between the request for its size and the read, which then fails or is cut short.
        for _ in range(_READ_ATTEMPTS - 1):
            with self.files.open_input_file(f"{self.root}/{name}") as file:
                try:
                    content = file.read_buffer()
                except OSError:
                    continue
            is_cut_short = name.startswith("jobs/") and content[-4:].to_pybytes() != b"PAR1"
            if not is_cut_short:
                return pa.BufferReader(content)
        with self.files.open_input_file(f"{self.root}/{name}") as file:
            return pa.BufferReader(file.read_buffer())

    def write(self, name: str, data: bytes | memoryview, readers: Readers = EVERYONE) -> None:
        self._calls.make(self._put, name, data)

    def _put(self, name: str, data: bytes | memoryview) -> None:
        with self.files.open_output_stream(f"{self.root}/{name}", compression=None) as stream:
            stream.write(data)

    def delete(self, name: str) -> None:
        self._calls.make(self.files.delete_file, f"{self.root}/{name}")

    def lock(self, name: str) -> Lock | None:
        return take_claim(self, f".locks/{name}")

    def is_locked(self, name: str) -> bool:
        return is_claimed(self, f".locks/{name}")
