"""Anyone's results, from a table with a row for each method and seed."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from protosweep.errors import InputError, listing, unknown
from protosweep.reports.document import FORMULA_STARTS
from protosweep.reports.sigma import Cell, SigmaTable, sigma_table
from protosweep.tables import likeness, read_table


@dataclass(frozen=True)
class Result:
    """One run. `where` names it in messages."""

    dataset: str
    method: str
    seed: str
    metrics: Mapping[str, float]
    where: str
    run_id: str = ""


def cells_of(results: Iterable[Result], metrics: Sequence[str]) -> list[Cell]:
    """A seed that lacks a metric which the arm's other seeds have makes the arm incomplete."""
    arms: dict[str, dict[str, dict[str, Result]]] = {}
    for result in results:
        first = arms.setdefault(result.dataset, {}).setdefault(result.method, {}).setdefault(result.seed, result)
        if first is not result:
            raise InputError(
                f"{result.where} repeats the method '{result.method}' with seed {result.seed}, as in {first.where}"
            )
    found = []
    for dataset, methods in arms.items():
        for metric in metrics:
            for method, by_seed in methods.items():
                values = {seed: result.metrics.get(metric, math.nan) for seed, result in by_seed.items()}
                if not all(map(math.isnan, values.values())):
                    found.append(
                        Cell(dataset, metric, method, values, [r.run_id for r in by_seed.values() if r.run_id])
                    )
    return found


def _text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _is_number(cell: str) -> bool:
    return any(character.isdigit() for character in cell) and not cell.strip("0123456789+-\N{MINUS SIGN}.,eE% ")


def read_results(path: Path, wanted: Sequence[str] = ()) -> tuple[list[Result], list[str], list[str]]:
    """The results, the metrics' names, and the columns that hold no numbers and were left out."""
    table = read_table(path, ["method", "seed"])
    others = [name for name in table.columns if name not in ("method", "seed", "dataset")]
    for name in wanted:
        if name.lower() not in others:
            raise InputError(unknown("metric", name, others))
    columns = [name.lower() for name in wanted] or [
        name for name in others if any(map(_is_number, table.columns[name]))
    ]
    if not columns:
        raise InputError(f"{path} has no column of numbers beside method and seed")
    for column in {"method", "dataset"} & table.columns.keys():
        first: dict[str, tuple[str, int]] = {}
        for cell, row in zip(table.columns[column], table.rows, strict=True):
            other, other_row = first.setdefault(likeness(cell), (cell, row))
            if other != cell:
                raise InputError(
                    f"{path}, row {row}: is the {column} {cell!r} the {other!r} of row {other_row}? Spell "
                    "them alike, or apart"
                )
    numbers = {name: table.numbers(name) for name in columns}
    results = []
    for index, row in enumerate(table.rows):
        dataset, method, seed = (
            _text(table.columns[name][index]) if name in table.columns else "" for name in ("dataset", "method", "seed")
        )
        if not method or not seed or ("dataset" in table.columns and not dataset and any(table.columns["dataset"])):
            raise InputError(
                f"{path}, row {row}: the {'method' if not method else 'seed' if not seed else 'dataset'} is empty"
            )
        whole, _, fraction = seed.replace(",", ".").partition(".")
        if whole.isdecimal() and not fraction.strip("0"):
            seed = whole.lstrip("0") or "0"  # spreadsheets write 1 as 1.0
        metrics = {name: values[index] for name, values in numbers.items()}
        results.append(Result(dataset, method, seed, metrics, f"{path}, row {row}"))
    return results, columns, [] if wanted else [table.headers[name] for name in others if name not in columns]


def results_table(
    results: Sequence[Result],
    metrics: Sequence[str],
    baseline: str,
    minimize: Sequence[str],
    maximize: Sequence[str],
    ignored: Sequence[str],
) -> SigmaTable:
    methods = {result.method for result in results}
    if baseline not in methods:
        raise InputError(unknown("baseline", baseline, methods))
    spelled = {name.lower(): name for name in metrics}
    for name in (name for name in (*minimize, *maximize) if name.lower() not in spelled):
        raise InputError(unknown("metric", name, metrics))
    lower, higher = ([spelled[name.lower()] for name in names] for names in (minimize, maximize))
    table = sigma_table(cells_of(results, metrics), baseline, lower, higher)
    if incomplete := [f"{row.cell.method} ({row.cell.metric})" for row in table.rows if row.summary is None]:
        table.notes.append(f"A seed has no finite value, and the others are not averaged, for {listing(incomplete)}.")
    if alone := [
        " ".join(key).strip() for key, rows in table.blocks().items() if not any(row.is_baseline for row in rows)
    ]:
        table.notes.append(f"There is no {baseline} to test against for {listing(alone)}.")
    if ignored:
        table.notes.append(f"Left out, as they hold no numbers: {listing(ignored)}.")
    return table
