"""What a method may use besides its settings: the store, the device, and data that is read once."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from protosweep.errors import Interrupted
from protosweep.store import Store

if TYPE_CHECKING:
    from protosweep.data.check import Findings
    from protosweep.data.dataset import Dataset
    from protosweep.trainables.encoder import Encoder


class Workspace:
    def __init__(self, store: Store, gpu: bool = True, threads: int = 1, download: bool = True) -> None:
        self.store, self.gpu, self.threads, self.download = store, gpu, threads, download
        self.stop_requested: Callable[[], bool] = lambda: False
        self.data: dict[str, tuple[Dataset, Findings]] = {}
        self._encoders: dict[str, Encoder] = {}

    @functools.cached_property
    def device(self) -> str:
        import torch

        return "cuda" if self.gpu and torch.cuda.is_available() else "cpu"

    def pause_point(self) -> None:
        """Call between steps. On a request to stop, the runner takes a checkpoint and ends the run."""
        if self.stop_requested():
            raise Interrupted

    def checked(self, root: str) -> "tuple[Dataset, Findings]":
        from protosweep.data.check import checked

        if root not in self.data:
            self.data[root] = checked(Path(root), self.store)
        return self.data[root]

    def dataset(self, root: str) -> "Dataset":
        return self.checked(root)[0]

    def encoder(self, backbone: str) -> "Encoder":
        from protosweep.trainables.encoder import Encoder

        if backbone not in self._encoders:
            self._encoders[backbone] = Encoder(backbone, self.store, self.device, self.download)
        return self._encoders[backbone]
