"""Settings as the first release had them: sets of keys on the class, and hooks that prepare inputs."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from protosweep.trainables.core import inputs as core_inputs
from protosweep.trainables.core import settings as plain
from protosweep.trainables.core.places import Places
from protosweep.trainables.core.workspace import Workspace

if TYPE_CHECKING:
    from protosweep.language.generate import TextJob


class HookedInputs(core_inputs.Inputs):
    """Leaves the work to the settings' hooks."""

    def sources(self) -> dict[str, Callable[[], str]]:
        return self.settings.sources(self.workspace)

    def check(self, seed: int) -> None:
        super().check(seed)
        self.settings.usual_inputs(self.workspace).check(seed)

    def text_job(self, seed: int) -> "TextJob | None":
        return self.settings.text_job(seed, self.workspace)

    def fingerprints(self, seed: int) -> dict[str, str]:
        return self.settings.inputs(seed, self.workspace)

    def text_follows_seed(self) -> bool:
        return "text" in self.settings.active().get("vary", ())

    def image_work(self, seed: int, test: bool) -> list[Any]:
        return self.settings.usual_inputs(self.workspace).image_work(seed, test)

    def warm(self, seed: int, test: bool) -> None:
        self.settings.warm(seed, test, self.workspace)

    def caveats(self) -> list[str]:
        return self.settings.marks(self.workspace)


class Settings(plain.Settings):
    """Each set of keys gives those fields the role of that name in `core.settings`."""

    PATH_KEYS: ClassVar[frozenset[str]] = frozenset({"data"})
    EXECUTION_KEYS: ClassVar[frozenset[str]] = frozenset()
    RECIPE_KEYS: ClassVar[frozenset[str]] = frozenset()
    STAGE_KEYS: ClassVar[frozenset[str]] = frozenset({"data"})
    OWN_KEYS: ClassVar[frozenset[str]] = frozenset()
    PROTOCOL_KEYS: ClassVar[frozenset[str]] = frozenset()
    METRICS: ClassVar[tuple[str, ...] | None] = None
    HEADLINE: ClassVar[tuple[str, ...]] = ()
    Inputs: ClassVar[type[HookedInputs]] = HookedInputs

    @classmethod
    def notes_on(cls, key: str) -> list[Any]:
        roles = {
            plain.EXECUTION: cls.EXECUTION_KEYS,
            plain.RECIPE: cls.RECIPE_KEYS,
            plain.STAGED: cls.STAGE_KEYS,
            plain.OWN: cls.OWN_KEYS,
            plain.PROTOCOL: cls.PROTOCOL_KEYS,
        }
        notes = [*super().notes_on(key), *(role for role, keys in roles.items() if key in keys)]
        if key in cls.PATH_KEYS:
            notes.append(plain.Content(Places.backbone if key == "backbone" else Places.path_or_name))
        if key == "llm" and key in cls.RECIPE_KEYS:
            notes.append(plain.Located(Places.llm))
        return notes

    @classmethod
    def declarations(cls) -> dict[str, Any]:
        return {"headline": tuple(cls.HEADLINE), "uses_gpu": "backbone" in cls.model_fields}

    def replaced_by(self, fingerprints: Mapping[str, str]) -> set[str]:
        keys = super().replaced_by(fingerprints)
        # Hooks of the user's own may give a path's fingerprint under any name.
        own_hooks = type(self).sources is not Settings.sources or type(self).inputs is not Settings.inputs
        if own_hooks and fingerprints.keys() - type(self).model_fields.keys():
            keys |= {key for key in self.PATH_KEYS if os.path.exists(str(getattr(self, key, "")))}
        return keys

    def usual_inputs(self, workspace: Workspace) -> core_inputs.Inputs:
        """What the hooks do unless a subclass overrides them."""
        return core_inputs.Inputs(self, workspace)

    def sources(self, workspace: Workspace) -> dict[str, Any]:
        return self.usual_inputs(workspace).sources()

    def text_job(self, seed: int, workspace: Workspace) -> "TextJob | None":
        return self.usual_inputs(workspace).text_job(seed)

    def inputs(self, seed: int, workspace: Workspace) -> dict[str, str]:
        return {key: fingerprint() for key, fingerprint in self.sources(workspace).items()}

    def warm(self, seed: int, test: bool, workspace: Workspace) -> None:
        self.usual_inputs(workspace).warm(seed, test)

    def marks(self, workspace: Workspace) -> list[str]:
        return self.usual_inputs(workspace).caveats()
