"""Reads and writes a winners file. docs/winners.schema.json describes it."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, get_origin

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location, read_file
from tunefleet.core.values import Config, format_config
from tunefleet.reports.winners.entries import Define, Entry, ShippedArray, ShippedLaunch, Winners
from tunefleet.storage.device_classes import cores_of
from tunefleet.workloads.templates import c_text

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
        document = json.loads(content, object_pairs_hook=_with_unique_keys)
    except (ValueError, RecursionError) as error:
        if re.search(rb"^<{7} ", content, re.MULTILINE):
            mend = "Save each side's version with `git show`, and bring those together with `tune merge`."
            raise InputError(f"the winners file {file} has a merge conflict. {mend}") from None
        raise damaged(file, error) from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise InputError(f"{file} is not a winners file. `tune export WORKLOAD -o NAME.winners.json` writes one.")
    version = document.pop("version", None)
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"{file} has version {version} of its format, and this tunefleet reads {VERSION}. Upgrade it.")
    try:
        if version != VERSION:
            raise ValueError(f"its version is {json.dumps(version)}, and not the number {VERSION}")
        document["entries"] = list(map(_entry, document["entries"]))
        winners: Winners = _record(Winners, document)
        _require_one_winner_each(winners.entries)
        return winners
    except DAMAGE as error:
        raise damaged(file, error) from None


def damaged(file: Location, error: Exception) -> InputError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
    return InputError(f"the winners file {file} is damaged: {cause}. Put back a copy, or delete it and export again.")


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"{max(keys, key=keys.count)!r} is given twice")
    return values


@cache
def _kinds_of_fields(record: Any) -> dict[str, Any]:
    """A list or a dict is given without the type of its items, which a lookup has no time to check."""
    origins = {each.name: get_origin(each.type) for each in fields(record)}
    return {
        each.name: origins[each.name] if origins[each.name] in (list, dict) else each.type for each in fields(record)
    }


def _record(record: Any, given: dict[str, Any]) -> Any:
    kinds = _kinds_of_fields(record)
    for key, value in given.items():
        if key not in kinds:
            raise ValueError(f"it has the unknown key {key!r}")
        if not isinstance(value, kinds[key]):
            raise ValueError(f"{key!r} cannot be {json.dumps(value):.40}")
    return record(**given)


def _entry(given: dict[str, Any]) -> Entry:
    launches = [_record(ShippedLaunch, _with_defines(launch)) for launch in given["launches"]]
    arrays = {name: _record(ShippedArray, array) for name, array in given.get("arrays", {}).items()}
    entry: Entry = _record(Entry, _with_defines(given) | {"launches": launches, "arrays": arrays})
    for define in entry.defines:
        # The rest of an entry was worked out and checked for the config that it had.
        if define.name in entry.config and c_text(entry.config[define.name]) != define.text:
            edited = format_config({define.name: entry.config[define.name]})
            raise ValueError(f"a config has {edited}, but its macro is {define.text}")
    return entry


def _require_one_winner_each(entries: list[Entry]) -> None:
    configs: dict[object, Config] = {}
    for entry in entries:
        place = (entry.device_class, entry.cache, entry.won, *sorted(entry.problem.items()))
        if configs.setdefault(place, entry.config) != entry.config:
            raise ValueError(f"it has two winners for {format_config(entry.problem)} on {entry.device_class}")


def _with_defines(given: dict[str, Any]) -> dict[str, Any]:
    return given | {"defines": [_record(Define, define) for define in given.get("defines", [])]}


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
