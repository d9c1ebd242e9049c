"""What functions and classes share: they run inside the worker's own process."""

import copy
import functools
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from protosweep.errors import InputError, listing, unknown
from protosweep.runs import surroundings
from protosweep.runs.attempt import Attempt
from protosweep.runs.job import Isolation
from protosweep.runs.method import Method
from protosweep.runs.python import calls
from protosweep.runs.python.imports import imports_library
from protosweep.runs.python.own_modules import modules_for
from protosweep.runs.sandbox.project_inputs import ProjectInputs, content_paths, in_private_folder
from protosweep.search_spaces.space import Space, ends, is_active, only_active
from protosweep.spec import Spec
from protosweep.system.environment import device_use, versions
from protosweep.trainables.core import Inputs, Workspace
from protosweep.trainables.core.settings import OWN, Settings


class PythonMethod(Method):
    @abstractmethod
    def build(self, settings: Settings, seed: int, workspace: Workspace) -> Any:
        """Call the code."""

    @abstractmethod
    def train(self, attempt: Attempt, settings: Settings) -> Iterator[None]: ...

    def run(self, attempt: Attempt, settings: Settings) -> Iterator[None]:
        job, workspace, record = attempt.job, attempt.workspace, attempt.record
        workspace.check_held_gpu()
        with surroundings.thread_count_restored(), ExitStack() as exits:
            if self.snapshot:
                modules = modules_for(self.snapshot)
                exits.enter_context(modules.running(attempt, list(content_paths(settings).values())))
                if not hasattr(self.code, "Inputs"):  # those keep caches by path
                    settings = in_private_folder(settings, modules.folder)
                exits.enter_context(surroundings.own_mlflow_run_ended())
                exits.enter_context(surroundings.repeatable(job.seed, workspace.threads))
                exits.enter_context(calls.using(workspace))
            yield from self.train(attempt, settings)
        if record.state != "done":
            device, record.peak_gpu_bytes = device_use()
            record.environment = {**versions(), "device": device, "threads": str(workspace.threads)}
            if self.snapshot:
                record.environment.pop("commit", None)
                record.environment |= self.snapshot.versions

    def given(self, settings: Settings) -> Any:
        """The code gets a copy, so that nothing it does can change the stored settings."""
        return copy.deepcopy(settings.active() if self.takes_any_key else settings)

    def inputs(self, settings: Settings, workspace: Workspace) -> Inputs:
        if self.snapshot and not hasattr(self.code, "Inputs"):
            return ProjectInputs(settings, workspace, self.code, self.snapshot)
        return getattr(self.code, "Inputs", Inputs)(settings, workspace, self.code)

    def isolation(self, spec: Spec) -> Isolation:
        if spec.resources.isolate or spec.timeout or self._uses_mlflow:
            return "always"
        return "never" if self.is_built_in else "after a crash"

    @functools.cached_property
    def _uses_mlflow(self) -> bool:
        """MLflow keeps its experiment and its run in globals, which a reused worker would pass on."""
        return not self.is_built_in and imports_library(self.name, self.source_folders(), "mlflow")

    def source_folders(self) -> list[Path]:
        """Where its modules lie, as the snapshot has them."""
        return [modules_for(self.snapshot).folder.inside(self.snapshot.project.folder)] if self.snapshot else []

    def search_metric(self, spec: Spec) -> str:
        metric = spec.search.first_metric or f"val/{(self.declared('headline', ()) or ['score'])[0]}"
        # A user's subclass may add metrics, so only a built-in method's list is known to be whole.
        offered = [f"val/{name}" for name in self.declared("metrics", ())] if self.is_built_in else []
        if offered and (others := [one for one in [metric, *spec.search.other_metrics] if one not in offered]):
            raise InputError(unknown("search.metric", others[0], offered))
        return metric

    def inherited(self, params: dict[str, Any], main: Method) -> dict[str, Any]:
        def is_inherited(key: str) -> bool:
            if key in self.schema_of(key).model_fields:
                return key not in self.schema.keys_with(OWN)
            return not main.takes_any_key and key not in main.schema_of(key).model_fields

        if self.name == main.name or self.takes_any_key:
            return params
        return {key: value for key, value in params.items() if is_inherited(key)}

    def first_values(self, space: Space, given: dict[str, Any]) -> dict[str, Any]:
        if not self.takes_any_key:
            return {}
        return only_active(space, {key: ends(domain)[0] for key, domain in space.items()} | given)

    def defaults(self, space: Space, given: dict[str, Any], main: Method) -> dict[str, Any]:
        """A function that takes any key has declared none."""
        absent = [key for key, domain in space.items() if key not in given and is_active(domain, given)]
        if absent and self.takes_any_key and self.name == main.name:
            raise InputError(f"it needs a value for {listing(absent)}, which the search chooses only for the tuned arm")
        return {}
