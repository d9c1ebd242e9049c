"""A table of millions of rows, which `tables.py` would hold as too many Python objects. Its cells stay in Arrow."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from protosweep.errors import InputError, first_line, listing
from protosweep.system.tables import JSON_LINES, MAX_BYTES, column_name, header_of, read_table

if TYPE_CHECKING:
    import pyarrow

HEADER_BYTES = 2**18


def lists_of(columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    """From lists, arrays, tensors or a data frame."""
    if not hasattr(columns, "keys") or "id" not in map(column_name, map(str, columns)):
        raise InputError("the examples must be a mapping of columns, one of which is 'id'")
    lists = {}
    for name in columns:
        column = columns[name].tolist() if hasattr(columns[name], "tolist") else columns[name]
        if isinstance(column, str) or not isinstance(column, Collection):
            raise InputError(f"the examples' column '{name}' must have a value for each example")
        lists[str(name)] = [cell.item() if hasattr(cell, "item") else cell for cell in column]
    if len(set(map(len, lists.values()))) > 1:
        lengths = listing(f"{name} has {len(column)}" for name, column in lists.items())
        raise InputError(f"the examples' columns must have one length, and {lengths}")
    return lists


@dataclass(frozen=True)
class Columns:
    """Every cell is text, and the columns' names are in lower case. `source` names the table in messages."""

    source: str
    table: pyarrow.Table

    @classmethod
    def of(cls, source: str, lists: Mapping[str, Sequence[Any]]) -> Columns:
        import pyarrow

        texts = {
            column_name(name): pyarrow.array(["" if cell is None else str(cell).strip() for cell in column], "string")
            for name, column in lists.items()
        }
        return cls(source, pyarrow.table(texts))

    @classmethod
    def read(cls, path: Path, required: Sequence[str], wanted: Collection[str], source: str = "") -> Columns:
        """The `required` columns, and those of the `wanted` ones that it has. `source` is the file's real name."""
        suffix = Path(source or path).suffix.lower()
        required, kept = list(map(column_name, required)), set(map(column_name, [*required, *wanted]))
        if suffix in (".xlsx", *JSON_LINES):
            columns = read_table(path, required, suffix=suffix).columns
            return cls.of(source or str(path), {name: columns[name] for name in columns if name in kept})
        return cls(source or str(path), _read_text_table(path, required, kept))

    def __contains__(self, name: str) -> bool:
        return column_name(name) in self.table.column_names

    def __len__(self) -> int:
        return self.table.num_rows

    def texts(self, name: str) -> list[str]:
        return self.table[column_name(name)].to_pylist()

    def codes(self, *names: str) -> tuple[np.ndarray, list[str]]:
        """The cells of these columns end to end, each as a number, and the texts by their numbers."""
        import pyarrow

        chunks = [chunk for name in names for chunk in self.table[column_name(name)].chunks]
        encoded = pyarrow.chunked_array(chunks).dictionary_encode().combine_chunks()
        return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()

    def numbers(self, name: str) -> np.ndarray | None:
        """None unless all are numbers. A comma may be the decimal mark, and true and false are 1 and 0."""
        import pyarrow
        from pyarrow import compute

        cells = compute.utf8_rtrim(compute.utf8_lower(self.table[column_name(name)]), "% \N{NO-BREAK SPACE}")
        for written, meant in {",": ".", "\N{MINUS SIGN}": "-", "true": "1", "false": "0"}.items():
            cells = compute.replace_substring(cells, written, meant)
        try:
            return cells.cast("float64").to_numpy()
        except pyarrow.ArrowInvalid:
            return None

    def with_column(self, name: str, texts: Sequence[str]) -> Columns:
        """In place of any that it has of that name."""
        rest = self.table.drop_columns([column_name(name)] if name in self else [])
        return Columns(self.source, rest.append_column(column_name(name), [texts]))

    def sorted_by(self, name: str) -> Columns:
        return Columns(self.source, self.table.sort_by(column_name(name)))

    def groups(self, names: Sequence[str]) -> Iterator[tuple[tuple[str, ...], Columns]]:
        """The rows that share their cells in these columns."""
        keys, texts = np.zeros(len(self), np.int64), []
        for name in names:
            codes, own = self.codes(name)
            keys = keys * len(own) + codes
            texts.append(own)
        order = np.argsort(keys, kind="stable")
        rest = self.table.drop_columns(list(names)).combine_chunks()
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            places = np.unravel_index(keys[rows[0]], list(map(len, texts)))
            cells = tuple(own[place] for own, place in zip(texts, places, strict=True))
            yield cells, Columns(self.source, rest.take(rows))


def _read_text_table(path: Path, required: list[str], kept: set[str]) -> pyarrow.Table:
    import pyarrow
    from pyarrow import compute, csv

    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB")
        with path.open(encoding="utf-8-sig") as file:
            separator, line, header = header_of(path, "".join(file.readlines(HEADER_BYTES)), required)
        names = [column_name(cell) or f" {place}" for place, cell in enumerate(header)]
        used = [name for name in names if name in kept]

        def on_odd_row(row: Any) -> str:
            return "error" if row.text.strip(f"{separator} ") else "skip"

        reader = csv.open_csv(
            path,
            csv.ReadOptions(skip_rows=line, column_names=names),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=on_odd_row),
            csv.ConvertOptions(include_columns=used, column_types=dict.fromkeys(used, "string")),
        )
        batches = []
        for batch in reader:
            trimmed = pyarrow.record_batch([compute.utf8_trim_whitespace(cells) for cells in batch.columns], used)
            batches.append(trimmed.filter(_holds_data(trimmed, [header[names.index(name)].strip() for name in used])))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (OSError, pyarrow.ArrowInvalid) as error:
        raise InputError(f"cannot read {path}: {first_line(error)[:200]}") from None
    if not sum(map(len, batches)):
        raise InputError(f"{path} has a header and no rows")
    return pyarrow.Table.from_batches(batches)


def _holds_data(batch: pyarrow.RecordBatch, header: list[str]) -> np.ndarray:
    """A row does not if it is empty, or is the header again where two files were joined."""
    from pyarrow import compute

    def differs_from(row: list[str]) -> np.ndarray:
        unequal = [compute.not_equal(cells, text) for cells, text in zip(batch.columns, row, strict=True)]
        return np.any([cells.to_numpy(zero_copy_only=False) for cells in unequal], axis=0)

    return differs_from(header) & differs_from([""] * len(header))
