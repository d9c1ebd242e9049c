"""What the mirror asks of an MLflow store. Times are milliseconds since 1970, as MLflow has them."""

import functools
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its view for chat traces


@functools.lru_cache(4096)
def name_for(key: str) -> str:
    """MLflow refuses characters such as @, and names that would not be plain relative paths."""
    parts = re.sub(r"[^\w\-. /]", "_", key.replace("@", "_at_")).split("/")
    return "/".join(part if part.strip(".") and not part.startswith("..") else f"_{part}" for part in parts)[:240]


class Point(NamedTuple):
    key: str
    value: float
    timestamp: int
    step: int


class Tracker(Protocol):
    """One sweep's experiment, which is created if it is missing. Every other call is made inside `writing`."""

    name: str
    experiment: str

    def writing(self) -> AbstractContextManager[None]: ...

    def runs(self) -> list[tuple[str, dict[str, str]]]:
        """Each run's id and tags, with its status as the tag `status`."""

    def create_run(self, name: str, started: int, tags: dict[str, str]) -> str: ...

    def log(self, run_id: str, metrics: list[Point], params: dict[str, str], tags: dict[str, str]) -> None:
        """The tags are written last, so that a run which has them is whole."""

    def set_status(self, run_id: str, status: str, ended: int) -> None: ...

    def delete_run(self, run_id: str) -> None: ...

    def add_model(self, run_id: str, folder: Path, name: str) -> None:
        """Lists a saved model in the experiment's Models tab, as this run's."""

    def delete_models(self, run_id: str) -> None: ...

    def attach(self, run_id: str, folder: Path, name: str) -> None: ...

    def tag_experiment(self, key: str, value: str) -> None: ...

    def delete_experiment(self, new_name: str) -> None:
        """MLflow keeps a deleted experiment's name, which a new sweep may want."""
