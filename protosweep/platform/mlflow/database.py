"""Write the home's own `mlflow.db` in SQL.

MLflow's client takes seconds to import, and commits several times for each run. Here many runs share one
transaction. MLflow itself makes the tables, and a test compares what the two ways write.
"""

import importlib.metadata
import shutil
import sqlite3
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from protosweep.platform.mlflow.places import artifacts_uri
from protosweep.platform.mlflow.tracker import TRAINING_VIEW, Point
from protosweep.store import Store
from protosweep.system.files import exists_now, replacing, sqlite_uri

MODEL_IS_READY = 2


def now() -> int:
    return int(time.time() * 1000)


def _create_tables(path: Path) -> None:
    """MLflow needs seconds for this, so an empty database is kept in the user's cache for each of its versions."""
    empty = platformdirs.user_cache_path("protosweep") / f"mlflow-{importlib.metadata.version('mlflow')}.db"
    with tempfile.TemporaryDirectory() as scratch:
        source = empty
        if not empty.exists():
            from protosweep.platform.mlflow.client import MlflowClient

            source = Path(scratch, "mlflow.db")
            MlflowClient(sqlite_uri(source)).search_experiments(max_results=1)
            with suppress(OSError), replacing(empty) as temporary:  # a node may have no folder of the user's own
                shutil.copyfile(source, temporary)
        with replacing(path) as temporary:
            shutil.copyfile(source, temporary)


@contextmanager
def transaction(store: Store) -> Iterator[sqlite3.Connection]:
    """The file is opened and closed under the home's lock, which is when NFS promises that nodes see the same bytes."""
    path = store.home / "mlflow.db"
    with store.lock("mlflow"):
        if not exists_now(path) or not path.stat().st_size:
            _create_tables(path)
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database


def follow_the_home(database: sqlite3.Connection, store: Store) -> None:
    """MLflow keeps where artifacts lie as absolute paths, and has no call to change them after a home has moved."""
    experiments = database.execute("SELECT experiment_id, name, artifact_location FROM experiments").fetchall()
    for number, name, old in experiments:
        new = artifacts_uri(store, name)
        is_ours = number == 0 or old.endswith(new.removeprefix(store.home.as_uri()))  # 0 is MLflow's default
        if old != new and is_ours:
            database.execute("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", (new, number))
            for table, column in (("runs", "artifact_uri"), ("logged_models", "artifact_location")):
                statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE experiment_id = ?"
                database.execute(statement, (old, new, number))


