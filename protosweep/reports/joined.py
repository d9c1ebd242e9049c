"""One table and one page over several sweeps."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from protosweep.analysis.sigma import SigmaTable, how_to_count_examples, sigma_table
from protosweep.errors import InputError, listing, unknown
from protosweep.reports import notes, overview, search_view
from protosweep.reports.document import Grid, Section
from protosweep.reports.page import Files, Report
from protosweep.reports.results import HOW_TO_GIVE_EXAMPLES, SweepResults
from protosweep.reports.write import TABLE_SECTION, table_parts
from protosweep.spec.metric_names import Directions
from protosweep.spec.models import DATA_KEY
from protosweep.statistics.cells import Cell
from protosweep.statistics.comparison import Rule
from protosweep.store import Configuration


def _dataset(configuration: Configuration) -> str:
    return configuration.dataset or Path(str(configuration.params.get(DATA_KEY, ""))).name


def _check_one_protocol(sweeps: Sequence[SweepResults]) -> None:
    first: dict[tuple[str, str], tuple[Any, str]] = {}
    for results in sweeps:
        for configuration in results.final:
            inputs = next((run.record.inputs for run in results.runs(configuration) if run.record), {})
            content = {DATA_KEY: inputs[DATA_KEY]} if DATA_KEY in inputs else {}
            for key, value in (configuration.protocol | content).items():
                other, name = first.setdefault((_dataset(configuration), key), (value, results.sweep.name))
                if other != value:
                    raise InputError(
                        f"'{results.sweep.name}' has another {key} than '{name}', so they cannot be compared"
                    )


def _joined_cells(sweeps: Sequence[SweepResults], metrics: list[str]) -> tuple[list[Cell], str]:
    """With the first sweep's baseline. An arm that two sweeps share is there once, with the most seeds."""
    owned: list[tuple[str, Cell, bool]] = []
    for results in sweeps:
        by_name = {(one.dataset, one.arm): one for one in results.final}
        for cell in results.cells(metrics):
            configuration = by_name[cell.dataset, cell.method]
            owned.append((results.sweep.name, replace(cell, dataset=_dataset(configuration)), configuration.baseline))
    kept: list[tuple[str, Cell, bool]] = []
    for sweep, cell, is_baseline in owned:
        for place, (other_sweep, other, was_baseline) in enumerate(kept):
            same_block = (other.dataset, other.metric) == (cell.dataset, cell.metric)
            if same_block and other_sweep != sweep and set(other.run_ids) & set(cell.run_ids):
                longer = replace(cell, method=other.method) if len(cell.values) > len(other.values) else other
                kept[place] = other_sweep, longer, was_baseline or is_baseline
                break
        else:
            kept.append((sweep, cell, is_baseline))
    owners: dict[tuple[str, str], set[str]] = {}
    for sweep, cell, _ in kept:
        owners.setdefault((cell.dataset, cell.method), set()).add(sweep)
    clashing = {method for (_, method), names in owners.items() if len(names) > 1}
    for sweep, cell, _ in kept:
        cell.method = f"{sweep}: {cell.method}" if cell.method in clashing else cell.method
    baselines = [cell.method for _, cell, is_baseline in kept if is_baseline]
    return [cell for _, cell, _ in kept], (baselines or [kept[0][1].method])[0]


def joined_table(sweeps: Sequence[SweepResults], baseline: str | None) -> SigmaTable:
    for results in sweeps:
        if not results.final or not results.table.rows:
            raise InputError(f"'{results.sweep.name}' has no result on fresh seeds: give it 'confirm', and finish it")
    metrics = [metric for metric in sweeps[0].metrics if all(metric in results.metrics for results in sweeps)]
    if not metrics:
        each = "; ".join(f"{results.sweep.name} has {listing(results.metrics)}" for results in sweeps)
        raise InputError(f"these sweeps share no metric: {each}")
    _check_one_protocol(sweeps)
    if odd := [results.sweep.name for results in sweeps if results.rule.repeats != sweeps[0].rule.repeats]:
        raise InputError(f"'{sweeps[0].sweep.name}' and '{odd[0]}' cannot be compared: only one has search.repeats")
    cells, first_baseline = _joined_cells(sweeps, metrics)
    if baseline is not None and baseline not in {cell.method for cell in cells}:
        raise InputError(unknown("baseline", baseline, {cell.method for cell in cells}))
    margins = [results.rule.margin for results in sweeps if results.rule.margin is not None]
    is_sequential = any(results.rule.sequential for results in sweeps)
    rule = Rule(is_sequential, margins[0] if margins else None, sweeps[0].rule.repeats, sweeps[0].rule.has_splits)
    directions = Directions({name: sign for one in sweeps[::-1] for name, sign in one.directions.stated.items()})
    table = sigma_table(cells, baseline or first_baseline, directions, rule, overall=True)
    table.searches = [sentence for results in sweeps for sentence in results.table.searches]
    table.limits = list(dict.fromkeys(limit for results in sweeps for limit in results.table.limits))
    table.is_partial = any(results.table.is_partial for results in sweeps)
    table.state = " ".join(f"{one.sweep.name}: {one.table.opening()}" for one in sweeps if not one.finished)
    table.notes[:0] = [
        type(note)(f"{results.sweep.name}: {note}") for results in sweeps for note in notes.of_sweep(results)
    ]
    table.notes += [*notes.on_searches(table), *how_to_count_examples(table, HOW_TO_GIVE_EXAMPLES)]
    budgets = {
        (one.sweep.spec.search.runs, *(search.trials for search in one.sweep.manifest.searches[:1])) for one in sweeps
    }
    if len(budgets) > 1:
        table.notes.append("Unequal budgets: these sweeps did not search the same number of configurations or runs.")
    if alone := [key[0] for key, rows in table.blocks().items() if not any(row.is_baseline for row in rows)]:
        table.notes.append(f"There is no {table.baseline} to test against on {listing(dict.fromkeys(alone))}.")
    if others := sorted({metric for results in sweeps for metric in results.metrics} - set(metrics)):
        table.notes.append(f"Left out, as not every sweep has them: {listing(others)}.")
    return table


def joined_files(sweeps: Sequence[SweepResults], table: SigmaTable) -> Files:
    body = [Section(TABLE_SECTION, list(table_parts(table)))]
    costs = [
        replace(part, title=results.sweep.name)
        for results in sweeps
        for part in search_view.cost_parts(results)
        if isinstance(part, Grid)
    ]
    name = " + ".join(results.sweep.name for results in sweeps)
    terms = [term for results in sweeps for reporting in results.reportings for term in reporting.terms]
    return Report(name, table, overview.of_table(table), [*body, Section("Cost", [*costs])], terms).files()
