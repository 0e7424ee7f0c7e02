"""Reads and writes a winners file. docs/winners.schema.json describes it."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location, read_file
from tunefleet.core.values import Config, format_config
from tunefleet.reports.winners.entries import Entry, Winners
from tunefleet.reports.winners.records import as_json, record_of
from tunefleet.storage.device_classes import cores_of
from tunefleet.workloads.facts import DeviceFacts
from tunefleet.workloads.templates import c_text

FORMAT = "tunefleet-winners"
VERSION = 1


@dataclass(frozen=True)
class _Aims:
    goals: list[list[str]]
    require: list[str]


@dataclass(frozen=True)
class _Command:
    build: list[str]
    run: list[str]
    env: dict[str, str]


def is_winners_file(store: Location | None) -> bool:
    """A store is a folder, so any file that is given in its place is taken for one."""
    if not store:
        return False
    path = os.path.expanduser(store)
    return os.path.isfile(path) or (path.lower().endswith(".json") and not os.path.isdir(path))


def read_winners(file: Location) -> Winners:
    """All is checked but the expressions, which are read when they are used."""
    content = read_file(Path(file).expanduser(), limits.RESULTS_FILE_BYTES)
    try:
        document = json.loads(content, object_pairs_hook=_with_unique_keys)
    except (ValueError, RecursionError) as error:
        if re.search(rb"^<{7} ", content, re.MULTILINE):
            mend = "Save each side's version with `git show`, and bring those together with `tune merge`."
            raise InputError(f"the winners file {file} has a merge conflict. {mend}") from None
        raise _damaged(file, error) from None
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise InputError(f"{file} is not a winners file. `tune export WORKLOAD -o NAME.winners.json` writes one.")
    version = document.pop("version", None)
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"{file} has version {version} of its format, and this tunefleet reads {VERSION}. Upgrade it.")
    try:
        if version != VERSION:
            raise ValueError(f"its version is {json.dumps(version)}, and not the number {VERSION}")
        winners = record_of(Winners, document)
        _require_sound(winners)
    except (ValueError, RecursionError) as error:
        raise _damaged(file, error) from None
    return winners


def _damaged(file: Location, error: Exception) -> InputError:
    return InputError(f"the winners file {file} is damaged: {error}. Put back a copy, or delete it and export again.")


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        ((commonest, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"{commonest!r} is given twice")
    return values


def _require_sound(winners: Winners) -> None:
    """Check what the types of its fields leave open."""
    for facts in winners.devices.values():
        record_of(DeviceFacts, facts)
        if not facts.keys() >= {"kind", "name", "features"}:
            raise ValueError("a device lacks its kind, name or features")
    if winners.aims:
        goals = record_of(_Aims, winners.aims).goals
        if not goals or not all(len(goal) == 2 and goal[0] in ("minimise", "maximise") for goal in goals):
            raise ValueError("each of its goals must be minimise or maximise, and a metric")
    for entry in winners.entries:
        _require_sound_entry(entry, winners)
    _require_one_winner_each(winners.entries)


def _require_sound_entry(entry: Entry, winners: Winners) -> None:
    if entry.device_class not in winners.devices:
        raise ValueError(f"'devices' lacks {entry.device_class}")
    if entry.cache not in ("warm", "cold"):
        raise ValueError(f"'cache' is warm or cold, not {entry.cache!r:.40}")
    if odd := entry.problem.keys() ^ winners.problem.keys():
        raise ValueError(f"{min(odd)!r} is in only one of its own problem and an entry's")
    if odd := {*entry.problem, *entry.config} ^ set(winners.order):
        raise ValueError(f"{min(odd)!r} is in only one of 'order' and an entry")
    if odd := set(entry.open) - entry.problem.keys():
        raise ValueError(f"{min(odd)!r} is open, but is not in the problem")
    for launch in entry.launches:
        if launch.command:
            record_of(_Command, launch.command)
    for define in entry.defines:
        # The rest of an entry was worked out and checked for the config that it had.
        if define.name in entry.config and c_text(entry.config[define.name]) != define.text:
            edited = format_config({define.name: entry.config[define.name]})
            raise ValueError(f"a config has {edited}, but its macro is {define.text}")


def _require_one_winner_each(entries: list[Entry]) -> None:
    configs: dict[object, Config] = {}
    for entry in entries:
        place = (entry.device_class, entry.cache, entry.won, *sorted(entry.problem.items()))
        if configs.setdefault(place, entry.config) != entry.config:
            raise ValueError(f"it has two winners for {format_config(entry.problem)} on {entry.device_class}")


def in_file_order(entries: Iterable[Entry]) -> list[Entry]:
    """The order decides between entries that are equally near, so it must not depend on when each was tuned."""

    def key(entry: Entry) -> Any:
        problem = [(name, isinstance(value, str), value) for name, value in sorted(entry.problem.items())]
        return entry.device, cores_of(entry.device_class), entry.device_class, entry.cache, problem, not entry.won

    return sorted(entries, key=key)


def winners_bytes(winners: Winners) -> bytes:
    entries = in_file_order(winners.entries)
    devices = {entry.device_class: winners.devices[entry.device_class] for entry in entries}
    document = {"format": FORMAT, "version": VERSION, **as_json(replace(winners, entries=entries, devices=devices))}
    return json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"
