"""What the search found, how much each setting matters, and what it cost."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from protosweep.analysis.numbers import estimate_texts, settings_text
from protosweep.analysis.search_facts import SearchFacts, Standing
from protosweep.analysis.sweep_runs import by_dataset
from protosweep.reports import figures
from protosweep.reports.curves import MAX_POINTS, curve_of
from protosweep.reports.document import Figure, Grid, Part
from protosweep.reports.results import SweepResults
from protosweep.search_spaces.space import Range, choices, holds
from protosweep.statistics import stats
from protosweep.store import SearchInfo
from protosweep.system.progress import duration, size

LISTED, MAX_UNSCORED = 20, 200
MAX_CHOICES_SHOWN, MAX_SEARCHES_DRAWN = 12, 12
SEARCH_SECTION, MATTERED_SECTION = "The search", "Which setting mattered"


def search_parts(results: SweepResults) -> Iterator[Part]:
    if len(results.searches) > MAX_SEARCHES_DRAWN:
        yield f"Only the first {MAX_SEARCHES_DRAWN} searches have figures. runs.csv has every run of the others."
    for search in results.searches:
        if len(search.tried) > 1 and search.scored:
            yield from of_search(search.info, _parts(results, search))


def is_drawn(results: SweepResults, search: SearchFacts) -> bool:
    return search in results.searches[:MAX_SEARCHES_DRAWN]


def of_search(search: SearchInfo, parts: Iterable[Part]) -> Iterator[Part]:
    """Where a sweep has tuned arms, each part says whose it is."""
    prefix = f"{search.title}: " if search.tag or search.repeat else ""
    for part in parts:
        if isinstance(part, Grid):
            part.title = prefix + part.title
        elif isinstance(part, Figure):
            part.name, part.caption = f"{part.name}-{search.tag}".rstrip("-"), prefix + part.caption
        yield prefix + part if isinstance(part, str) else part


def _parts(results: SweepResults, search: SearchFacts) -> Iterator[Part]:
    listed = search.scored[:LISTED]
    yield _grid(results, search, f"The best configurations: {len(listed)} of {len(search.tried)} tried", listed)
    if search.front:
        yield _grid(results, search, "The Pareto front", search.front)
    if unscored := search.with_outcome("stopped early", "diverged", "failed"):
        rows = [[one.configuration.label, one.outcome, _last_point(results, one)] for one in unscored[:MAX_UNSCORED]]
        title = f"The configurations without a score: {len(rows)} of {len(unscored)}"
        yield Grid(title, ["configuration", "outcome", f"last {results.metric}"], rows, folded=len(rows) > LISTED)
    yield from _luck(search)
    if not is_drawn(results, search):
        return
    yield _best_so_far(results, search)
    if any(run.record and run.record.history for one in search.tried if one.stopped_share for run in results.runs(one)):
        yield _stopped_curves(results, search)
    for place, other in enumerate(results.sweep.objectives[1:], 1):
        paint = functools.partial(
            figures.score_and_cost,
            marks=[_mark(search, one, one.estimates[place].value, one in search.front) for one in search.scored],
            limits=[end for end in search.limits[other].ends if math.isfinite(end)] if other in search.limits else [],
            x=other,
            y=results.metric,
        )
        caption = f"{results.metric} against {other}. Each mark is a configuration's estimate, with its interval."
        yield figures.draw("pareto" if place == 1 else f"pareto{place}", caption, paint)


def _estimate_texts(search: SearchFacts) -> dict[str, tuple[str, ...]]:
    """By the configuration's key, and then by objective. They read the same in every table."""
    columns = [estimate_texts(own) for own in zip(*(one.estimates for one in search.scored), strict=True)]
    return dict(zip((one.configuration.key for one in search.scored), zip(*columns, strict=True), strict=True))


def _grid(results: SweepResults, search: SearchFacts, title: str, standings: list[Standing]) -> Grid:
    rows, texts = [], _estimate_texts(search)
    for one in standings:
        seconds = _epoch_time(results.seconds([one.configuration]) / one.seeds)
        seeds = f"{one.seeds} of {len(one.configuration.runs)}"
        rows.append([one.configuration.label, *texts[one.configuration.key], seeds, seconds, search.remark_on(one)])
    estimates = [f"{metric}, estimate" for metric in results.sweep.objectives]
    return Grid(title, ["configuration", *estimates, "seeds", "a run takes", "remark"], rows)


