"""A linear probe: logistic regression on the frozen features of the training images."""

import functools
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from protosweep.system.files import Arrays
from protosweep.trainables.classification.classifier import Classifier
from protosweep.trainables.classification.settings import LabelledSettings
from protosweep.trainables.classification.shots import LabelledInputs

NEVER = -1e4  # the logit of a class that has no training image
MAX_ITERATIONS = 1000


class LinearProbeSettings(LabelledSettings):
    c: float = Field(100.0, gt=0, description="scikit-learn's C: the inverse of the L2 penalty.")


class LinearProbe(Classifier):
    Settings = LinearProbeSettings
    Inputs = LabelledInputs
    inputs: LabelledInputs

    @functools.cached_property
    def fitted(self) -> dict[str, Tensor]:
        from sklearn.linear_model import LogisticRegression

        features, labels = (part.cpu() for part in self.inputs.training_set(self.seed))
        probe = LogisticRegression(C=self.settings.c, max_iter=MAX_ITERATIONS)
        probe.fit(features.flatten(0, 1).double().numpy(), labels.repeat_interleave(features.shape[1]).numpy())
        weight, bias = np.zeros((len(self.words), features.shape[2])), np.full(len(self.words), NEVER)
        bias[probe.classes_] = 0
        # With two classes, scikit-learn gives only the second's logit, against 0 for the first.
        given = probe.classes_[-len(probe.coef_) :]
        weight[given], bias[given] = probe.coef_, probe.intercept_
        return {"weight": torch.from_numpy(weight).float(), "bias": torch.from_numpy(bias).float()}

    def logits(self, features: Tensor) -> Tensor:
        return features @ self.fitted["weight"].to(features.device).T + self.fitted["bias"].to(features.device)

    def state_dict(self) -> dict[str, Any]:
        return self.fitted

    def load_state_dict(self, state: Arrays) -> None:
        self.fitted = {name: torch.tensor(value) for name, value in state.items()}
