"""What a method may use besides its settings: the store, the device, and data that is read once."""

import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from protosweep.errors import Interrupted
from protosweep.store import Store
from protosweep.system.devices import device_for_held_gpu
from protosweep.system.progress import progress

T = TypeVar("T")


class Workspace:
    """`gpu` allows a GPU where there is one. `holds_gpu` says that Ray has set one aside, so it must work.

    With `echo`, someone is watching: a run's output is shown, besides going to its log. With `shows_epochs`, a
    user's function or class prints each epoch's figures, as a built-in method does.
    """

    def __init__(
        self, store: Store, gpu: bool = True, threads: int = 1, download: bool = True, holds_gpu: bool = False
    ) -> None:
        self.store, self.gpu, self.threads, self.download = store, gpu, threads, download
        self.holds_gpu, self.echo, self.shows_epochs = holds_gpu, True, False
        self.stop_requested: Callable[[], bool] = lambda: False
        self.notes: list[str] = []  # on what was loaded, for the user
        self._loaded: dict[Hashable, Any] = {}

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

    def steps(self, batches: Iterable[T], epoch: int, count: int, done: int = 0) -> Iterator[T]:
        """An epoch's `count` batches, after those that are `done`, with a pause point before each and with progress."""
        with progress(f"Epoch {epoch + 1}, step", count, done) as advance:
            for batch in batches:
                self.pause_point()
                yield batch
                advance(1)

    def on_the_cpu(self) -> "Workspace":
        """It starts with what this one has loaded."""
        other = Workspace(self.store, gpu=False)
        other._loaded, other.stop_requested = dict(self._loaded), self.stop_requested
        return other

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What is slow to load, such as a data set, and that later runs in this process use again."""
        if key not in self._loaded:
            self._loaded[key] = make()
        return self._loaded[key]
