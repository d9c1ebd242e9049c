"""What MLflow should hold for a configuration and for a run."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from protosweep.files import digest
from protosweep.ledger import Entry, Run, is_complete
from protosweep.store import INTERRUPTED

STATUS = {"done": "FINISHED", "running": "RUNNING", "failed": "FAILED", "pruned": "KILLED"}


@dataclass
class Desired:
    """What one MLflow run should hold."""

    key: str
    name: str
    status: str
    params: dict[str, Any]
    tags: dict[str, str]
    metrics: dict[str, float]
    history: list[dict[str, float]] = field(default_factory=list)
    started: float = 0.0
    seconds: float = 0.0


def child_run(run: Run) -> Desired:
    record, entry = run.record, run.entry
    assert record is not None
    tags = {
        "superseded": str(entry.superseded),
        "run_id": run.id,
        "state": run.state,
        "method_version": record.version,
        "marks": "; ".join(record.marks),
    }
    tags |= {f"fingerprint.{key}": value for key, value in record.inputs.items()}
    tags |= {f"environment.{key}": value for key, value in record.environment.items()}
    tags |= {"mlflow.source.git.commit": record.environment["commit"]} if "commit" in record.environment else {}
    return Desired(
        key=f"{entry.key}/{run.id}",
        name=f"{entry.label[:150]}, seed {run.seed}",
        status="KILLED" if run.error == INTERRUPTED else STATUS[run.state],
        params={**entry.params, "method": entry.method, "seed": run.seed},
        tags=tags | {"error": (run.error or "")[-4000:]},
        metrics=run.metrics,
        history=record.history,
        started=record.started,
        seconds=record.seconds,
    )


def parent_run(entry: Entry, runs: list[Run], live: bool) -> Desired:
    metrics: dict[str, float] = {}
    if complete := is_complete(entry, runs):  # never the mean of the survivors
        metrics["n"] = len(runs)
        for name in set.intersection(*(set(run.metrics) for run in runs)):
            values = [run.metrics[name] for run in runs]
            metrics[f"{name}_mean"] = statistics.fmean(values)
            metrics |= {f"{name}_sd": statistics.stdev(values)} if len(values) > 1 else {}
    failed = any(run.state == "failed" and run.error != INTERRUPTED for run in runs)
    state = (
        "done" if complete else "pruned" if entry.pruned else "failed" if failed else "running" if live else "stopped"
    )
    settings = {key: value for key, value in entry.params.items() if not str(value).startswith("/")}
    return Desired(
        key=f"{entry.key}/{digest([entry.method, entry.label, settings, next(iter(entry.runs.values()))])}",
        name=f"{entry.dataset} {entry.label}".strip()[:200],
        status=STATUS.get(state, "KILLED"),
        params={**entry.params, "method": entry.method},
        tags={"state": "superseded" if entry.superseded else state},
        metrics=metrics,
    )
