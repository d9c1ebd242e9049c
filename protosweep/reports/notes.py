"""What a reader of a sweep's table must be told."""

import math
import statistics
from collections.abc import Collection, Iterator

from protosweep.analysis.edges import edges
from protosweep.analysis.leaks import Twins
from protosweep.analysis.numbers import number
from protosweep.analysis.sigma import Advice, SigmaTable
from protosweep.analysis.standing import still_stopped
from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.errors import counted, listing
from protosweep.reports.state import runs_left
from protosweep.search_spaces import space
from protosweep.search_spaces.space import Domain, Range
from protosweep.spec.metric_names import split_of
from protosweep.store import Configuration, Run, SearchInfo
from protosweep.system.environment import PACKAGES
from protosweep.system.progress import duration

MAX_BUDGETS_LISTED = 4
PROPOSERS = {
    "start": "given starting points",
    "model": "a Gaussian process",
    "gp and tpe": "Optuna's Gaussian-process and TPE samplers",
    "tpe": "Optuna's TPE sampler",
    "random": "a random search",
    "grid": "a grid",
    "unknown": "a sampler that is no longer known",
}


def of_sweep(results: SweepRuns) -> Iterator[str]:
    for notes in (
        _leaks,
        _caveats,
        _edits,
        _versions,
        _direction,
        choices,
        _edges,
        _earlier_choices,
        _budgets,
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


def choices(results: SweepRuns) -> Iterator[str]:
    for search in results.sweep.manifest.searches:
        tried = results.tried_in(search)
        ranked = results.best_first(tried)
        if not ranked and (search.tag or search.repeat) and results.final:
            yield f"{search.title} is left out: no configuration of its search has all its seeds."
        if not ranked or len(tried) < 2:
            continue
        if choice := results.tested_choice(search) and results.choice_of(search):
            yield Advice(_choice(results, search, choice, ranked))
        else:
            then = "They have not been tested yet." if results.sweep.spec.tested else "Add 'confirm' for a fair figure."
            yield Advice(
                f"These are the search's own {_scores(results)}, so the best ({ranked[0].label}) is flattered by "
                f"selection.{_ties(results, ranked)}{_higher_mean(results, ranked)} {then}"
            )


def _edges(results: SweepRuns) -> Iterator[str]:
    budget = "runs" if results.sweep.spec.search.runs else "trials"
    for search in results.sweep.manifest.searches:
        tried, choice = results.tried_in(search), results.choice_of(search)
        if choice not in tried or len(tried) < 2 or results.is_searching(search):
            continue
        if found := list(edges(search.space, choice.values)):
            whose = f" for {search.title}" if search.tag or search.repeat else ""
            yield Advice(
                f"The choice{whose} lies at the edge of the space. To look further, allow {listing(found, 10)}, and "
                f"raise search.{budget}. The same command keeps the runs so far."
            )


def for_a_paper(results: SweepRuns) -> Iterator[str]:
    """How the arms were tuned, with no trial numbers or timings. An arm is described once, for all its data sets."""
    spec, told = results.sweep.spec, set()
    for search in results.sweep.manifest.searches:
        tried, tested = results.tried_in(search), results.tested_choice(search)
        if len(tried) < 2 or (tested and tested.arm in told):
            continue
        told.add(tested.arm if tested else "")
        alike = [one for one in results.sweep.manifest.searches if one.label == search.label]
        counts = sorted({len(results.tried_in(one)) for one in alike})
        ranges = "; ".join(f"{key} {_domain_text(domain)}" for key, domain in search.space.items())
        yield (
            f"{tested.arm if tested else search.label or 'The method'} was tuned over "
            f"{counts[0] if len(counts) == 1 else f'{counts[0]} to {counts[-1]}'} configurations"
            f"{' on each data set' if search.dataset else ''} ({ranges})."
        )
    if not told:
        return
    may_skip = (spec.search.race or spec.search.prune) and len(spec.search.seeds) > 1
    seeds = f"{'up to ' if may_skip else ''}{counted(len(spec.search.seeds), 'seed')}"
    seeds = "one run each" if spec.ignores_seed else seeds
    proposers = dict.fromkeys(PROPOSERS[one.proposer] for one in results.searched)
    yield f"Configurations came from {_in_a_sentence(proposers)}, and were ranked by {results.metric} on {seeds}."
    if spec.search.runs:
        yield f"Each search had a budget of {counted(spec.search.runs, 'whole run' if spec.search.prune else 'run')}."
    if stopped := sum(bool(one.stopped_share) for one in results.searched):
        again = stopped - still_stopped(results.all_runs)
        yield f"The first runs of {counted(stopped, 'configuration')} were stopped early, and {again} taken up again."
    if any(one.state == "chosen" and one.chosen_by == "estimate" for one in results.searched):
        yield "A Gaussian process decided which got further seeds, and its best estimate was chosen."
    yield from _limits(results)
    if not results.final:
        yield f"The figures are the search's own {_scores(results)}, so the best is flattered by selection."
        return
    if spec.ignores_seed:
        yield "The chosen settings were then run once more, and scored on the test split."
    else:
        yield "The chosen settings were then trained again on seeds that the search had not used."
    if spec.splits:
        yield "No data is held out: those fresh seeds are the test."
    if untuned := dict.fromkeys(one.arm for one in results.final if one.arm not in told):
        yield f"{_not_tuned(untuned)}."


def _scores(results: SweepRuns) -> str:
    return "scores" if results.sweep.spec.splits else "validation scores"


def _limits(results: SweepRuns) -> Iterator[str]:
    tested = results.sweep.spec.tested
    for metric, limit in tested.choose.items() if tested else ():
        ends = {"at least": limit.min, "at most": limit.max}
        bounds = " and ".join(f"{words} {end:g}" for words, end in ends.items() if end is not None)
        yield f"The choice was limited to configurations whose {metric} is {bounds}."


def _not_tuned(arms: Collection[str]) -> str:
    return f"{_in_a_sentence(arms)} {'were' if len(arms) > 1 else 'was'} not tuned"


def _in_a_sentence(names: Collection[str]) -> str:
    *first, last = names
    return f"{listing(first, 20)} and {last}" if first else last


def _domain_text(domain: Domain) -> str:
    if isinstance(domain, Range):
        return f"from {domain.low:g} to {domain.high:g}{', on a log scale' if domain.log else ''}"
    return f"in {{{listing(space.choices(domain), 12)}}}"


def _earlier_choices(results: SweepRuns) -> Iterator[str]:
    if earlier := sum(configuration.state == "superseded" for configuration in results.sweep.configurations.values()):
        what = "The fresh seeds were also run" if results.sweep.spec.splits else "The test split was also scored"
        yield f"{what} for {earlier} earlier choice(s) of this sweep."


def _choice(results: SweepRuns, search: SearchInfo, best: Configuration, ranked: list[Configuration]) -> str:
    tested = results.tested_choice(search)
    whose = f"Repeat {search.repeat} of the search" if search.repeat else "The search"
    note = f"{whose} chose {best.label}{f' on {search.dataset}' if search.dataset else ''}."
    if best is not ranked[0]:
        return f"{note} It has since been overtaken by {ranked[0].label}: run the sweep again to test that one."
    if tested and not tested.ignores_seed and (fresh := results.values(tested, results.metric)):
        before, after = number(results.score(best)), number(statistics.fmean(fresh))
        note += f" Its {results.metric} was {before} in the search, and {after} on fresh seeds."
    return " ".join([note, *_limits(results)]) + _ties(results, ranked) + _higher_mean(results, ranked)


def _higher_mean(results: SweepRuns, ranked: list[Configuration]) -> str:
    """Why the choice may not be the top of the table."""
    top = max(ranked, key=lambda one: results.sign * results.score(one))
    if top is ranked[0]:
        return ""
    limits = " within those limits" if any(_limits(results)) else ""
    how = (
        ", which also counts similar configurations"
        if ranked[0].chosen_by == "estimate" or results.sweep.estimates
        else ""
    )
    return f" {top.label} has a better mean, but the choice is the best estimate{limits}{how}."


def _ties(results: SweepRuns, ranked: list[Configuration]) -> str:
    tied = results.tied_with_the_best(ranked)
    if not tied:
        return ""
    return f" It is tied with {counted(len(tied), 'other')}, which the search's seeds cannot tell from it."


def _budgets(results: SweepRuns) -> Iterator[str]:
    budgets, tuned = {}, []
    for search in results.sweep.manifest.searches:
        tried, tested = results.tried_in(search), results.tested_choice(search)
        if len(tried) > 1 and tested:
            tuned.append(tested)
            is_whole, runs = len(tried) >= search.size, results.sweep.spec.search.runs
            budgets[
                f"{search.title} was tuned over {len(tried)} configurations ({duration(results.seconds(tried))})"
            ] = math.inf if is_whole else runs or len(tried)
    untuned = dict.fromkeys("the baseline" if one.baseline else one.label for one in results.final if one not in tuned)
    if budgets and len(results.final) > 1:
        # A space that was tried whole needs no more.
        is_equal = not untuned and len(set(budgets.values()) - {math.inf}) <= 1
        rest = f", while {_not_tuned(untuned)}" if untuned else ""
        each = listing(budgets)
        if len(budgets) > MAX_BUDGETS_LISTED:
            counts = sorted({len(results.tried_in(search)) for search in results.sweep.manifest.searches})
            each = f"the {len(budgets)} searches tried {' or '.join(map(str, counts))} configurations each"
        size = f" of {results.sweep.spec.search.runs} runs" if is_equal and results.sweep.spec.search.runs else ""
        yield Advice(f"{'Equal' if is_equal else 'Unequal'} budgets{size}: {each}{rest}.")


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
    if runs_left(results):
        yield "The sweep is not finished."
    if sweep.spec.params_from:
        yield f"The arms start from the settings that the search '{sweep.spec.params_from}' chose."


def _dead_knobs(results: SweepRuns) -> Iterator[str]:
    """Settings whose change alone never changed one bit of a result."""
    diagnostics = tuple(start for facts in results.method_facts for start in facts.diagnostics)

    searched = [one for search in results.sweep.manifest.searches for one in results.scored_in(search)]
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
