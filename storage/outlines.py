"""An outline says in a few rows what a data file holds. The cache keeps them, so that few files need to be opened.

It is only ever a cache: each use compares it with the store's files, and reads those that it lacks.
"""

import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tunefleet.core.errors import TuneError
from tunefleet.storage.cache_folder import note_file
from tunefleet.storage.file_names import LIVE, is_unique
from tunefleet.storage.parquet_files import Choices, strings
from tunefleet.storage.replacing import replace_file
from tunefleet.storage.schemas import SCHEMAS
from tunefleet.storage.volume import Volume

COLUMNS = {
    "trials": ["job", "workload", "problem", "fingerprint", "device_class", "phase", "status", "config"],
    "winners": ["job", "workload", "problem", "device_class", "finished_at", "extra"],
    "jobs": ["job", "workload", "state", "started_at"],
}
"""Those that an outline is made from. Each also has the `file`.

That of trials has the number of `rows` for each set of values, and a `config` only for those that have gone wrong.
That of winners has `is_cold` in place of `extra`.
"""

_VERSION = 2
_FILES_AT_ONCE = 2000
_MOST_UNSAVED = 16
_SETTLED = ""
"""The stamp of a file that will never change."""
_BLAMELESS = ["ok", "pruned", "unsupported"]

ReadFiles = Callable[[list[str]], dict[str, list[Any]]]
"""Returns the `COLUMNS` of each of the files that can be read."""


class Outlines:
    """Those of one dataset."""

    def __init__(self, volume: Volume, table: str, read_files: ReadFiles) -> None:
        self._volume = volume
        self._table = table
        self._read_files = read_files
        # A store that is made anew in the same place may use the same names again.
        (self._birth,) = volume.stamps([f"{table}/schema.parquet"]).values()
        self._stamps: dict[str, str] = {}
        self._rows = outline_of(table, {})
        self._unsaved = 0
        self._load()

    def of(self, names: list[str], everything: list[str], choices: Choices) -> Any:
        """Return the rows that outline at least these files, as far as they may stand for wanted rows."""
        self._forget(self._outdated(everything))
        missing = [name for name in names if name not in self._stamps]
        for start in range(0, len(missing), _FILES_AT_ONCE):
            self._learn(missing[start : start + _FILES_AT_ONCE])
        if self._unsaved > min(_MOST_UNSAVED, len(self._stamps) // 100):
            self._save()
        rows = self._rows
        for name in choices.keys() & set(rows.column_names):
            is_wanted = pc.is_in(rows[name], strings(choices[name]))
            rows = rows.filter(pc.or_(is_wanted, pc.is_null(rows[name])))
        return rows

    def _outdated(self, everything: list[str]) -> list[str]:
        gone = self._stamps.keys() - set(everything)
        unsettled = [name for name, stamp in self._stamps.items() if stamp != _SETTLED and name not in gone]
        changed = [name for name, stamp in self._volume.stamps(unsettled).items() if stamp != self._stamps[name]]
        return [*gone, *changed]

    def _forget(self, names: list[str]) -> None:
        if not names:
            return
        self._rows = self._rows.filter(pc.invert(pc.is_in(self._rows["file"], strings(names))))
        for name in names:
            del self._stamps[name]

    def _learn(self, names: list[str]) -> None:
        stamps = self._volume.stamps(names)
        read = self._read_files(names)
        for name, parts in read.items():
            self._stamps[name] = _SETTLED if self._is_settled(name, parts) else stamps[name]
        self._rows = pa.concat_tables([self._rows, outline_of(self._table, read)])
        self._unsaved += len(read)

    def _is_settled(self, name: str, parts: list[Any]) -> bool:
        if name.startswith(LIVE) or not is_unique(name):
            return False
        return self._table != "jobs" or all(set(part["state"].to_pylist()) == {"finished"} for part in parts)

    def _question(self) -> list[Any]:
        return ["outlines", _VERSION, self._volume.url, self._table, self._birth]

    def _load(self) -> None:
        with contextlib.suppress(TuneError, OSError, ValueError, KeyError, TypeError, pa.ArrowException):
            rows = pa.ipc.open_file(pa.memory_map(str(note_file(self._question(), ".bin")))).read_all()
            rows.validate(full=True)
            self._stamps = json.loads(rows.schema.metadata[b"stamps"])
            self._rows = rows.replace_schema_metadata()

    def _save(self) -> None:
        self._unsaved = 0
        self._rows = self._rows.combine_chunks()
        rows = self._rows.replace_schema_metadata({"stamps": json.dumps(self._stamps)})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, rows.schema) as file:
            file.write_table(rows)
        with contextlib.suppress(TuneError, OSError):
            replace_file(note_file(self._question(), ".bin"), memoryview(sink.getvalue()))


def outline_of(table: str, files: Mapping[str, list[Any]]) -> Any:
    parts = [pa.Table.from_batches([], SCHEMAS[table]).select(COLUMNS[table])]
    names = []
    for name, parts_of_file in files.items():
        parts += parts_of_file
        names += [name] * sum(part.num_rows for part in parts_of_file)
    rows = pa.concat_tables(parts).append_column("file", strings(names)).replace_schema_metadata()
    if table == "winners":
        is_cold = pc.match_substring_regex(rows["extra"], r'"cache": ?"cold"')
        return rows.drop_columns("extra").append_column("is_cold", is_cold)
    if table == "trials":
        return _counted(rows)
    return rows


def _counted(trials: Any) -> Any:
    is_blameless = pc.is_in(trials["status"], strings(_BLAMELESS))
    configs = pc.if_else(is_blameless, pa.nulls(trials.num_rows, pa.string()), trials["config"])
    trials = trials.drop_columns("config").append_column("config", configs)
    if not trials.num_rows:  # Grouping takes a slow import.
        return trials.append_column("rows", pa.nulls(0, pa.int64()))
    counted = trials.group_by(trials.column_names, use_threads=False).aggregate([([], "count_all")])
    counts = counted["count_all"]
    return counted.select(trials.column_names).append_column("rows", counts)
