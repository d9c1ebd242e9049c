"""What every compositional method does: build its model, evaluate it, and predict with it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from protosweep.system.files import Arrays
from protosweep.trainables.compositional import model as models
from protosweep.trainables.compositional.evaluation import Candidates, Evaluation, both_worlds
from protosweep.trainables.compositional.inputs import CompositionalInputs
from protosweep.trainables.compositional.model import Reader
from protosweep.trainables.compositional.scorer import Scorer
from protosweep.trainables.compositional.settings import CompositionalSettings
from protosweep.trainables.core import Workspace
from protosweep.trainables.vision.checkpoints import under
from protosweep.trainables.vision.inputs import encoder_in
from protosweep.trainables.vision.saved import Guesses, Query, Saved, as_in_training


class CompositionalMethod:
    """A method that learns nothing. One that learns is a `TrainedMethod`."""

    version = "czsl-1"
    data_kind = "compositional"
    uses_gpu = True
    metrics = tuple(f"{world}/{name}" for world in ("closed", "open") for name in ("auc", "hm", "seen", "unseen"))
    headline = ("closed/auc", "open/auc")
    reports: tuple[str, ...] = ("protosweep.trainables.compositional.report:REPORTING",)
    predicts_with = ("backbone",)
    epochs = 0
    Settings: ClassVar[type[CompositionalSettings]] = CompositionalSettings
    Inputs: ClassVar[type[CompositionalInputs]] = CompositionalInputs
    Model: ClassVar[type[models.Model]] = models.Model

    def __init__(self, settings: Any, seed: int, workspace: Workspace) -> None:
        self.settings, self.seed, self.workspace = settings, seed, workspace
        self.inputs = self.Inputs(settings, workspace, type(self))
        torch.set_num_threads(1 if self.model_class(settings).single_threaded else workspace.threads)
        if workspace.device == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(getattr(settings, "deterministic", False))
            torch.cuda.reset_peak_memory_stats()
        self.dataset = self.inputs.dataset()
        self.model = self.new_model(settings, workspace, self.dataset.attrs, self.dataset.objs)
        self.modules = torch.nn.ModuleDict({"model": self.model})
        self.outputs: Arrays = {}
        self._readers: dict[str, Reader] = {}

    @classmethod
    def model_class(cls, settings: Any) -> type[models.Model]:
        return cls.Model

    @classmethod
    def new_model(cls, settings: Any, workspace: Workspace, attrs: list[str], objs: list[str]) -> models.Model:
        encoder = encoder_in(workspace, settings.backbone, settings.precision)
        model = cls.model_class(settings)(settings, encoder, settings.words(attrs), settings.words(objs))
        return model.to(workspace.device)

    def reader(self, split: str) -> Reader:
        if split not in self._readers:
            self._readers[split] = self.model.reader(self.dataset.paths(split))
        return self._readers[split]

    def scorer(self, split: str) -> Scorer:
        return Scorer(self.model, self.reader(split), len(self.dataset.by_split[split]))

    def final_scorer(self, model: models.Model, read: Reader, images: int) -> Scorer:
        """For the figures that a run reports. Those of each epoch, and predictions, come from a plain one."""
        return Scorer(model, read, images)

    def _final_scorer_of(self, split: str) -> Scorer:
        return self.final_scorer(self.model, self.reader(split), len(self.dataset.by_split[split]))

    @torch.no_grad()
    def evaluate(self, split: str) -> dict[str, float]:
        result = self.validate(self._final_scorer_of("val")) if split == "val" else self._test()
        self.outputs = result.outputs
        return {f"{split}/{name}": value for name, value in result.metrics.items()}

    def validate(self, scorer: Scorer) -> Evaluation:
        return both_worlds(scorer, Candidates.of(self.dataset, "val"))

    def _test(self) -> Evaluation:
        if self.settings.test_data is None:
            return both_worlds(self._final_scorer_of("test"), Candidates.of(self.dataset, "test"))
        other = self.inputs.dataset("test_data")
        model = self.new_model(self.settings, self.workspace, other.attrs, other.objs)
        model.adopt(self.model.state_dict(), self.model.attrs, self.model.objs)
        scorer = self.final_scorer(model, model.reader(other.paths("test")), len(other.by_split["test"]))
        return both_worlds(scorer, Candidates.of(other, "test"))

    def about(self) -> dict[str, Any]:
        tested = self.inputs.dataset("test_data" if self.settings.test_data else "data")
        words = {"attrs": self.dataset.attrs, "objs": self.dataset.objs, "tested": [tested.attrs, tested.objs]}
        return words | {"bit_depth": self.dataset.bit_depth}

    def weights(self) -> dict[str, Tensor]:
        return self.modules.state_dict()

    def state_dict(self) -> dict[str, Tensor]:
        return self.modules.state_dict()

    def load_state_dict(self, state: Arrays) -> None:
        self.modules.load_state_dict({name: torch.tensor(value) for name, value in state.items()}, strict=False)

    @classmethod
    @torch.no_grad()
    def predict(cls, saved: Saved, images: Sequence[Path], workspace: Workspace, **asked: Any) -> list[Guesses]:
        query, images = Query(**asked), as_in_training(images, saved, workspace)
        settings, about = saved.settings, saved.about
        assert isinstance(settings, CompositionalSettings)
        attrs, objs = (list(dict.fromkeys([*about[kind], *getattr(query, kind)])) for kind in ("attrs", "objs"))
        model = cls.new_model(settings, workspace, attrs, objs)
        weights = {name: torch.tensor(value) for name, value in saved.weights.items()}
        model.adopt(under("model.", weights), settings.words(about["attrs"]), settings.words(about["objs"]))
        scorer = Scorer(model, model.reader(images), len(images))
        scores, pairs = torch.empty(len(images), 0), torch.empty(len(images), 0, dtype=torch.long)
        for block, block_scores in scorer.blocks(np.arange(len(attrs) * len(objs))):
            scores = torch.cat([scores, block_scores.cpu()], 1)
            pairs = torch.cat([pairs, torch.from_numpy(block).expand(len(images), -1)], 1)
            scores, kept = scores.topk(min(query.top, scores.shape[1]))
            pairs = pairs.gather(1, kept)
        named = [[(attrs[pair // len(objs)], objs[pair % len(objs)]) for pair in row] for row in pairs.tolist()]
        return [
            [{"label": f"{a} {o}", "attr": a, "obj": o, "score": score} for (a, o), score in zip(row, own, strict=True)]
            for row, own in zip(named, scores.tolist(), strict=True)
        ]
