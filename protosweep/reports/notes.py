"""What a reader of a sweep's table must be told."""

from collections.abc import Iterator

from protosweep.analysis.leaks import Twins
from protosweep.analysis.sigma import Advice, SigmaTable
from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.analysis.sweep_state import state_of
from protosweep.errors import counted, listing
from protosweep.reports import search_text
from protosweep.spec.metric_names import split_of
from protosweep.store import Configuration, Run
from protosweep.system.environment import PACKAGES


def of_sweep(results: SweepRuns) -> Iterator[str]:
    for notes in (
        _leaks,
        _caveats,
        _edits,
        _versions,
        _direction,
        search_text.choices,
        search_text.edges,
        _earlier_choices,
        search_text.budgets,
        _counts,
        _dead_knobs,
        _ignored_seeds,
    ):
        yield from notes(results)
    for facts in results.method_facts:
        yield from facts.notes(results)


def on_seeds(results: SweepRuns, table: SigmaTable) -> Iterator[str]:
    tested = results.sweep.spec.tested
    undecided = [
        row
        for row in table.rows
        if row.outcome == "not distinguishable" and not row.cell.parts and row.test and not row.test.needs_more_examples
    ]
    if tested is None or not results.finished or table.is_of_single_runs:
        return
    if tested.is_auto:
        if any(len(configuration.runs) >= tested.max_seeds for configuration in results.final) and undecided:
            yield Advice(f"No answer within {tested.max_seeds} seeds: raise max_seeds, and the same command goes on.")
    elif table.rule.sequential:
        yield "Seeds were added after a table of this sweep had been shown, so its test is now the anytime-valid one."
    elif undecided and not table.rule.repeats:
        yield Advice("'seeds: auto' with a 'margin' adds seeds until there is an answer, with a test that allows that.")


def on_the_defaults(results: SweepRuns) -> Iterator[str]:
    confirmed = results.sweep.phase("confirm")
    if len(confirmed) == 2 and confirmed[0].runs == confirmed[1].runs and not confirmed[1].search:
        yield "The defaults won: the search chose the baseline's own settings, so both rows are the same runs."


def on_searches(table: SigmaTable) -> Iterator[str]:
    if any(row.outcome in ("better", "worse", "equivalent") and table.is_about_settings(row) for row in table.rows):
        yield Advice("Another search might choose other settings. For a claim about methods, add 'search.repeats: 5'.")


def _leaks(results: SweepRuns) -> Iterator[str]:
    twins = Twins(results.metric)
    for run in results.all_runs:
        if run.configuration.phase == "search" and run.state == "done":
            twins.add(run.record)
    if twin := twins.twin(is_the_end=True):
        yield f"{results.metric} equals {twin} in every run of the search, so the choice was made on the test split."


def _caveats(results: SweepRuns) -> Iterator[str]:
    shown = results.final or results.searched
    marked: dict[str, dict[str, None]] = {}
    for configuration in shown:
        for run in results.runs(configuration):
            for mark in run.record.marks if run.record else ():
                marked.setdefault(mark, {})[configuration.name] = None
    for mark, arms in marked.items():
        only = f" ({listing(arms)})" if len(arms) < len(results.final) else ""
        yield f"{mark[0].upper()}{mark[1:]}{only}."


def _edits(results: SweepRuns) -> Iterator[str]:
    manifest = results.sweep.manifest
    if manifest.is_imported:
        yield "These runs were imported from a bundle, and were not trained here."
    for edit in manifest.edits:
        outcome = "the same result" if edit.outcome == "identical" else "a result within the noise of its seeds"
        yield (
            f"Runs were kept across a change to {listing(edit.after)}. As a check, run {edit.checked} was trained "
            f"again, and gave {outcome}."
        )


def _versions(results: SweepRuns) -> Iterator[str]:
    """A built-in method's runs are kept across an upgrade, as are those that did not record their packages."""
    records = [(arm.name, run.record) for arm in results.final for run in results.runs(arm) if run.record]
    for package in sorted({"python", *PACKAGES.split()} - {"ray", "optuna", "mlflow"}):
        arms: dict[str, dict[str, None]] = {}
        for name, record in records:
            if package in record.environment:
                arms.setdefault(record.environment[package], {})[name] = None
        if len(arms) > 1:
            versions = "; ".join(f"{version} for {listing(names)}" for version, names in arms.items())
            yield f"The runs had different versions of {package}, which may explain a difference: {versions}."


