"""What LGPro and ClusPro share: the choice of network, the bank in checkpoints, and its quality."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.numerics.bank import PrototypeBank
from protosweep.system.files import Arrays, derive_seed
from protosweep.trainables.compositional import model as models
from protosweep.trainables.compositional.evaluation import Evaluation
from protosweep.trainables.compositional.inputs import CompositionalInputs
from protosweep.trainables.compositional.lgpro import quality
from protosweep.trainables.compositional.lgpro.learner import PrototypeLearner
from protosweep.trainables.compositional.lgpro.models import FullModel, HeadsModel
from protosweep.trainables.compositional.scorer import Scorer
from protosweep.trainables.compositional.trainer import TrainedMethod

BUDGET_OUTPUTS = ("budget", "at_limit", "clamped")


class PrototypeInputs(CompositionalInputs):
    def caveats(self) -> list[str]:
        found = super().caveats()
        if self.settings.tuning == "heads":
            found.append("heads tuning: both towers frozen")
        return found


class PrototypeMethod(TrainedMethod):
    """A subclass says how many prototypes each primitive has, and where they start."""

    reports = (*TrainedMethod.reports, "protosweep.trainables.compositional.lgpro.report:REPORTING")
    costs_as = ("lgpro", "cluspro")
    Inputs = PrototypeInputs
    Learner: ClassVar[Any] = PrototypeLearner

    @classmethod
    def model_class(cls, settings: Any) -> type[models.Model]:
        if cls.Model is not models.Model:
            return cls.Model
        return FullModel if settings.tuning == "full" else HeadsModel

    def new_layout(self) -> Arrays:
        """`BUDGET_OUTPUTS`, each [primitive], and perhaps anchors [primitive, slot, dim]."""
        none = np.zeros(len(self.dataset.attrs) + len(self.dataset.objs), dtype=bool)
        return {"budget": np.full(len(none), self.settings.k), "at_limit": none, "clamped": none}

    def first_prototypes(self, layout: Arrays) -> Tensor:
        """Random directions, [primitive, slot, dim]."""
        generator = torch.Generator().manual_seed(derive_seed(self.settings.stream("prototypes", self.seed), "noise"))
        shape = len(layout["budget"]), int(layout["budget"].max()), self.model.get_parameter("heads.up").shape[-1]
        return normalize(torch.randn(shape, generator=generator), dim=-1)

    def new_learner(self) -> PrototypeLearner:
        self.bank = None
        if self.settings.prototypes:
            self.layout = layout = self.new_layout()
            anchors = torch.from_numpy(layout["anchors"]) if "anchors" in layout else None
            bank = PrototypeBank(
                self.first_prototypes(layout), torch.from_numpy(layout["budget"]), anchors, self.settings.queue
            )
            self.modules["bank"] = self.bank = bank.to(self.workspace.device)
        return self.Learner(self.settings, self.model, self.bank, self.seen)

    def validate(self, scorer: Scorer) -> Evaluation:
        result = super().validate(scorer)
        if self.bank is None:
            return result
        attr, obj = np.divmod(self.dataset.labels("val"), len(self.dataset.objs))
        labels = torch.from_numpy(np.concatenate([attr, obj + len(self.dataset.attrs)])).to(self.model.device)
        found = quality.prototype_quality(self.bank, torch.cat([scorer.image.attr, scorer.image.obj]), labels)
        found |= {f"k_{name}": float(self.layout[name].mean()) for name in BUDGET_OUTPUTS}
        result.metrics |= {f"prototypes/{name}": value for name, value in found.items()}
        sample = quality.commonest_attribute(self.bank, scorer.image.attr, attr)
        result.outputs |= {f"sample/{name}": value for name, value in sample.items()}
        result.outputs |= {name: self.layout[name] for name in BUDGET_OUTPUTS}
        return result

    def weights(self) -> dict[str, Tensor]:
        return {name: value for name, value in super().weights().items() if name not in ("bank.queue", "bank.pushed")}
