"""Which caches that follow the seed are filled. A run is held back until its own is, so that no trial waits for one."""

from collections.abc import Callable, Sequence

from protosweep.sweeps.phases import Assignment
from protosweep.sweeps.plan import Plan, Stage
from protosweep.system.files import digest


class Prepared:
    """The plan's stages cannot foresee a winner's fresh seeds, or those that `seeds: auto` adds."""

    def __init__(self, plan: Plan, prepare: Callable[[Sequence[Stage]], None]) -> None:
        self.plan, self.prepare = plan, prepare
        self.follows_the_seed = any(stage.arm.inputs.per_seed_cache() is not None for stage in plan.stages)
        self.filled: set[str] = set()

    def fill(self, stages: Sequence[Stage]) -> None:
        self.prepare(stages)
        for stage in stages:
            self.filled |= {_key(stage, stage.test), _key(stage, False)}

    def lacking(self, assignment: Assignment) -> list[Stage]:
        """Nothing if the run can start, and else the stages of all its configuration's seeds."""
        if not self.follows_the_seed:
            return []
        arm, job = self.plan.arm_of(assignment.configuration), assignment.job
        if arm.inputs.per_seed_cache() is None or _key(Stage(arm, job.seed, job.test), job.test) in self.filled:
            return []
        return [Stage(arm, seed, job.test) for seed in sorted({job.seed, *map(int, assignment.configuration.runs)})]


def _key(stage: Stage, test: bool) -> str:
    return digest([stage.arm.inputs.per_seed_cache(), stage.seed, test])
