"""MLflow's own client, and the mirror's way to write through it."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Metric, Param, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from protosweep.platform.mlflow.home_database import prepare_database
from protosweep.platform.mlflow.places import SERVED, artifacts_uri, experiment_name, is_in_the_home, tracking_uri
from protosweep.store import Store
from protosweep.system.files import digest

logging.getLogger("alembic").setLevel(logging.ERROR)
METRICS_PER_CALL = 900
SWEEP = "protosweep.sweep"
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its view for chat traces


def all_runs(client: MlflowClient, experiment: str) -> Iterator[Any]:
    page = client.search_runs([experiment], max_results=1000)
    yield from page
    while page.token:
        page = client.search_runs([experiment], max_results=1000, page_token=page.token)
        yield from page


class Tracker:
    """One sweep's experiment, which is created if it is missing. Times are milliseconds since 1970."""

    def __init__(self, store: Store, sweep: str) -> None:
        self.store, uri = store, tracking_uri(store)
        if is_in_the_home():
            prepare_database(store)
        self.name = experiment_name(uri, sweep)
        with store.lock("mlflow"):  # processes that create one database together crash
            self.client = MlflowClient(uri)
            # Its tag finds it after a user has renamed it.
            mark = digest(self.name)
            marked = self.client.search_experiments(filter_string=f"tags.`{SWEEP}` = '{mark}'")
            experiment = marked[0] if marked else self.client.get_experiment_by_name(self.name)
            if experiment is None:
                artifacts = None if uri.startswith(SERVED) else artifacts_uri(store, sweep)
                self.experiment = self.client.create_experiment(self.name, artifacts, TRAINING_VIEW | {SWEEP: mark})
            else:
                self.experiment = experiment.experiment_id
                if experiment.lifecycle_stage == "deleted":
                    self.client.restore_experiment(self.experiment)
                if SWEEP not in experiment.tags:
                    self.tag_experiment(SWEEP, mark)

    def writing(self) -> AbstractContextManager[object]:
        """Sweeps that share the home's database take turns."""
        return self.store.lock("mlflow") if is_in_the_home() else nullcontext()

    def runs(self) -> list[Any]:
        """The latest first."""
        return list(all_runs(self.client, self.experiment))

    def tags_of(self, run_id: str) -> dict[str, str]:
        return self.client.get_run(run_id).data.tags

    def create_run(self, started: int, tags: dict[str, str]) -> str:
        return self.client.create_run(self.experiment, started, tags).info.run_id

    def log(
        self,
        run_id: str,
        points: list[Metric],
        params: dict[str, str],
        tags: dict[str, str],
        unfinished: Mapping[str, str] = {},
    ) -> None:
        """The tags are written last, so that a run which has them is whole. Until then it has the `unfinished` ones."""
        batches = [points[start : start + METRICS_PER_CALL] for start in range(0, len(points), METRICS_PER_CALL)]
        for batch in batches[:-1]:
            self.client.log_batch(run_id, batch, tags=[RunTag(key, value) for key, value in unfinished.items()])
        self.client.log_batch(
            run_id,
            batches[-1] if batches else [],
            [Param(key, value) for key, value in params.items()],
            [RunTag(key, value) for key, value in tags.items()],
        )

    def set_status(self, run_id: str, status: str, ended: int) -> None:
        if status == "RUNNING":
            self.client.update_run(run_id, status)
        else:
            self.client.set_terminated(run_id, status, ended)

    def delete_run(self, run_id: str) -> None:
        self.client.delete_run(run_id)

    def add_model(
        self, run_id: str, folder: Path, name: str, params: dict[str, str], metrics: dict[str, float]
    ) -> None:
        """The `metrics` are the model's own. MLflow keeps them with the run, so there they are under `model/`."""
        model_id = self.client.create_logged_model(self.experiment, name, run_id, params=params).model_id
        now = int(time.time() * 1000)
        points = [Metric(f"model/{key}", value, now, 0, model_id=model_id) for key, value in metrics.items()]
        self.log(run_id, points, {}, {})
        self.client.log_model_artifacts(model_id, str(folder))
        self.client.finalize_logged_model(model_id, "READY")
        self.client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])

    def delete_models(self, run_id: str) -> None:
        for model in self.client.search_logged_models([self.experiment], f"source_run_id = '{run_id}'"):
            self.client.delete_logged_model(model.model_id)

    def attach(self, run_id: str, folder: Path, name: str) -> None:
        self.client.log_artifacts(run_id, str(folder), name)

    def detach(self, run_id: str, name: str) -> None:
        if any(file.path == name for file in self.client.list_artifacts(run_id)):
            place = self.client.get_run(run_id).info.artifact_uri
            get_artifact_repository(place, tracking_uri=self.client.tracking_uri).delete_artifacts(name)

    def delete_tag(self, run_id: str, key: str) -> None:
        self.client.delete_tag(run_id, key)

    def attach_text(self, run_id: str, text: str, name: str) -> None:
        self.client.log_text(run_id, text, name)

    def experiment_tags(self) -> dict[str, str]:
        return self.client.get_experiment(self.experiment).tags

    def tag_experiment(self, key: str, value: str) -> None:
        self.client.set_experiment_tag(self.experiment, key, value)

    def delete_experiment(self, new_name: str) -> None:
        """MLflow keeps a deleted experiment's name, which a new sweep may want."""
        self.client.rename_experiment(self.experiment, new_name)
        self.client.delete_experiment(self.experiment)
