"""Read a table as people save it: CSV with any usual separator, JSON lines, or an Excel workbook."""

import csv
import io
import itertools
import json
import math
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from protosweep.errors import InputError, first_line, listing
from protosweep.system.files import read_user_text

MAX_ROWS = 2_000_000
MAX_COLUMNS = 1_000
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs a cell that starts so
MAX_BYTES = 512 * 2**20
HEADER_WITHIN = 50
SYNONYMS = {"attribute": "attr", "object": "obj", "split": "set", "data set": "dataset"}
JSON_LINES = (".jsonl", ".ndjson")
Rows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    """Every cell is text. `headers` maps a column's name, in lower case, to how the file spells it."""

    path: Path
    separator: str
    headers: dict[str, str]
    columns: dict[str, list[str]]
    rows: list[int]

    def numbers(self, column: str) -> list[float]:
        """A column's values, with NaN for empty cells. A comma may be the decimal mark."""
        cells = [re.sub(r"\s*%$", "", cell).replace("\N{MINUS SIGN}", "-") for cell in self.columns[column]]
        grouped = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
        plain_marks = {mark for cell in cells if not grouped.fullmatch(cell) for mark in ".," if mark in cell}
        any_comma = any("," in cell for cell in cells)
        values = []
        for row, cell in zip(self.rows, cells, strict=True):
            where = f"{self.path}, row {row}: '{cell}' in column '{self.headers[column]}'"
            if grouped.fullmatch(cell) and any_comma:
                mark = "," if "," in cell else "."
                if plain_marks != {mark} and not (mark == "," and self.separator == ";" and not plain_marks):
                    raise InputError(f"{where} is ambiguous: write decimals with a point, and no thousands separator")
            try:
                missing = cell.lower() in ("", "na", "n/a", "#n/a", "null", "none", "-")
                values.append(math.nan if missing else float(cell.replace(",", ".").replace("_", "?")))
            except ValueError:
                raise InputError(f"{where} is not a number") from None
        return values


def likeness(text: str) -> str:
    """Equal for texts that differ only as a slip of typing or exporting would make them."""
    plain = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", " ".join(text.split()))))
    return plain.casefold().rstrip(".")


def column_name(header: str) -> str:
    name = " ".join(header.lower().split())
    return SYNONYMS.get(name, name)


def _text_rows(path: Path, text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, row {reader.line_num}: {error}") from None


def _sheets(path: Path) -> list[Rows]:
    import openpyxl

    def rows(sheet: "openpyxl.worksheet.worksheet.Worksheet") -> Rows:
        sheet.reset_dimensions()
        for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
            yield number, ["" if cell is None else str(cell) for cell in cells]

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**20} MB")
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read the workbook {path}: {first_line(error)}") from None
    return [rows(sheet) for sheet in book.worksheets]


def _json_rows(path: Path) -> Rows:
    """The header has the keys of all the lines."""
    objects = {}
    for number, line in enumerate(read_user_text(path, MAX_BYTES).split("\n"), 1):
        try:
            objects[number] = dict(json.loads(line).items()) if line.strip() else {}
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"{path}, row {number} is not a JSON object") from None
    header = list(dict.fromkeys(key for one in objects.values() for key in one))
    yield 0, header
    for number, one in objects.items():
        cells = ["" if one.get(key) is None else one[key] for key in header]
        yield number, [cell if isinstance(cell, str) else json.dumps(cell) for cell in cells]


def read_table(path: Path, required: Sequence[str], prefixes: Sequence[str] = (), suffix: str = "") -> Table:
    """The header is the first row that has every `required` column. That also settles the separator.

    A required column's name may start with one of `prefixes`. `suffix` stands in for the path's own.
    """
    readings: Iterable[tuple[str, Rows]]
    suffix = (suffix or path.suffix).lower()
    if suffix == ".xlsx":
        readings = [("", rows) for rows in _sheets(path)]
    elif suffix in JSON_LINES:
        readings = [("", _json_rows(path))]
    else:
        readings = _readings(path, read_user_text(path, MAX_BYTES))
    separator, (_, cells), rows = _header(path, readings, required, prefixes)
    return _body(path, separator, cells, rows)


def header_of(path: Path, start: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's line and its cells, from the `start` of a text file."""
    separator, (line, cells), _ = _header(path, _readings(path, start), required)
    _check_header(path, cells)
    return separator, line, cells


def _readings(path: Path, text: str) -> Iterator[tuple[str, Rows]]:
    return ((separator, _text_rows(path, text, separator)) for separator in ",;\t|")


def _header(
    path: Path, readings: Iterable[tuple[str, Rows]], required: Sequence[str], prefixes: Sequence[str] = ()
) -> tuple[str, tuple[int, list[str]], Rows]:
    missing = list(required)
    for separator, rows in readings:
        for line, cells in itertools.islice(rows, HEADER_WITHIN):
            names = [column_name(cell) for cell in cells]
            absent = [name for name in required if not any(prefix + name in names for prefix in ("", *prefixes))]
            if not absent and any(names):
                return separator, (line, cells), rows
            missing = min(missing, absent, key=len)
    if not missing:
        raise InputError(f"{path} is empty")
    raise InputError(f"{path} has no header with the columns {listing(required)}: '{missing[0]}' is missing")


def _check_header(path: Path, header: list[str]) -> None:
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{path} has more than the limit of {MAX_COLUMNS:,} columns")
    names = [column_name(cell) for cell in header]
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise InputError(f"{path} has the column '{twice}' twice")


def _body(path: Path, separator: str, header: list[str], rows: Rows) -> Table:
    _check_header(path, header)
    names = [column_name(cell) for cell in header]
    places = {name: index for index, name in enumerate(names) if name}
    width = max(places.values()) + 1
    headers = {name: header[index].strip() for name, index in places.items()}
    table = Table(path, separator, headers, {name: [] for name in places}, [])
    for number, raw in rows:
        if number > MAX_ROWS or len(table.rows) * len(places) > 20 * MAX_ROWS:
            raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows or {20 * MAX_ROWS:,} cells")
        cells = [cell.strip() for cell in raw]
        if not any(cells) or (column_name(cells[0]) == names[0] and [column_name(cell) for cell in cells] == names):
            continue  # an empty row, or the header again where two files were joined
        if any(cells[width:]):
            raise InputError(
                f"{path}, row {number} has more cells than the header: quote a cell that holds a separator"
            )
        table.rows.append(number)
        for name, index in places.items():
            table.columns[name].append(cells[index] if index < len(cells) else "")
    if not table.rows:
        raise InputError(f"{path} has a header and no rows")
    return table
