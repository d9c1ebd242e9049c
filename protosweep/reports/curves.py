"""Training curves: for each arm, the mean over its seeds and a band of one sd."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from protosweep.errors import listing
from protosweep.reports import figures
from protosweep.reports.document import Part
from protosweep.reports.results import SweepResults
from protosweep.spec.metric_names import split_of, without_split
from protosweep.store import Record, Run

MAX_POINTS = 80
MAX_UNTESTED = 4
CURVES_SECTION = "Training curves"


def curve_of(record: Record, metric: str) -> np.ndarray:
    """[2, point]: the script's own step, or else the epoch from 1, and the value."""
    return np.array(sorted(record.curve_of(metric), key=lambda point: point[0])).reshape(-1, 2).T


def band_of(curves: Sequence[np.ndarray]) -> figures.Band:
    """Only where every seed has values: a mean of the seeds that lasted longest would be another thing.

    A long curve is averaged over even stretches.
    """
    start, end = max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves)
    steps = np.unique(np.concatenate([curve[0] for curve in curves]))
    steps = steps[(steps >= start) & (steps <= end)]
    values = np.array([np.interp(steps, *curve) for curve in curves])
    if len(steps) > MAX_POINTS:
        stretches = np.array_split(np.arange(len(steps)), MAX_POINTS)
        steps = np.array([steps[own].mean() for own in stretches])
        values = np.array([values[:, own].mean(1) for own in stretches]).T
    return figures.Band(steps, values.mean(0), values.std(0, ddof=1) if len(curves) > 1 else np.zeros(len(steps)))


def _metrics(results: SweepResults, records: Sequence[Record]) -> list[str]:
    """One on validation, and the training loss."""
    rows = [record.unsealed(row) for record in records for row in record.history[1:2]]
    names = list(dict.fromkeys(name for row in rows for name in row))
    leading = [without_split(name) for name in (results.metric, *results.headline_metrics[:1])]
    validation = [name for name in names if split_of(name) != "train" and results.sweep.spec.may_search(name)]
    training = [name for name in names if split_of(name) == "train"]
    validation.sort(key=lambda name: without_split(name) not in leading)
    training.sort(key=lambda name: "loss" not in name)
    return validation[:1] + training[:1]


def curve_parts(results: SweepResults) -> Iterator[Part]:
    """Of the runs behind the σ table. So an arm that lacks a seed is left out, or says how many it has."""
    by_dataset: dict[str, dict[str, list[Run]]] = {}
    planned: Counter[tuple[str, str]] = Counter()
    for configuration in results.shown[: None if results.final else MAX_UNTESTED]:
        done = [run for run in results.runs(configuration) if run.state == "done"]
        by_dataset.setdefault(configuration.dataset, {}).setdefault(configuration.arm, []).extend(done)
        planned[configuration.dataset, configuration.arm] += len(configuration.runs)
    order = list(dict.fromkeys(arm for arms in by_dataset.values() for arm in arms))
    for index, (dataset, arms) in enumerate(by_dataset.items()):
        records = {arm: [run.record for run in runs if run.record] for arm, runs in arms.items()}
        every = [record for own in records.values() for record in own]
        for metric in _metrics(results, every):
            curves = {arm: [curve_of(record, metric) for record in own] for arm, own in records.items()}
            bands = {arm: band_of(own) for arm, own in curves.items() if own and min(one.shape[1] for one in own) > 1}
            if not bands:
                continue
            unit = "step" if any(metric in own for record in every for own in record.steps[:2]) else "epoch"
            paint = functools.partial(figures.bands, bands=bands, order=order, x=unit, y=metric)
            how = "the mean over seeds ± one sd, as far as every seed of an arm went"
            caption = f"{metric}: {'one run of each arm' if results.table.is_of_single_runs else how}."
            for arm in bands:
                if len(arms[arm]) < planned[dataset, arm]:
                    caption += f" {arm} has {len(arms[arm])} of {planned[dataset, arm]} seeds."
            if left_out := dict.fromkeys(
                one.arm for one in results.final if one.dataset == dataset and one.arm not in arms
            ):
                caption += f" Left out, for lack of a seed: {listing(left_out)}."
            name = f"training-{index}-{split_of(metric)}"
            yield figures.draw(name, f"{dataset}: {caption}" if dataset else caption, paint)
    yield from _sealed_curves([run.record for run in results.all_runs if run.record])


def _sealed_curves(records: Sequence[Record]) -> Iterator[str]:
    rows = [(row, record.unsealed(row)) for record in records for row in record.history[1:2]]
    if sealed := dict.fromkeys(name for row, shown in rows for name in row if name not in shown):
        yield (
            f"No curve is drawn for {listing(sealed)}: a metric with no 'train' or 'val' in its name may be a test "
            f"figure, so it is sealed. Name it as in train/{next(iter(sealed))}."
        )
