"""What every classification method adds to the report."""

import functools
from collections.abc import Iterator

import numpy as np

from protosweep.reports.document import Part
from protosweep.reports.reporting import Reporting
from protosweep.reports.results import SweepResults
from protosweep.system.files import Arrays
from protosweep.trainables.vision.diagnostics import (
    DIAGNOSTICS,
    Labelled,
    Stored,
    by_dataset,
    kept_epoch_note,
    metric_grid,
    worst_labels,
)

# For sweeps of format 1, which do not record it.
WITHOUT_RANDOMNESS = ("clip", "clip-ensemble", "cupl")


def _labelled(arm: Stored) -> list[Labelled]:
    named = zip(arm.about["classes"], arm.about["words"], strict=True)
    names = [word if key == word else f"{word} ({key})" for key, word in named]
    return [("class", names, arm.test[0]["truth"], np.array([one["predicted"] for one in arm.test]))]


def _diagnostics(results: SweepResults) -> Iterator[Part]:
    yield from metric_grid(results, "Calibration", {"test/ece": "ECE ↓"})
    yield from by_dataset(results, "predicted", lambda arms: worst_labels(arms, _labelled))


def _accuracy(outputs: Arrays) -> np.ndarray | None:
    return 100.0 * (outputs["predicted"] == outputs["truth"]) if "predicted" in outputs else None


REPORTING = Reporting(
    sections={DIAGNOSTICS: _diagnostics},
    per_image={"test/accuracy": _accuracy},
    ignores_seed=lambda configuration: configuration.method in WITHOUT_RANDOMNESS,
    notes=functools.partial(kept_epoch_note, measure="accuracy"),
)
