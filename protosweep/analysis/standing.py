"""How a sweep stands: its counts, its leaderboard, the time left, and its driver."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from protosweep.spec.metric_names import split_of
from protosweep.store import Configuration, Objective, Run, SearchInfo, SweepRecord, is_complete
from protosweep.store.driver_log import last_driver

RECENT = 50


def standing_of(sweep: SweepRecord, runs: list[Run]) -> dict[str, Any]:
    counts, is_running = Counter(run.state for run in runs), sweep.is_running
    entered = sum(len(configuration.runs) for configuration in sweep.phase("search", "confirm", "compare"))
    board, driver = leaderboard(sweep, runs), last_driver(sweep.folder)
    return {
        "name": sweep.name,
        "driver_running": is_running,
        **{state: counts[state] for state in ("done", "running", "failed", "pruned", "skipped")},
        "runs_saved": runs_saved(sweep.phase("search"), runs),
        "waiting": entered - len(runs),
        "metric": _ranked_by(sweep, runs).metric if sweep.stored_manifest else None,
        "leaderboard": board,
        "best": next((row for row in board if row["complete"] and row["phase"] == "search"), None),
        "seconds_left": _seconds_left(sweep, runs, entered - len(runs)) if sweep.stored_manifest else None,
        "driver": driver and ("is running" if is_running else driver.how),
        "driver_host": driver and driver.host,
    }


def _ranked_by(sweep: SweepRecord, runs: list[Run]) -> Objective:
    """A comparison searches nothing, so it shows a validation metric that its runs have, or else any."""
    objective, names = sweep.manifest.objective, list(dict.fromkeys(name for run in runs for name in run.metrics))
    names = names or list(sweep.spec.read)
    if sweep.manifest.searches or not names or objective.metric in names:
        return objective
    metric = next((name for name in names if split_of(name) == "val"), names[0])
    return Objective(metric, sweep.spec.directions(metric).sign(metric))


def ranked(sweep: SweepRecord, scores: Mapping[str, Collection[float]], sign: int) -> list[str]:
    """These configurations' keys: a search's choice, then by the search's estimates, and then by their means."""

    def place(key: str) -> tuple[bool, bool, float]:
        value = sweep.estimates.get(key, statistics.fmean(scores[key]))
        return sweep.configurations[key].state != "chosen", key not in sweep.estimates, -sign * value

    return sorted(scores, key=place)


def leaderboard(sweep: SweepRecord, runs: list[Run]) -> list[dict[str, Any]]:
    """One that lacks a seed comes after those that have all."""
    by_key = defaultdict(list)
    for run in runs:
        by_key[run.configuration.key].append(run)
    if not by_key:
        return []
    objective, scores = _ranked_by(sweep, runs), {}
    for key, own in by_key.items():
        found = [
            run.metrics[objective.metric] for run in own if run.state == "done" and objective.metric in run.metrics
        ]
        if found and not any(run.state == "failed" for run in own):
            scores[key] = found
    rows = []
    for key in ranked(sweep, scores, objective.sign):
        configuration, own = sweep.configurations[key], by_key[key]
        rows.append(
            {
                "label": configuration.name,
                "phase": configuration.phase,
                "values": configuration.values,
                "mean": statistics.fmean(scores[key]),
                "estimate": sweep.estimates.get(key),
                "sd": statistics.stdev(scores[key]) if len(scores[key]) > 1 else None,
                "seeds": f"{len(scores[key])}/{len(configuration.runs)}",
                "complete": is_complete(configuration, own),
                "run": own[0].id,
            }
        )
    return sorted(rows, key=lambda row: (row["phase"] == "confirm", not row["complete"]))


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


def still_stopped(runs: Collection[Run]) -> int:
    """How many were stopped early, and not taken up again."""
    return sum(run.state == "pruned" and bool(run.configuration.stopped_share) for run in runs)


def runs_saved(configurations: Collection[Configuration], runs: Collection[Run]) -> float:
    """By early stopping, in whole runs. A run that was stopped and then taken up again counts against that."""
    return still_stopped(runs) - sum(one.stopped_share for one in configurations)


def runs_to_start(sweep: SweepRecord, runs: list[Run], may_add_seeds: bool) -> int:
    """At most: by the searches, by the test that follows them, and by `seeds: auto`."""
    spec, final = sweep.spec, sweep.phase("confirm", "compare")
    left = sum(search_runs_left(sweep, search, runs) for search in sweep.manifest.searches)
    left += sum(len(one.runs) for one in final) - sum(run.configuration.phase != "search" for run in runs)
    if spec.tested and (not final or (spec.tested.is_auto and may_add_seeds)):
        left += spec.tested_arms * len(spec.tested.seed_list) - sum(len(one.runs) for one in final)
    return left


def _seconds_left(sweep: SweepRecord, runs: list[Run], waiting: int) -> float | None:
    """At most, since a search may skip seeds, and with as many at a time as there are now."""
    done = sorted((run.record for run in runs if run.record and run.state == "done"), key=lambda one: one.started)
    if not done:
        return None
    waiting = runs_to_start(sweep, runs, may_add_seeds=bool(waiting) or sweep.is_running)
    each = statistics.median(record.seconds for record in done[-RECENT:])
    running = [max(each - run.record.seconds, 0) for run in runs if run.record and run.state == "running"]
    return (waiting * each + sum(running)) / max(len(running), 1)
