"""What the methods' report sections share. They read what finished runs stored, and train nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from protosweep.analysis.numbers import mean_and_sd, number
from protosweep.analysis.sigma import Advice
from protosweep.analysis.sweep_runs import by_dataset
from protosweep.reports.document import Download, Figure, Gallery, Grid, Part, Term
from protosweep.reports.results import SweepResults
from protosweep.statistics import stats
from protosweep.store import Configuration
from protosweep.system.files import Arrays, read_arrays

DIAGNOSTICS = "Diagnostics"
WORST = 8
ECE = Term(
    "ECE",
    r"\bece\b",
    "The expected calibration error: how far a model's confidence is, on average, from how often it is right.",
)
# A kind of label, the labels' names, each image's truth, and predictions [seed, image].
Labelled = tuple[str, Sequence[str], np.ndarray, np.ndarray]


@dataclass(eq=False)
class Stored:
    """One arm's stored outputs and curves, with an item in each list for each seed."""

    configuration: Configuration
    val: list[Arrays]
    test: list[Arrays]
    histories: list[list[dict[str, float]]]
    about: dict[str, Any]
    seeds: list[int]

    @property
    def label(self) -> str:
        return self.configuration.label


def metric_grid(results: SweepResults, title: str, columns: dict[str, str]) -> Iterator[Grid]:
    """`columns` maps a metric to its heading. Arms and columns with no figure are left out."""
    rows = {}
    for configuration in results.complete(results.final):
        values = {metric: results.values(configuration, metric) for metric in columns}
        if figures_of := {metric: mean_and_sd(stats.summarise(own)) for metric, own in values.items() if own}:
            rows[configuration.name] = figures_of
    present = [metric for metric in columns if any(metric in row for row in rows.values())]
    if rows:
        cells = [[arm, *(row.get(metric, "–") for metric in present)] for arm, row in rows.items()]
        yield Grid(title, ["arm", *(columns[metric] for metric in present)], cells)


def for_each_dataset(
    results: SweepResults, output: str, parts_of: Callable[[list[Stored]], Iterable[Grid | Figure | Gallery | Download]]
) -> Iterator[Part]:
    """The parts for each data set's complete arms whose test left the array `output`."""
    for index, (dataset, configurations) in enumerate(by_dataset(results.complete(results.final)).items()):
        arms = [arm for one in configurations if (arm := _stored(results, one)) and output in arm.test[0]]
        prefix = f"{dataset}: " if dataset else ""
        for part in parts_of(arms) if arms else ():
            if isinstance(part, Grid | Gallery):
                part.title = prefix + part.title
            elif isinstance(part, Download):
                part.name = part.name.replace(".", f"-{index}.") if dataset else part.name
                part.caption = prefix + part.caption
            else:
                part.name, part.caption = f"{part.name}-{index}", prefix + part.caption
            yield part


def _stored(results: SweepResults, configuration: Configuration) -> Stored | None:
    runs, sweep = results.runs(configuration), results.sweep
    best = read_arrays(sweep.store.run_folder(runs[0].id).best)
    val, test = ([sweep.outputs(run, split) for run in runs] for split in ("val", "test"))
    if not best or not best[1]["about"] or not all(test):
        return None
    histories = [run.record.history for run in runs if run.record]
    return Stored(configuration, val, test, histories, best[1]["about"], [run.seed for run in runs])


def worst_labels(arms: list[Stored], labelled: Callable[[Stored], list[Labelled]]) -> Iterator[Grid]:
    arms = arms[:WORST]
    rates: dict[str, list[float]] = {}
    for arm in arms:
        for kind, names, truth, predicted in labelled(arm):
            wrong, counts = np.bincount(truth, (predicted != truth).mean(0)), np.bincount(truth)
            for label in np.flatnonzero(counts):
                name = f"{kind} {names[label]}, {counts[label]} images"
                rates.setdefault(name, []).append(wrong[label] / counts[label])
    worst = sorted(rates, key=lambda name: -np.mean(rates[name]))[:WORST]
    rows = [[name, *(f"{rate:.0%}" for rate in rates[name])] for name in worst]
    title = f"The {len(rows)} labels with the highest error rates on the test images, over all seeds"
    yield Grid(title, ["label", *(arm.label for arm in arms)], rows)


def kept_epoch_note(results: SweepResults, measure: str) -> Iterator[str]:
    """Says when the `measure` on validation jumps between epochs by much of its own spread between seeds."""
    for configuration in results.complete(results.final):
        records = [run.record for run in results.runs(configuration) if run.record]
        kept, scores = {record.best_epoch or 0 for record in records}, results.values(configuration, f"val/{measure}")
        if configuration.params.get("keep", "best") != "best" or len(kept) < 2 or len(scores) < 3:
            continue
        curves = np.array([[row.get(f"val/{measure}", np.nan) for row in record.history] for record in records])
        steps = np.diff(curves[:, curves.shape[1] // 2 - 1 :], axis=1)
        jump, spread = float(np.sqrt(steps.var(0, ddof=1).mean() / 2)), float(np.std(scores, ddof=1))
        if jump > spread / 2 > 0:
            yield Advice(
                f"Much of the spread comes from which epoch was kept. For {configuration.label}, val/{measure} jumps "
                f"by about {number(jump)} between epochs, beside its sd of {number(spread)} between seeds. They kept "
                f"epochs {min(kept) + 1} to {max(kept) + 1}. Set 'schedule: cosine' and 'keep: last'."
            )
            return
