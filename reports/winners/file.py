"""Reads and writes a winners file. docs/winners.schema.json describes it."""

import json
import os
from collections.abc import Iterable
from dataclasses import MISSING, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location, read_file
from tunefleet.reports.winners.entries import Define, Entry, ShippedArray, ShippedLaunch, Winners
from tunefleet.storage.device_classes import cores_of

FORMAT = "tunefleet-winners"
VERSION = 1
DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
"""What the use of a file that has been edited into another form may raise."""


def is_winners_file(store: Location | None) -> bool:
    """A store is a folder, so any file that is given in its place is taken for one."""
    if not store:
        return False
    path = os.path.expanduser(store)
    return os.path.isfile(path) or (path.lower().endswith(".json") and not os.path.isdir(path))


def read_winners(file: Location) -> Winners:
    content = read_file(Path(file).expanduser(), limits.RESULTS_FILE_BYTES)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise damaged(file, error) from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise InputError(f"{file} is not a winners file. `tune export WORKLOAD -o NAME.winners.json` writes one.")
    if (version := document.pop("version", None)) != VERSION:
        raise InputError(f"{file} has version {version} of its format, and this tunefleet reads {VERSION}. Upgrade it.")
    try:
        document["entries"] = list(map(_entry, document["entries"]))
        return Winners(**document)
    except DAMAGE as error:
        raise damaged(file, error) from None


def damaged(file: Location, error: Exception) -> InputError:
    cause = str(error).partition("\n")[0]
    return InputError(f"the winners file {file} is damaged: {cause}. Put back a copy, or delete it and export again.")


def _entry(given: dict[str, Any]) -> Entry:
    launches = [ShippedLaunch(**_with_defines(launch)) for launch in given["launches"]]
    arrays = {name: ShippedArray(**array) for name, array in given.get("arrays", {}).items()}
    return replace(Entry(**_with_defines(given)), launches=launches, arrays=arrays)


def _with_defines(given: dict[str, Any]) -> dict[str, Any]:
    return given | {"defines": [Define(**define) for define in given.get("defines", [])]}


def in_file_order(entries: Iterable[Entry]) -> list[Entry]:
    """The order decides between entries that are equally near, so it must not depend on when each was tuned."""

    def key(entry: Entry) -> Any:
        problem = [(name, isinstance(value, str), value) for name, value in sorted(entry.problem.items())]
        return entry.device, cores_of(entry.device_class), entry.device_class, entry.cache, problem, not entry.won

    return sorted(entries, key=key)


def winners_bytes(winners: Winners) -> bytes:
    entries = in_file_order(winners.entries)
    devices = {entry.device_class: winners.devices[entry.device_class] for entry in entries}
    document = {"format": FORMAT, "version": VERSION, **_plain(replace(winners, entries=entries, devices=devices))}
    return json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"


def _plain(value: Any) -> Any:
    """A field that has its default is left out."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if not is_dataclass(value):
        return value
    defaults = {
        each.name: each.default if each.default_factory is MISSING else each.default_factory() for each in fields(value)
    }
    return {name: _plain(item) for name, item in vars(value).items() if item != defaults[name]}
