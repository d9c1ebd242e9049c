"""The one trainer of classifiers, over the frozen backbone's features."""

import functools
import math
from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from protosweep.errors import InputError
from protosweep.system.files import Arrays, derive_seed
from protosweep.trainables.classification.classifier import Classifier
from protosweep.trainables.classification.settings import ClassifySettings, TrainingSettings
from protosweep.trainables.classification.shots import LabelledInputs
from protosweep.trainables.core import Workspace
from protosweep.trainables.vision.checkpoints import load_training_state, training_state, under
from protosweep.trainables.vision.recipe import Pace


class TrainingInputs(LabelledInputs):
    def check_local(self) -> None:
        super().check_local()
        if self.settings.keep == "best" and not self.images("val")[0]:
            root = self.dataset().root
            raise InputError(
                f"{root} has no val images, and this method needs some to choose the epoch, or 'keep: last'"
            )


class TrainedClassifier(Classifier):
    """A method gives `new_model`, and `losses` if cross-entropy is not all."""

    select: str | None = "val/accuracy"
    Settings: ClassVar[type[ClassifySettings]] = TrainingSettings
    Inputs = TrainingInputs
    inputs: TrainingInputs

    def __init__(self, settings: Any, seed: int, workspace: Workspace, known: dict[str, Any] | None = None) -> None:
        super().__init__(settings, seed, workspace, known)
        self.epochs = settings.epochs
        if settings.keep == "last":
            self.select = None
        torch.manual_seed(derive_seed("init", seed))
        self.model = self.new_model().to(workspace.device)
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimiser = self.new_optimiser(trained)

    def new_optimiser(self, trained: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(trained, self.settings.lr, weight_decay=self.settings.weight_decay)

    @abstractmethod
    def new_model(self) -> nn.Module:
        """A module from unit features [image, dim] to logits [image, class]. `self.words` names the classes."""

    def losses(self, features: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Every term that this returns is added to the loss, and logged under its name."""
        return {"base": cross_entropy(self.model(features), labels)}

    @torch.no_grad()
    def logits(self, features: Tensor) -> Tensor:
        return self.model.eval()(features)

    @functools.cached_property
    def pace(self) -> Pace:
        return Pace(self.settings, self.optimiser, len(self.inputs.drawn(self.seed)[0]))

    @functools.cached_property
    def training_set(self) -> tuple[Tensor, Tensor]:
        return self.inputs.training_set(self.seed)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        features, labels = self.training_set
        generator = torch.Generator().manual_seed(derive_seed("order", self.seed, epoch))
        batches = torch.randperm(len(labels), generator=generator).to(labels.device).split(self.settings.batch_size)
        views = torch.randint(features.shape[1], labels.shape, generator=generator).to(labels.device)
        sums: dict[str, Tensor] = {}
        self.model.train()
        for position, batch in enumerate(batches):
            terms = self.losses(features[batch, views[batch]], labels[batch])
            self.optimiser.zero_grad()
            torch.stack(list(terms.values())).sum().backward()
            with self.pace.step(epoch, position):
                self.optimiser.step()
            sums = {name: sums.get(name, 0) + term.detach() for name, term in terms.items()}
        metrics = {f"train/{name}": float(total) / len(batches) for name, total in sums.items()}
        metrics["train/loss"] = sum(metrics.values())
        if not math.isfinite(metrics["train/loss"]):
            raise FloatingPointError(f"the loss is {metrics['train/loss']} in epoch {epoch + 1}")
        with self.pace.averaged():
            return metrics | self.evaluate("val")

    def _model_state(self) -> dict[str, Tensor]:
        return {f"model.{name}": value for name, value in self.model.state_dict().items()}

    def weights(self) -> dict[str, Tensor]:
        with self.pace.averaged():
            return self._model_state()

    def state_dict(self) -> dict[str, Tensor]:
        return self._model_state() | training_state(self.optimiser, self.workspace.device) | self.pace.state()

    def load_state_dict(self, state: Arrays) -> None:
        """Takes a whole checkpoint, or `weights` alone."""
        tensors = {name: torch.tensor(value) for name, value in state.items()}
        self.model.load_state_dict(under("model.", tensors))
        if "random/cpu" in tensors:
            self.pace.load(tensors)  # first, while the optimiser has the rate that it started with
            load_training_state(self.optimiser, self.workspace.device, tensors)
