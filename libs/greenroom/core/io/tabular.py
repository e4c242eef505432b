"""Reads the rows of a user's file: CSV with any usual separator, JSON, JSON Lines, YAML or Parquet."""

import contextlib
import csv
import difflib
import io
import itertools
import json
import logging
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import webencodings

from greenroom.core.errors import BadInput, Fault, raise_faults
from greenroom.core.io.parsing import parse_json, read_bytes, read_document
from greenroom.core.units import GIB

log = logging.getLogger(__name__)
T = TypeVar("T")
Cells = dict[str, Any]
"""One row, by column. Column names are in lower case, with underscores."""
Layout = tuple[str, ...]
"""The columns that one kind of row must have."""
Warn = Callable[[str], object]

MAX_BYTES, MAX_FAULTS, MAX_TITLE_LINES, MAX_RANGES_SHOWN = GIB, 20, 20, 5
SEPARATORS = ",;\t|"
JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{)')
ADJACENT_OBJECTS = re.compile(r"\}[ \t]*[\r\n]\s*\{")  # only JSON Lines can contain this


class _Row(NamedTuple):
    unit: str  # "line", "item" or "row"
    number: int
    cells: Cells | str  # or why the row cannot be read


def read_rows(
    path: Path,
    layouts: Collection[Layout],
    parse: Callable[[Cells, str], T],
    name: str = "",
    *,
    max_bytes: int = MAX_BYTES,
    until: Callable[[T], bool] | None = None,
    warn: Warn = log.warning,
) -> list[T]:
    """Parses every row of a file, or stops after the first row for which `until` is true.

    A row must have all the columns of one layout. `parse` takes the row and its place, such as "line 3", and raises
    ValueError or BadInput if the row is invalid. Any invalid row refuses the file: each distinct fault is reported
    once, with the rows that have it. Messages call the file `name`, or else by its path.
    """
    parsed, name, required = [], name or str(path), [*map(frozenset, layouts)]
    rows_by_fault: dict[tuple[str, str], list[int]] = {}
    for unit, number, cells in _rows(path, name, layouts, max_bytes, warn):
        try:
            if isinstance(cells, str):
                raise ValueError(cells)
            if not any(cells.keys() >= columns for columns in required):
                raise ValueError(_missing_columns(cells, layouts))
            parsed.append(parse(cells, f"{unit} {number}"))
        except (ValueError, BadInput) as error:
            for fault in getattr(error, "faults", None) or [error]:
                rows_by_fault.setdefault((unit, str(fault)), []).append(number)
            if len(rows_by_fault) >= MAX_FAULTS:
                break
        else:
            if until and until(parsed[-1]):
                break
    faults = itertools.islice(rows_by_fault.items(), MAX_FAULTS)
    raise_faults([Fault(f"{name}, {_ranges(unit, numbers)}", problem) for (unit, problem), numbers in faults])
    if not parsed:
        raise BadInput(f"{name} has no rows")
    return parsed


def cell(cells: Cells, *columns: str) -> str:
    """The stripped text of the first of these columns that is not blank."""
    for column in columns:
        if isinstance(value := cells.get(column), list | dict):
            raise ValueError(f"{column} must be text or a number")
        if value is not None and (text := str(value).strip()):
            return text
    return ""


def _rows(path: Path, name: str, layouts: Collection[Layout], max_bytes: int, warn: Warn) -> Iterator[_Row]:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return _document_rows(read_document(path))
    data = read_bytes(path, max_bytes, name)
    if suffix == ".parquet" or data[:4] == data[-4:] == b"PAR1":
        return _parquet_rows(data, name)
    try:
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {line}: not UTF-8; save it as CSV UTF-8, JSON or JSON Lines") from None
    if suffix not in (".json", ".jsonl", ".ndjson") and not JSON_START.match(text):
        return _csv_rows(text, name, layouts, warn)
    if not re.match(r"\s*\[", text) and (suffix in (".jsonl", ".ndjson") or ADJACENT_OBJECTS.search(text)):
        return _json_lines_rows(text)
    try:
        return _document_rows(parse_json(text))
    except ValueError as error:
        raise BadInput(f"{name} is not JSON: {error}") from None


def _document_rows(document: Any) -> Iterator[_Row]:
    items = document if isinstance(document, list) else [] if document is None else [document]
    return (_Row("item", number, _cells(item)) for number, item in enumerate(items, 1))


def _json_lines_rows(text: str) -> Iterator[_Row]:
    for number, line in enumerate(io.StringIO(text, None), 1):
        try:
            if line.strip():
                yield _Row("line", number, _cells(parse_json(line)))
        except ValueError as error:
            yield _Row("line", number, f"not JSON: {error.msg if isinstance(error, json.JSONDecodeError) else error}")


