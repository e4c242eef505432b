"""Tables that users bring, as CSV with any usual separator, JSON, JSON Lines or Parquet."""

import contextlib
import csv
import io
import itertools
import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

import webencodings

from greenroom.core.errors import BadInput, Fault, refuse
from greenroom.core.io.parsing import parse_json
from greenroom.core.settings import GIB

T = TypeVar("T")
Cells = dict[str, Any]
MAX_BYTES, MAX_FAULTS, TITLE_ROWS = GIB, 20, 20
ABOVE = ", above the header"
SEPARATORS = ",;\t|"


def read_rows(path: Path, layouts: list[Collection[str]], parse: Callable[[Cells, str], T], name: str = "") -> list[T]:
    """Every row, parsed.

    A row must have all the columns of one layout. `parse` takes it and its place,
    and raises ValueError for whatever else is wrong. Columns are named in lower case, with underscores.
    Any faulty row refuses the file, naming its line, and the file as `name` if that is given.
    """
    parsed, faults, name = [], [], name or str(path)
    for place, cells in _rows(path, name, layouts):
        try:
            if isinstance(cells, str):
                raise ValueError(cells)
            if not any(all(column in cells for column in layout) for layout in layouts):
                raise ValueError(f"it needs {_wanted(layouts)}")
            parsed.append(parse(cells, place))
        except ValueError as error:
            if place.endswith(ABOVE):  # a title, then
                continue
            faults.append(Fault(f"{name}, {place}", str(error)))
            if len(faults) == MAX_FAULTS:
                break
    refuse(faults)
    if not parsed:
        raise BadInput(f"{name} has no rows")
    return parsed


def cell(cells: Cells, *columns: str) -> str:
    """The text of the first of these columns that has any."""
    for column in columns:
        if isinstance(value := cells.get(column), list | dict):
            raise ValueError(f"{column} must be text or a number")
        if value is not None and (text := str(value).strip()):
            return text
    return ""


def _rows(path: Path, name: str, layouts: list[Collection[str]]) -> Iterator[tuple[str, Cells | str]]:
    """Each row's place, and its cells or what is wrong with it."""
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES or len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise BadInput(f"{name} is over the limit of {MAX_BYTES // GIB} GiB")
        if path.suffix.lower() == ".parquet" or data[:4] == data[-4:] == b"PAR1":
            return _parquet_rows(data, name)
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {line}: not UTF-8; save it as CSV UTF-8, JSON or JSON Lines") from None
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip()[:2] in ('{"', "[{")
    return _json_rows(text, name) if is_json else _csv_rows(text, name, layouts)


def _parquet_rows(data: bytes, name: str) -> Iterator[tuple[str, Cells | str]]:
    import pyarrow.parquet

    try:
        file, size = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)), 0
        numbers = itertools.count(1)
        for batch in file.iter_batches(256):
            if (size := size + batch.nbytes) > MAX_BYTES:
                raise BadInput(f"{name} unpacks to over the limit of {MAX_BYTES // GIB} GiB")
            for row in batch.to_pylist():
                yield f"row {next(numbers)}", {_column(key): value for key, value in row.items()}
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise BadInput(f"{name} is not a whole Parquet file: {error}") from None


def _json_rows(text: str, name: str) -> Iterator[tuple[str, Cells | str]]:
    def cells(item: Any) -> Cells | str:
        return {_column(key): value for key, value in item.items()} if isinstance(item, dict) else "it is no object"

    if text.lstrip().startswith("["):
        try:
            yield from ((f"item {number}", cells(item)) for number, item in enumerate(parse_json(text), 1))
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{name} is not JSON: {error}") from None
        return
    for number, line in enumerate(io.StringIO(text, None), 1):
        try:
            if line.strip():
                yield f"line {number}", cells(parse_json(line))
        except (ValueError, RecursionError) as error:
            yield f"line {number}", f"not JSON: {error.msg if isinstance(error, json.JSONDecodeError) else error}"


def _csv_rows(text: str, name: str, layouts: list[Collection[str]]) -> Iterator[tuple[str, Cells | str]]:
    csv.field_size_limit(MAX_BYTES)
    separator, header, skipped = _header(text, name, layouts)
    if len(header) == 1:  # nothing separates, so a comma in a cell needs no quotes
        separator = "\x1f"
    lines = io.StringIO(text, None)
    for number, above in enumerate([*itertools.islice(lines, skipped)][:-1], 1):
        if _fits_several(header, layouts):  # sorting a sheet can move its header down; a title has fewer cells
            yield (
                f"line {number}{ABOVE}",
                dict(zip(header, next(csv.reader([above], delimiter=separator), []), strict=False)),
            )
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t", strict=True), skipped + 1
    try:
        for row in reader:
            is_header = (
                len(row) > 1 and _column(row[0]) == header[0] and [*map(_column, row)] == header
            )  # of joined files
            if "".join(row[len(header) :]).strip():
                yield f"line {line}", f"it has {len(row)} cells, not {len(header)}; quote text that has {separator!r}"
            elif "".join(row).strip() and not is_header:
                yield f"line {line}", dict(zip(header, row, strict=False))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        yield f"line {line}", f"its quotes do not pair up ({error})"


def _header(text: str, name: str, layouts: list[Collection[str]]) -> tuple[str, list[str], int]:
    """The separator, the columns, and the number of the line that names them. Whatever is above it is a title."""
    widest = dict.fromkeys(SEPARATORS, 0)
    for number, line in enumerate(itertools.islice(io.StringIO(text[: 2**20], None), TITLE_ROWS), 1):
        for separator in SEPARATORS:
            with contextlib.suppress(csv.Error):
                header = [
                    *map(_column, next(csv.reader([line], delimiter=separator, skipinitialspace=separator != "\t")))
                ]
                is_data = 2 < len(header) <= widest[separator]  # in which one cell may well be a column's name
                widest[separator] = max(widest[separator], sum(map(bool, header)))
                if _fits_several(header, layouts) or (not is_data and any({*each} <= {*header} for each in layouts)):
                    if repeated := [column for column in header if column and header.count(column) > 1]:
                        raise BadInput(f"{name}, line {number}: the column {repeated[0]} appears more than once")
                    return separator, header, number
    raise BadInput(f"{name} has no header row with {_wanted(layouts)}")


def _fits_several(header: list[str], layouts: list[Collection[str]]) -> bool:
    return any(len(layout) > 1 and set(layout) <= set(header) for layout in layouts)


def _column(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def _wanted(layouts: list[Collection[str]]) -> str:
    return " or ".join(f"the column{'s' * (len(layout) > 1)} {', '.join(layout)}" for layout in layouts)
