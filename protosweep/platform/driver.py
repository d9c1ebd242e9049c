"""One sweep from start to end: check, describe, encode, search, confirm, report."""

import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import Timeout

from protosweep.errors import InputError, Interrupted, unknown
from protosweep.ledger import Ledger
from protosweep.planning import Plan, changes
from protosweep.platform.cluster import Cluster
from protosweep.platform.describe import describe
from protosweep.platform.schedule import Schedule, refusal
from protosweep.platform.tracking import BackgroundMirror
from protosweep.progress import progress, say
from protosweep.reports.results import SweepResults
from protosweep.reports.write import write_report
from protosweep.search_spaces.space import size
from protosweep.trainables import runner
from protosweep.trainables.methods import has_classes, load_method
from protosweep.trainables.protocol import FreeSettings
from protosweep.trainables.workspace import Workspace

GRACE_SECONDS = 20.0
REFRESH_SECONDS = 20.0


class Driver:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.spec = plan, plan.spec
        self.started = time.monotonic()
        self.cluster = Cluster(plan.store)
        self.ledger = Ledger(plan.store, self.spec.name)
        self.stop_file = self.ledger.folder / "stop"
        self.out_of_time = False
        self._resources: dict[str, float] | None = None
        self._stopped_at: float | None = None
        self._refreshed_at = self.started

    def run(self, restart: bool = False, retry: Sequence[str] | None = None) -> tuple[SweepResults, int]:
        """The results, and how many runs were trained.

        `retry` runs only failed runs: those whose ids start with one of its entries, or all if it is empty.
        """
        with ExitStack() as exits:
            try:
                exits.enter_context(self.ledger.lock.acquire(timeout=1))
            except Timeout:
                raise InputError(f"another driver is running the sweep '{self.spec.name}'") from None
            self.ledger.read()  # as the last driver left it
            exits.callback(self.cluster.close)
            head, restart = self._checked_head(restart)
            head["banks"] = self._describe()
            for key in list(self.ledger.entries) if restart else ():
                self.ledger.remove(key)
            self.mirror = BackgroundMirror(self.ledger)
            self.ledger.save_head(head)
            schedule = Schedule(self.plan, self.ledger, self.mirror.changed)
            if retry is not None:
                self._keep_only_failed(schedule, retry)
            try:
                self._train(schedule)
            finally:
                self.cluster.close()
                results = self._conclude(schedule)
        return results, schedule.trained

    def _checked_head(self, restart: bool) -> tuple[dict[str, Any], bool]:
        """The sweep's new head, and whether its configurations start afresh."""
        plan = self.plan
        if self.spec.resources.gpu and not self.ledger.head:
            self.resources()  # an impossible request should not wait for a download
        plan.check_inputs()
        identity = plan.identity()
        if self.ledger.head and not restart and (changed := changes(self.ledger.head["identity"], identity)):
            if any(run.state == "done" for run in self.ledger.all_runs()):
                raise refusal(self.spec.name, changed)
            restart = True  # there is no result to mix with
        for note in plan.notes():
            say(f"Note: {note}")
        head = {
            "spec": self.spec.as_written(),
            "identity": identity,
            "folders": [str(folder) for folder in self.spec.folders],
            "metric": plan.metric,
            "trials": int(min(self.spec.trials, size(self.spec.space))),
            "headline": list(plan.main.method.schema.HEADLINE),
        }
        return head, restart

    def resources(self) -> dict[str, float]:
        if self._resources is None:
            asked, plan = self.spec.resources, self.plan
            takes_gpu = "backbone" in plan.main.method.schema.model_fields
            gpu = asked.gpu if asked.gpu is not None else float(takes_gpu and self.cluster.has_gpu())
            nodes = self.cluster.nodes() + self.cluster.coming_nodes()
            beside_a_gpu = [node.get("CPU", 0) * gpu / node["GPU"] for node in nodes if node.get("GPU")]
            cpu = asked.cpu or max(min(int(min(beside_a_gpu, default=1)), 4), 1)
            self._resources = self.cluster.fit(cpu, gpu, "a trial")
            values = [arm.settings.active().get(key) for arm, _, _ in plan.stages for key in arm.settings.PATH_KEYS]
            paths = {str(value).removeprefix("hf:").removeprefix("open_clip:") for value in values}
            self.cluster.check_nodes(sorted(path for path in paths if path.startswith("/")))
        return self._resources

    def _describe(self) -> list[str]:
        jobs = self.plan.text_jobs()
        if any(job.shortfalls(self.plan.store) for job in jobs):
            self.resources()
            describe(jobs, self.spec.describe, self.cluster, self.spec.folders)
        return sorted({job.path(self.plan.store).name for job in jobs})

    def _keep_only_failed(self, schedule: Schedule, wanted: Sequence[str]) -> None:
        failed = [run for run in self.ledger.all_runs() if run.state == "failed"]
        for prefix in wanted:
            if not any(run.id.startswith(prefix) for run in failed):
                raise InputError(unknown("failed run", prefix, [run.id for run in failed] or ["(none has failed)"]))
        chosen = [run for run in failed if not wanted or run.id.startswith(tuple(wanted))]
        schedule.only([(run.entry, run.seed) for run in chosen])

    def _train(self, schedule: Schedule) -> None:
        first = schedule.next()
        if first is None:
            return
        resources = self.resources()
        from protosweep.platform.tune import run_trials

        self._warm(resources)
        self.stop_file.unlink(missing_ok=True)
        self.mirror.start()
        say(f"Running up to {schedule.most_runs()} runs of '{self.spec.name}'")
        workspace = self.plan.workspace
        with (
            runner.stop_on_signals(workspace, signal.SIGINT, signal.SIGTERM),
            progress("Runs", schedule.most_runs()) as advance,
        ):
            schedule.advance, schedule.capacity = advance, self.cluster.capacity(resources)
            try:
                run_trials(
                    schedule, first, resources, self.stop_file, lambda: self._tick(schedule), self.cluster.scratch
                )
            except Interrupted:
                say("Some runs did not reach a checkpoint in time, and go back to their last one")
            workspace.pause_point()

    def _warm(self, resources: dict[str, float]) -> None:
        folders = [str(folder) for folder in self.spec.folders]
        stages = [
            (arm.method.name, arm.settings.active(), seed, test)
            for arm, seed, test in self.plan.stages
            if not isinstance(arm.settings, FreeSettings)
        ]
        if not stages:
            return
        on_gpu = resources["GPU"] > 0
        workspace = Workspace(self.plan.store, on_gpu, holds_gpu=on_gpu)
        # The driver never touches a card: its CUDA context would stay beside the trials.
        if on_gpu or len(self.cluster.nodes()) > 1:
            self.cluster.call(warm, resources, stages, folders, workspace)
        else:
            workspace.data = self.plan.workspace.data
            warm(stages, folders, workspace)
        release_models()

    def _tick(self, schedule: Schedule) -> None:
        now = time.monotonic()
        if now - self._refreshed_at > REFRESH_SECONDS:
            self._refreshed_at = now
            schedule.capacity = self.cluster.capacity(self.resources())
            for assignment in schedule.in_flight:
                self.mirror.changed(assignment.entry)
        if self._stopped_at is not None:
            if now - self._stopped_at > GRACE_SECONDS and not self.out_of_time:
                raise Interrupted
            if self.out_of_time and self.plan.workspace.stop_requested():
                raise Interrupted
            return
        self.out_of_time = self.spec.budget is not None and now - self.started > self.spec.budget
        if self.out_of_time or self.plan.workspace.stop_requested():
            say("The time budget is spent: stopping" if self.out_of_time else "Stopping at the next checkpoint")
            self._stopped_at = now
            self.stop_file.touch()

    def _conclude(self, schedule: Schedule) -> SweepResults:
        self.stop_file.unlink(missing_ok=True)
        try:
            if schedule.search:
                schedule.search.export(self.ledger.folder / "optuna.journal", self.spec.name)
            return write_report(self.ledger)
        finally:
            self.mirror.close()


def warm(stages: list[tuple[str, dict[str, Any], int, bool]], folders: list[str], workspace: Workspace) -> None:
    for name, params, seed, test in stages:
        method = load_method(name, [Path(folder) for folder in folders], name == "clip" and has_classes(params))
        runner.warm(method.settings(params), seed, test, workspace)


def release_models() -> None:
    """Give the driver's memory to the trials."""
    from protosweep.backbones.source import load

    load.cache_clear()
