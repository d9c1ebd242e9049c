"""Tune, Optuna and MLflow's callback, wired by hand with reused actors: what `sweeps` compares protosweep with."""

import os
import sys
import tempfile
from pathlib import Path

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


def nothing(config):
    return {"score": config["x"]}


def main(runs, folder):
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.search.optuna import OptunaSearch

    ray.init("local", include_dashboard=False)
    mirror = MLflowLoggerCallback(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment_name="idle")
    options = tune.TuneConfig(
        metric="score", mode="max", search_alg=OptunaSearch(), num_samples=runs, reuse_actors=True
    )
    results = tune.Tuner(
        nothing,
        param_space={"x": tune.uniform(0, 1)},
        tune_config=options,
        run_config=tune.RunConfig(storage_path=folder, callbacks=[mirror], verbose=0),
    ).fit()
    assert len(results) == runs and not results.errors


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")  # with it in HOME, Ray calls no other host
        quiet = {"HOME": scratch, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        os.environ.update(OFFLINE | quiet)
        main(int(sys.argv[1]), scratch)
