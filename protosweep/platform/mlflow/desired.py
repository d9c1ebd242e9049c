"""What MLflow should hold for a configuration and for a run."""

import sqlite3
import statistics
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from protosweep.analysis.search_facts import SearchFacts, Standing, outcome_of
from protosweep.platform.mlflow import upgrade
from protosweep.runs.readers.attempts import MAX_ROWS
from protosweep.search_spaces.space import ends
from protosweep.spec import Spec
from protosweep.spec.metric_names import is_sealed, is_test
from protosweep.store import RunFolder
from protosweep.store.records import Record, unsealed
from protosweep.store.sweep_record import Configuration, Run, SweepRecord, is_complete
from protosweep.system.files import digest, sqlite_uri
from protosweep.system.secrets import SECRET_KEY, hide_in_text

MAX_TAG = 4000
MAX_OWN_TAGS = 50  # MLflow takes 100 tags in one call
LABEL_SUFFIX, ESTIMATE = "_label", "estimate/"
# Any other state is FINISHED. MLflow marks KILLED with the same red cross as FAILED.
STATUS = {"running": "RUNNING", "failed": "FAILED", "interrupted": "SCHEDULED", "stopped": "SCHEDULED"}
STATE_OF_OUTCOME = {
    "all seeds": "done",
    "fewer seeds": "raced",
    "stopped early": "pruned",
    "diverged": "pruned",
    "failed": "failed",
}
REASONS = {
    "interrupted": "It was stopped before its end. The sweep's own command goes on with it.",
    "stopped": "The sweep ended before all its seeds had run. The sweep's own command goes on with it.",
    "pruned": "A run was stopped early, because it trailed the others at the same step, or diverged.",
    "raced": "The configuration got no further seed, because its first ones left it little chance to win.",
    "superseded": "It was the search's choice until the search went on and found a better one.",
    "outside the space": "It was tried before the space was narrowed.",
}
# For each metric, its steps and values.
Curves = dict[str, list[tuple[int, float]]]


@dataclass
class Desired:
    """What one MLflow run should hold."""

    key: str
    name: str
    params: dict[str, Any]
    tags: dict[str, str]
    metrics: dict[str, float]
    status: str
    curves: Curves = field(default_factory=dict)
    started: float = 0.0
    seconds: float = 0.0


def mean_name(metric: str, is_search: bool, spec: Spec) -> str:
    """Only a search's own configurations share a column, so that sorting by it finds the search's choice."""
    return f"{metric}_mean" if is_search or (is_sealed(metric) and not spec.splits) else f"confirm/{metric}_mean"


def estimate_metrics(search: SearchFacts, standing: Standing) -> dict[str, float]:
    found = {}
    for objective, estimate in zip(search.objectives, standing.estimates, strict=False):
        name = ESTIMATE + objective.metric
        found[name] = estimate.value
        if estimate.interval:
            found[f"{name}_low"], found[f"{name}_high"] = estimate.interval
    return found


def first_seed_name(metric: str) -> str:
    return f"first_seed/{metric}"


def first_seed_metrics(sweep: SweepRecord, configuration: Configuration, runs: list[Run]) -> dict[str, float]:
    """Most configurations of a search never get a mean. All run its first seed, so they can be compared on that."""
    seeds, spec = list(configuration.runs), sweep.spec
    first = [run for run in runs if str(run.seed) == seeds[0] and run.state == "done"]
    if configuration.phase != "search" or not spec.search.buys_seeds or not first:
        return {}
    return {first_seed_name(metric): first[0].metrics[metric] for metric in sweep.objectives}


def mixed_settings(sweep: SweepRecord) -> set[str]:
    """Those that are a number in one configuration and a word in another. MLflow's charts refuse such a column."""
    values = [item for one in sweep.phase("confirm", "compare") for item in one.settings.items()]
    for search in sweep.manifest.searches:
        for key, domain in search.space.items():
            values += [(key, value) for value in ends(domain)]
    numbers = {key for key, value in values if type(value) in (int, float)}
    return numbers & {key for key, value in values if type(value) not in (int, float)}


def _curves(record: Record, metrics: dict[str, float], is_running: bool) -> Curves:
    """The last point of a running script's curve may yet be thinned out, so it waits."""
    found: Curves = {}
    rows = [] if record.curves() == [metrics] else record.curves()
    for epoch, (row, steps) in enumerate(zip(rows, record.steps or [{}] * len(rows), strict=False), 1):
        for name, value in row.items():
            found.setdefault(f"epoch/{name}", []).append((round(steps.get(name, epoch)), value))
    is_thinned = is_running and len(rows) > MAX_ROWS // 2
    return {name: points[:-1] if is_thinned else points for name, points in found.items()}


