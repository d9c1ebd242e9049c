"""What the search found, how much each setting matters, and what it cost."""

import functools
import math
import statistics
from collections.abc import Iterable, Iterator

import numpy as np

from protosweep.analysis.numbers import mean_and_sd, number, settings_text
from protosweep.analysis.sweep_runs import by_dataset
from protosweep.reports import figures
from protosweep.reports.curves import MAX_POINTS, curve_of
from protosweep.reports.document import Figure, Grid, Part
from protosweep.reports.results import SweepResults
from protosweep.search_spaces.space import Range, choices
from protosweep.statistics import stats
from protosweep.statistics.seed_offsets import seed_free_means
from protosweep.store import Configuration, SearchInfo
from protosweep.system.progress import duration, size

LISTED = 20
MAX_CHOICES_SHOWN, MAX_SEARCHES_DRAWN = 12, 12
SEARCH_SECTION, MATTERED_SECTION = "The search", "Which setting mattered"


def search_parts(results: SweepResults) -> Iterator[Part]:
    searches = results.sweep.manifest.searches
    if len(searches) > MAX_SEARCHES_DRAWN:
        yield f"Only the first {MAX_SEARCHES_DRAWN} searches have figures. runs.csv has every run of the others."
    for search in searches:
        tried = results.tried_in(search)
        if len(tried) > 1 and results.scored_in(search):
            yield from of_search(search, _parts(results, search, tried))


def is_drawn(results: SweepResults, search: SearchInfo) -> bool:
    return search in results.sweep.manifest.searches[:MAX_SEARCHES_DRAWN]


def of_search(search: SearchInfo, parts: Iterable[Part]) -> Iterator[Part]:
    """Where a sweep has tuned arms, each part says whose it is."""
    prefix = f"{search.title}: " if search.tag or search.repeat else ""
    for part in parts:
        if isinstance(part, Grid):
            part.title = prefix + part.title
        elif isinstance(part, Figure):
            part.name, part.caption = f"{part.name}-{search.tag}".rstrip("-"), prefix + part.caption
        yield prefix + part if isinstance(part, str) else part


def _parts(results: SweepResults, search: SearchInfo, tried: list[Configuration]) -> Iterator[Part]:
    ranked, scored = results.best_first(tried), results.scored_in(search)
    listed, choice = results.ranked_in(search)[:LISTED], results.choice_of(search)
    yield _grid(results, f"The best configurations: {len(listed)} of {len(tried)} tried", listed)
    if front := results.front(search):
        yield _grid(results, "The Pareto front", front)
    if ranked:
        yield from _luck(results, ranked, len(tried))
    if not is_drawn(results, search):
        return
    yield _best_so_far(results, tried, scored)
    if any(run.record and run.record.history for one in tried if one.stopped_share for run in results.runs(one)):
        yield _stopped_curves(results, tried, choice)
    for place, other in enumerate(results.sweep.objectives[1:], 1):
        means = results.means_on_shared_seeds(scored)
        paint = functools.partial(
            figures.score_and_cost,
            points=[(own[place], own[0]) for own in means],
            on_the_front=[one in front for one in scored],
            is_chosen=[one is choice for one in scored],
            x=other,
            y=results.metric,
        )
        caption = f"{results.metric} against {other}. Each mark is a configuration's mean on the seeds that all share."
        yield figures.draw("pareto" if place == 1 else f"pareto{place}", caption, paint)


def _grid(results: SweepResults, title: str, configurations: list[Configuration]) -> Grid:
    rows = []
    for one in configurations:
        scores = list(results.scores(one).values())
        others = [f"{mean:.4g}" for mean in results.means_so_far(one)[1:]]
        seconds = _epoch_time(results.seconds([one]) / len(scores))
        seeds = f"{len(scores)} of {len(one.runs)}"
        rows.append([one.label, mean_and_sd(stats.summarise(scores)), *others, seeds, seconds])
    chosen = {(row, 0) for row, one in enumerate(configurations) if one.state == "chosen"}
    return Grid(title, ["configuration", *results.sweep.objectives, "seeds", "a run takes"], rows, chosen)


def _comparable_means(results: SweepResults, scored: list[Configuration]) -> tuple[list[float], str]:
    """Plain means would flatter those that went on to a seed that is good for all. With a remark for a caption."""
    by_seed = [results.scores(one) for one in scored]
    means = seed_free_means(by_seed).tolist()
    is_plain = np.allclose(means, [statistics.fmean(own.values()) for own in by_seed], atol=0)
    return means, "" if is_plain else " Those with fewer seeds are corrected for what each seed adds to all."


def setting_figures(results: SweepResults, search: SearchInfo, keys: Iterable[str]) -> Iterator[Figure]:
    """Every configuration that has a score, however many seeds it has."""
    choice = results.choice_of(search)
    scored = [one for one in results.tried_in(search) if results.scores(one)]
    means, remark = _comparable_means(results, scored)
    for key in keys:
        domain = search.space[key]
        tried = [
            figures.Tried(one.values[key], mean, len(results.scores(one)) == len(one.runs), one is choice)
            for one, mean in zip(scored, means, strict=True)
            if key in one.values
        ]
        listed = [] if isinstance(domain, Range) else choices(domain)
        listed = sorted(listed, key=lambda value: value if isinstance(value, int | float) else math.inf)
        if tried:
            paint = functools.partial(
                figures.scores_by_setting,
                tried=tried,
                listed=listed,
                log=getattr(domain, "log", False),
                sign=results.sign,
                x=key,
                y=results.metric,
            )
            caption = f"{results.metric} by {key}. Each mark is a configuration, and the other settings vary too."
            yield figures.draw(f"sensitivity-{list(search.space).index(key)}", caption + remark, paint, 2.4)