def _parquet_rows(data: bytes, name: str) -> Iterator[_Row]:
    import pyarrow.parquet

    size, numbers = 0, itertools.count(1)
    try:
        for batch in pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).iter_batches(256):
            if (size := size + batch.nbytes) > MAX_BYTES:
                raise BadInput(f"{name} unpacks to over the limit of {MAX_BYTES // GIB} GiB")
            yield from (_Row("row", next(numbers), _cells(row)) for row in batch.to_pylist())
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise BadInput(f"{name} is not a whole Parquet file: {error}") from None


def _csv_rows(text: str, name: str, layouts: Collection[Layout], warn: Warn) -> Iterator[_Row]:
    csv.field_size_limit(MAX_BYTES)
    separator, header, header_line = _find_header(text, name, layouts, warn)
    if len(header) == 1:  # with one column, a comma in a cell needs no quotes
        separator = "\x1f"
    reader = _csv_reader(itertools.islice(io.StringIO(text, None), header_line, None), separator, strict=True)
    line = header_line + 1
    try:
        for row in reader:
            # Concatenated files repeat their header.
            is_header = len(row) > 1 and _column(row[0]) == header[0] and [*map(_column, row)] == header
            if "".join(row[len(header) :]).strip():
                problem = f"it has {len(row)} cells, not {len(header)}; quote text that has {separator!r}"
                yield _Row("line", line, problem)
            elif "".join(row).strip() and not is_header:
                yield _Row("line", line, dict(zip(header, row, strict=False)))
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        yield _Row("line", line, f"its quotes do not pair up ({error})")


def _find_header(text: str, name: str, layouts: Collection[Layout], warn: Warn) -> tuple[str, list[str], int]:
    """Returns the separator, the column names and the header's line number. Lines above the header are its title."""
    above: dict[str, list[list[str]]] = {separator: [] for separator in SEPARATORS}
    lines = itertools.islice(io.StringIO(text[: 2**20], None), MAX_TITLE_LINES)
    for (number, line), separator in itertools.product(enumerate(lines, 1), SEPARATORS):
        header, titles = [], above[separator]
        with contextlib.suppress(csv.Error):
            header = [*map(_column, next(_csv_reader([line], separator)))]
        layout = max((layout for layout in layouts if {*layout} <= {*header}), key=len, default=())
        # A data row below an unknown header may well have one cell that equals a column's name, such as "text".
        may_be_data = any(2 < len(header) <= sum(map(bool, title)) for title in titles)
        if len(layout) > 1 or (layout and not may_be_data):
            if repeated := [column for column in header if column and header.count(column) > 1]:
                raise BadInput(f"{name}, line {number}: the column {repeated[0]} appears more than once")
            if len(layout) > 1:
                _check_titles([dict(zip(header, title, strict=False)) for title in titles], layout, name, warn)
            return separator, header, number
        titles.append(header)
    raise BadInput(f"{name} has no header row with {_describe(layouts)}")


def _check_titles(titles: list[Cells], layout: Layout, name: str, warn: Warn) -> None:
    """Sorting a sheet can move rows above its header. They must not be dropped silently as if they were a title."""
    filled = [number for number, title in enumerate(titles, 1) if all(map(title.get, layout))]
    if len(filled) > 1:
        raise BadInput(f"{name}, {_ranges('line', filled)}: these rows are above the header; move it to the top")
    if filled:
        warn(f"line {filled[0]}, above the header, was taken for a title")


def _csv_reader(lines: Any, separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t", strict=strict)


def _cells(item: Any) -> Cells | str:
    if not isinstance(item, dict):
        return "it is not an object with keys and values"
    return {_column(str(key)): value for key, value in item.items()}


def _column(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def _missing_columns(cells: Cells, layouts: Collection[Layout]) -> str:
    """Names the columns that would complete a row, or a likely misspelling, or else every layout."""
    if started := [layout for layout in layouts if cells.keys() & {*layout}]:
        return f"it needs {_describe(started)}"
    known = sorted({column for layout in layouts for column in layout})
    for column in itertools.islice(cells, MAX_FAULTS):
        if similar := difflib.get_close_matches(column[:100], known, n=1, cutoff=0.8):
            return f"unknown column {column!r}; did you mean {similar[0]}?"
    return f"it needs {_describe(layouts)}"


def _describe(layouts: Collection[Layout]) -> str:
    minimal = [layout for layout in layouts if not any({*other} < {*layout} for other in layouts)]
    *others, last = ("+".join(layout) for layout in minimal)
    return f"the columns {', '.join(others)} or {last}" if others else f"the column{'s' * ('+' in last)} {last}"


def _ranges(unit: str, numbers: list[int]) -> str:
    """Ascending row numbers as text: "line 3", or "lines 1-4, 7, 9-12 and 80 more"."""
    runs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    shown = [[number for _, number in run] for _, run in itertools.islice(runs, MAX_RANGES_SHOWN)]
    text = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in shown)
    more = len(numbers) - sum(map(len, shown))
    return f"{unit}{'s' * (len(numbers) > 1)} {text}{f' and {more:,} more' if more else ''}"
