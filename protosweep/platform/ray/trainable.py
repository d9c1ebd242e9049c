"""What a Tune worker runs. It imports little, as every worker pays for that."""

import functools
import gc
import json
import os
import signal
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

from ray import tune

from protosweep.errors import Interrupted
from protosweep.runs.job import Job
from protosweep.runs.runner import run_epochs
from protosweep.runs.signals import stop_on_signals
from protosweep.store import Store
from protosweep.system.devices import cap_gpu_memory, hide_gpus
from protosweep.system.files import exists_now
from protosweep.trainables.core import Workspace

REPORT_EVERY_SECONDS = 5.0


class RunTrainable(tune.Trainable):
    """Its checkpoints are the store's, so a trial that Tune starts again resumes where it died."""

    epochs: Generator[None, None, None] | None = None

    def setup(self, config: dict[str, Any]) -> None:
        site = json.loads(config["site"])
        if not Path(site["stop_file"]).parent.is_dir():
            raise FileNotFoundError(f"this node cannot see the home {site['home']}")
        # Ray blocks it, and a script would inherit that: it could not interrupt a helper that it has started.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        cap_gpu_memory(site["gpu"])
        if not site["gpu"]:
            hide_gpus()
        self.stop_requested = functools.partial(exists_now, Path(site["stop_file"]))
        self.workspace = Workspace(Store(site["home"]), site["gpu"] > 0, site["threads"], holds_gpu=site["gpu"] > 0)
        self.workspace.stop_requested, self.workspace.echo = self.stop_requested, False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.job = Job.from_json(new_config["job"])
        self.epochs = run_epochs(self.job, self.workspace)
        return True

    def step(self) -> dict[str, Any]:
        assert self.epochs is not None
        until = time.monotonic() + REPORT_EVERY_SECONDS
        try:
            with stop_on_signals(self.workspace, signal.SIGTERM):
                for _ in self.epochs:
                    if time.monotonic() > until:
                        return {"done": False}
        except Interrupted:
            self.cleanup()
            if not self.stop_requested():
                os._exit(128 + signal.SIGTERM)  # the checkpoint is taken: die as asked, and Tune moves the trial
        self._free_memory()
        return {"done": True}

    def _free_memory(self) -> None:
        """A model and its trainer often refer to each other, and Python would keep them for many runs."""
        gc.collect()
        if not gc.get_freeze_count():
            gc.freeze()  # what is left is libraries, which later collections need not walk again

    def cleanup(self) -> None:
        if self.epochs is not None:
            self.epochs.close()

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Tune keeps none."""

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Tune keeps none."""
