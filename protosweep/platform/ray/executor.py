"""A sweep's work on Ray: Ray Data generates text and encodes images, and Tune places the runs."""

import functools
import time
from collections.abc import Sequence

from protosweep.errors import Interrupted
from protosweep.platform.ray.cluster import Cluster
from protosweep.platform.ray.encode import encode
from protosweep.sweeps.executor import Stop
from protosweep.sweeps.plan import Plan, Stage
from protosweep.sweeps.schedule import Schedule
from protosweep.system.progress import say

GRACE_SECONDS = 20.0
REFRESH_SECONDS = 20.0
MAX_CORES_BESIDE_A_GPU = 4


class RayExecutor:
    """Ray starts only when there is work for it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.cluster = Cluster(plan.store)

    @functools.cached_property
    def resources(self) -> dict[str, float]:
        """What each trial takes. Every node that could take one is checked too."""
        asked, cluster = self.plan.spec.resources, self.cluster
        gpu = asked.gpu
        if gpu is None:
            gpu = 1.0 if self.plan.main.method.declared("uses_gpu", False) and cluster.has_gpu() else 0.0
        nodes = cluster.nodes() + cluster.coming_nodes()
        beside_the_gpu = min((node.get("CPU", 0) * gpu / node["GPU"] for node in nodes if node.get("GPU")), default=1)
        cores = asked.cpu or max(min(int(beside_the_gpu), MAX_CORES_BESIDE_A_GPU), 1)
        resources = cluster.fit(cores, gpu, "a trial", asked.memory)
        cluster.check_nodes(self.plan.paths())
        return resources

    def check_resources(self) -> None:
        _ = self.resources

    def prepare(self, stages: Sequence[Stage], with_caches: bool = True) -> None:
        plan, resources = self.plan, self.resources
        if jobs := plan.text_jobs(stages):
            from protosweep.platform.ray.describe import describe

            describe(jobs, plan.spec.describe, self.cluster, plan.spec.folders, plan.workspace.pause_point)
        if with_caches:
            encode(plan, stages, self.cluster, resources)

    def run(self, schedule: Schedule, stop: Stop) -> None:
        from protosweep.platform.ray.tune import run_trials

        watch = Watch(schedule, stop, self.cluster, self.resources)
        watch.stop_file.unlink(missing_ok=True)
        try:
            run_trials(
                schedule, self.resources, watch.stop_file, watch.tick, lambda: watch.capacity, self.cluster.scratch
            )
        except Interrupted:
            say("Some runs did not reach a checkpoint in time, and go back to their last one")
        finally:
            if schedule.in_flight:  # runs that outlast a stop must be gone before its file is
                self.cluster.close()
            watch.stop_file.unlink(missing_ok=True)

    def close(self) -> None:
        self.cluster.close()


class Watch:
    """Follows the cluster's size while trials run, and asks them to stop through a file that every node sees."""

    def __init__(self, schedule: Schedule, stop: Stop, cluster: Cluster, resources: dict[str, float]) -> None:
        self.schedule, self.stop, self.cluster, self.resources = schedule, stop, cluster, resources
        self.stop_file = schedule.sweep.folder / "stop"
        self.capacity = cluster.capacity(resources)
        self.refreshed_at = time.monotonic()
        self.stopped_at: float | None = None

    def tick(self) -> None:
        """Raises `Interrupted` when the trials should be waited for no longer."""
        now = time.monotonic()
        if now - self.refreshed_at > REFRESH_SECONDS:
            self.refreshed_at, self.capacity = now, self.cluster.capacity(self.resources)
            self.schedule.announce_running()
        if self.stopped_at is None:
            if self.stop.wanted():
                self.stopped_at = now
                say(
                    "The time budget is spent: stopping"
                    if self.stop.out_of_time()
                    else "Stopping at the next checkpoint"
                )
                self.stop_file.touch()
        elif now - self.stopped_at > GRACE_SECONDS:
            raise Interrupted
