"""Reads a list of problems: CSV with a header, as a spreadsheet saves it, or JSON lines."""

import csv
import io
import json
import re
from itertools import zip_longest
from pathlib import Path
from typing import Any

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.files import Location, read_file, require_text, text_of
from tunefleet.workloads.assignments import known_name
from tunefleet.workloads.model import Problem, Workload
from tunefleet.workloads.problems import rows_of

_GROUPED_DIGITS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")
_ROUNDED = re.compile(r"\d[.,]\d{2,}E\+\d\d")
"""How a spreadsheet shows, and saves, a number whose last digits it has no room for."""


def read_problem_list(file: Location, workload: Workload) -> list[Problem]:
    """An empty cell leaves the workload's own value."""
    where = f"--problems {file}"
    data = read_file(Path(file).expanduser(), limits.PROBLEMS_FILE_BYTES)
    require_text(data, file)
    text = text_of(data, file).lstrip("\n")
    is_json = text.lstrip().startswith(("{", "["))
    rows = _json_rows(text, where) if is_json else _csv_rows(text, workload, where)
    if not rows:
        raise InputError(f"{where}: there are no problems in it")
    if len(rows) > limits.STUDIES_PER_JOB:
        raise InputError(f"{where}: a job may have at most {limits.STUDIES_PER_JOB:,} problems")
    return rows_of(workload, rows, where)


def _json_rows(text: str, where: str) -> list[Any]:
    """One list of problems serves too."""
    is_list = text.lstrip().startswith("[")
    rows = []
    for number, line in enumerate([text] if is_list else text.split("\n"), 1):
        try:
            rows += json.loads(line if is_list else f"[{line}]", object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            line_number = number + getattr(error, "lineno", 1) - 1
            raise InputError(f"{where}, line {line_number}: this is not JSON: {getattr(error, 'msg', error)}") from None
    return rows


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a name is given twice")
    return dict(pairs)


def _csv_rows(text: str, workload: Workload, where: str) -> list[Any]:
    text = re.sub(r"(?i)\Asep=.\n", "", text)  # Excel's note of the separator.
    separator = max(",;\t|", key=text.partition("\n")[0].count)  # No name has one in it.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise InputError(f"{where}, line {reader.line_num}: this is not CSV: {error}") from None
    if not lines:
        return []
    names = _header(lines[0][1], workload, where)
    return [_row(names, cells, workload, f"{where}, line {number}") for number, cells in lines[1:]]


def _header(cells: list[str], workload: Workload, where: str) -> list[str]:
    """A column with no name has an empty one."""
    names = [cell and known_name(cell, workload.problem, f"{where}: the header") for cell in cells]
    for name in names:
        if name and names.count(name) > 1:
            raise InputError(f"{where}: the header has {name} twice")
    return names


def _row(names: list[str], cells: list[str], workload: Workload, where: str) -> dict[str, str]:
    if any(names[len(cells) :]):
        raise InputError(f"{where}: there is no cell for {next(filter(None, names[len(cells) :]))}")
    row = {}
    for name, cell in zip_longest(names, cells):
        if cell and not name:
            raise InputError(f"{where}: {cell!r} lies in a column that has no name in the header")
        if cell:
            _require_one_reading(cell, workload.problem[name], f"{where}: {name}")
            row[name] = cell
    return row


def _require_one_reading(cell: str, model: object, where: str) -> None:
    if isinstance(model, str):
        return
    is_grouped = _GROUPED_DIGITS.fullmatch(cell) and ("," in cell or not isinstance(model, float))
    if is_grouped or re.fullmatch(r"[+-]?\d+,\d+", cell):
        raise InputError(f"{where}: the mark in {cell!r} may group thousands or start decimals. Write 4096 or 0.5.")
    if _ROUNDED.fullmatch(cell) and not isinstance(model, float):
        raise InputError(f"{where}: {cell!r} may have been rounded by a spreadsheet. Save it with all its digits.")
