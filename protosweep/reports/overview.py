"""A report's first screen: what was compared, on what data, what was chosen, and what to do next."""

import shlex
from dataclasses import dataclass, field
from pathlib import PurePath

from protosweep.analysis.sigma import OVERALL, SigmaTable
from protosweep.errors import counted, listing
from protosweep.reports import search_text, search_view, state
from protosweep.reports.document import Grid
from protosweep.reports.results import SweepResults

DATA_KEYS = ("data", "dataset")


@dataclass
class Overview:
    """`chosen` are the notes that go with the table of `choices`."""

    compared: str
    next_step: str
    chosen: list[str] = field(default_factory=list)
    about: str = ""
    failures: list[Grid] = field(default_factory=list)
    choices: list[Grid] = field(default_factory=list)


def _on(datasets: list[str]) -> str:
    names = list(dict.fromkeys(name for name in datasets if name and name != OVERALL))
    return f" The data is {listing(names)}." if names else ""


def _compared(table: SigmaTable) -> str:
    arms = dict.fromkeys(row.cell.method for row in table.rows if not row.is_baseline)
    metrics = listing(dict.fromkeys(row.cell.metric for row in table.rows))
    if any(row.is_baseline for row in table.rows) and arms:
        compared = f"{listing(arms)} with the baseline, {table.baseline}"
        return f"This compares {compared}, by {metrics}, over {table.seed_counts()}."
    return f"This measures {metrics} for {listing(arms or [table.baseline])}, over {table.seed_counts()}."


def _after_a_table(table: SigmaTable) -> str:
    outcomes = {row.outcome for row in table.rows if row.test}
    if not outcomes:
        return "Name a baseline, so that there is something to test against."
    if table.is_of_single_runs and table.without_examples():
        return "Name each run's examples under `examples`, so that the differences can be tested."
    if any(row.test and len(row.cell.values) < 2 and row.outcome == "untested" for row in table.rows):
        return "Run at least three seeds of each arm, so that the differences can be tested."
    undecided = [row.test for row in table.rows if row.test and row.outcome == "not distinguishable"]
    if undecided and all(test.needs_more_examples for test in undecided):
        return (
            "Claim no gain where an arm is not distinguishable from the baseline. Report that as it is, or test on "
            "more examples."
        )
    if undecided and table.rule.repeats:
        return "Claim no gain where an arm is not distinguishable from the baseline."
    if undecided:
        return (
            "Claim no gain where an arm is not distinguishable from the baseline. Report that as it is, or narrow it "
            "down with a test that allows more seeds: `seeds: auto` in a spec, or `--sequential` for a file."
        )
    return "Read the notes before you quote the table. Its LaTeX is linked below."


def of_table(table: SigmaTable) -> Overview:
    return Overview(_compared(table) + _on([row.cell.dataset for row in table.rows]), _after_a_table(table))


def _next_step(results: SweepResults) -> str:
    name = shlex.quote(results.sweep.name)
    if results.state.how == "is running":
        return (
            f"The sweep is still running, so these figures will change. `protosweep report {name}` updates this page."
        )
    if error := results.state.error:
        return f"Mend the cause, and then run the sweep again: {error.rstrip('.')}."
    if failed := [run for run in results.all_runs if run.state == "failed"]:
        return (
            f"{counted(len(failed), 'run')} failed. See why with `protosweep logs {failed[0].id[:10]}`, "
            f"fix the cause, and then use `protosweep retry {name}`."
        ) + (" The sweep's own command also runs what is left." if results.table.is_partial else "")
    if not results.finished:
        return "Run the same command again, and it goes on from here."
    if not results.final:
        return "Add `confirm` with a baseline to the spec, and run it again. Only fresh seeds give a figure to report."
    return _after_a_table(results.table)


def of_sweep(results: SweepResults) -> Overview:
    configurations = results.final or results.searched
    if results.final and results.table.rows:
        compared = _compared(results.table)
    elif results.searched and not results.final:
        methods = listing(dict.fromkeys(one.method for one in results.searched))
        tried = counted(sum(len(search.tried) for search in results.searches), "configuration")
        compared = f"This search has tried {tried} of {methods}, by {results.metric}."
    else:
        compared = "No arm has finished all its seeds yet."
    given = [PurePath(str(one.params[key])).name for one in configurations for key in DATA_KEYS if one.params.get(key)]
    data = (
        _on([row.cell.dataset for row in results.table.rows if row.summary] or [one.dataset for one in configurations])
        or _on(given)
        or " The method reads its own data."
    )
    chosen = list(search_text.choices(results))
    tables = list(state.failures(results)), list(search_view.chosen_settings(results))
    return Overview(compared + data, _next_step(results), chosen, results.sweep.spec.about, *tables)