def _last_point(results: SweepResults, standing: Standing) -> str:
    ended = [run.record for run in results.runs(standing.configuration) if run.record and run.state != "done"]
    curve = ended[0].curve_of(results.metric) if ended else []
    return f"{curve[-1][1]:.4g} at step {curve[-1][0]:.10g}" if curve else "–"


def _mark(search: SearchFacts, standing: Standing, value: Any, stands_out: bool) -> figures.Mark:
    estimate = standing.estimates[0]
    is_chosen = search.has_chosen and standing.configuration is search.choice
    return figures.Mark(value, estimate.value, estimate.half or 0.0, stands_out, is_chosen)


def setting_figures(results: SweepResults, search: SearchFacts, keys: Iterable[str]) -> Iterator[Figure]:
    space = search.info.space
    for key in keys:
        domain = space[key]
        own = [one for one in search.standings.values() if key in one.configuration.values]
        own = [one for one in own if holds(domain, one.configuration.values[key])]
        marks = [
            _mark(search, one, one.configuration.values[key], one.outcome == "all seeds")
            for one in own
            if one.estimates
        ]
        unscored: dict[str, list[Any]] = {}
        for one in own:
            if not one.estimates and one.outcome != "unfinished":
                unscored.setdefault(one.outcome, []).append(one.configuration.values[key])
        listed = [] if isinstance(domain, Range) else choices(domain)
        if marks:
            paint = functools.partial(
                figures.scores_by_setting,
                marks=marks,
                unscored=unscored,
                listed=sorted(listed, key=lambda value: value if isinstance(value, int | float) else math.inf),
                log=getattr(domain, "log", False),
                sign=results.sign,
                x=key,
                y=results.metric,
            )
            caption = f"{results.metric} by {key}, as each configuration's estimate. The other settings vary too."
            yield figures.draw(f"sensitivity-{list(space).index(key)}", caption, paint, 2.4)


def chosen_settings(results: SweepResults) -> Iterator[Grid]:
    rows = []
    for search in results.searches:
        if search.choice and search.choice.values:
            searched = _estimate_texts(search).get(search.choice.key, ["–"])
            fresh = results.estimate_of(search.tested, results.metric) if search.tested else None
            name = search.tested.name if search.tested else search.info.title
            about = [name, settings_text(search.choice.values), str(len(search.tried))]
            rows.append([*about, searched[0], estimate_texts([fresh])[0] if fresh else "–"])
    if rows:
        is_over = all(search.has_chosen for search in results.searches if search.choice)
        header = ["arm", "settings", "configurations tried", f"{results.metric} in the search", "on fresh seeds"]
        title = "The chosen settings" if is_over else "The best settings so far"
        yield Grid(title, header, rows, folded=len(rows) > MAX_CHOICES_SHOWN)


def _luck(search: SearchFacts) -> Iterator[str]:
    if len(search.scored) > 1 and search.scored[0].estimates[0].half:
        yield (
            f"If all {len(search.scored)} configurations with a score were equal, the best would still look about "
            f"{stats.expected_luck(len(search.scored)):.1f} standard errors too good. Fresh seeds have no such luck."
        )


def _best_so_far(results: SweepResults, search: SearchFacts) -> Figure:
    sign, standings = results.sign, enumerate(search.standings.values(), 1)
    scores = {place: sign * one.estimates[0].value for place, one in standings if one.estimates}
    series = {"best so far": (list(scores), sign * np.maximum.accumulate(list(scores.values())))}
    if all(one.outcome == "all seeds" and one.configuration.proposer == "random" for one in search.standings.values()):
        counts = np.unique(np.linspace(1, len(scores), 40).astype(int)).tolist()
        series["expected best"] = counts, np.array([sign * stats.expected_best([*scores.values()], n) for n in counts])
    paint = functools.partial(figures.lines, series=series, x="configurations tried", y=results.metric)
    return figures.draw("best-so-far", "The best estimate among the configurations tried up to there.", paint)


def _stopped_curves(results: SweepResults, search: SearchFacts) -> Figure:
    names = ("stopped early", "ran to its end", "taken up again", "the choice")
    kinds: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for one in search.tried:
        for run in results.runs(one)[:1]:
            if run.record and run.state in ("done", "pruned") and (curve := curve_of(run.record, results.metric)).size:
                kind = "taken up again" if one.stopped_share else "ran to its end"
                if run.state == "pruned":
                    kind = "stopped early"
                elif search.has_chosen and one is search.choice:
                    kind = "the choice"
                kinds[kind].append(curve[:, np.unique(np.linspace(0, curve.shape[1] - 1, MAX_POINTS).astype(int))])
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
