"""One sweep from start to end: check, describe, encode, search, confirm, report."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Generic, Protocol, TypeVar

from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.errors import InputError, unknown
from protosweep.runs.signals import stop_on_signals
from protosweep.search.proposals import NewSampler
from protosweep.store import Configuration, Run, SweepRecord
from protosweep.store.driver_log import Driver, logged_driver, spent_before_the_requeue
from protosweep.store.manifest import Edit, Manifest
from protosweep.sweeps import phases
from protosweep.sweeps.example_keeper import ExampleKeeper
from protosweep.sweeps.executor import Executor, Stop
from protosweep.sweeps.identity import Differences, changes, identity, kept_objective
from protosweep.sweeps.kept_runs import checked_edits
from protosweep.sweeps.plan import Plan
from protosweep.sweeps.prepared import Prepared
from protosweep.sweeps.schedule import Schedule
from protosweep.sweeps.search_phase import SearchPhase, reopen_changed_searches
from protosweep.system.background import repeating
from protosweep.system.files import exists_now
from protosweep.system.progress import say

Results = TypeVar("Results", bound=SweepRuns)


class Mirror(Protocol):
    """A copy of the sweep's record in another tool. It is closed after the report is written."""

    def start(self) -> None: ...

    def changed(self, configuration: Configuration) -> None: ...

    def close(self) -> None: ...


