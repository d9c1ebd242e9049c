"""LGPro as the first release let users subclass it."""

from typing import Any

from protosweep.released.settings import Settings
from protosweep.trainables.compositional.learner import Batch
from protosweep.trainables.compositional.lgpro import method, settings
from protosweep.trainables.compositional.lgpro.inputs import LGProInputs
from protosweep.trainables.compositional.lgpro.learner import PrototypeLearner as Learner
from protosweep.trainables.core.settings import EXECUTION, PROTOCOL, RECIPE, STAGED, Content
from protosweep.trainables.core.workspace import Workspace
from protosweep.trainables.vision.recipe import Recipe

__all__ = ["Batch", "LGPro", "LGProSettings", "Learner"]
_Current = settings.LGProSettings


class LGProSettings(Settings, settings.LGProSettings):
    PATH_KEYS = frozenset(key for key in _Current.model_fields if _Current.note_on(key, Content))
    EXECUTION_KEYS = frozenset(_Current.keys_with(EXECUTION))
    RECIPE_KEYS = frozenset(_Current.keys_with(RECIPE))
    STAGE_KEYS = frozenset(_Current.keys_with(STAGED))
    PROTOCOL_KEYS = frozenset(_Current.keys_with(PROTOCOL))
    METRICS = method.LGPro.metrics
    HEADLINE = method.LGPro.headline

    def built_in(self, key: str) -> Any:
        """A subclass's own field with one of the later names keeps its own meaning."""
        subclasses = type(self).__mro__[: type(self).__mro__.index(LGProSettings)]
        is_own = any(key in vars(kind).get("__annotations__", {}) for kind in subclasses)
        return _Current.model_fields[key].default if is_own else getattr(self, key)

    def recipe(self) -> Recipe:
        return Recipe(**{key: self.built_in(key) for key in Recipe.model_fields})

    def usual_inputs(self, workspace: Workspace) -> LGProInputs:
        return LGProInputs(self, workspace, LGPro)

    def inputs(self, seed: int, workspace: Workspace) -> dict[str, str]:
        usual = self.usual_inputs(workspace)
        added = {key: check() for key, check in self.sources(workspace).items() if key not in usual.sources()}
        return usual.fingerprints(seed) | added


class LGPro(method.LGPro):
    Settings = LGProSettings
