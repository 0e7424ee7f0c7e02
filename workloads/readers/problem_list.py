"""Reads a list of problems: CSV with a header, as a spreadsheet saves it, or JSON lines."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TypeVar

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
_COLUMN_NAME = re.compile(r"#.*|[A-Za-z_]\w*")
_HEAD_LINES = 100
"""The header is sought among this many lines."""

_Row = TypeVar("_Row")
_Placed = tuple[str, _Row]
"""A row, after the words that say where it is."""


def read_problem_list(file: Location, workload: Workload) -> list[Problem]:
    """An empty cell, or null, leaves the workload's own value."""
    where = f"--problems {file}"
    lines = _lines_of(file)
    rows = _json_rows(lines, where) if _is_json(lines) else _csv_rows(lines, workload, where)
    if not rows:
        raise InputError(f"{where}: there are no problems in it")
    return [row_of(workload, row, place) for place, row in rows]


def first_row(file: Location) -> dict[str, Any]:
    """Return a list's first problem as it is written, for a workload that has no problem values of its own."""
    where = f"--problems {file}"
    lines = _lines_of(file)
    if _is_json(lines):
        rows = [row for _, row in _json_rows(lines, where)]
    else:
        records = [cells for _, cells in _records(lines, _likeliest_header(lines), where)]
        rows = [dict(zip(records[0], cells, strict=False)) for cells in records[1:2]]
    if not rows or not isinstance(rows[0], dict):
        raise InputError(f"{where}: there are no problems in it")
    return {name: value for name, value in rows[0].items() if name.isidentifier()}


def _lines_of(file: Location) -> list[str]:
    """The fences of a Markdown block become empty lines."""
    data = read_file(Path(file).expanduser(), limits.PROBLEMS_FILE_BYTES)
    require_text(data, file)
    return ["" if line.startswith("```") else line for line in text_of(data, file).split("\n")]


def _first_line(lines: list[str]) -> int:
    """Return the position of the first that is no remark."""
    return next((position for position, line in enumerate(lines) if line and not _REMARK.match(line)), 0)


def _is_json(lines: list[str]) -> bool:
    return lines[_first_line(lines)].lstrip().startswith(("{", "["))


def _within_limit(rows: Iterable[_Placed[_Row]], where: str) -> list[_Placed[_Row]]:
    """Reading stops at the limit, since a file of the allowed size can hold millions of rows."""
    listed = list(islice(rows, limits.STUDIES_PER_JOB + 1))
    if len(listed) > limits.STUDIES_PER_JOB:
        raise InputError(f"{where}: a job may have at most {limits.STUDIES_PER_JOB:,} problems")
    return listed


def _json_rows(lines: list[str], where: str) -> list[_Placed[Any]]:
    is_one_list = lines[_first_line(lines)].lstrip().startswith("[")
    return _within_limit(_json_list(lines, where) if is_one_list else _json_lines(lines, where), where)


def _json_list(lines: list[str], where: str) -> Iterator[_Placed[Any]]:
    text = "\n".join("" if _REMARK.match(line) else line for line in lines)
    for number, row in enumerate(_parse_json(text, 1, where), 1):
        yield f"{where}, row {number}", row


def _json_lines(lines: list[str], where: str) -> Iterator[_Placed[Any]]:
    for number, line in enumerate(lines, 1):
        if line and not _REMARK.match(line):
            for row in _parse_json(f"[{line}]", number, where):
                yield f"{where}, line {number}", row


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


def _csv_rows(lines: list[str], workload: Workload, where: str) -> list[_Placed[dict[str, str]]]:
    start = _header_position(lines, workload)
    records = _records(lines, start, where)
    if not records:
        return []
    (header_place, header), *body = records
    names = _header(header, workload, header_place)
    for place, cells in body[-1:]:
        if len(cells) > 1 and _TOTAL.fullmatch(cells[0]):
            raise InputError(f"{place}: {cells[0]!r} may be a row of totals. Delete it, or move it up if it is not.")
    separator = _separator_of(lines[start])
    return [(place, _row(names, cells, separator, workload, place)) for place, cells in body]


def _separator_of(header: str) -> str:
    return max(_SEPARATORS, key=header.count)  # No name has one in it.


def _records(lines: list[str], start: int, where: str) -> list[_Placed[list[str]]]:
    """Return the cells of the header, which is at `start`, and of each later row that is not empty."""
    text = "\n" * start + "\n".join(lines[start:])
    reader = csv.reader(io.StringIO(text), delimiter=_separator_of(lines[start]), skipinitialspace=True, strict=True)
    filled = ([cell.strip() for cell in cells] for cells in reader if "".join(cells).strip())
    placed = ((f"{where}, line {reader.line_num}", cells) for cells in filled)
    try:
        return [*islice(placed, 1), *_within_limit(placed, where)]
    except csv.Error as error:
        raise InputError(f"{where}, line {reader.line_num}: this is not CSV: {error}") from None


def _possible_names(line: str) -> list[str]:
    """Return the cells of a line that may be the header, whatever its separator."""
    if line.startswith("# "):
        return []
    return [cell.strip(' "').strip() for cell in re.split(f"[{_SEPARATORS}]", line)]


def _header_position(lines: list[str], workload: Workload) -> int:
    """It is the first line with a problem's name for a cell. Above it may be a title, or Excel's `sep=`."""
    known = {name.lower() for name in workload.problem}
    for position, line in enumerate(lines[:_HEAD_LINES]):
        if known.intersection(map(str.lower, _possible_names(line))):
            return position
    return _first_line(lines)


def _likeliest_header(lines: list[str]) -> int:
    """With no names to go by, it is the first of the lines that have the most cells which could be names."""
    counts = {}
    for position, line in enumerate(lines[:_HEAD_LINES]):
        cells = _possible_names(line)
        if any(cell.isidentifier() for cell in cells):
            counts[position] = sum(bool(_COLUMN_NAME.fullmatch(cell)) for cell in cells)
    return max(counts, key=counts.__getitem__, default=_first_line(lines))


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
