"""Keep MLflow up to date from another process, so that training never waits for it or fails with it.

MLflow's client takes seconds to import, and as long over each run as the driver's own loop does.
"""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from protosweep.store import Configuration, SweepRecord
from protosweep.store.home import JOB_COPY
from protosweep.system.environment import python_path
from protosweep.system.progress import say

FINISH = "finish"


class MirrorProcess:
    """Tells `follower.py` the key of each configuration that changes, and at last to finish."""

    def __init__(self, sweep: SweepRecord) -> None:
        module = "protosweep.platform.mlflow.follower"
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(sweep.store.home), sweep.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            cwd=sweep.store.home if JOB_COPY in Path.cwd().parts else None,  # Ray deletes a job's copy when it ends
            env=os.environ | {"PYTHONPATH": python_path()},
            start_new_session=True,  # Ctrl-C is for the driver, which then lets it finish
        )

    def start(self) -> None:
        """It has started already, so that its imports overlap with Ray's start."""

    def changed(self, configuration: Configuration) -> None:
        self._tell(configuration.key)

    def _tell(self, line: str) -> None:
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):
            self.process.stdin.write(f"{line}\n".encode())

    def close(self) -> None:
        with self.process:
            self._tell(FINISH)
        if self.process.returncode:
            say("MLflow is behind, as the process that writes to it died: 'protosweep sync' catches it up")