def _direction(results: SweepRuns) -> Iterator[str]:
    if assumed := results.assumed_directions:
        ways = listing(f"{'higher' if sign > 0 else 'lower'} for {metric}" for metric, sign in assumed.items())
        yield Advice(f"The sweep keeps what was taken as better when it was run: {ways}. Check that.")
    if results.searched and results.directions.sign(results.metric) != results.sign:
        yield (
            f"The search kept the direction that it was started with ({results.sweep.manifest.objective.mode}), and "
            f"{results.metric} is better the other way. So its choice is the worst: run the sweep with --restart."
        )


def _earlier_choices(results: SweepRuns) -> Iterator[str]:
    if earlier := sum(configuration.state == "superseded" for configuration in results.sweep.configurations.values()):
        what = "The fresh seeds were also run" if results.sweep.spec.splits else "The test split was also scored"
        yield f"{what} for {earlier} earlier choice(s) of this sweep."


def _counts(results: SweepRuns) -> Iterator[str]:
    sweep = results.sweep
    if failed := sum(run.state == "failed" for run in results.all_runs):
        yield f"{counted(failed, 'run')} failed."
    incomplete = [one.name for one in results.final if one not in results.complete(results.final)]
    if incomplete:
        yield f"{'Incomplete' if sweep.manifest.sequential else 'Left out as incomplete'}: {listing(incomplete)}."
    if outside := sum(configuration.state == "outside the space" for configuration in sweep.configurations.values()):
        yield f"Left out: {outside} earlier configuration(s) that lie outside the present space."
    shown = {int(seed) for configuration in results.final for seed in configuration.runs}
    if dropped := [seed for seed in sweep.manifest.tested_seeds if seed not in shown]:
        yield f"{len(dropped)} seed(s) were dropped after their results were seen: {listing(dropped)}."
    if state_of(results, is_running=False).left:
        yield "The sweep is not finished."
    if sweep.spec.params_from:
        yield f"The arms start from the settings that the search '{sweep.spec.params_from}' chose."


def _dead_knobs(results: SweepRuns) -> Iterator[str]:
    """Settings whose change alone never changed one bit of a result."""
    diagnostics = tuple(start for facts in results.method_facts for start in facts.diagnostics)

    searched = [one.configuration for search in results.searches for one in search.scored]
    configurations = searched or results.complete(results.final)

    def gives_one_result(group: list[Configuration]) -> bool:
        """For each seed that several of them have run."""
        by_seed: dict[int, list[str]] = {}
        for run in (run for one in group for run in results.runs(one) if run.state == "done"):
            kept = sorted(item for item in run.metrics.items() if not item[0].startswith(diagnostics))
            by_seed.setdefault(run.seed, []).append(repr(kept))
        shared = [own for own in by_seed.values() if len(own) > 1]
        return bool(shared) and all(len(set(own)) == 1 for own in shared)

    for key in dict.fromkeys(key for configuration in configurations for key in configuration.values):
        groups: dict[str, list[Configuration]] = {}
        for one in configurations:
            if key in one.values:
                rest = sorted((name, str(value)) for name, value in one.values.items() if name != key)
                groups.setdefault(repr([one.dataset, one.method, one.search, rest]), []).append(one)
        compared = [group for group in groups.values() if len(group) > 1]
        if compared and all(map(gives_one_result, compared)):
            yield Advice(f"'{key}' is a dead knob here: changing it left the results bit-identical.")


def _ignored_seeds(results: SweepRuns) -> Iterator[str]:
    def is_a_result(metric: str) -> bool:
        return split_of(metric) is not None or metric == results.metric

    def figures(run: Run) -> str:
        rows = [run.metrics, *(run.record.history if run.record else [])]
        return repr([[item for item in row.items() if is_a_result(item[0])] for row in rows])

    seeded, alike = [], []
    for configuration in results.complete(results.final or results.searched):
        runs = results.runs(configuration)
        if len(runs) > 1 and not results.ignores_seed(configuration) and any(map(is_a_result, runs[0].metrics)):
            seeded.append(configuration)
            if len(set(map(figures, runs))) == 1:
                alike.append(configuration)
    if alike and (results.final or alike == seeded):
        labels = listing(one.name for one in alike) if results.final else "each configuration"
        yield f"Every seed gave identical results for {labels}: it may ignore its seed, and then its sd means nothing."
