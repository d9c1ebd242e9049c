"""The one trainer of compositional methods: epochs, validation and checkpoints."""

import functools
import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from protosweep.backbones.adapters import AdaptedTower
from protosweep.numerics.curve import curve_metrics
from protosweep.system.files import Arrays
from protosweep.trainables.compositional import learner
from protosweep.trainables.compositional.batches import Batches
from protosweep.trainables.compositional.evaluation import Candidates, closed_world
from protosweep.trainables.compositional.method import CompositionalMethod
from protosweep.trainables.compositional.settings import CompositionalSettings, TrainingSettings
from protosweep.trainables.compositional.tuned_settings import TunedSettings
from protosweep.trainables.core import Workspace
from protosweep.trainables.vision.checkpoints import load_training_state, training_state, under
from protosweep.trainables.vision.recipe import Pace


class TrainedMethod(CompositionalMethod):
    """A method gives its `Settings` and its `Model`, and a `Learner` if it has losses or updates of its own."""

    select: str | None = "val/closed/auc"
    Settings: ClassVar[type[CompositionalSettings]] = TrainingSettings
    Learner: ClassVar[type[learner.Learner]] = learner.Learner

    def __init__(self, settings: Any, seed: int, workspace: Workspace) -> None:
        torch.manual_seed(settings.stream("init", seed))
        super().__init__(settings, seed, workspace)
        self.epochs = settings.epochs
        self.seen = self.dataset.pair_numbers("train")
        for tower in self.model.modules():
            if isinstance(tower, AdaptedTower):
                tower.batch_size = min(settings.batch_size, len(self.dataset.by_split["train"]))
        self.learner = self.new_learner()
        self.pace = Pace(settings, self.learner.optimiser, len(self.dataset.by_split["train"]))
        if self.pace.recipe.keep == "last":
            self.select = None
        elif isinstance(settings, TunedSettings):
            self.select = f"val/closed/{settings.keep_by}"
        self.step = 0
        self.sums: dict[str, Tensor] = {}
        torch.manual_seed(settings.stream("order", seed))  # dropout

    def new_learner(self) -> learner.Learner:
        """State of its own that a checkpoint must hold goes into `self.modules`."""
        return self.Learner(self.settings, self.model, self.seen)

    @functools.cached_property
    def batches(self) -> Batches:
        order = self.settings.stream("order", self.seed)
        return Batches(self.model, self.reader("train"), self.dataset.labels("train"), self.seen, order)

    def has_training_mode(self, epoch: int) -> bool:
        return True

    def train_epoch(self, epoch: int) -> dict[str, float]:
        self.model.train(self.has_training_mode(epoch))
        count = math.ceil(len(self.dataset.by_split["train"]) / self.settings.batch_size)
        for batch in self.workspace.steps(self.batches.epoch(epoch, self.step), epoch, count, self.step):
            with self.pace.step(epoch, self.step):
                terms = self.learner.step(batch)
            for name, term in terms.items():
                self.sums[name] = self.sums.get(name, 0) + term
            self.step += 1
        metrics = {f"train/{name}": float(total) / self.step for name, total in sorted(self.sums.items())}
        metrics["train/loss"] = sum(metrics.values())
        if not math.isfinite(metrics["train/loss"]):
            raise FloatingPointError(f"the loss is {metrics['train/loss']} in epoch {epoch + 1}")
        metrics |= {f"train/{name}": value for name, value in self.learner.epoch_metrics().items()}
        self.step, self.sums = 0, {}
        with torch.no_grad(), self.pace.averaged():
            closed = closed_world(self.scorer("val"), Candidates.of(self.dataset, "val"))
        figures = curve_metrics(closed.leaders, self.settings.curve == "exact")
        if self.select == "val/closed/likelihood":
            figures["likelihood"] = float(closed.likelihood)
        return metrics | {f"val/closed/{name}": value for name, value in figures.items()}

    def weights(self) -> dict[str, Tensor]:
        with self.pace.averaged():
            return super().weights()

    def state_dict(self) -> dict[str, Tensor]:
        state = self.modules.state_dict() | training_state(self.learner.optimiser, self.workspace.device)
        state |= self.pace.state()
        return state | {"step": torch.tensor(self.step)} | {f"sums/{name}": total for name, total in self.sums.items()}

    def load_state_dict(self, state: Arrays) -> None:
        """Takes a whole checkpoint, or `weights` alone."""
        super().load_state_dict(state)
        if "step" not in state:
            return
        tensors = {name: torch.tensor(value) for name, value in state.items()}
        self.step = int(tensors["step"])
        self.pace.load(tensors)
        self.sums = {name: total.to(self.workspace.device) for name, total in under("sums/", tensors).items()}
        load_training_state(self.learner.optimiser, self.workspace.device, tensors)
