"""Read results from an MLflow experiment that anyone logged."""

from collections.abc import Sequence

from protosweep.analysis.cells import Result, Results, test_metrics_if_any
from protosweep.errors import InputError, first_line, listing, unknown
from protosweep.platform.mlflow.client import MlflowClient, all_runs
from protosweep.platform.mlflow.places import experiment_name, without_secrets


def read_experiment(uri: str, name: str, metrics: Sequence[str], method_key: str, seed_key: str) -> Results:
    """Runs with the seed parameter are results. An unfinished one makes its arm incomplete, unless it was run again."""
    try:
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(experiment_name(uri, name))
        if experiment is None:
            raise InputError(unknown("experiment", name, [one.name for one in client.search_experiments()]))
        runs = list(all_runs(client, experiment.experiment_id))[::-1]
    except InputError:
        raise
    except Exception as error:  # of MLflow, its database or the network
        raise InputError(f"cannot read MLflow: {without_secrets(first_line(error))}") from None
    results = []
    fingerprints: dict[str, set[str]] = {}
    for run in runs:
        fields = run.data.tags | run.data.params
        # A sweep's search runs chose its winner, so they are no evidence about it.
        if seed_key not in fields or (
            "protosweep.key" in fields and (fields["phase"] == "search" or fields.get("superseded") == "True")
        ):
            continue
        method = fields["arm"] if "protosweep.key" in fields and method_key == "method" else fields.get(method_key)
        if method is None:
            raise InputError(
                f"the MLflow run {run.info.run_id} has a {seed_key} and no '{method_key}': name that "
                "parameter with --method-key"
            )
        where, finished = f"the MLflow run {run.info.run_id}", run.info.status == "FINISHED"
        result = Result(
            fields.get("dataset", ""), method, fields[seed_key], run.data.metrics, where, run.info.run_id, finished
        )
        results.append(result)
        fingerprints.setdefault(result.dataset, set()).update(filter(None, [fields.get("fingerprint.data")]))
    if not any(result.finished for result in results):
        raise InputError(
            f"no finished run of '{name}' has the parameter '{seed_key}' outside a search: name it with --seed-key"
        )
    if mixed := next((found for found in fingerprints.values() if len(found) > 1), None):
        raise InputError(
            f"these runs are on different data ({listing(sorted(mixed))}): give each its own 'dataset' tag"
        )
    logged = sorted({metric for result in results if result.finished for metric in result.metrics})
    if absent := [metric for metric in metrics if metric not in logged]:
        raise InputError(unknown("metric", absent[0], logged))
    return Results(results, {metric: metric for metric in metrics or test_metrics_if_any(logged)}, [])
