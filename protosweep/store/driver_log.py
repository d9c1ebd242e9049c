"""A sweep's last driver: where it ran, for how long, and how it ended."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from protosweep.errors import Interrupted, first_line
from protosweep.system import slurm_jobs
from protosweep.system.background import repeating
from protosweep.system.files import read_json, typed, write_json
from protosweep.system.secrets import hide_in_text

SAVE_EVERY_SECONDS = 30
MAX_SILENCE_SECONDS = 300


@dataclass
class Driver:
    """In a Slurm `job`, `spent` is the time that the sweep has had so far, over all the job's `requeues`."""

    host: str
    started: float
    ended: float | None = None
    how: str = "was killed"  # this stands unless it lives to write something else
    job: str = ""
    requeues: int = 0
    spent: float = 0.0
    saved: float = 0.0
    error: str = ""

    def lives_in_another_job(self) -> bool:
        """For disks that show a lock only to the node that holds it. A job may outlive a driver that was killed."""
        is_heard_of = self.ended is None and time.time() - self.saved < MAX_SILENCE_SECONDS
        return is_heard_of and self.job not in ("", slurm_jobs.own_job()) and slurm_jobs.is_running(self.job)

    @contextmanager
    def noting_how_it_ends(self, folder: Path) -> Iterator[None]:
        """If that is by a stop or an error."""
        try:
            yield
        except (Interrupted, KeyboardInterrupt):
            self.how = "was stopped on request"
            raise
        except Exception as error:
            self.error = hide_in_text(first_line(error))
            self.how = f"ended with an error: {self.error}"
            with suppress(OSError):
                write_json(folder / "driver.json", asdict(self))
            raise


def last_driver(folder: Path) -> Driver | None:
    fields = read_json(folder / "driver.json")
    return typed(Driver, fields) if fields else None


def spent_before_the_requeue(folder: Path) -> float:
    last = last_driver(folder)
    return last.spent if last and last.job == slurm_jobs.own_job() and last.requeues < slurm_jobs.requeues() else 0.0


@contextmanager
def logged_driver(folder: Path, clock_start: float) -> Iterator[Driver]:
    """The caller says `how` it ended, unless that was by an error or a stop.

    The time spent counts from `clock_start`, on the monotonic clock. It is saved as it goes, as a job may be killed.
    """
    driver = Driver(socket.gethostname(), time.time(), job=slurm_jobs.own_job(), requeues=slurm_jobs.requeues())

    def save() -> None:
        driver.spent, driver.saved = time.monotonic() - clock_start, time.time()
        write_json(folder / "driver.json", asdict(driver))

    save()
    try:
        with repeating(save, SAVE_EVERY_SECONDS) if driver.job else nullcontext(), driver.noting_how_it_ends(folder):
            yield driver
    finally:
        driver.ended = time.time()
        with suppress(OSError):
            save()
