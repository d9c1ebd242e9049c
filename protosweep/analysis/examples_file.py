"""The test examples behind other people's results: one table, with the method and the seed in each row."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from protosweep.analysis.cells import Results
from protosweep.analysis.results_file import plain_label, plain_seed
from protosweep.errors import InputError
from protosweep.spec.examples import Examples
from protosweep.statistics.example_table import ExampleTable, Functions, wanted_columns
from protosweep.system.columns import Columns, lists_of
from protosweep.system.tables import column_name


def with_examples(
    results: Results, source: Path | Mapping[str, Any], keys: tuple[str, str], options: Examples, functions: Functions
) -> Results:
    """`keys` name the columns of the method and of the seed."""
    names = list(map(column_name, keys))
    if isinstance(source, Path):
        columns = Columns.read(source, ["id", *names], ["dataset", *wanted_columns(options, list(results.metrics))])
    else:
        columns = Columns.of("the examples", lists_of(source))
    if any(run.dataset for run in results.runs) or "dataset" in columns:
        names.append("dataset")
    if missing := [name for name in names if name not in columns]:
        raise InputError(f"{columns.source} has no column '{missing[0]}'")

    runs = {(run.dataset, run.method, run.seed): run for run in results.runs}
    runs |= {(run.dataset, run.method, run.seed): run for run in results.runs if run.finished}
    spreads = {}
    for (method, seed, *dataset), rows in columns.groups(names):
        key = plain_label("".join(dataset)), plain_label(method), plain_seed(seed)
        source_name = f"{columns.source}, {_named(key)}"
        if key not in runs or key in spreads:
            why = "that seed is spelled in two ways" if key in runs else "there is no such result"
            raise InputError(f"{source_name}: {why}")
        if runs[key].finished:
            reported = dict.fromkeys(results.metrics, math.nan) | dict(runs[key].metrics)
            spreads[key] = ExampleTable(replace(rows, source=source_name), options, functions).spreads(reported)
    covered = {key[0] for key in spreads}
    if lacking := [key for key, run in runs.items() if run.finished and key[0] in covered and key not in spreads]:
        raise InputError(f"{columns.source} has no examples for {_named(lacking[0])}")
    with_spreads = [replace(run, spreads=spreads.get((run.dataset, run.method, run.seed), {})) for run in results.runs]
    return replace(results, runs=with_spreads)


def _named(key: tuple[str, str, str]) -> str:
    dataset, method, seed = key
    return f"'{method}' with seed {seed}" + (f" on {dataset}" if dataset else "")
