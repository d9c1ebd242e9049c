"""MLflow as a mirror of the store: an experiment a sweep, a parent run a configuration, a child run a seed."""

import os
import re
import shutil
import time

from protosweep.platform.mlflow.client import (
    SERVED,
    Metric,
    Param,
    RunTag,
    all_runs,
    artifacts_uri,
    experiment_name,
    open_client,
    tracking_uri,
)
from protosweep.platform.mlflow.desired import Desired, child_run, parent_run
from protosweep.store.sweep_record import Configuration, SweepRecord, is_complete
from protosweep.system.files import digest
from protosweep.system.secrets import hider_for

TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its view for chat traces


def _name_for(key: str) -> str:
    """MLflow refuses characters such as @, and names that would not be plain relative paths."""
    parts = re.sub(r"[^\w\-. /]", "_", key.replace("@", "_at_")).split("/")
    return "/".join(part if part.strip(".") and not part.startswith("..") else f"_{part}" for part in parts)[:240]


class Mirror:
    """Every write can be repeated, so after a crash or an outage it simply syncs again."""

    def __init__(self, sweep: SweepRecord) -> None:
        self.sweep, store = sweep, sweep.store
        self.uri = tracking_uri(store)
        self.home = digest(str(store.home))
        self.hide = hider_for(sweep.given())
        with store.lock("mlflow"):
            self.client = open_client(store)
            name = experiment_name(self.uri, sweep.name)
            experiment = self.client.get_experiment_by_name(name)
            if experiment is None:
                served = self.uri.startswith(SERVED)
                artifacts = None if served else artifacts_uri(store, sweep.name)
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

    def sync_configuration(self, configuration: Configuration, live: bool) -> list[str]:
        """Returns the keys of its MLflow runs, the parent's first."""
        runs = self.sweep.runs(configuration, interrupted=True)
        parent = parent_run(configuration, runs, live)
        children = [child_run(run, self.sweep.store.run_folder(run.id)) for run in runs if run.record]
        if not children:
            return []
        shared = {
            "phase": configuration.phase,
            "dataset": configuration.dataset,
            "arm": self.hide(configuration.label)[:4000],
        }
        parent_id = self._write(parent, shared)
        for child in children:
            child.key = f"{parent.key}/{child.key}"
            if not live and child.status == "RUNNING":
                child.status = "KILLED"
            self._write(child, shared | {"mlflow.parentRunId": parent_id})
        return [parent.key, *(child.key for child in children)]

    def sync_all(self, live: bool) -> None:
        wanted = {
            key: self.sync_configuration(configuration, live)
            for key, configuration in sorted(self.sweep.configurations.items())
        }
        for key in self.known.keys() - {key for keys in wanted.values() for key in keys}:
            run_id, tags = self.known.pop(key)
            # Left by --restart, or by a dropped arm or seed. A server may also hold another home's runs of this name.
            if tags.get("protosweep.home") == self.home or not os.environ.get("MLFLOW_TRACKING_URI"):
                self.client.set_terminated(run_id, "KILLED")
                self.client.delete_run(run_id)
        leading = self.sweep.phase("confirm", "compare") or self.sweep.phase("search")
        if configuration := next((configuration for configuration in leading if wanted[configuration.key]), None):
            self._attach(configuration, *self.known[wanted[configuration.key][0]])

    def remove(self) -> None:
        """A server may also hold another home's runs of this name, and then the experiment stays."""
        is_shared = bool(os.environ.get("MLFLOW_TRACKING_URI"))
        runs = list(all_runs(self.client, self.experiment))
        own = [run for run in runs if run.data.tags.get("protosweep.home") == self.home or not is_shared]
        if len(own) < len(runs):
            for run in own:
                self.client.delete_run(run.info.run_id)
            return
        # MLflow keeps a deleted experiment's name, which a new sweep may want.
        name = experiment_name(self.uri, self.sweep.name)
        self.client.rename_experiment(self.experiment, f"{name} (removed {self.experiment})")
        self.client.delete_experiment(self.experiment)
        shutil.rmtree(self.sweep.store.home / "mlartifacts" / self.sweep.name, ignore_errors=True)

    def _attach(self, configuration: Configuration, run_id: str, tags: dict[str, str]) -> None:
        report = self.sweep.folder / "report"
        if (report / "report.md").exists():
            self.client.log_artifacts(run_id, str(report), "report")
            self.client.set_experiment_tag(
                self.experiment, "mlflow.note.content", (report / "report.md").read_text()[:4900]
            )
        runs = self.sweep.runs(configuration)
        if (
            configuration.phase == "confirm"
            and is_complete(configuration, runs)
            and tags.get("model_run_id") != runs[0].id
        ):
            from protosweep.platform.mlflow.model import log_model

            # The first fresh seed, not the best one: choosing by test score would flatter the model.
            if log_model(self.client, run_id, self.sweep, runs[0]):
                self.client.set_tag(run_id, "model_run_id", runs[0].id)
                tags["model_run_id"] = runs[0].id

    def _write(self, desired: Desired, shared: dict[str, str]) -> str:
        stamp = digest([desired.status, desired.metrics, len(desired.history), desired.tags])
        started = int((desired.started or time.time()) * 1000)
        if desired.key not in self.known:
            fixed = shared | {"protosweep.key": desired.key, "protosweep.home": self.home}
            self.known[desired.key] = (
                self.client.create_run(self.experiment, started, fixed, self.hide(desired.name)).info.run_id,
                fixed,
            )
        run_id, tags = self.known[desired.key]
        if tags.get("protosweep.stamp") != stamp:
            logged = int(tags.get("protosweep.epochs", 0))
            first = logged if logged <= len(desired.history) else 0
            now = int(time.time() * 1000)
            metrics = [Metric(_name_for(name), value, now, 0) for name, value in desired.metrics.items()]
            for epoch, row in list(enumerate(desired.history))[first:]:
                metrics += [
                    Metric(_name_for(f"epoch/{name}"), value, started, epoch + 1) for name, value in row.items()
                ]
            params = {_name_for(key): self.hide(str(value))[:6000] for key, value in desired.params.items()}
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
