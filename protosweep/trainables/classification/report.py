"""What every classification method adds to the report."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from protosweep.reports import figures
from protosweep.reports.document import Download, Figure, Gallery, Part, Term, csv_text
from protosweep.reports.reporting import Reporting
from protosweep.reports.results import SweepResults
from protosweep.statistics.example_table import sample_in_order, sample_of
from protosweep.statistics.examples import PERCENT, Spread
from protosweep.store import Configuration
from protosweep.system.files import Arrays
from protosweep.trainables.classification.mistakes import image_names, thumbnails
from protosweep.trainables.vision import diagnostics
from protosweep.trainables.vision.diagnostics import DIAGNOSTICS, ECE, Labelled, Stored, metric_grid

RANDOM_ONLY_IN_SHOTS = ("linear-probe", "tip-adapter")
ARMS_SHOWN = 6
CLASSES_SHOWN = 16


def _class_names(arm: Stored) -> list[str]:
    named = zip(arm.about["classes"], arm.about["words"], strict=True)
    return [word if key.replace("_", " ") == word else f"{word} ({key})" for key, word in named]


def _labelled(arm: Stored) -> list[Labelled]:
    return [("class", _class_names(arm), arm.test[0]["truth"], np.array([one["predicted"] for one in arm.test]))]


def confusion(arm: Stored) -> tuple[list[str], np.ndarray]:
    """Classes, and the share of each one's images that went to each, over all seeds. Of many, the most confused."""
    names = arm.about["words"]
    counts = np.zeros((len(names), len(names)))
    for outputs in arm.test:
        np.add.at(counts, (outputs["truth"], outputs["predicted"]), 1)
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    wrong = shares - np.diag(shares.diagonal())
    shown = np.sort(np.argsort(-wrong.sum(0) - wrong.sum(1), kind="stable")[:CLASSES_SHOWN])
    return [names[index] for index in shown], shares[np.ix_(shown, shown)]


def _confusion_figures(arms: list[Stored]) -> Iterator[Figure]:
    for index, arm in enumerate(arms[:ARMS_SHOWN]):
        names, shares = confusion(arm)
        caption = f"Confusion matrix of {arm.label}: where each class's test images went, in percent, over all seeds."
        if len(names) < len(arm.about["words"]):
            caption += f" These are the {len(names)} most confused of {len(arm.about['words'])} classes."
        paint = functools.partial(figures.confusion_matrix, names=names, shares=shares)
        yield figures.draw(f"confusion-{index}", caption, paint, 4.4)


def _pictures(arms: list[Stored]) -> Iterator[Gallery | Download]:
    for arm in arms[:ARMS_SHOWN]:
        outputs, words, pictures = arm.test[0], arm.about["words"], []
        names = image_names(outputs)
        for position, jpeg in thumbnails(outputs):
            truth, predicted = (words[outputs[key][position]] for key in ("truth", "predicted"))
            pictures.append(
                (jpeg, f"{truth}, taken for {predicted} ({outputs['confidence'][position]:.0%}): {names[position]}")
            )
        if pictures:
            yield Gallery(f"The {len(pictures)} most confident mistakes of {arm.label}, seed {arm.seeds[0]}", pictures)
    yield Download("predictions.csv", "each run's prediction for each test image.", csv_text(_predictions(arms)))


def _predictions(arms: list[Stored]) -> Iterator[list[object]]:
    yield ["arm", "seed", "image", "truth", "predicted", "confidence"]
    for arm in arms:
        classes = arm.about["classes"]
        for seed, outputs in zip(arm.seeds, arm.test, strict=True):
            if "images" in outputs:
                columns = (outputs[key].tolist() for key in ("truth", "predicted", "confidence"))
                for name, truth, predicted, confidence in zip(image_names(outputs), *columns, strict=True):
                    yield [arm.label, seed, name, classes[truth], classes[predicted], round(confidence, 4)]


def _diagnostics(results: SweepResults) -> Iterator[Part]:
    yield from metric_grid(results, "Calibration", {"test/ece": "ECE ↓"})
    yield from diagnostics.for_each_dataset(
        results, "predicted", lambda arms: [*diagnostics.worst_labels(arms, _labelled), *_confusion_figures(arms)]
    )
    yield from diagnostics.for_each_dataset(results, "images", _pictures)


def _ignores_seed(configuration: Configuration) -> bool:
    return configuration.method in RANDOM_ONLY_IN_SHOTS and not configuration.params.get("shots")


def _examples(outputs: Arrays, _params: Mapping[str, Any]) -> dict[str, Spread]:
    """An image's id is its path in the data set. Outputs without paths are matched by their order."""
    if len(outputs.get("predicted", ())) < 2:
        return {}
    scores = PERCENT * (outputs["predicted"] == outputs["truth"])
    if "images" not in outputs:
        return {"test/accuracy": Spread.of_scores(sample_in_order(outputs["truth"]), scores)}
    names = image_names(outputs)
    order = sorted(range(len(names)), key=names.__getitem__)
    return {"test/accuracy": Spread.of_scores(sample_of([names[place] for place in order]), scores[order])}


REPORTING = Reporting(
    sections={DIAGNOSTICS: _diagnostics},
    examples=_examples,
    ignores_seed=_ignores_seed,
    notes=functools.partial(diagnostics.kept_epoch_note, measure="accuracy"),
    terms=[ECE, Term("shots", r"\bshots\b", "The labelled training images that a method gets of each class.")],
)
