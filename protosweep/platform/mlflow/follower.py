"""The process of `background.py`. It reads what has changed from the home, as any other reader would."""

import gc
import os
import signal
import sys
import threading
from typing import TYPE_CHECKING

from protosweep.errors import first_line
from protosweep.platform.mlflow.background import FINISH
from protosweep.platform.mlflow.places import without_secrets
from protosweep.store import Store, SweepRecord
from protosweep.system.progress import say

if TYPE_CHECKING:
    from protosweep.platform.mlflow.mirror import Mirror

RETRY_SECONDS = 3.0
BATCH = 50


class Follower:
    """Mirrors the configurations that have changed, and all of them at the end."""

    def __init__(self, sweep: SweepRecord) -> None:
        self.sweep = sweep
        self.mirror: Mirror | None = None
        self.stale: dict[str, None] = {}  # keys, in their order
        self.is_behind = False
        self.finishing = threading.Event()

    def listen(self) -> None:
        for line in sys.stdin:
            if line.strip() == FINISH:
                self.finishing.set()
                return
            self.stale[line.strip()] = None
        os._exit(1)  # the driver was killed, and the next one must be the only writer

    def follow(self) -> None:
        self._attempt([])
        while not self.finishing.wait(RETRY_SECONDS if self.is_behind else 0 if self.stale else 0.5):
            batch = list(self.stale)[:BATCH]
            for key in batch:
                del self.stale[key]
            if batch and not self._attempt(batch):
                self.stale.update(dict.fromkeys(batch))
        self._attempt(None)

    def _attempt(self, keys: list[str] | None) -> bool:
        try:
            from protosweep.platform.mlflow.mirror import Mirror

            self.mirror = self.mirror or Mirror(self.sweep)
            if keys is None:
                self.sweep.read()
                self.mirror.sync_all(live=False)
            else:
                self.mirror.sync(list(filter(None, map(self.sweep.read_configuration, keys))), live=True)
        except Exception as error:  # of MLflow, its database or the network
            self.mirror = None  # what it remembers may now be wrong
            if keys is None or not self.is_behind:
                advice = (
                    "'protosweep sync' catches it up" if keys is None else "the sweep goes on, and it will catch up"
                )
                say(f"MLflow is behind ({without_secrets(first_line(error))[:160]}): {advice}")
            self.is_behind = True
            return False
        self.is_behind = False
        return True


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it to every process of a job
    gc.set_threshold(50_000)  # importing MLflow makes many objects, and no garbage
    follower = Follower(SweepRecord(Store(sys.argv[1]), sys.argv[2]))
    threading.Thread(target=follower.listen, daemon=True).start()
    follower.follow()
    os._exit(0)  # the driver is waiting, and MLflow takes a second to unload
