"""The facts of a sweep's searches as sentences: for whoever runs it, and for a paper."""

from collections.abc import Collection, Iterator

from protosweep.analysis.numbers import estimate_texts, number
from protosweep.analysis.search_facts import SearchFacts
from protosweep.analysis.sigma import Advice
from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.errors import counted, listing
from protosweep.search_spaces import space
from protosweep.search_spaces.space import Domain, Range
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


def choices(results: SweepRuns) -> Iterator[str]:
    for search in results.searches:
        leader = search.leader
        if not leader and not search.tested and (search.info.tag or search.info.repeat) and results.final:
            yield f"{search.info.title} is left out: no configuration of its search has all its seeds."
        if not leader or len(search.tried) < 2:
            continue
        if search.tested:
            yield Advice(_choice(results, search))
        else:
            then = "They have not been tested yet." if results.sweep.spec.tested else "Add 'confirm' for a fair figure."
            yield Advice(
                f"These are the search's own {_scores(results)}, so the best ({leader.configuration.label}) is "
                f"flattered by selection.{_rivals(search)} {then}"
            )


def _choice(results: SweepRuns, search: SearchFacts) -> str:
    info, leader = search.info, search.leader
    assert leader and search.choice and search.tested
    whose = f"Repeat {info.repeat} of the search" if info.repeat else "The search"
    note = f"{whose} chose {search.choice.label}{f' on {info.dataset}' if info.dataset else ''}."
    if search.choice is not leader.configuration:
        better = leader.configuration.label
        return f"{note} It has since been overtaken by {better}: run the sweep again to test that one."
    if not search.tested.ignores_seed and (fresh := results.estimate_of(search.tested, results.metric)):
        before, after = estimate_texts([leader.estimates[0], fresh])
        note += f" Its {results.metric} was {before} in the search, and {after} on fresh seeds."
    return note + _rivals(search)


def _rivals(search: SearchFacts) -> str:
    text = ""
    if search.tied:
        text += f" It is tied with {counted(len(search.tied), 'other')}, which the search's seeds cannot tell from it."
    if ahead := search.ahead:
        why = "" if ahead.outcome == "all seeds" else ", but has not run every seed"
        text += f" {ahead.configuration.label} now has a better estimate{why}."
    return text


def limits(results: SweepRuns) -> Iterator[str]:
    """Every search of a sweep has the same."""
    scored = [search for search in results.searches if search.scored]
    for metric, limit in scored[0].limits.items() if scored else ():
        ends = {"at least": limit.min, "at most": limit.max}
        bounds = " and ".join(f"{words} {_plain(end)}" for words, end in ends.items() if end is not None)
        if any(search.has_chosen for search in scored):
            yield f"The choice was limited to configurations whose {metric} is {bounds}."
        else:
            yield f"For a choice, {metric} must be {bounds}."
    if scored and not any(one.is_within_limits for search in scored for one in search.scored):
        yield "No configuration that was tried lies within the limits."


def edges(results: SweepRuns) -> Iterator[str]:
    for search in results.searches:
        if len(search.tried) > 1 and not results.is_searching(search.info) and (found := search.edges()):
            whose = f" for {search.info.title}" if search.info.tag or search.info.repeat else ""
            yield Advice(
                f"The choice{whose} lies at the edge of the space. To look further, allow {listing(found, 10)}, and "
                f"raise search.{'runs' if search.budget else 'trials'}. The same command keeps the runs so far."
            )


def budgets(results: SweepRuns) -> Iterator[str]:
    tuned = [search for search in results.searches if search.tested and len(search.tried) > 1]
    if not tuned or len(results.final) < 2:
        return
    fixed = [one for one in results.final if not any(one is search.tested for search in tuned)]
    untuned = dict.fromkeys("the baseline" if one.baseline else one.label for one in fixed)
    # A space that was tried whole needs no more.
    sizes = {search.budget or len(search.tried) for search in tuned if len(search.tried) < search.info.size}
    is_equal = not untuned and len(sizes) <= 1
    each = listing(
        f"{one.info.title} was tuned over {len(one.tried)} configurations ({duration(results.seconds(one.tried))})"
        for one in tuned
    )
    if len(tuned) > MAX_BUDGETS_LISTED:
        each = f"the {len(tuned)} searches tried {_span([len(one.tried) for one in tuned])} configurations each"
    size = f" of {tuned[0].budget} runs" if is_equal and tuned[0].budget else ""
    rest = f", while {_not_tuned(untuned)}" if untuned else ""
    yield Advice(f"{'Equal' if is_equal else 'Unequal'} budgets{size}: {each}{rest}.")


