"""How many runs a sweep has still to start, and how long they will take."""

import statistics

from protosweep.store import Record, Run, SearchInfo, SweepRecord
from protosweep.store.records import planned_epochs

RECENT = 50


def search_runs_left(sweep: SweepRecord, search: SearchInfo, runs: list[Run]) -> int:
    """The most that this search has still to start. `runs` are the sweep's."""
    options, tried = sweep.spec.search, [one for one in sweep.phase("search") if one.search == search.tag]
    own = [run for run in runs if run.configuration.phase == "search" and run.configuration.search == search.tag]
    waiting = sum(len(one.runs) for one in tried) - len(own)
    if any(one.state == "chosen" for one in tried):
        return waiting
    left = waiting + max(search.trials - len(tried), 0) * len(options.seeds)
    if options.runs is None:
        return left
    spent = sum(run.state not in ("skipped", "pruned") for run in own) + sum(one.stopped_share for one in tried)
    cheapest = options.stopping.first if options.stopping else 1
    affordable = int((options.runs - spent) / cheapest) if options.runs - spent >= 1 else 0
    return min(left, max(affordable, 1 if waiting else 0))


def runs_to_start(sweep: SweepRecord, runs: list[Run], may_add_seeds: bool) -> int:
    """At most: by the searches, by the test that follows them, and by `seeds: auto`."""
    spec, final = sweep.spec, sweep.phase("confirm", "compare")
    left = sum(search_runs_left(sweep, search, runs) for search in sweep.manifest.searches)
    left += sum(len(one.runs) for one in final) - sum(run.configuration.phase != "search" for run in runs)
    if spec.tested and (not final or (spec.tested.is_auto and may_add_seeds)):
        left += spec.tested_arms * len(spec.tested.seed_list) - sum(len(one.runs) for one in final)
    return left


def seconds_left(sweep: SweepRecord, runs: list[Run], waiting: int) -> float | None:
    """With every run that may still start, and as many at a time as there are now.

    Those to come are taken to be no quicker than those that are running, since quick arms end first.
    """
    done = [run.record for run in runs if run.record and run.state == "done"]
    done = sorted(done, key=lambda record: record.started)[-RECENT:]
    running = [run.record for run in runs if run.record and run.state == "running"]
    if not done:
        return None
    usual_epoch = statistics.median(record.seconds / planned_epochs(record.params) for record in done)
    lengths = [_expected_seconds(record, usual_epoch) for record in running]
    each = max([statistics.median(record.seconds for record in done), *lengths])
    to_start = runs_to_start(sweep, runs, may_add_seeds=bool(waiting) or sweep.is_running)
    to_finish = sum(max(length - record.seconds, 0) for length, record in zip(lengths, running, strict=True))
    return (to_start * each + to_finish) / max(len(running), 1)


def _expected_seconds(record: Record, usual_epoch: float) -> float:
    """A built-in method's own pace is known after its first epoch. The rows of a user's code need not be epochs."""
    has_own_pace = record.history and not record.key
    return (record.seconds / len(record.history) if has_own_pace else usual_epoch) * planned_epochs(record.params)
