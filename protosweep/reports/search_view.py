"""What the search found, how much each setting matters, and what it cost."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from protosweep.reports import figures, stats
from protosweep.reports.document import Grid, Part
from protosweep.reports.formats import mean_and_sd
from protosweep.reports.results import SweepResults
from protosweep.search_spaces.space import Range
from protosweep.store.sweep_record import Configuration
from protosweep.system.progress import duration, size

ENOUGH_FOR_IMPORTANCE = 6
LISTED = 20


def search_parts(results: SweepResults) -> Iterator[Part]:
    ranked, metric = results.ranked, results.metric
    if len(results.searched) < 2 or not ranked:
        return
    rows = [
        [configuration.label, mean_and_sd(stats.summarise(results.values(configuration, metric)))]
        for configuration in ranked[:LISTED]
    ]
    yield Grid(
        f"The best complete configurations: {len(rows)} of {len(results.searched)} tried",
        ["configuration", metric],
        rows,
    )
    if luck := results.luck():
        yield luck
    in_order = results.complete(results.searched)
    scores = [results.sign * results.score(configuration) for configuration in in_order]
    places = {configuration.key: place for place, configuration in enumerate(results.searched, 1)}
    series = {
        "best so far": (
            [places[configuration.key] for configuration in in_order],
            results.sign * np.maximum.accumulate(scores),
        )
    }
    if results.sweep.spec.search.sampler == "random" and len(in_order) == len(results.searched):
        counts = np.unique(np.linspace(1, len(scores), 40).astype(int)).tolist()
        series["expected best of n"] = counts, np.array([results.sign * stats.expected_best(scores, n) for n in counts])
    paint = functools.partial(figures.lines, series=series, x="configurations tried", y=metric)
    yield figures.draw("best-so-far", "The best mean over seeds as the search went on.", paint)
    space = results.sweep.spec.space
    if len(ranked) >= ENOUGH_FOR_IMPORTANCE and len(space) > 1 and np.ptp(scores) > 0:
        paint_bars = functools.partial(
            figures.bars, values=_importance(in_order, scores), x="share of the forest's splits, by variance"
        )
        caption = (
            f"Importance, from a random forest on {len(ranked)} configurations. It ranks noise too, and favours "
            "ranges over lists."
        )
        yield figures.draw("importance", caption, paint_bars)
    for index, (key, domain) in enumerate(space.items()):
        points = [(one.values[key], results.values(one, metric)) for one in ranked if key in one.values]
        if not points:
            continue
        log = isinstance(domain, Range) and domain.log
        paint_one = functools.partial(figures.sensitivity, key=key, metric=metric, points=points, log=log)
        caption = (
            f"{metric} by {key}: the mean, ± one sd, and every seed. The other settings vary too, and pruned "
            "configurations are absent."
        )
        yield figures.draw(f"sensitivity-{index}", caption, paint_one)


def _importance(configurations: list[Configuration], scores: list[float]) -> dict[str, float]:
    from sklearn.ensemble import RandomForestRegressor

    columns = {}
    for key in dict.fromkeys(key for configuration in configurations for key in configuration.values):
        values: list[Any] = [configuration.values.get(key) for configuration in configurations]
        numeric = all(isinstance(value, int | float) for value in values)
        columns[key] = np.unique(values if numeric else list(map(str, values)), return_inverse=True)[1]
    forest = RandomForestRegressor(64, random_state=0).fit(np.stack(list(columns.values()), 1), scores)
    return dict(sorted(zip(columns, forest.feature_importances_.tolist(), strict=True), key=lambda item: -item[1]))


def arm_curves(results: SweepResults) -> Iterator[Part]:
    """A comparison whose arms differ in one setting is a sensitivity curve."""
    complete = results.complete(results.sweep.phase("compare"))
    for index, (dataset, group) in enumerate(
        itertools.groupby(complete, key=lambda configuration: configuration.dataset)
    ):
        configurations = [configuration for configuration in group if len(configuration.values) == 1]
        for key in dict.fromkeys(key for configuration in configurations for key in configuration.values):
            metric = results.metrics[0]
            points = [
                (configuration.values[key], results.values(configuration, metric))
                for configuration in configurations
                if key in configuration.values
            ]
            if len(points) > 2 and all(seeds and not isinstance(value, list) for value, seeds in points):
                paint = functools.partial(figures.sensitivity, key=key, metric=metric, log=False, points=points)
                caption = f"{dataset} {metric} by {key}: the mean, ± one sd, and every seed.".strip()
                settings = list(configurations[0].params)
                yield figures.draw(f"curve-{index}-{settings.index(key) if key in settings else 0}", caption, paint)


def _epoch_time(seconds: float) -> str:
    return f"{seconds:.2g} s" if seconds < 90 else duration(seconds)


def cost_parts(results: SweepResults) -> Iterator[Part]:
    rows = []
    groups = [("the search", results.searched)] + [
        (f"{configuration.dataset} {configuration.label}".strip(), [configuration]) for configuration in results.final
    ]
    for label, configurations in groups:
        records = [run.record for configuration in configurations for run in results.runs(configuration) if run.record]
        if records:
            seconds, epochs = sum(one.seconds for one in records), sum(len(one.history) for one in records)
            peak = max(one.peak_gpu_bytes for one in records)
            devices = ", ".join(sorted({one.environment["device"] for one in records if one.environment}))
            per_epoch = _epoch_time(seconds / epochs) if epochs else "–"
            rows.append(
                [
                    label,
                    str(len(configurations)),
                    str(len(records)),
                    duration(seconds),
                    per_epoch,
                    size(peak) if peak else "–",
                    devices,
                ]
            )
    if rows:
        yield Grid("", ["arm", "configurations", "runs", "run time", "an epoch", "peak GPU memory", "device"], rows)
        yield "Times include evaluation and checkpoints, and are those of the first sweep that needed each run."
