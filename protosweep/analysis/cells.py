"""From results, one for each arm and seed, to the cells of a σ table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from protosweep.analysis.counts import add_counts, refuse_a_count_without_a_rate
from protosweep.analysis.sigma import SigmaTable, how_to_count_examples, sigma_table
from protosweep.errors import InputError, listing, unknown
from protosweep.spec.examples import Examples
from protosweep.spec.metric_names import HIGHER, LOWER, Directions, is_test, sign_in_name
from protosweep.statistics.cells import Cell
from protosweep.statistics.comparison import Rule
from protosweep.statistics.examples import Spread


@dataclass(frozen=True)
class Result:
    """One run. `where` names it in messages. The metrics of one that did not finish are never used."""

    dataset: str
    method: str
    seed: str
    metrics: Mapping[str, float]
    where: str
    run_id: str = ""
    finished: bool = True
    spreads: Mapping[str, Spread] = field(default_factory=dict)  # by metric


@dataclass(frozen=True)
class Results:
    """Other people's results. `metrics` maps each name to how its source spells it."""

    runs: list[Result]
    metrics: dict[str, str]
    notes: list[str]


def test_metrics_if_any(names: Iterable[str]) -> list[str]:
    """What a tracker's experiment is compared on, unless the user names the metrics."""
    names = list(names)
    return [name for name in names if is_test(name)] or names


def _by_arm(results: Iterable[Result]) -> dict[str, dict[str, dict[str, Result]]]:
    """By data set, method and seed. A run that did not finish gives way to one that repeated it."""
    arms: dict[str, dict[str, dict[str, Result]]] = {}
    for result in results:
        by_seed = arms.setdefault(result.dataset, {}).setdefault(result.method, {})
        first = by_seed.get(result.seed)
        if first is None or not first.finished:
            by_seed[result.seed] = result
        elif result.finished:
            raise InputError(
                f"{result.where} repeats the method '{result.method}' with seed {result.seed}, as in {first.where}"
            )
    return arms


def cells_of(results: Iterable[Result], metrics: Sequence[str]) -> list[Cell]:
    """A seed that failed, or lacks a metric, makes its arm incomplete. An arm that never names a metric has no cell."""
    cells = []
    for dataset, methods in _by_arm(results).items():
        for metric in metrics:
            for method, by_seed in methods.items():
                if all(run.finished and metric not in run.metrics for run in by_seed.values()):
                    continue
                values = {
                    seed: run.metrics.get(metric, math.nan) if run.finished else math.nan
                    for seed, run in by_seed.items()
                }
                run_ids = [run.run_id for run in by_seed.values() if run.run_id]
                spreads = {seed: run.spreads[metric] for seed, run in by_seed.items() if metric in run.spreads}
                cells.append(Cell(dataset, metric, method, values, run_ids, spreads))
    return cells


def results_table(
    results: Results,
    baseline: str,
    minimize: Sequence[str],
    maximize: Sequence[str],
    rule: Rule,
    overall: bool,
    examples: Examples,
) -> SigmaTable:
    methods = {result.method for result in results.runs}
    if baseline not in methods:
        raise InputError(unknown("baseline", baseline, methods))
    # A file's columns are named in lower case, which loses the words of `valLoss`.
    signs = {name: sign for name, spelled in results.metrics.items() if (sign := sign_in_name(spelled))}
    by_spelling = {spelling.lower(): name for name, spelled in results.metrics.items() for spelling in (spelled, name)}
    for names, sign in ((maximize, HIGHER), (minimize, LOWER)):
        for name in names:
            if name.lower() not in by_spelling:
                raise InputError(unknown("metric", name, results.metrics))
            signs[by_spelling[name.lower()]] = sign
    runs = results.runs
    if rule.sequential and all(run.seed.isdecimal() for run in runs):  # a file may be sorted by score, or by end time
        first = {arm: place for place, arm in enumerate(dict.fromkeys((run.dataset, run.method) for run in runs))}
        runs = sorted(runs, key=lambda run: (first[run.dataset, run.method], int(run.seed)))
    cells = cells_of(runs, list(results.metrics))
    refuse_a_count_without_a_rate(examples, list(results.metrics))
    add_counts(cells, examples)
    table = sigma_table(cells, baseline, Directions(signs), rule, overall)
    table.notes += how_to_count_examples(table, "give --examples a file of their scores, or their number")
    alone = [" ".join(key).strip() for key, rows in table.blocks().items() if not any(row.is_baseline for row in rows)]
    if alone:
        table.notes.append(f"There is no {baseline} to test against for {listing(alone)}.")
    if unfinished := [result.where for result in results.runs if not result.finished]:
        table.notes.append(f"Not finished, and so not counted: {listing(unfinished)}.")
    table.notes += results.notes
    return table
