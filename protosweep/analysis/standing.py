"""How a sweep stands, as `status` gives it: its counts, its leaderboard, the time left, and its driver."""

import statistics
from collections import Counter
from typing import Any

from protosweep.analysis.runs_left import seconds_left
from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.analysis.sweep_state import state_of
from protosweep.spec.metric_names import split_of
from protosweep.statistics.stats import Estimate
from protosweep.store import Configuration, Objective, SweepRecord, is_complete
from protosweep.store.driver_log import last_driver


def standing_of(sweep: SweepRecord, results: SweepRuns | None) -> dict[str, Any]:
    """There are no `results` if the sweep's manifest is damaged."""
    runs, board = (results.all_runs, leaderboard(results)) if results else ([], [])
    counts, is_running, driver = Counter(run.state for run in runs), sweep.is_running, last_driver(sweep.folder)
    waiting = sum(len(configuration.runs) for configuration in sweep.phase("search", "confirm", "compare")) - len(runs)
    return {
        "name": sweep.name,
        "driver_running": is_running,
        **{state: counts[state] for state in ("done", "running", "failed", "pruned", "skipped")},
        "runs_saved": state_of(results, is_running).saved if results else 0,
        "waiting": waiting,
        "metric": _ranked_by(results).metric if results else None,
        "leaderboard": board,
        "best": next((row for row in board if row["complete"] and row["phase"] == "search"), None),
        "seconds_left": seconds_left(sweep, runs, waiting) if results else None,
        "driver": driver and ("is running" if is_running else driver.how),
        "driver_host": driver and driver.host,
    }


def _ranked_by(results: SweepRuns) -> Objective:
    """A comparison searches nothing, so it shows a validation metric that its runs have, or else any."""
    sweep = results.sweep
    names = list(dict.fromkeys(name for run in results.all_runs for name in run.metrics)) or list(sweep.spec.read)
    if results.searches or not names or results.metric in names:
        return sweep.manifest.objective
    metric = next((name for name in names if split_of(name) == "val"), names[0])
    return Objective(metric, sweep.spec.directions(metric).sign(metric))


def leaderboard(results: SweepRuns) -> list[dict[str, Any]]:
    """Each search's configurations as the report ranks them, and then the arms that have all their seeds."""
    objective = _ranked_by(results)

    def row(configuration: Configuration, estimate: Estimate) -> dict[str, Any]:
        runs = results.runs(configuration)
        scores = [run.metrics[objective.metric] for run in runs if objective.metric in run.metrics]
        return {
            "label": configuration.name,
            "phase": configuration.phase,
            "values": configuration.values,
            "estimate": estimate.value,
            "interval": estimate.interval,
            "mean": statistics.fmean(scores),
            "sd": statistics.stdev(scores) if len(scores) > 1 else None,
            "seeds": f"{len(scores)}/{len(configuration.runs)}",
            "complete": is_complete(configuration, runs),
            "run": runs[0].id,
        }

    arms = [row(one, found) for one in results.final if (found := results.estimate_of(one, objective.metric))]
    searched = [row(one.configuration, one.estimates[0]) for search in results.searches for one in search.scored]
    return searched + sorted(arms, key=lambda arm: -objective.sign * arm["estimate"])