def chosen_settings(results: SweepResults) -> Iterator[Grid]:
    rows = []
    for search in results.sweep.manifest.searches:
        choice, tested = results.choice_of(search), results.tested_choice(search)
        if choice and choice.values:
            searched = results.values(choice, results.metric) if choice is not tested else []
            fresh = results.values(tested, results.metric) if tested else []
            means = [number(statistics.fmean(own)) if own else "–" for own in (searched, fresh)]
            name = tested.name if tested else search.title
            rows.append([name, settings_text(choice.values), str(len(results.tried_in(search))), *means])
    if rows:
        title = "The chosen settings" if results.final else "The best settings so far"
        header = ["arm", "settings", "configurations tried", f"{results.metric} in the search", "on fresh seeds"]
        yield Grid(title, header, rows, folded=len(rows) > MAX_CHOICES_SHOWN)


def _luck(results: SweepResults, ranked: list[Configuration], tried: int) -> Iterator[str]:
    spreads = [stats.summarise(results.values(configuration, results.metric)) for configuration in ranked[:50]]
    if spreads[0].sd is not None:
        error = (statistics.fmean((one.sd or 0) ** 2 for one in spreads) / spreads[0].n) ** 0.5
        luck = stats.expected_luck(tried)
        yield (
            f"If all {tried} configurations were equal and independent, the best would still look {luck:.2f} "
            f"standard errors too good: {number(luck * error)} here. That is why only fresh seeds are reported."
        )


def _best_so_far(results: SweepResults, tried: list[Configuration], in_order: list[Configuration]) -> Figure:
    sign = results.sign
    means, remark = _comparable_means(results, in_order)
    scores = [sign * mean for mean in means]
    places = {configuration.key: place for place, configuration in enumerate(tried, 1)}
    series = {"best so far": ([places[one.key] for one in in_order], sign * np.maximum.accumulate(scores))}
    if results.sweep.spec.search.sampler == "random" and len(results.complete(tried)) == len(tried):
        counts = np.unique(np.linspace(1, len(scores), 40).astype(int)).tolist()
        series["expected best"] = counts, np.array([sign * stats.expected_best(scores, n) for n in counts])
    paint = functools.partial(figures.lines, series=series, x="configurations tried", y=results.metric)
    caption = "The best mean so far, over the seeds that each configuration ran."
    return figures.draw("best-so-far", caption + remark, paint)


def _stopped_curves(results: SweepResults, tried: list[Configuration], choice: Configuration | None) -> Figure:
    kinds: dict[str, list[np.ndarray]] = {
        "stopped early": [],
        "ran to its end": [],
        "taken up again": [],
        "the choice": [],
    }
    for one in tried:
        for run in results.runs(one)[:1]:
            if run.record and run.state in ("done", "pruned") and (curve := curve_of(run.record, results.metric)).size:
                whole = "the choice" if one is choice else "taken up again" if one.stopped_share else "ran to its end"
                places = np.unique(np.linspace(0, curve.shape[1] - 1, MAX_POINTS).astype(int))
                kinds["stopped early" if run.state == "pruned" else whole].append(curve[:, places])
    paint = functools.partial(figures.stopped_curves, kinds=kinds, x="step", y=results.metric)
    return figures.draw("stopped-curves", f"{results.metric} along each configuration's first run.", paint)


def arm_curves(results: SweepResults) -> Iterator[Part]:
    """A comparison whose arms differ in one setting is a sensitivity curve."""
    complete = [one for one in results.complete(results.sweep.phase("compare")) if not one.search]
    for index, (dataset, group) in enumerate(by_dataset(complete).items()):
        configurations = [one for one in group if len(one.values) == 1]
        for key in dict.fromkeys(key for configuration in configurations for key in configuration.values):
            metric = results.metrics[0]
            points = [(one.values[key], results.values(one, metric)) for one in configurations if key in one.values]
            if len(points) > 2 and all(seeds and not isinstance(value, list) for value, seeds in points):
                paint = functools.partial(figures.sensitivity, key=key, metric=metric, points=points)
                caption = f"{dataset} {metric} by {key}: the mean, ± one sd, and every seed.".strip()
                settings = list(configurations[0].params)
                yield figures.draw(f"curve-{index}-{settings.index(key) if key in settings else 0}", caption, paint)


def _epoch_time(seconds: float) -> str:
    return f"{seconds:.2g} s" if seconds < 90 else duration(seconds)


def cost_parts(results: SweepResults) -> Iterator[Part]:
    rows = []
    for label, group in [("the search", results.searched), *((one.name, [one]) for one in results.final)]:
        records = [run.record for configuration in group for run in results.runs(configuration) if run.record]
        if records:
            seconds, epochs = sum(one.seconds for one in records), sum(len(one.history) for one in records)
            peak = max(one.peak_gpu_bytes for one in records)
            devices = ", ".join(sorted({one.environment["device"] for one in records if one.environment}))
            times = [duration(seconds), _epoch_time(seconds / epochs) if epochs else "–"]
            rows.append([label, str(len(group)), str(len(records)), *times, size(peak) if peak else "–", devices])
    if rows:
        yield Grid("", ["arm", "configurations", "runs", "run time", "an epoch", "peak GPU memory", "device"], rows)
        yield "Times include evaluation and checkpoints, and are those of the first sweep that needed each run."
