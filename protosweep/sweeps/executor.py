"""What does a sweep's work: Tune in the product, or this process for one run and in most tests."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from protosweep.errors import Interrupted
from protosweep.runs import runner
from protosweep.sweeps.plan import Plan, Stage
from protosweep.sweeps.schedule import Schedule


@dataclass(frozen=True)
class Stop:
    """The two reasons to stop at the next checkpoint. `deadline` is on the monotonic clock."""

    interrupted: Callable[[], bool]
    deadline: float | None = None

    def out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline

    def wanted(self) -> bool:
        return self.out_of_time() or self.interrupted()


class Executor(Protocol):
    def check_resources(self) -> None:
        """Refuse a request that cannot be met."""

    def prepare(self, stages: Sequence[Stage], with_caches: bool = True) -> None:
        """Generate the inputs that these stages lack, which enter run ids. Then fill the caches that runs share."""

    def run(self, schedule: Schedule, stop: Stop) -> None:
        """Do the schedule's runs, and tell it of each that ends, until it has no more or a stop is wanted."""

    def close(self) -> None: ...


class InProcessExecutor:
    """One thing at a time, with no Ray."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def check_resources(self) -> None:
        """It takes what this process has."""

    def prepare(self, stages: Sequence[Stage], with_caches: bool = True) -> None:
        workspace = self.plan.workspace
        for job in self.plan.text_jobs(stages):
            job.fill_here(workspace.store, self.plan.spec.describe, has_gpu=workspace.device == "cuda")
        for stage in stages if with_caches else ():
            runner.warm(stage.arm.inputs, stage.seed, stage.test)

    def run(self, schedule: Schedule, stop: Stop) -> None:
        workspace = self.plan.workspace
        before, workspace.stop_requested = workspace.stop_requested, stop.wanted
        try:
            while not stop.wanted() and (assignment := schedule.next()):
                runner.run(assignment.job, workspace)
                schedule.ended(assignment)
        except Interrupted:
            pass  # the run has taken its checkpoint
        finally:
            workspace.stop_requested = before

    def close(self) -> None:
        """It holds nothing."""