def for_a_paper(results: SweepRuns) -> Iterator[str]:
    """How the arms were tuned, with no trial numbers or timings."""
    searches = [search for search in results.searches if search.tried and search.info.size > 1]
    if not searches:
        return
    yield from _what_was_tried(searches)
    yield from _how_it_went(results, searches)
    tested = [search.tested for search in searches if search.tested]
    if any(run.state == "done" for one in tested for run in results.runs(one)):
        if all(one.ignores_seed for one in tested):
            yield "The chosen settings were then run once more, and scored on the test split."
        else:
            yield "The chosen settings were then trained again on seeds that the search had not used."
        if results.sweep.spec.splits:
            yield "No data is held out: those fresh seeds are the test."
    elif not results.final and results.complete(results.searched):
        yield f"The figures are the search's own {_scores(results)}, so the best is flattered by selection."
    if untuned := dict.fromkeys(one.arm for one in results.final if one not in tested):
        yield f"{_not_tuned(untuned)}."


def _what_was_tried(searches: list[SearchFacts]) -> Iterator[str]:
    """An arm is described once, for all the data sets on which its search came as far."""
    alike: dict[tuple[str, bool], list[SearchFacts]] = {}
    for search in searches:
        alike.setdefault((search.info.label, search.has_chosen), []).append(search)
    datasets = {search.info.dataset for search in searches}
    for (label, has_chosen), group in alike.items():
        arm = next((search.tested.arm for search in group if search.tested), label or "The method")
        own = dict.fromkeys(search.info.dataset for search in group)
        where = "" if "" in own else " on each data set" if own.keys() == datasets else f" on {_in_a_sentence(own)}"
        ranges = "; ".join(f"{key} {_domain_text(domain)}" for key, domain in group[0].info.space.items())
        counts = [len(search.tried) for search in group]
        tried = f"{_span(counts)} configuration{'s' if max(counts) > 1 else ''}{where} ({ranges})"
        yield f"{arm} was tuned over {tried}." if has_chosen else f"{arm} was tried in {tried}, and none was chosen."


def _how_it_went(results: SweepRuns, searches: list[SearchFacts]) -> Iterator[str]:
    tried = [one for search in searches for one in search.standings.values()]
    scored = [one for one in tried if one.estimates]
    proposers = dict.fromkeys(PROPOSERS[one.configuration.proposer] for one in tried)
    text = f"Configurations came from {_in_a_sentence(proposers)}"
    if len(scored) > 1:
        counts = [one.seeds for one in scored]
        seeds = f"{_span(counts)} seed{'s' if max(counts) > 1 else ''}"
        is_once = all(one.configuration.ignores_seed for one in scored)
        text += f", and were ranked by {results.metric} on {'one run each' if is_once else seeds}"
    yield f"{text}."
    stopped = sum(bool(one.configuration.stopped_share) for one in tried)
    if budget := searches[0].budget:
        yield f"Each search had a budget of {counted(budget, 'whole run' if stopped else 'run')}."
    if stopped:
        again = sum(len(search.taken_up) for search in searches)
        second_chances = f", and {again} taken up again" if again else ""
        yield f"The first run was stopped early in {counted(stopped, 'configuration')}{second_chances}."
    if any(one.configuration.state == "chosen" and one.configuration.chosen_by == "estimate" for one in tried):
        yield "A Gaussian process decided which got further seeds, and its best estimate was chosen."


def _scores(results: SweepRuns) -> str:
    return "scores" if results.sweep.spec.splits else "validation scores"


def _span(counts: Collection[int]) -> str:
    return str(min(counts)) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


def _plain(value: float) -> str:
    return number(value) if abs(value) >= 1000 else f"{value:g}"


def _not_tuned(arms: Collection[str]) -> str:
    return f"{_in_a_sentence(arms)} {'were' if len(arms) > 1 else 'was'} not tuned"


def _in_a_sentence(names: Collection[str]) -> str:
    *first, last = names
    return f"{listing(first, 20)} and {last}" if first else last


def _domain_text(domain: Domain) -> str:
    if isinstance(domain, Range):
        return f"from {domain.low:g} to {domain.high:g}{', on a log scale' if domain.log else ''}"
    return f"in {{{listing(space.choices(domain), 12)}}}"
