"""What a method may use besides its settings: the store, the device, and data that is read once."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from protosweep.errors import Interrupted
from protosweep.store import Store
from protosweep.system.devices import Precision, device_for_held_gpu

if TYPE_CHECKING:
    from protosweep.backbones.encoder import Encoder
    from protosweep.data.check import Findings
    from protosweep.data.dataset import Dataset


class Workspace:
    """`gpu` allows a GPU where there is one. `holds_gpu` says that Ray has set one aside, so it must work.

    With `echo`, someone is watching: a run's output is shown, besides going to its log.
    """

    def __init__(
        self, store: Store, gpu: bool = True, threads: int = 1, download: bool = True, holds_gpu: bool = False
    ) -> None:
        self.store, self.gpu, self.threads, self.download = store, gpu, threads, download
        self.holds_gpu, self.echo = holds_gpu, True
        self.stop_requested: Callable[[], bool] = lambda: False
        self.data: dict[str, tuple[Dataset, Findings]] = {}
        self._encoders: dict[tuple[str, Precision], Encoder] = {}

    @functools.cached_property
    def device(self) -> str:
        import torch

        if self.holds_gpu:
            return device_for_held_gpu()
        return "cuda" if self.gpu and torch.cuda.is_available() else "cpu"

    def check_held_gpu(self) -> None:
        """Fail if a method computes with torch, and torch cannot use the GPU that the method holds."""
        other_framework = "jax" in sys.modules or "tensorflow" in sys.modules
        if self.holds_gpu and "torch" in sys.modules and not other_framework:
            _ = self.device

    def pause_point(self) -> None:
        """Call between steps. On a request to stop, the runner takes a checkpoint and ends the run."""
        if self.stop_requested():
            raise Interrupted

    def checked(self, root: str, class_level: int | None = None) -> "tuple[Dataset, Findings]":
        from protosweep.data.check import checked

        key = f"{root} at level {class_level}" if class_level else root
        if key not in self.data:
            self.data[key] = checked(Path(root), self.store, class_level)
        return self.data[key]

    def dataset(self, root: str) -> "Dataset":
        return self.checked(root)[0]

    def encoder(self, backbone: str, precision: Precision = "fp32") -> "Encoder":
        from protosweep.backbones.encoder import Encoder

        if (backbone, precision) not in self._encoders:
            encoder = Encoder(backbone, self.store, self.device, self.download, precision)
            encoder.pause_point = self.pause_point
            self._encoders[backbone, precision] = encoder
        return self._encoders[backbone, precision]
