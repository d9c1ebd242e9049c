"""What the runner asks of a method that is a class."""

from collections.abc import Mapping
from typing import Any, Protocol

from protosweep.system.files import Arrays
from protosweep.trainables.core.workspace import Workspace


class Trainable(Protocol):
    """State is a flat mapping of arrays or tensors, and comes back as numpy arrays.

    Optional, on the class:
    - `Settings`, a subclass of `core.settings.Settings`, to be given in place of the plain `params`;
    - `Inputs`, a subclass of `core.inputs.Inputs`, which checks and prepares what runs read;
    - `version`, which enters a run's id; `uses_gpu`, to get a GPU where there is one;
    - `metrics` and `headline`, names without their split: those that can be searched, and those of the σ table;
    - `reports`, each the 'module:NAME' of a `reports.reporting.Reporting`;
    - `ignores_seed`, true if every seed gives the same result, so that `seeds: auto` runs it once;
    - `select`, the metric whose highest value picks the epoch (else the last is kept).

    Optional, on the object: `weights()`, the part of the state that evaluation needs; `about()`, JSON kept with
    it; `outputs`, arrays left by `evaluate`.
    """

    epochs: int

    def __init__(self, params: Any, seed: int, workspace: Workspace) -> None: ...

    def train_epoch(self, epoch: int) -> Mapping[str, float]: ...

    def evaluate(self, split: str) -> Mapping[str, float]: ...

    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Arrays) -> None: ...
