"""MLflow as a mirror of the store: an experiment a sweep, a parent run a configuration, a child run a seed."""

import logging
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from protosweep.errors import InputError, first_line
from protosweep.files import digest
from protosweep.ledger import Entry, Ledger, is_complete
from protosweep.platform.mirrored import Desired, child_run, parent_run
from protosweep.progress import say
from protosweep.store import Store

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
from mlflow.entities import Metric, Param, RunTag  # noqa: E402

TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its view for chat traces
RETRY_SECONDS = 3.0
DATABRICKS_FOLDER = "PROTOSWEEP_MLFLOW_FOLDER"
SERVED = ("http", "databricks")


def tracking_uri(store: Store) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{store.home / 'mlflow.db'}"


def experiment_name(uri: str, name: str) -> str:
    """Databricks names an experiment by an absolute path in its workspace."""
    if not uri.startswith("databricks") or name.startswith("/"):
        return name
    folder = os.environ.get(DATABRICKS_FOLDER)
    return f"/{folder.strip('/')}/{name}" if folder else f"/Shared/protosweep-{name}"


def without_secrets(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def all_runs(client: MlflowClient, experiment: str) -> Iterator[Any]:
    page = client.search_runs([experiment], max_results=1000)
    yield from page
    while page.token:
        page = client.search_runs([experiment], max_results=1000, page_token=page.token)
        yield from page


def _name_for(key: str) -> str:
    """MLflow refuses characters such as @, and names that would not be plain relative paths."""
    parts = re.sub(r"[^\w\-. /]", "_", key.replace("@", "_at_")).split("/")
    return "/".join(part if part.strip(".") and not part.startswith("..") else f"_{part}" for part in parts)[:240]


class Mirror:
    """Every write can be repeated, so after a crash or an outage it simply syncs again."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, store = ledger, ledger.store
        logging.getLogger("alembic").setLevel(logging.ERROR)
        self.uri = tracking_uri(store)
        self.home = digest(str(store.home))
        with store.lock("mlflow"):  # processes that create one SQLite store together crash
            self.client = MlflowClient(self.uri)
            name = experiment_name(self.uri, ledger.name)
            experiment = self.client.get_experiment_by_name(name)
            if experiment is None:
                served = self.uri.startswith(SERVED)
                artifacts = None if served else (store.home / "mlartifacts" / ledger.name).as_uri()
                self.experiment = self.client.create_experiment(name, artifacts, TRAINING_VIEW)
            else:
                self.experiment = experiment.experiment_id
                if experiment.lifecycle_stage == "deleted":
                    self.client.restore_experiment(self.experiment)
        self.known: dict[str, tuple[str, dict[str, str]]] = {}
        for run in all_runs(self.client, self.experiment):
            key = run.data.tags.get("protosweep.key")
            if key in self.known:
                self.client.delete_run(run.info.run_id)  # created twice, when an answer was lost
            elif key:
                self.known[key] = run.info.run_id, run.data.tags | {"status": run.info.status}

    def sync_entry(self, entry: Entry, live: bool) -> list[str]:
        """Returns the keys of its MLflow runs, the parent's first."""
        runs = self.ledger.runs(entry, interrupted=True)
        parent = parent_run(entry, runs, live)
        children = [child_run(run) for run in runs if run.record]
        if not children:
            return []
        shared = {"phase": entry.phase, "dataset": entry.dataset, "arm": entry.label[:4000]}
        parent_id = self._write(parent, shared)
        for child in children:
            child.key = f"{parent.key}/{child.key}"
            if not live and child.status == "RUNNING":
                child.status = "KILLED"
            self._write(child, shared | {"mlflow.parentRunId": parent_id})
        return [parent.key, *(child.key for child in children)]

    def sync_all(self, live: bool) -> None:
        wanted = {key: self.sync_entry(entry, live) for key, entry in sorted(self.ledger.entries.items())}
        for key in self.known.keys() - {key for keys in wanted.values() for key in keys}:
            run_id, tags = self.known.pop(key)
            if tags.get("protosweep.home") == self.home:  # left by --restart, or by a dropped arm or seed
                self.client.set_terminated(run_id, "KILLED")
                self.client.delete_run(run_id)
        leading = self.ledger.phase("confirm", "compare") or self.ledger.phase("search")
        if entry := next((entry for entry in leading if wanted[entry.key]), None):
            self._attach(entry, *self.known[wanted[entry.key][0]])

    def _attach(self, entry: Entry, run_id: str, tags: dict[str, str]) -> None:
        report = self.ledger.folder / "report"
        if (report / "report.md").exists():
            self.client.log_artifacts(run_id, str(report), "report")
            self.client.set_experiment_tag(
                self.experiment, "mlflow.note.content", (report / "report.md").read_text()[:4900]
            )
        runs = self.ledger.runs(entry)
        if entry.phase == "confirm" and is_complete(entry, runs) and tags.get("model_run_id") != runs[0].id:
            from protosweep.platform.model import log_model

            # The first fresh seed, not the best one: choosing by test score would flatter the model.
            if log_model(self.client, run_id, self.ledger, runs[0]):
                self.client.set_tag(run_id, "model_run_id", runs[0].id)
                tags["model_run_id"] = runs[0].id

    def _write(self, desired: Desired, shared: dict[str, str]) -> str:
        stamp = digest([desired.status, desired.metrics, len(desired.history), desired.tags])
        started = int((desired.started or time.time()) * 1000)
        if desired.key not in self.known:
            fixed = shared | {"protosweep.key": desired.key, "protosweep.home": self.home}
            self.known[desired.key] = (
                self.client.create_run(self.experiment, started, fixed, desired.name).info.run_id,
                fixed,
            )
        run_id, tags = self.known[desired.key]
        if tags.get("protosweep.stamp") != stamp:
            logged = int(tags.get("protosweep.epochs", 0))
            first = logged if logged <= len(desired.history) else 0
            now = int(time.time() * 1000)
            metrics = [Metric(_name_for(name), value, now, 0) for name, value in desired.metrics.items()]
            for epoch, row in list(enumerate(desired.history))[first:] if desired.history != [desired.metrics] else ():
                metrics += [
                    Metric(_name_for(f"epoch/{name}"), value, started, epoch + 1) for name, value in row.items()
                ]
            params = {_name_for(key): str(value)[:6000] for key, value in desired.params.items()}
            update = desired.tags | {"protosweep.stamp": stamp, "protosweep.epochs": str(len(desired.history))}
            # The stamp goes with the last batch, so that a run which has it is whole.
            for start in range(900, len(metrics), 900):
                self.client.log_batch(run_id, metrics[start : start + 900])
            self.client.log_batch(
                run_id,
                metrics[:900],
                [] if "protosweep.stamp" in tags else [Param(key, value) for key, value in params.items()],
                [RunTag(key, value) for key, value in update.items()],
            )
            tags.update(update)
        if tags.get("status", "RUNNING") != desired.status:
            if desired.status == "RUNNING":
                self.client.update_run(run_id, "RUNNING")
            else:
                self.client.set_terminated(
                    run_id, desired.status, started + int(desired.seconds * 1000) if desired.started else None
                )
            tags["status"] = desired.status
        return run_id


class BackgroundMirror:
    """Keeps MLflow up to date from a thread, so that training never waits for it or fails with it."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.mirror: Mirror | None = None
        self.stale: dict[str, Entry] = {}
        self.warned = False
        self.closing = threading.Event()
        self.thread = threading.Thread(target=self._follow, daemon=True)

    def start(self) -> None:
        self.thread.start()

    def changed(self, entry: Entry) -> None:
        self.stale[entry.key] = entry

    def _follow(self) -> None:
        while not self.closing.wait(RETRY_SECONDS if self.warned else 1.0):
            for key in list(self.stale):
                entry = self.stale.pop(key)
                if self.closing.is_set() or not self._attempt([entry]):
                    self.stale.setdefault(key, entry)
                    break

    def _attempt(self, entries: Iterable[Entry] | None) -> bool:
        try:
            self.mirror = self.mirror or Mirror(self.ledger)
            if entries is None:
                self.mirror.sync_all(live=False)
            for entry in entries or ():
                self.mirror.sync_entry(entry, live=True)
        except Exception as error:  # of MLflow, its database or the network
            self.mirror = None  # what it remembers may now be wrong
            if not self.warned or entries is None:
                advice = (
                    "'protosweep sync' catches it up" if entries is None else "the sweep goes on, and it will catch up"
                )
                say(f"MLflow is behind ({without_secrets(first_line(error))[:160]}): {advice}")
            self.warned = True
            return False
        self.warned = False
        return True

    def close(self) -> None:
        self.closing.set()
        if self.thread.is_alive():
            self.thread.join()
        self._attempt(None)


def ui_arguments(store: Store, port: int) -> list[str]:
    """Python's arguments for a server on this home's mirror."""
    if tracking_uri(store).startswith(SERVED):
        raise InputError(
            f"MLFLOW_TRACKING_URI names a server, which has its own UI: {without_secrets(tracking_uri(store))}"
        )
    with store.lock("mlflow"):  # create the tables now, and not while a sweep does
        MlflowClient(tracking_uri(store)).search_experiments()
    artifacts = str(Path(store.home, "mlartifacts"))
    places = ["--backend-store-uri", tracking_uri(store), "--default-artifact-root", artifacts, "--no-serve-artifacts"]
    return ["-m", "mlflow", "server", *places, "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
