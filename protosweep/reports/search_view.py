"""What the search found, how much each setting matters, and where the noise comes from."""

import functools
import itertools
import statistics
from collections.abc import Iterator

import numpy as np

from protosweep.ledger import Entry
from protosweep.progress import duration, size
from protosweep.reports import figures, stats
from protosweep.reports.document import Grid, Part
from protosweep.reports.formats import mean_and_sd
from protosweep.reports.results import SweepResults
from protosweep.reports.sigma import number

ENOUGH_FOR_IMPORTANCE = 6
LISTED = 20


def search_parts(results: SweepResults) -> Iterator[Part]:
    ranked, metric = results.ranked, results.metric
    if len(results.searched) < 2 or not ranked:
        return
    rows = [[entry.label, mean_and_sd(stats.summarise(results.values(entry, metric)))] for entry in ranked[:LISTED]]
    yield Grid(
        f"The best complete configurations: {len(rows)} of {len(results.searched)} tried",
        ["configuration", metric],
        rows,
    )
    if luck := results.luck():
        yield luck
    in_order = results.complete(results.searched)
    scores = [results.sign * results.score(entry) for entry in in_order]
    places = {entry.key: place for place, entry in enumerate(results.searched, 1)}
    series = {"best so far": ([places[entry.key] for entry in in_order], results.sign * np.maximum.accumulate(scores))}
    if results.search_options.get("sampler") == "random" and len(in_order) == len(results.searched):
        counts = np.unique(np.linspace(1, len(scores), 40).astype(int)).tolist()
        series["expected best of n"] = counts, np.array([results.sign * stats.expected_best(scores, n) for n in counts])
    paint = functools.partial(figures.lines, series=series, x="configurations tried", y=metric)
    yield figures.draw("best-so-far", "The best mean over seeds as the search went on.", paint)
    space = results.ledger.spec["space"]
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
        points = [(entry.values[key], results.values(entry, metric)) for entry in ranked]
        log = isinstance(domain, dict) and domain.get("log", False)
        paint_one = functools.partial(figures.sensitivity, key=key, metric=metric, points=points, log=log)
        caption = (
            f"{metric} by {key}: the mean, ± one sd, and every seed. The other settings vary too, and pruned "
            "configurations are absent."
        )
        yield figures.draw(f"sensitivity-{index}", caption, paint_one)


def _importance(entries: list[Entry], scores: list[float]) -> dict[str, float]:
    from sklearn.ensemble import RandomForestRegressor

    columns = {}
    for key in entries[0].values:
        values = [entry.values[key] for entry in entries]
        numeric = all(isinstance(value, int | float) for value in values)
        columns[key] = np.unique(values if numeric else list(map(str, values)), return_inverse=True)[1]
    forest = RandomForestRegressor(64, random_state=0).fit(np.stack(list(columns.values()), 1), scores)
    return dict(sorted(zip(columns, forest.feature_importances_.tolist(), strict=True), key=lambda item: -item[1]))


def arm_curves(results: SweepResults) -> Iterator[Part]:
    """A comparison whose arms differ in one setting is a sensitivity curve."""
    complete = results.complete(results.ledger.phase("compare"))
    for index, (dataset, group) in enumerate(itertools.groupby(complete, key=lambda entry: entry.dataset)):
        entries = [entry for entry in group if len(entry.values) == 1]
        for key in dict.fromkeys(key for entry in entries for key in entry.values):
            metric = results.metrics[0]
            points = [(entry.values[key], results.values(entry, metric)) for entry in entries if key in entry.values]
            if len(points) > 2 and all(seeds and not isinstance(value, list) for value, seeds in points):
                paint = functools.partial(figures.sensitivity, key=key, metric=metric, log=False, points=points)
                caption = f"{dataset} {metric} by {key}: the mean, ± one sd, and every seed.".strip()
                yield figures.draw(
                    f"curve-{index}-{list(entries[0].params).index(key) if key in entries[0].params else 0}",
                    caption,
                    paint,
                )


def variance_parts(results: SweepResults) -> Iterator[Part]:
    entries = [entry for entry in results.complete(results.final) if "vary" in entry.params and len(entry.runs) > 1]
    if len({tuple(entry.params["vary"]) for entry in entries}) < 2:
        return
    for (dataset, group), metric in itertools.product(
        [(name, list(group)) for name, group in itertools.groupby(entries, key=lambda entry: entry.dataset)],
        results.metrics,
    ):
        spreads = {entry.key: statistics.stdev(values) for entry in group if (values := results.values(entry, metric))}
        whole = spreads.get(max(group, key=lambda entry: len(entry.params["vary"])).key)
        rows = [
            [
                ", ".join(entry.params["vary"]),
                number(sd := spreads[entry.key]),
                "[{}, {}]".format(*map(number, stats.sd_interval(sd, len(entry.runs)))),
                f"{(sd / whole) ** 2:.0%}" if whole else "–",
            ]
            for entry in group
            if entry.key in spreads
        ]
        yield Grid(
            f"{dataset} {metric}".strip(), ["streams that vary", "sd", "95% interval", "share of the variance"], rows
        )
    yield "Streams interact, and each sd is an estimate, so the shares need not add up to 100%."


def cost_parts(results: SweepResults) -> Iterator[Part]:
    rows = []
    groups = [("the search", results.searched)] + [
        (f"{entry.dataset} {entry.label}".strip(), [entry]) for entry in results.final
    ]
    for label, entries in groups:
        records = [run.record for entry in entries for run in results.runs(entry) if run.record]
        if records:
            seconds, epochs = sum(one.seconds for one in records), sum(len(one.history) for one in records)
            peak = max(one.peak_gpu_bytes for one in records)
            devices = ", ".join(sorted({one.environment["device"] for one in records if one.environment}))
            per_epoch = (
                f"{seconds / epochs:.2g} s"
                if epochs and seconds / epochs < 90
                else duration(seconds / epochs)
                if epochs
                else "–"
            )
            rows.append(
                [
                    label,
                    str(len(entries)),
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
