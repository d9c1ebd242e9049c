"""What functions and classes share."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

from protosweep.errors import InputError, listing, unknown
from protosweep.runs import surroundings
from protosweep.runs.attempt import Attempt
from protosweep.runs.method import Method
from protosweep.runs.sandbox.project_inputs import ProjectInputs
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
        """A built-in method's, in the worker's own process. A user's own is a `PythonRun`."""
        record, workspace = attempt.record, attempt.workspace
        workspace.check_held_gpu()
        with surroundings.thread_count_restored():
            yield from self.train(attempt, settings)
        if record.state != "done":
            device, record.peak_gpu_bytes = device_use()
            record.environment = {**versions(), "device": device, "threads": str(workspace.threads)}

    def given(self, settings: Settings) -> Any:
        """The code gets a copy, so that nothing it does can change the stored settings."""
        return copy.deepcopy(settings.active() if self.takes_any_key else settings)

    def inputs(self, settings: Settings, workspace: Workspace) -> Inputs:
        if self.snapshot and not hasattr(self.code, "Inputs"):
            return ProjectInputs(settings, workspace, self.code, self.snapshot)
        return getattr(self.code, "Inputs", Inputs)(settings, workspace, self.code)

    def search_metric(self, spec: Spec) -> str:
        headline = [f"val/{name}" for name in self.declared("headline", ())]
        metric = spec.search.first_metric or (headline[0] if headline else spec.default_metric)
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
