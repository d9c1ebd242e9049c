"""Hands an executor the runs of one phase after another. A finished run is never handed out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from protosweep.analysis.origins import origin_lines, visible_found
from protosweep.errors import InputError
from protosweep.runs.readers.result_files import TWO_READINGS
from protosweep.store import Configuration, Run, SweepRecord
from protosweep.sweeps.phases import Assignment, Phase
from protosweep.sweeps.same_world import SameWorld
from protosweep.system.progress import progress, say

ALIKE_FAILURES = 6


class Schedule:
    """`on_change` hears of every configuration that is added, runs, or settles, and `on_done` of every result.

    A run that `must_wait` becomes `held_back`, and nothing is handed out until the caller has prepared it.
    """

    def __init__(
        self,
        phase: Phase,
        sweep: SweepRecord,
        on_change: Callable[[Configuration], None],
        must_wait: Callable[[Assignment], object] = lambda _run: False,
        on_done: Callable[[Run], None] = lambda _run: None,
    ) -> None:
        self.phase, self.sweep, self.on_change, self.must_wait = phase, sweep, on_change, must_wait
        self.on_done = on_done
        self.held_back: Assignment | None = None
        self.in_flight: list[Assignment] = []
        self.trained = 0
        self.gave_up = False
        self._world = SameWorld(sweep)
        self._any_done = False
        self._tried_before: set[str] = set()
        self._failures: dict[str, list[str]] = {}  # by reason, each failed run's configuration
        self._ready: Assignment | None = None
        self._left_as_shown = 0
        self._advance: Callable[[int], None] = lambda _runs: None

    def has_work(self) -> bool:
        """Whether a run can start now. With none, and nothing in flight, the sweep is over."""
        if self.gave_up:
            return False
        while self._ready is None:
            assignment = self.phase.next()
            if assignment is None:
                following = self.phase.following()
                if following is None:
                    break
                self.phase = following
            elif assignment.job.is_met_by(record := self.sweep.store.record(assignment.job.id)):
                self._tried_before.add(assignment.job.id)
                self._tell_phase(assignment)
            else:
                if record and record.state == "failed":
                    self._tried_before.add(record.id)
                self._ready = assignment
        self._pass_on_changes()
        return self._ready is not None

    def next(self) -> Assignment | None:
        if self.held_back or not self.has_work():
            return None
        assert self._ready is not None
        if self.must_wait(self._ready):
            self.held_back = self._ready
            return None
        self.in_flight.append(self._ready)
        self._ready = None
        return self.in_flight[-1]

    def ended(self, assignment: Assignment, crash: str | None = None) -> None:
        """`crash` says why, where the run's process died and could not record that itself."""
        store = self.sweep.store
        record = store.record(assignment.job.id) or assignment.job.new_record()
        if crash and not assignment.job.is_met_by(record):
            record.move_to("failed", crash)
            store.save(record)
        self.in_flight.remove(assignment)
        self.trained += 1
        self._tell_phase(assignment)

    def announce_running(self) -> None:
        for assignment in self.in_flight:
            self.on_change(assignment.configuration)

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        runs = self._left_as_shown = self._runs_left()
        say(f"Running up to {runs} runs of '{self.sweep.name}'. 'protosweep status' gives the time left")
        # Cached and quick runs end first, so a count of runs would promise far too little time.
        with progress("Runs", runs, is_even=False) as self._advance:
            yield

    def _tell_phase(self, assignment: Assignment) -> None:
        configuration, seed = assignment.configuration, assignment.job.seed
        run = self.sweep.run(configuration, seed)
        if run and run.record and run.state == "done":
            self._world.check(run.record, assignment.job)
            self.on_done(run)
            if run.record.found and not self._any_done:
                shown = run.metrics if configuration.phase == "search" else run.record.visible_metrics(test=False)
                lines = origin_lines(shown, visible_found(run.record, test=False))
                say("\n  ".join([f"What was read of the first run, {run.id}:", *lines]))
        if run and run.state == "failed":
            if TWO_READINGS in run.reason:
                raise InputError(f"run {run.id}: {run.reason}. The run is kept, and is then read again")
            say(f"Run {run.id} ({configuration.label}, seed {seed}) failed: {run.reason}")
            if run.id not in self._tried_before:  # so that the same command gets further each time
                self._give_up_if_hopeless(run.reason, configuration)
        self._any_done |= run is not None and run.state == "done"
        self.on_change(configuration)
        self.phase.tell(assignment)
        self._pass_on_changes()

    def _give_up_if_hopeless(self, reason: str, configuration: Configuration) -> None:
        alike = self._failures.setdefault(reason, [])
        alike.append(configuration.key)
        enough = ALIKE_FAILURES if len(set(alike)) > 1 else 2 * ALIKE_FAILURES  # one bad configuration shows little
        if len(alike) >= enough and not self._any_done and not self.gave_up:
            self.gave_up = True
            say(f"Stopping, as no run has succeeded and {len(alike)} have failed alike. The same command goes on")

    def _runs_left(self) -> int:
        return self.phase.runs_left() + len(self.in_flight) + (1 if self._ready else 0)

    def _pass_on_changes(self) -> None:
        for configuration in self.sweep.take_saved():
            self.on_change(configuration)
        left = min(self._runs_left(), self._left_as_shown)
        self._advance(self._left_as_shown - left)
        self._left_as_shown = left
