"""How far a sweep has come, and how it ended."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from protosweep.analysis.runs_left import runs_to_start
from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.store.driver_log import last_driver

How = Literal[
    "is running", "ended with an error", "failed", "was stopped before its end", "finished, with failures", "finished"
]


@dataclass(frozen=True)
class SweepState:
    """`counts` are of its runs, by their state, and at most so many are `left`.

    Early stopping `saved` the training of so many whole runs. `error` is the one that ended its last driver.
    """

    how: How
    counts: Counter[str]
    left: int
    saved: float
    error: str


def state_of(results: SweepRuns, is_running: bool) -> SweepState:
    counts, left = Counter(str(run.state) for run in results.all_runs), _runs_left(results)
    driver = last_driver(results.sweep.folder)
    error = results.sweep.as_shown(driver.error) if driver and not is_running and not results.finished else ""
    how: How
    if is_running:
        how = "is running"
    elif error:
        how = "ended with an error"
    elif counts["failed"] and not (counts["done"] if left else results.complete(results.final or results.searched)):
        how = "failed"
    elif left:
        how = "was stopped before its end"
    else:
        how = "finished, with failures" if counts["failed"] else "finished"
    # A run that was stopped and then taken up again counts against the saving.
    stopped = sum(run.state == "pruned" and bool(run.configuration.stopped_share) for run in results.all_runs)
    return SweepState(how, counts, left, stopped - sum(one.stopped_share for one in results.searched), error)


def _runs_left(results: SweepRuns) -> int:
    """At most. A failed run is not among them, and nor is a test for which every configuration has failed."""
    if results.finished:
        return 0
    running = sum(run.state == "running" for run in results.all_runs)
    is_searching = any(map(results.is_searching, results.sweep.manifest.searches))
    has_nothing_to_test = bool(results.searched) and not results.final and not results.complete(results.searched)
    if not running and not is_searching and has_nothing_to_test:
        return 0
    is_waiting = any(len(results.runs(one)) < len(one.runs) for one in results.searched + results.final)
    has_failures = any(run.state == "failed" for run in results.all_runs)
    may_add_seeds = is_waiting or bool(running) or not has_failures
    return running + runs_to_start(results.sweep, results.all_runs, may_add_seeds)