class Sweep(Generic[Results]):
    """Runs a plan under its name. `run` and `retry` give the results, and how many runs they trained."""

    def __init__(
        self,
        plan: Plan,
        executor: Executor,
        new_sampler: NewSampler,
        new_mirrors: Sequence[Callable[[SweepRecord], Mirror]],
        write_report: Callable[[SweepRecord], Results],
        write_brief_report: Callable[[SweepRecord], None],
    ) -> None:
        self.plan, self.spec, self.executor = plan, plan.spec, executor
        self.new_sampler, self.new_mirrors = new_sampler, new_mirrors
        self.write_report, self.write_brief_report = write_report, write_brief_report
        self.record = SweepRecord(plan.store, self.spec.name)
        self.examples = ExampleKeeper(plan.store, self.spec.folders)
        self.trained = 0
        self.clock_start = time.monotonic() - spent_before_the_requeue(self.record.folder)
        self.deadline = self.clock_start + self.spec.budget if self.spec.budget else None

    def run(self, restart: bool = False, keep_runs: bool = False, slurm_job: str = "") -> tuple[Results, int]:
        self.plan.check_search(None if restart else self.record.stored_manifest)
        with self._only_driver():
            if self.spec.resources.gpu and self.record.stored_manifest is None:
                self.executor.check_resources()  # an impossible request should not wait for a download
            self.plan.check_inputs()
            manifest, restart = self._checked_manifest(restart, keep_runs)
            for note in self.plan.notes():
                say(f"Note: {note}")
            return self._logged(lambda: self._first_phase(replace(manifest, slurm_job=slurm_job), restart))

    def _first_phase(self, manifest: Manifest, restart: bool) -> phases.Phase:
        jobs = self.plan.text_jobs()
        if any(job.shortfalls(self.plan.store) for job in jobs):
            with self._stoppable(signal.SIGTERM):
                self.executor.prepare(self.plan.stages, with_caches=False)
        if restart:
            for key in list(self.record.configurations):
                self.record.remove(key)
        reopened = reopen_changed_searches(self.record, manifest)
        self.record.save_manifest(replace(manifest, banks=sorted({job.path(self.plan.store).name for job in jobs})))
        return SearchPhase(self.plan, self.record, self.new_sampler, self.deadline, reopened)

    def retry(self, wanted: Sequence[str] = ()) -> tuple[Results, int]:
        """Only the failed runs whose ids start with one of `wanted`, or all of them."""
        with self._only_driver():
            self.plan.check_inputs()
            stored = self.record.manifest
            if changed := Differences(self.record, self.plan, stored.objective).listed():
                raise InputError(
                    f"the runs of '{self.spec.name}' cannot be retried, as they would not be the same runs: "
                    f"{'; '.join(changed)}. Run the sweep's own command, with --restart if it asks for that"
                )
            runs = self._runs_to_retry(wanted)
            self.record.save_manifest(replace(stored, snapshots=self.plan.snapshots.ids))
            if not runs:
                say(f"No run of '{self.spec.name}' has failed, so there is nothing to retry")
            return self._logged(lambda: phases.second_try(self.plan, self.record, runs))

    @contextmanager
    def _only_driver(self) -> Iterator[None]:
        with self.record.only_driver(), closing(self.executor):
            self.record.stop_request.unlink(missing_ok=True)
            self.plan.workspace.stop_requested = partial(exists_now, self.record.stop_request)
            yield

    @contextmanager
    def _stoppable(self, *signals: int) -> Iterator[None]:
        """A thread acts on a request to stop, as the driver may be waiting for a Ray that got the same signal."""
        workspace, noticed = self.plan.workspace, threading.Event()

        def notice_a_stop(is_requested: Callable[[], bool]) -> None:
            """Tell the other nodes, and write the table so far: `ray job stop` kills after three seconds."""
            if not noticed.is_set() and is_requested():
                noticed.set()
                self.record.request_stop()
                if (current := SweepRecord(self.plan.store, self.record.name)).stored_manifest:
                    self.write_brief_report(current)

        with stop_on_signals(workspace, *signals), repeating(partial(notice_a_stop, workspace.stop_requested), 0.1):
            try:
                yield
            except Exception:
                workspace.pause_point()  # a cancelled job's signal ends Ray too, and its errors are only a symptom
                raise

    def _checked_manifest(self, restart: bool, keep_runs: bool) -> tuple[Manifest, bool]:
        """The sweep's new manifest, and whether its configurations start afresh."""
        plan, stored = self.plan, self.record.stored_manifest
        has_results = self.record.has_results()
        objective = kept_objective(plan, stored if has_results and not restart else None)
        manifest = Manifest(
            spec=self.spec,
            identity=identity(plan, objective),
            folders=self.spec.folders,
            objective=objective,
            searches=[search.info for search in plan.searches],
            headline=plan.headline,
            reports=plan.reports,
            tested_seeds=self.record.tested_seeds(),
            snapshots=plan.snapshots.ids,
        )
        if stored and stored.is_imported and not restart:
            raise InputError(f"'{self.spec.name}' was imported from a bundle: give yours another name (name=...)")
        changed: list[str] = []
        if has_results and not restart:
            differences = Differences(self.record, plan, objective)
            manifest = replace(manifest, edits=self._accepted_edits(differences, keep_runs))
        elif stored:
            changed = changes(stored, plan, objective)
        if objective != plan.objective and plan.known_sign(objective.metric):
            say(
                f"Warning: '{self.spec.name}' keeps the direction that it was started with ({objective.mode}), "
                f"though {objective.metric} reads as {plan.objective.mode}. --restart searches the other way"
            )
        looked = stored is not None and not changed and _adds_seeds_after_a_look(stored, manifest)
        manifest = replace(manifest, sequential=looked or bool(self.spec.tested and self.spec.tested.is_auto))
        return manifest, restart or bool(changed)  # with no result yet, there is nothing to mix with

    def _accepted_edits(self, differences: Differences, keep_runs: bool) -> list[Edit]:
        """Any other change to a sweep that has results is refused."""
        edits = self.record.manifest.edits
        if differences.settings or (differences.stale and not keep_runs):
            raise differences.refusal(self.spec.name)
        if not differences.stale:
            return edits

        def train(phase: phases.Phase) -> None:
            prepared = Prepared(self.plan, self.executor.prepare)
            schedule = Schedule(phase, self.record, lambda _configuration: None, prepared.lacking)
            if schedule.has_work():
                self._train(schedule, prepared, [])

        return edits + checked_edits(differences.stale, self.plan, self.record, train)

    def _runs_to_retry(self, wanted: Sequence[str]) -> list[Run]:
        shown = set(SweepRuns(self.record).metrics)
        failed = []
        for run in self.record.all_runs():
            undefined = run.record and run.configuration.phase != "search" and shown.intersection(run.record.not_finite)
            if run.state == "failed" or (run.state == "done" and undefined):
                failed.append(run)
        for prefix in wanted:
            if not any(run.id.startswith(prefix) for run in failed):
                raise InputError(unknown("failed run", prefix, [run.id for run in failed] or ["(none has failed)"]))
        return [run for run in failed if not wanted or run.id.startswith(tuple(wanted))]

    def _logged(self, first_phase: Callable[[], phases.Phase]) -> tuple[Results, int]:
        with logged_driver(self.record.folder, self.clock_start) as driver:
            results = self._do(first_phase(), driver)
            if failed := sum(run.state == "failed" for run in results.all_runs):
                driver.how = f"ended with {failed} failed run(s)"
            elif results.finished:
                driver.how = "finished"
            else:
                driver.how = "spent its time budget" if self.deadline else "ended with runs still to do"
        return results, self.trained

    def _do(self, phase: phases.Phase, driver: Driver) -> Results:
        """However the runs end, the report is written and the mirrors catch up."""
        with ExitStack() as exits:
            mirrors = [exits.enter_context(closing(new(self.record))) for new in self.new_mirrors]

            def tell_mirrors(configuration: Configuration) -> None:
                for mirror in mirrors:
                    mirror.changed(configuration)

            for configuration in self.record.phase("search", "confirm", "compare"):  # a mirror may be behind
                tell_mirrors(configuration)
            prepared = Prepared(self.plan, self.executor.prepare)
            try:
                with driver.noting_how_it_ends(self.record.folder):  # for the report
                    schedule = Schedule(phase, self.record, tell_mirrors, prepared.lacking, self._keep_examples)
                    if schedule.has_work():
                        self._train(schedule, prepared, mirrors)
            finally:
                with ThreadPoolExecutor(1) as pool:  # Ray takes seconds to end, and mostly waits
                    written = pool.submit(self.write_report, self.record)
                    self.executor.close()
        return written.result()

    def _keep_examples(self, run: Run) -> None:
        if run.record and self.examples.wants(run.configuration):
            self.examples.take(self.plan.arm_of(run.configuration).method, run.record, run.configuration)

    def _train(self, schedule: Schedule, prepared: Prepared, mirrors: Sequence[Mirror]) -> None:
        workspace = self.plan.workspace
        with self._stoppable(signal.SIGTERM):
            prepared.fill(self.plan.stages)
            workspace.pause_point()
        for mirror in mirrors:
            mirror.start()
        with self._stoppable(signal.SIGINT, signal.SIGTERM), schedule.showing_progress():
            stop = Stop(workspace.stop_requested, self.deadline)
            self.executor.run(schedule, stop)
            while schedule.held_back and not stop.wanted():
                prepared.fill(prepared.lacking(schedule.held_back))
                schedule.held_back = None
                self.executor.run(schedule, stop)
            self.trained += schedule.trained
            workspace.pause_point()


def _adds_seeds_after_a_look(stored: Manifest, now: Manifest) -> bool:
    """Now or at any time before. A t test holds its level for one look only."""
    if not now.tested_seeds or now.spec.tested is None:
        return False
    planned = stored.spec.tested.seed_list if stored.spec.tested else []
    return stored.sequential or not set(now.spec.tested.seed_list) <= {*planned, *now.tested_seeds}
