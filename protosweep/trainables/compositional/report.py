"""What every compositional method adds to the report."""

import functools
import itertools
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from protosweep.analysis.numbers import number
from protosweep.analysis.sweep_runs import by_dataset
from protosweep.numerics.curve import Leaders, curve, curve_metrics
from protosweep.reports import figures
from protosweep.reports.document import Figure, Grid, Part, Term
from protosweep.reports.reporting import Reporting
from protosweep.reports.results import SweepResults
from protosweep.reports.write import TABLE_SECTION
from protosweep.statistics import resamples, stats
from protosweep.statistics.example_table import sample_in_order
from protosweep.statistics.examples import PERCENT, Spread
from protosweep.store import Configuration
from protosweep.system.files import Arrays
from protosweep.trainables.vision import diagnostics
from protosweep.trainables.vision.diagnostics import DIAGNOSTICS, ECE, Labelled, Stored, metric_grid

FIGURES = [f"{world}/{name}" for world in ("closed", "open") for name in ("seen", "unseen", "hm", "auc")]
CALIBRATION = {"test/open/fpr95": "FPR at 95% TPR ↓", "test/open/ece": "ECE on unseen images ↓"}
FALSE_POSITIVES = 50
TERMS = [
    Term(
        "seen and unseen",
        r"\b(auc|hm|seen|unseen)\b",
        "A pair of an attribute and an object is seen if training had it. As figures, these are the best accuracies "
        "on images of seen pairs and of unseen pairs, in percent.",
    ),
    Term(
        "AUC",
        r"\bauc\b",
        "Favouring unseen pairs raises their accuracy, and lowers that of seen pairs. AUC is the area under that "
        "curve, from 0 to 100.",
    ),
    Term("HM", r"\bhm\b", "The best harmonic mean of seen and unseen accuracy along the curve."),
    Term(
        "closed and open",
        r"\b(closed|open)(/| world)",
        "In the closed world, a model picks among the pairs that the data holds. In the open world, it picks among "
        "all pairs of an attribute and an object.",
    ),
    Term(
        "FPR at 95% TPR",
        r"\bfpr",
        "The share of wrong pairs that score as high as 95% of the true pairs do, on images of unseen pairs.",
    ),
    ECE,
]


def leaders(outputs: Arrays, world: str) -> Leaders:
    return Leaders(**{field.name: outputs[f"{world}/{field.name}"] for field in fields(Leaders)})


def spreads(outputs: Arrays, params: Mapping[str, Any]) -> dict[str, Spread]:
    """None of the figures is a mean over images, so each is worked out again on every resample of them."""
    found = {}
    for world in [world for world in ("closed", "open") if f"{world}/truth" in outputs]:
        whole, figures = leaders(outputs, world), []
        for weight in resamples.weights(len(whole.truth)):
            images = resamples.drawn(weight)
            drawn = Leaders(**{name: values[images] for name, values in vars(whole).items()})
            figures.append(curve_metrics(drawn, exact=params.get("curve") == "exact"))
        for name in figures[0]:
            own = np.array([one[name] for one in figures])
            found[f"test/{world}/{name}"] = Spread.of_resamples(sample_in_order(whole.truth), own, PERCENT)
    return found


def _scored_in(world: str, arms: list[Stored]) -> list[Stored]:
    return [arm for arm in arms if f"{world}/truth" in arm.test[0]]


def _stratified(arms: list[Stored]) -> Iterator[Grid]:
    rows = []
    for arm in _scored_in("open", arms):
        counts = []
        for outputs in arm.test:
            found = leaders(outputs, "open")
            predicted = found.predictions()
            wrong = np.flatnonzero((predicted != found.truth) & (predicted == found.unseen_pair))
            top = wrong[np.argsort(-outputs["open/confidence"][wrong])[:FALSE_POSITIVES]]
            counts.append(np.histogram(outputs["open/affinity_rank"][top], 3, (0, 1))[0])
        rows.append([arm.label, *(f"{count:.1f}" for count in [*np.mean(counts, 0), np.mean(counts, 0).sum()])])
    if rows:
        title = (
            "Test images that were taken for a wrong unseen pair in the open world, by how alike that pair's two words "
            f"are. Each is a mean over seeds, and counts at most a seed's {FALSE_POSITIVES} most confident"
        )
        yield Grid(title, ["arm", "least alike third", "middle third", "most alike third", "in all"], rows)


def _labelled(arm: Stored) -> list[Labelled]:
    attrs, objs = arm.about["tested"]
    truths = np.divmod(arm.test[0]["closed/truth"], len(objs))
    guesses = np.divmod(np.array([leaders(one, "closed").predictions() for one in arm.test]), len(objs))
    return [("attribute", attrs, truths[0], guesses[0]), ("object", objs, truths[1], guesses[1])]


def _curves(arms: list[Stored]) -> Iterator[Figure]:
    for world in ("closed", "open"):
        series = {}
        for arm in _scored_in(world, arms):
            seen, unseen = curve(leaders(arm.test[0], world), exact=True)
            series[arm.label] = 100 * unseen, 100 * seen
        paint = functools.partial(figures.lines, series=series, x="unseen accuracy", y="seen accuracy")
        caption = f"The exact seen-unseen curve of each arm's first seed, {world} world."
        if series:
            yield figures.draw(f"seen-unseen-{world}", caption, paint)


def _all_figures(results: SweepResults) -> Iterator[Part]:
    yield from metric_grid(results, "All test figures, untested", {f"test/{name}": name for name in FIGURES})


def _diagnostics(results: SweepResults) -> Iterator[Part]:
    yield from metric_grid(results, "False positives and calibration", CALIBRATION)
    yield from diagnostics.for_each_dataset(
        results,
        "closed/truth",
        lambda arms: [*_stratified(arms), *diagnostics.worst_labels(arms, _labelled), *_curves(arms)],
    )


def _variances(results: SweepResults, group: list[Configuration], metric: str) -> Iterator[list[str]]:
    sds = {one.key: statistics.stdev(values) for one in group if (values := results.values(one, metric))}
    whole = sds.get(max(group, key=lambda one: len(one.params["vary"])).key)
    for one in group:
        if (sd := sds.get(one.key)) is not None:
            interval = "[{}, {}]".format(*map(number, stats.sd_interval(sd, len(one.runs))))
            yield [", ".join(one.params["vary"]), number(sd), interval, f"{(sd / whole) ** 2:.0%}" if whole else "–"]


def variance_parts(results: SweepResults) -> Iterator[Part]:
    varied = [one for one in results.complete(results.final) if "vary" in one.params and len(one.runs) > 1]
    if len({tuple(one.params["vary"]) for one in varied}) < 2:
        return
    header = ["streams that vary", "sd", "95% interval", "share of the variance"]
    for (dataset, group), metric in itertools.product(by_dataset(varied).items(), results.metrics):
        yield Grid(f"{dataset} {metric}".strip(), header, list(_variances(results, group, metric)))
    yield "Streams interact, and each sd is an estimate, so the shares need not add up to 100%."


REPORTING = Reporting(
    sections={TABLE_SECTION: _all_figures, "Sources of variance": variance_parts, DIAGNOSTICS: _diagnostics},
    examples=spreads,
    signs=dict.fromkeys(FIGURES, 1),
    notes=functools.partial(diagnostics.kept_epoch_note, measure="closed/auc"),
    terms=TERMS,
)
