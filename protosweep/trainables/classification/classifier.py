"""What every classification method does: evaluate and predict. Methods differ in how they score an image."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from protosweep.errors import InputError
from protosweep.numerics.curve import calibration_error
from protosweep.system.files import Arrays
from protosweep.system.progress import progress
from protosweep.trainables.classification.images import view_features
from protosweep.trainables.classification.inputs import ClassifyInputs
from protosweep.trainables.classification.mistakes import picture_outputs
from protosweep.trainables.classification.settings import ClassifySettings
from protosweep.trainables.core import Workspace
from protosweep.trainables.vision.saved import Guesses, Query, Saved, as_in_training


class Classifier(ABC):
    """A method that learns nothing gives `logits`. One that learns is a `TrainedClassifier`.

    `known` holds all that scoring needs besides the backbone, so a saved model needs no data or text bank.
    """

    version = "classify-1"
    data_kind = "classes"
    uses_gpu = True
    metrics = headline = ("accuracy",)
    reports = ("protosweep.trainables.classification.report:REPORTING",)
    predicts_with: tuple[str, ...] = ("backbone",)
    epochs = 0
    Settings: ClassVar[type[ClassifySettings]] = ClassifySettings
    Inputs: ClassVar[type[ClassifyInputs]] = ClassifyInputs
    gives_logits = True

    def __init__(self, settings: Any, seed: int, workspace: Workspace, known: dict[str, Any] | None = None) -> None:
        self.settings, self.seed, self.workspace = settings, seed, workspace
        self.inputs = self.Inputs(settings, workspace, type(self))
        self.encoder = self.inputs.encoder
        self.scale = self.encoder.logit_scale
        if known is None:
            torch.set_num_threads(workspace.threads)  # the same alone as in a sweep: it changes the order of sums
            words = self.inputs.class_words()
            known = {"classes": list(words), "words": list(words.values()), "lines": self.choose_lines(list(words))}
            known["bit_depth"] = self.inputs.dataset().bit_depth
        self.known = known
        self.words: list[str] = known["words"]
        self.outputs: Arrays = {}

    def choose_lines(self, classes: list[str]) -> Any:
        return self.inputs.texts(self.seed)

    @abstractmethod
    def logits(self, features: Tensor) -> Tensor:
        """Unit features [image, dim] -> [image, class]."""

    def combine_views(self, views: Tensor) -> Tensor:
        """One image's unit features [view, dim] -> [class]."""
        raise NotImplementedError

    def explain(self, feature: Tensor, label: int) -> dict[str, Any]:
        raise InputError("only cgbc has concepts with which to explain a prediction")

    def views_of(self, paths: Sequence[Path]) -> Iterator[Tensor]:
        return view_features(self.settings, self.seed, self.encoder, paths)

    def scores(self, paths: Sequence[Path]) -> Tensor:
        if getattr(self.settings, "views", 1) == 1:
            return self.logits(self.encoder.images(paths)).cpu()
        rows = []
        with progress("Scoring views", len(paths)) as advance:
            for views in self.views_of(paths):
                self.workspace.pause_point()
                rows.append(self.combine_views(views).cpu())
                advance(1)
        return torch.stack(rows)

    def evaluate(self, split: str) -> dict[str, float]:
        paths, truth = self.inputs.images(split)
        if not paths:
            return {}
        scores = self.scores(paths)
        predicted = scores.argmax(1).numpy()
        # Votes are not logits, so the winner's share of them stands for its probability.
        confidence = (scores.softmax(1) if self.gives_logits else scores / scores.sum(1, keepdim=True)).amax(1).numpy()
        self.outputs = {"truth": truth, "predicted": predicted, "confidence": confidence}
        if split == "test":
            self.outputs |= picture_outputs(paths, self.inputs.dataset().names(paths), self.outputs)
        metrics = {f"{split}/accuracy": 100 * float(np.mean(predicted == truth))}
        if self.gives_logits:
            metrics[f"{split}/ece"] = calibration_error(confidence, predicted == truth)
        return metrics

    def about(self) -> dict[str, Any]:
        return self.known

    def state_dict(self) -> dict[str, Any]:
        return {"classes": np.array(len(self.words))}

    def load_state_dict(self, state: Arrays) -> None:  # noqa: B027
        """There is nothing learned to load."""

    @classmethod
    def predict(cls, saved: Saved, images: Sequence[Path], workspace: Workspace, **asked: Any) -> list[Guesses]:
        query, images = Query(**asked), as_in_training(images, saved, workspace)
        if query.attrs or query.objs:
            raise InputError("new attribute and object words are for compositional methods")
        model = cls(saved.settings, saved.seed, workspace, saved.about)
        model.load_state_dict(saved.weights)
        scores, labels = model.scores(images).topk(min(query.top, len(model.words)))
        return [
            [
                {"label": model.words[label], "class": model.known["classes"][label], "score": score}
                | (model.explain(feature, label) if query.explain else {})
                for score, label in zip(own_scores, own_labels, strict=True)
            ]
            for feature, own_scores, own_labels in zip(
                model.encoder.images(images), scores.tolist(), labels.tolist(), strict=True
            )
        ]
