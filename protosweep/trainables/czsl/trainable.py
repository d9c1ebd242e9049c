"""LGPro and its baselines as trainables: epochs, evaluation, state and prediction."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from protosweep.files import Arrays
from protosweep.numerics.curve import curve_metrics
from protosweep.trainables.czsl import anchors, models, quality
from protosweep.trainables.czsl.batches import Batches
from protosweep.trainables.czsl.evaluation import Candidates, Evaluation, Scorer, both_worlds, closed_world
from protosweep.trainables.czsl.learner import Learner
from protosweep.trainables.czsl.settings import ClusProSettings, LGProSettings, PromptSettings, ZeroShotSettings
from protosweep.trainables.saved import Guesses, Query, Saved
from protosweep.trainables.workspace import Workspace


class LGPro:
    version = "czsl-1"
    select = "val/closed/auc"
    Settings: ClassVar[type[LGProSettings]] = LGProSettings
    Learner: ClassVar[type[Learner]] = Learner
    Model: ClassVar[type[models.Model] | None] = None

    def __init__(self, settings: LGProSettings, seed: int, workspace: Workspace) -> None:
        self.settings, self.seed, self.workspace = settings, seed, workspace
        active = settings.active()
        self.epochs = active.get("epochs", 0)
        # The number of threads changes the order of sums. Heads are too small to gain from more than one.
        torch.set_num_threads(1 if active.get("tuning") == "heads" else workspace.threads)
        if workspace.device == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(settings.deterministic)
            torch.cuda.reset_peak_memory_stats()
        self.dataset = settings.dataset(workspace)
        self.seen = self.dataset.pair_numbers("train")
        torch.manual_seed(settings.stream("init", seed))
        self.model = self.new_model(settings, workspace, self.dataset.attrs, self.dataset.objs)
        if isinstance(self.model, models.FullModel):
            self.model.tower.batch_size = min(settings.batch_size, len(self.dataset.by_split["train"]))
        self.modules = torch.nn.ModuleDict({"model": self.model})
        self.layout: Arrays = {}
        self.bank = None
        if active.get("prototypes"):
            self.layout = anchors.prototype_layout(settings, seed, workspace)
            dim = self.model.get_parameter("heads.up").shape[-1]
            self.modules["bank"] = self.bank = anchors.new_bank(settings, seed, self.layout, dim).to(workspace.device)
        self.outputs: Arrays = {}
        self.step = 0
        self.sums: dict[str, Tensor] = {}
        self.readers: dict[str, Callable[[Sequence[int]], Tensor]] = {}
        if self.epochs:
            self.learner = self.Learner(settings, self.model, self.bank, self.seen)
        torch.manual_seed(settings.stream("order", seed))  # dropout

    @classmethod
    def new_model(
        cls, settings: LGProSettings, workspace: Workspace, attrs: list[str], objs: list[str]
    ) -> models.Model:
        kind = cls.Model or (models.FullModel if settings.tuning == "full" else models.HeadsModel)
        model = kind(settings, settings.encoder(workspace), settings.words(attrs), settings.words(objs))
        return model.to(workspace.device)

    def _reader(self, split: str) -> Callable[[Sequence[int]], Tensor]:
        if split not in self.readers:
            self.readers[split] = self.model.reader(self.dataset.paths(split))
        return self.readers[split]

    def _scorer(self, split: str) -> Scorer:
        return Scorer(self.model, self._reader(split), len(self.dataset.by_split[split]))

    @functools.cached_property
    def batches(self) -> Batches:
        order = self.settings.stream("order", self.seed)
        return Batches(self.model, self._reader("train"), self.dataset.labels("train"), self.seen, order)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        self.model.train()
        for batch in self.batches.epoch(epoch, self.step):
            self.workspace.pause_point()
            for name, term in self.learner.step(batch).items():
                self.sums[name] = self.sums.get(name, 0) + term
            self.step += 1
        metrics = {f"train/{name}": float(total) / self.step for name, total in sorted(self.sums.items())}
        metrics["train/loss"] = sum(metrics.values())
        if not math.isfinite(metrics["train/loss"]):
            raise FloatingPointError(f"the loss is {metrics['train/loss']} in epoch {epoch + 1}")
        if self.bank is not None and self.bank.anchors is not None:
            metrics["train/sal"] = float(self.bank.anchoring_loss())
        self.step, self.sums = 0, {}
        with torch.no_grad():
            leaders = closed_world(self._scorer("val"), Candidates.of(self.dataset, "val"))
        figures = curve_metrics(leaders, self.settings.curve == "exact")
        return metrics | {f"val/closed/{name}": value for name, value in figures.items()}

    @torch.no_grad()
    def evaluate(self, split: str) -> dict[str, float]:
        result = self._validate() if split == "val" else self._test()
        self.outputs = result.outputs
        return {f"{split}/{name}": value for name, value in result.metrics.items()}

    def _validate(self) -> Evaluation:
        scorer, candidates = self._scorer("val"), Candidates.of(self.dataset, "val")
        result = both_worlds(scorer, candidates)
        if self.bank is not None:
            attr, obj = np.divmod(candidates.truth, len(self.dataset.objs))
            labels = torch.from_numpy(np.concatenate([attr, obj + len(self.dataset.attrs)])).to(self.model.device)
            found = quality.prototype_quality(self.bank, torch.cat([scorer.image.attr, scorer.image.obj]), labels)
            found |= {f"k_{name}": float(self.layout[name].mean()) for name in ("budget", "at_limit", "clamped")}
            result.metrics |= {f"prototypes/{name}": value for name, value in found.items()}
            sample = quality.commonest_attribute(self.bank, scorer.image.attr, attr)
            result.outputs |= {f"sample/{name}": value for name, value in sample.items()}
            result.outputs |= {name: self.layout[name] for name in ("budget", "at_limit", "clamped")}
        return result

    def _test(self) -> Evaluation:
        threshold = self._validate().metrics["open/threshold"] if self.settings.feasibility else None
        if self.settings.test_data is None:
            return both_worlds(self._scorer("test"), Candidates.of(self.dataset, "test"), threshold)
        other = self.settings.dataset(self.workspace, "test_data")
        model = self.new_model(self.settings, self.workspace, other.attrs, other.objs)
        model.adopt(self.model.state_dict(), self.model.attrs, self.model.objs)
        scorer = Scorer(model, model.reader(other.paths("test")), len(other.by_split["test"]))
        return both_worlds(scorer, Candidates.of(other, "test"), threshold)

    def about(self) -> dict[str, Any]:
        tested = self.settings.dataset(self.workspace, "test_data" if self.settings.test_data else "data")
        return {"attrs": self.dataset.attrs, "objs": self.dataset.objs, "tested": [tested.attrs, tested.objs]}

    def weights(self) -> dict[str, Tensor]:
        state = self.modules.state_dict()
        return {name: value for name, value in state.items() if name not in ("bank.queue", "bank.pushed")}

    def state_dict(self) -> dict[str, Tensor]:
        state = self.modules.state_dict() | {"step": torch.tensor(self.step), "random/cpu": torch.get_rng_state()}
        if self.workspace.device == "cuda":
            state["random/cuda"] = torch.cuda.get_rng_state()
        for index, moments in self.learner.optimiser.state_dict()["state"].items():
            state |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
        return state | {f"sums/{name}": total for name, total in self.sums.items()}

    def load_state_dict(self, state: Arrays) -> None:
        """Takes a whole checkpoint, or `weights` alone."""
        tensors = {name: torch.tensor(value) for name, value in state.items()}
        self.modules.load_state_dict(tensors, strict=False)
        if "step" not in tensors:
            return
        self.step = int(tensors["step"])
        self.sums = {name: total.to(self.workspace.device) for name, total in _under("sums/", tensors).items()}
        optimiser = self.learner.optimiser
        moments = {index: _under(f"optimiser/{index}/", tensors) for index in range(len(self.learner.parameters))}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": {i: own for i, own in moments.items() if own}})
        torch.set_rng_state(tensors["random/cpu"])
        if "random/cuda" in tensors and self.workspace.device == "cuda":
            torch.cuda.set_rng_state(tensors["random/cuda"])

    @classmethod
    @torch.no_grad()
    def predict(cls, saved: Saved, images: Sequence[Path], query: Query, workspace: Workspace) -> list[Guesses]:
        settings, about = saved.settings, saved.about
        assert isinstance(settings, LGProSettings)
        attrs, objs = (list(dict.fromkeys([*about[kind], *getattr(query, kind)])) for kind in ("attrs", "objs"))
        model = cls.new_model(settings, workspace, attrs, objs)
        weights = {name: torch.tensor(value) for name, value in saved.weights.items()}
        model.adopt(_under("model.", weights), settings.words(about["attrs"]), settings.words(about["objs"]))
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


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


class ClusPro(LGPro):
    Settings = ClusProSettings


class CoOp(LGPro):
    Settings = PromptSettings
    Model = models.CoOpModel


class CSP(LGPro):
    Settings = PromptSettings
    Model = models.CSPModel


class ZeroShot(LGPro):
    Settings = ZeroShotSettings
    Model = models.ZeroShotModel
