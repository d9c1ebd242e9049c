"""Keep MLflow up to date from a thread, so that training never waits for it or fails with it."""

import threading

from protosweep.errors import first_line
from protosweep.platform.mlflow.mirror import Mirror
from protosweep.platform.mlflow.places import without_secrets
from protosweep.store.sweep_record import Configuration, SweepRecord
from protosweep.system.progress import say

RETRY_SECONDS = 3.0
BATCH = 50


class BackgroundMirror:
    """Mirrors the configurations that have changed, and all of them when it is closed."""

    def __init__(self, sweep: SweepRecord) -> None:
        self.sweep = sweep
        self.mirror: Mirror | None = None
        self.stale: dict[str, Configuration] = {}
        self.warned = self.is_behind = False
        self.closing = threading.Event()
        self.thread = threading.Thread(target=self._follow, daemon=True)

    def start(self) -> None:
        self.thread.start()

    def changed(self, configuration: Configuration) -> None:
        self.stale[configuration.key] = configuration

    def _follow(self) -> None:
        while not self.closing.wait(RETRY_SECONDS if self.warned else 1.0):
            batch = [self.stale.pop(key) for key in list(self.stale)[:BATCH]]
            if batch and not self._attempt(batch):
                for configuration in batch:
                    self.stale.setdefault(configuration.key, configuration)

    def _attempt(self, configurations: list[Configuration] | None) -> bool:
        try:
            self.mirror = self.mirror or Mirror(self.sweep)
            if configurations is None:
                self.mirror.sync_all(live=False)
            else:
                self.mirror.sync(configurations, live=True)
        except Exception as error:  # of MLflow, its database or the network
            self.mirror = None  # what it remembers may now be wrong
            if not self.warned or configurations is None:
                advice = (
                    "'protosweep sync' catches it up"
                    if configurations is None
                    else "the sweep goes on, and it will catch up"
                )
                say(f"MLflow is behind ({without_secrets(first_line(error))[:160]}): {advice}")
            self.warned = True
            return False
        self.warned = False
        return True

    def close(self) -> None:
        self.closing.set()
        if self.thread.is_alive():
            self.thread.join()
        self.is_behind = not self._attempt(None)
