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
from tunefleet.core.values import Problem
from tunefleet.workloads.assignments import known_name
from tunefleet.workloads.model import Workload
from tunefleet.workloads.problems import row_of

_SEPARATORS = ",;\t|"
_REMARK = re.compile(r"\s*(#|//|```|$)")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_GROUPED_DIGITS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_ROUNDED = re.compile(r"\d[.,]\d{2,}E\+\d\d")
"""How a spreadsheet shows, and saves, a number whose last digits it has no room for."""

_Rows = list[tuple[str, Any]]
"""Each row, after the words that say where it is."""


def read_problem_list(file: Location, workload: Workload) -> list[Problem]:
    """An empty cell, or null, leaves the workload's own value."""
    where = f"--problems {file}"
    data = read_file(Path(file).expanduser(), limits.PROBLEMS_FILE_BYTES)
    require_text(data, file)
    lines = ["" if line.startswith("```") else line for line in text_of(data, file).split("\n")]
    first = next((line.lstrip() for line in lines if not _REMARK.match(line)), "")
    if first.startswith(("{", "[")):
        rows = _json_rows(lines, first.startswith("["), where)
    else:
        rows = _csv_rows(lines, workload, where)
    if not rows:
        raise InputError(f"{where}: there are no problems in it")
    if len(rows) > limits.STUDIES_PER_JOB:
        raise InputError(f"{where}: a job may have at most {limits.STUDIES_PER_JOB:,} problems")
    return [row_of(workload, row, place) for place, row in rows]


def _json_rows(lines: list[str], is_one_list: bool, where: str) -> _Rows:
    lines = ["" if _REMARK.match(line) else line for line in lines]
    if is_one_list:
        listed = _parse_json("\n".join(lines), 1, where)
        return [(f"{where}, row {number}", row) for number, row in enumerate(listed, 1)]
    rows: _Rows = []
    for number, line in enumerate(lines, 1):
        rows += [(f"{where}, line {number}", row) for row in _parse_json(f"[{line}]", number, where)]
    return rows


def _parse_json(text: str, first_line: int, where: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_given_values)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(f"{where}, line {line}: this is not JSON: {getattr(error, 'msg', error)}") from None


def _given_values(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a name is given twice")
    return {name: value for name, value in pairs if value is not None}


def _csv_rows(lines: list[str], workload: Workload, where: str) -> _Rows:
    start = _header_position(lines, workload)
    separator = max(_SEPARATORS, key=lines[start].count)  # No name has one in it.
    text = "\n" * start + "\n".join(lines[start:])
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        records = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
    except csv.Error as error:
        raise InputError(f"{where}, line {reader.line_num}: this is not CSV: {error}") from None
    if not records:
        return []
    names = _header(records[0][1], workload, f"{where}, line {records[0][0]}")
    rows: _Rows = []
    for number, cells in records[1:]:
        place = f"{where}, line {number}"
        if number == records[-1][0] and len(cells) > 1 and _TOTAL.fullmatch(cells[0]):
            raise InputError(f"{place}: {cells[0]!r} may be a row of totals. Delete it, or move it up if it is not.")
        rows.append((place, _row(names, cells, separator, workload, place)))
    return rows


def _header_position(lines: list[str], workload: Workload) -> int:
    """It is the first line with a problem's name for a cell. Above it may be a title, or Excel's `sep=`."""
    known = {name.lower() for name in workload.problem}
    for position, line in enumerate(lines):
        cells = {cell.strip(' "').strip().lower() for cell in re.split(f"[{_SEPARATORS}]", line)}
        if cells & known and not line.startswith("# "):
            return position
    return next((position for position, line in enumerate(lines) if not _REMARK.match(line)), 0)


def _header(cells: list[str], workload: Workload, where: str) -> list[str]:
    """A column that has no name, or one that starts with #, keeps that."""
    names = []
    for cell in cells:
        if not cell or cell.startswith("#"):
            names.append(cell)
            continue
        try:
            name = known_name(cell, workload.problem, f"{where}: the header")
        except InputError as error:
            raise InputError(f"{error} To leave a column out, put # before its name.") from None
        if name in names:
            raise InputError(f"{where}: the header has {name} twice")
        names.append(name)
    if not any(name in workload.problem for name in names):
        raise InputError(f"{where}: the header has none of the problem's names: {', '.join(workload.problem)}")
    return names


def _row(names: list[str], cells: list[str], separator: str, workload: Workload, where: str) -> dict[str, str]:
    row = {}
    for name, cell in zip_longest(names, cells):
        if cell and not name:
            raise InputError(f"{where}: {cell!r} lies in a column that has no name in the header")
        if name not in workload.problem:
            continue
        if cell is None:
            raise InputError(f"{where}: there is no cell for {name}")
        if cell:
            row[name] = _one_reading(cell, workload.problem[name], separator, f"{where}: {name}")
    return row


def _one_reading(cell: str, model: object, separator: str, where: str) -> str:
    """Return a cell's text, with a point for a decimal comma. Spreadsheets that write those separate with `;`."""
    if re.search(r"[\x00-\x1f]", cell):
        raise InputError(f"{where}: {cell!r} has a control character in it")
    if isinstance(model, str):
        return cell
    is_float = isinstance(model, float)
    is_plain_fraction = is_float and "," not in cell and separator != ";"
    is_grouped = _GROUPED_DIGITS.fullmatch(cell) and not is_plain_fraction
    if _ROUNDED.fullmatch(cell) and not is_float:
        raise InputError(f"{where}: {cell!r} may have been rounded by a spreadsheet. Save it with all its digits.")
    if is_grouped or (_DECIMAL_COMMA.fullmatch(cell) and not is_float):
        raise InputError(f"{where}: the mark in {cell!r} may group thousands or start decimals. Write 4096 or 0.5.")
    if _DECIMAL_COMMA.fullmatch(cell):
        return cell.replace(",", ".")
    return cell


def first_row(file: Location) -> dict[str, Any]:
    """Return a list's first problem as it is written, for a workload that has no problem values of its own."""
    where = f"--problems {file}"
    data = read_file(Path(file).expanduser(), limits.PROBLEMS_FILE_BYTES)
    require_text(data, file)
    lines = [line for line in text_of(data, file).split("\n") if not _REMARK.match(line)]
    row: Any = None
    if lines and lines[0].lstrip().startswith(("{", "[")):
        rows = _json_rows(lines, lines[0].lstrip().startswith("["), where)
        row = rows[0][1] if rows else None
    elif len(lines) > 1:
        names, cells = csv.reader(lines[:2], delimiter=max(_SEPARATORS, key=lines[0].count), skipinitialspace=True)
        row = {name.strip(): cell.strip() for name, cell in zip(names, cells, strict=False)}
    if not isinstance(row, dict):
        raise InputError(f"{where}: there are no problems in it")
    return {name: value for name, value in row.items() if name.isidentifier()}
