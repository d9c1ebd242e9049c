"""Where MLflow keeps this home's runs, and a client for it that calls no other host."""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from protosweep.errors import InputError
from protosweep.store import Store
from protosweep.system.files import sqlite_uri
from protosweep.system.secrets import hide_in_text

OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the mirror retries by itself, without holding anything up
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
}
for _name, _value in OFFLINE.items():
    os.environ.setdefault(_name, _value)

from mlflow import MlflowClient  # noqa: E402
from mlflow.entities import Metric, Param, RunTag  # noqa: E402, F401  (for the mirror, once the switches are set)

DATABRICKS_FOLDER = "PROTOSWEEP_MLFLOW_FOLDER"
SERVED = ("http", "databricks")


def tracking_uri(store: Store) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(store.home / "mlflow.db")


def open_client(store: Store) -> MlflowClient:
    """The caller holds the store's 'mlflow' lock: processes that create one SQLite store together crash."""
    logging.getLogger("alembic").setLevel(logging.ERROR)
    client = MlflowClient(tracking_uri(store))
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        client.search_experiments(max_results=1)  # this creates the tables
        _follow_the_home(store)
    return client


def _follow_the_home(store: Store) -> None:
    """MLflow keeps where artifacts lie as absolute paths, and has no call to change them after a home has moved."""
    with closing(sqlite3.connect(store.home / "mlflow.db", timeout=60)) as database, database:
        for number, name, old in database.execute(
            "SELECT experiment_id, name, artifact_location FROM experiments"
        ).fetchall():
            new = artifacts_uri(store, name)
            if old != new and old.endswith(new.removeprefix(store.home.as_uri())):
                database.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (new, number))
                database.execute(
                    "UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?) WHERE experiment_id = ?",
                    (old, new, number),
                )


def artifacts_uri(store: Store, name: str) -> str:
    return (store.home / "mlartifacts" / name).as_uri()


def experiment_name(uri: str, name: str) -> str:
    """Databricks names an experiment by an absolute path in its workspace."""
    if not uri.startswith("databricks") or name.startswith("/"):
        return name
    folder = os.environ.get(DATABRICKS_FOLDER)
    return f"/{folder.strip('/')}/{name}" if folder else f"/Shared/protosweep-{name}"


def without_secrets(text: str) -> str:
    return hide_in_text(re.sub(r"(?<=://)[^/\s]*@", "", text))


def all_runs(client: MlflowClient, experiment: str) -> Iterator[Any]:
    page = client.search_runs([experiment], max_results=1000)
    yield from page
    while page.token:
        page = client.search_runs([experiment], max_results=1000, page_token=page.token)
        yield from page


def ui_arguments(store: Store, port: int) -> list[str]:
    """Python's arguments for a server on this home's mirror."""
    if tracking_uri(store).startswith(SERVED):
        raise InputError(
            f"MLFLOW_TRACKING_URI names a server, which has its own UI: {without_secrets(tracking_uri(store))}"
        )
    with store.lock("mlflow"):  # create the tables now, and not while a sweep does
        open_client(store).search_experiments()
    artifacts = (store.home / "mlartifacts").as_uri()
    places = ["--backend-store-uri", tracking_uri(store), "--default-artifact-root", artifacts, "--no-serve-artifacts"]
    return ["-m", "mlflow", "server", *places, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