def child_run(run: Run, folder: RunFolder, parent: Desired, live: bool, in_table: bool) -> Desired:
    """`in_table`: its configuration has a row in the σ table."""
    record, configuration = run.record, run.configuration
    assert record is not None
    state: str = run.state
    if state == "running" and not live:
        state = "interrupted"
    if state == "skipped":
        state = "raced"
    reason = run.reason if state == "failed" else REASONS.get(state, "")
    tags = {
        "superseded": str(configuration.state == "superseded"),
        "kind": "seed" if configuration.is_current else "earlier seed",
        "in_table": str(in_table and state == "done"),
        "run_id": run.id,
        "state": state,
        "reason": reason[:MAX_TAG],
        "error": (run.error or "")[-MAX_TAG:] if state == "failed" else "",
        "method_version": record.version,
        "marks": "; ".join(record.marks),
    }
    tags |= {f"fingerprint.{key}": value for key, value in record.inputs.items()}
    tags |= {f"environment.{key}": value for key, value in record.environment.items()}
    if "commit" in record.environment:
        tags["mlflow.source.git.commit"] = record.environment["commit"]
    own_metrics: dict[str, float] = {}
    if folder.own_mlflow.exists() and run.state != "running":
        own_params, own_metrics = _logged_by_the_method(folder.own_mlflow)
        if configuration.phase == "search":
            own_params = {key: value for key, value in own_params.items() if not is_test(key)}
        tags |= {"own_mlflow": sqlite_uri(folder.own_mlflow), **own_params}
    if configuration.phase == "search":
        own_metrics = unsealed(own_metrics)
    return Desired(
        key=f"{parent.key}/{configuration.key}/{run.id}",
        name=f"seed {run.seed}: {configuration.name[:150]}",
        params={**configuration.settings, "method": configuration.method, "seed": run.seed},
        tags=tags,
        metrics=run.metrics | own_metrics,
        status=STATUS.get(state, "FINISHED"),
        curves=_curves(record, run.metrics, state == "running"),
        started=record.started,
        seconds=record.seconds,
    )


def _logged_by_the_method(database: Path) -> tuple[dict[str, str], dict[str, float]]:
    """Its parameters and its metrics' last values. Plain SQL, as a script may have another version of MLflow."""
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            params = connection.execute("SELECT key, value FROM params").fetchall()
            metrics = connection.execute("SELECT key, value FROM latest_metrics WHERE NOT is_nan ORDER BY timestamp")
            return (
                {
                    f"own/{key}": hide_in_text(value)[:MAX_TAG]
                    for key, value in params[:MAX_OWN_TAGS]
                    if not SECRET_KEY.search(key)
                },
                {f"own/{key}": value for key, value in metrics},
            )
    except sqlite3.DatabaseError:  # the run died while it made its tables
        return {}, {}


def parent_run(configuration: Configuration, runs: list[Run], live: bool, sweep: SweepRecord) -> Desired:
    metrics: dict[str, float] = {}
    if is_complete(configuration, runs):  # never the mean of the survivors
        metrics["seeds"] = len(runs)
        for name in set.intersection(*(set(run.metrics) for run in runs)):
            values = [run.metrics[name] for run in runs]
            mean = mean_name(name, configuration.phase == "search" or not sweep.manifest.searches, sweep.spec)
            metrics[mean] = statistics.fmean(values)
            if len(values) > 1:
                metrics[mean.removesuffix("_mean") + "_sd"] = statistics.stdev(values)
    failed = [run for run in runs if run.state == "failed"]
    state = STATE_OF_OUTCOME.get(outcome_of(configuration, runs), "running" if live else "stopped")
    if not configuration.is_current and state != "failed":
        state = configuration.state
    reason = f"Seed {failed[0].seed} failed: {failed[0].reason}" if state == "failed" else REASONS.get(state, "")
    kind = "configuration" if configuration.is_current else "earlier configuration"
    settings = {key: value for key, value in configuration.params.items() if not str(value).startswith("/")}
    first_run = next(iter(configuration.runs.values()))
    label = upgrade.label_in_key(configuration.label)
    records = [run.record for run in runs if run.record]
    started = min((record.started for record in records), default=0.0)
    return Desired(
        key=f"{configuration.key}/{digest([configuration.method, label, settings, first_run])}",
        name=configuration.name[:200],
        status=STATUS.get(state, "FINISHED"),
        params={**configuration.settings, "method": configuration.method},
        tags={"kind": kind, "state": state, "reason": reason[:MAX_TAG]},
        metrics=metrics,
        started=started,
        seconds=max((record.started + record.seconds for record in records), default=0.0) - started,
    )


def arm_of(sweep: SweepRecord, configuration: Configuration) -> str:
    """Its row in the table. A configuration of a search belongs to the arm that is being tuned."""
    if configuration.phase != "search":
        return configuration.label
    search = next((one for one in sweep.manifest.searches if one.tag == configuration.search), None)
    if search and sweep.spec.compare:
        return search.label
    searched = next((one.method for one in sweep.phase("search") if not one.search), configuration.method)
    return sweep.spec.row_labels(searched, configuration.method)[-1 if search and search.label else 0]