class DatabaseTracker:
    """A `Tracker` for the home's own database."""

    def __init__(self, store: Store, sweep: str) -> None:
        self.store, self.name = store, sweep
        with self.writing():
            follow_the_home(self.database, store)
            found = self.database.execute(
                "SELECT experiment_id, lifecycle_stage FROM experiments WHERE name = ?", (sweep,)
            ).fetchone()
            if found is None:
                self._create_experiment()
                return
            self.experiment = str(found[0])
            if found[1] == "deleted":
                self._set_lifecycle("active", None)

    def _create_experiment(self) -> None:
        number = self._insert(
            "experiments",
            name=self.name,
            artifact_location=artifacts_uri(self.store, self.name),
            lifecycle_stage="active",
            creation_time=now(),
            last_update_time=now(),
        )
        self.experiment = str(number)
        for key, value in TRAINING_VIEW.items():
            self.tag_experiment(key, value)

    def _insert(self, table: str, **row: Any) -> int | None:
        statement = f"INSERT OR REPLACE INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self.database.execute(statement, list(row.values())).lastrowid

    def _set_lifecycle(self, stage: str, deleted: int | None) -> None:
        self.database.execute(
            "UPDATE experiments SET lifecycle_stage = ?, last_update_time = ? WHERE experiment_id = ?",
            (stage, now(), self.experiment),
        )
        self.database.execute(
            "UPDATE runs SET lifecycle_stage = ?, deleted_time = ? WHERE experiment_id = ?",
            (stage, deleted, self.experiment),
        )

    @contextmanager
    def writing(self) -> Iterator[None]:
        with transaction(self.store) as self.database:
            yield

    def runs(self) -> list[tuple[str, dict[str, str]]]:
        found: dict[str, dict[str, str]] = {}
        for run_id, status, key, value in self.database.execute(
            "SELECT run_uuid, status, key, value FROM runs JOIN tags USING (run_uuid) "
            "WHERE experiment_id = ? AND lifecycle_stage = 'active' ORDER BY start_time DESC",
            (self.experiment,),
        ):
            found.setdefault(run_id, {"status": status})[key] = value
        return list(found.items())

    def create_run(self, name: str, started: int, tags: dict[str, str]) -> str:
        run_id = uuid.uuid4().hex
        self._insert(
            "runs",
            run_uuid=run_id,
            name=name,
            experiment_id=self.experiment,
            status="RUNNING",
            start_time=started,
            lifecycle_stage="active",
            artifact_uri=f"{artifacts_uri(self.store, self.name)}/{run_id}/artifacts",
            source_type="UNKNOWN",
            user_id="unknown",
            **dict.fromkeys(["source_name", "entry_point_name", "source_version"], ""),
        )
        self.log(run_id, [], {}, tags | {"mlflow.runName": name})
        return run_id

    def log(self, run_id: str, metrics: list[Point], params: dict[str, str], tags: dict[str, str]) -> None:
        points = [(run_id, *point) for point in metrics]
        columns = "(run_uuid, key, value, timestamp, step, is_nan) VALUES (?, ?, ?, ?, ?, 0)"
        self.database.executemany(f"INSERT OR IGNORE INTO metrics {columns}", points)
        self.database.executemany(
            f"INSERT INTO latest_metrics {columns} ON CONFLICT (key, run_uuid) DO UPDATE "
            "SET value = excluded.value, timestamp = excluded.timestamp, step = excluded.step "
            "WHERE (excluded.step, excluded.timestamp, excluded.value) > (step, timestamp, value)",
            points,
        )
        for table, values in (("params", params), ("tags", tags)):
            rows = [(run_id, key, value) for key, value in values.items()]
            self.database.executemany(f"INSERT OR REPLACE INTO {table} (run_uuid, key, value) VALUES (?, ?, ?)", rows)

    def set_status(self, run_id: str, status: str, ended: int) -> None:
        self.database.execute(
            "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?",
            (status, None if status == "RUNNING" else ended, run_id),
        )

    def delete_run(self, run_id: str) -> None:
        self.database.execute(
            "UPDATE runs SET lifecycle_stage = 'deleted', deleted_time = ? WHERE run_uuid = ?", (now(), run_id)
        )

    def add_model(self, run_id: str, folder: Path, name: str) -> None:
        model_id = f"m-{uuid.uuid4().hex}"
        place = f"models/{model_id}/artifacts"
        shutil.copytree(folder, self.store.home / "mlartifacts" / self.name / place)
        self._insert(
            "logged_models",
            model_id=model_id,
            experiment_id=self.experiment,
            name=name,
            artifact_location=f"{artifacts_uri(self.store, self.name)}/{place}",
            creation_timestamp_ms=now(),
            last_updated_timestamp_ms=now(),
            status=MODEL_IS_READY,
            lifecycle_stage="active",
            source_run_id=run_id,
        )
        self._insert(
            "inputs",
            input_uuid=uuid.uuid4().hex,
            source_type="RUN_OUTPUT",
            source_id=run_id,
            destination_type="MODEL_OUTPUT",
            destination_id=model_id,
            step=0,
        )

    def delete_models(self, run_id: str) -> None:
        self.database.execute("UPDATE logged_models SET lifecycle_stage = 'deleted' WHERE source_run_id = ?", (run_id,))

    def attach(self, run_id: str, folder: Path, name: str) -> None:
        artifacts = self.store.home / "mlartifacts" / self.name / run_id / "artifacts"
        shutil.copytree(folder, artifacts / name, dirs_exist_ok=True)

    def tag_experiment(self, key: str, value: str) -> None:
        self._insert("experiment_tags", key=key, value=value, experiment_id=self.experiment)

    def delete_experiment(self, new_name: str) -> None:
        self.database.execute("UPDATE experiments SET name = ? WHERE experiment_id = ?", (new_name, self.experiment))
        self._set_lifecycle("deleted", now())
