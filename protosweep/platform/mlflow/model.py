"""The chosen configuration as an MLflow model. It is saved as code and safetensors, with no pickle."""

import importlib.metadata
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlflow.pyfunc

from protosweep.errors import InputError
from protosweep.runs.python.imports import own_sources, source_root
from protosweep.runs.sandbox.snapshot import stored_snapshot
from protosweep.runs.saved_model import copy_model, load_model
from protosweep.store import Run, RunFolder, Store, SweepRecord
from protosweep.trainables.core import Workspace

# The model carries protosweep's own code. These are what that code imports when it predicts.
REQUIREMENTS = (
    "filelock httpx huggingface-hub inotify-simple jinja2 matplotlib numpy open-clip-torch openpyxl pillow "
    "platformdirs pot protobuf psutil pydantic pyyaml rich ruamel-yaml safetensors scikit-learn scipy "
    "sentencepiece threadpoolctl torch torchvision transformers"
)
ENTRY_POINT = """import mlflow

from protosweep.platform.mlflow.model import Predictor

mlflow.models.set_model(Predictor())
"""


class Predictor(mlflow.pyfunc.PythonModel):
    """Takes a list of image paths, and gives each image's best guesses."""

    def load_context(self, context: Any) -> None:
        folder = Path(context.artifacts["run"])
        self.saved = load_model(RunFolder(folder), None, [folder / "code"], context.model_config or {})
        self.workspace = Workspace(Store())

    def predict(self, context: Any, model_input: list[str], params: Any = None):  # type: ignore[no-untyped-def]
        return self.saved.predict([Path(path).resolve() for path in model_input], self.workspace)


def _pinned() -> Iterator[str]:
    """Those that are installed, without a suffix such as +cpu, which PyPI does not have."""
    for package in REQUIREMENTS.split():
        with suppress(importlib.metadata.PackageNotFoundError):
            yield f"{package}=={importlib.metadata.version(package).partition('+')[0]}"


def save_model(sweep: SweepRecord, run: Run, target: Path) -> bool:
    """False for a method that cannot predict."""
    assert run.record is not None
    folders = sweep.manifest.folders
    try:
        saved = load_model(sweep.store.run_folder(run.id), sweep.store, folders)
    except InputError:
        return False
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"):
        scratch = Path(name)
        copy_model(sweep.store, run.record, RunFolder(scratch / "run"))
        module, own, _ = run.record.method.partition(":")
        if own:
            snapshot = stored_snapshot(sweep.store, run.record.snapshot)
            root = Path(snapshot.project.folder) if snapshot else source_root(module, folders)
            for path in own_sources(module, root, snapshot).values():
                (scratch / "run/code" / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                source = snapshot.source_of(path) if snapshot else path
                shutil.copyfile(source, scratch / "run/code" / path.relative_to(root))
        (scratch / "entry.py").write_text(ENTRY_POINT)
        mlflow.pyfunc.save_model(
            str(target),
            python_model=str(scratch / "entry.py"),
            artifacts={"run": str(scratch / "run")},
            model_config=dict.fromkeys(saved.movable, ""),
            code_paths=[str(Path(__file__).parents[2])],
            pip_requirements=list(_pinned()),
        )
    return True
