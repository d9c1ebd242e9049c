"""Anyone's results from a table: a plain one with a row for each method and seed, or a tracker's export."""

import re
from collections.abc import Sequence
from pathlib import Path

from protosweep.analysis.cells import Result, Results, test_metrics_if_any
from protosweep.errors import InputError, listing, unknown
from protosweep.spec.metric_names import TIME_WORDS, is_test, sign_in_name, split_of, words_of
from protosweep.system.tables import FORMULA_STARTS, Table, column_name, likeness, read_table

# How MLflow, W&B, Tune and Optuna mark what is a setting, and what is a result.
SETTING_PREFIXES = ("params.", "tags.", "config/", "config.", "params_")
METRIC_PREFIXES = ("metrics.", "summary.")
OPTUNAS_RESULTS = re.compile(r"value|values_.+")
# Any other state is not known to mean that a run came to its end.
FINISHED = {"finished", "complete", "completed", "done", "succeeded", "success", "ok"}


def read_results(
    path: Path, wanted: Sequence[str], method_key: str, seed_key: str, directed: Sequence[str] = ()
) -> Results:
    """`directed` are the metrics that the user has given a direction."""
    method_key, seed_key = column_name(method_key), column_name(seed_key)
    table = read_table(path, [method_key, seed_key], SETTING_PREFIXES)
    keys = {
        "dataset": _column(table, "dataset"),
        "method": _column(table, method_key),
        "seed": _column(table, seed_key),
    }
    state = _state_column(table)
    is_export = state is not None or any(name.startswith(SETTING_PREFIXES + METRIC_PREFIXES) for name in table.columns)
    notes = []
    if is_export:
        phase, arm = _column(table, "phase"), _column(table, "arm")
        if phase and arm and method_key == "method":  # protosweep's own runs, whose arms can share a method
            keys["method"] = arm
        rows = len(table.rows)
        table = _evidence(table, str(keys["seed"]), phase if arm else None)
        if len(table.rows) < rows:
            notes.append(f"Left out: {rows - len(table.rows)} rows that have no seed, or that belong to a search.")
    for column in filter(None, (keys["method"], keys["dataset"])):
        _refuse_near_spellings(table, column)
    labels = [_labels(table, index, keys) for index in range(len(table.rows))]

    others = [name for name in table.columns if name not in (*keys.values(), state)]
    if wanted:
        columns = [_named_metric(name, others) for name in wanted]
    else:
        columns = [name for name in others if any(map(_is_number, table.columns[name]))]
        if is_export:
            columns = test_metrics_if_any(_measured(table, columns, [label[:2] for label in labels], directed))
        if left_out := [table.headers[name] for name in others if name not in columns]:
            why = (
                "as they are not the metrics to compare (--metric names any)"
                if is_export
                else "as they hold no numbers"
            )
            notes.append(f"Left out, {why}: {listing(left_out, 20)}.")
    if not columns:
        if is_export:
            raise InputError(f"no column of {path} is known as a result: give --metric, from {listing(others)}")
        raise InputError(f"{path} has no column of numbers beside {method_key} and {seed_key}")
    ends_well = FINISHED | ({"terminated"} if "trial_id" in table.columns else set())  # elsewhere, it means stopped
    if state and not ends_well.intersection(cell.lower() for cell in table.columns[state]):
        states = listing(sorted(set(table.columns[state])))
        raise InputError(f"no {state} in {path} is known to mean finished: {states}. Where one does, write 'finished'")

    numbers = {_metric_name(name): table.numbers(name) for name in columns}
    runs = []
    for index, row in enumerate(table.rows):
        metrics = {name: values[index] for name, values in numbers.items()}
        finished = state is None or table.columns[state][index].lower() in ends_well
        runs.append(Result(*labels[index], metrics, f"{path}, row {row}", finished=finished))
    return Results(runs, {_metric_name(name): table.headers[name] for name in columns}, notes)


def _column(table: Table, key: str) -> str | None:
    return next((prefix + key for prefix in ("", *SETTING_PREFIXES) if prefix + key in table.columns), None)


def _state_column(table: Table) -> str | None:
    return next((name for name in ("status", "state") if any(table.columns.get(name, ()))), None)


def _evidence(table: Table, seed: str, phase: str | None) -> Table:
    """Without parent runs, and without the search runs that chose a winner."""
    kept = [index for index, cell in enumerate(table.columns[seed]) if cell]
    if phase:
        kept = [index for index in kept if table.columns[phase][index] != "search"]
    if not kept:
        raise InputError(f"{table.path} has no run with a seed outside a search")
    columns = {name: [cells[index] for index in kept] for name, cells in table.columns.items()}
    return Table(table.path, table.separator, table.headers, columns, [table.rows[index] for index in kept])


def _measured(table: Table, columns: list[str], arms: list[tuple[str, str]], directed: Sequence[str]) -> list[str]:
    """The columns of an export that are known to be results, and not settings or bookkeeping."""
    if marked := [name for name in columns if name.startswith(METRIC_PREFIXES)]:
        return marked
    is_optunas = any(name.startswith("params_") for name in table.columns)

    def is_a_result(name: str) -> bool:
        header = table.headers[name]
        if name in map(column_name, directed) or (is_optunas and OPTUNAS_RESULTS.fullmatch(name)):
            return True
        if name.startswith(SETTING_PREFIXES) or TIME_WORDS.intersection(words_of(header)):
            return False
        varies = len(set(zip(arms, table.columns[name], strict=True))) > len(set(arms))  # as no setting does
        if sign_in_name(header):
            return varies or split_of(header) is not None
        return varies and is_test(header)

    return [name for name in columns if is_a_result(name)]


def _metric_name(column: str) -> str:
    return column.partition(".")[2] if column.startswith(METRIC_PREFIXES) else column


def _named_metric(name: str, columns: list[str]) -> str:
    for column in columns:
        if column_name(name) in (column, _metric_name(column)):
            return column
    raise InputError(unknown("metric", name, map(_metric_name, columns)))


def _is_number(cell: str) -> bool:
    return any(character.isdigit() for character in cell) and not cell.strip("0123456789+-\N{MINUS SIGN}.,eE% ")


def _refuse_near_spellings(table: Table, column: str) -> None:
    first: dict[str, tuple[str, int]] = {}
    for cell, row in zip(table.columns[column], table.rows, strict=True):
        other, other_row = first.setdefault(likeness(cell), (cell, row))
        if other != cell:
            raise InputError(
                f"{table.path}, row {row}: is the {column} {cell!r} the {other!r} of row {other_row}? "
                "Spell them alike, or apart"
            )


def _labels(table: Table, index: int, keys: dict[str, str | None]) -> tuple[str, str, str]:
    """A row's data set, method and seed."""
    found = []
    for role, column in keys.items():
        cell = table.columns[column][index] if column else ""
        if not cell and column and (role != "dataset" or any(table.columns[column])):
            raise InputError(f"{table.path}, row {table.rows[index]}: the {role} is empty")
        found.append(plain_label(cell))
    dataset, method, seed = found
    return dataset, method, plain_seed(seed)


def plain_label(cell: str) -> str:
    """Our own CSV puts an apostrophe before what a spreadsheet would run."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def plain_seed(seed: str) -> str:
    """Spreadsheets write 1 as 1.0."""
    whole, _, fraction = seed.replace(",", ".").partition(".")
    if whole.isdecimal() and not fraction.strip("0"):
        return whole.lstrip("0") or "0"
    return seed
