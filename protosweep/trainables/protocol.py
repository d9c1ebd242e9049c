"""What the runner asks of a method that is a class."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from pydantic import BaseModel, ConfigDict

from protosweep.files import Arrays
from protosweep.trainables.workspace import Workspace

if TYPE_CHECKING:
    from protosweep.language.generate import TextJob


class Trainable(Protocol):
    """State is a flat mapping of arrays or tensors, and comes back as numpy arrays.

    Optional: `Settings`, a subclass of the class below, to be given in place of the plain `params`;
    `select`, the metric whose highest value picks the epoch (else the last is kept); `weights()`, the
    part of the state that evaluation needs; `about()`, JSON kept with it; `outputs`, arrays left by `evaluate`.
    """

    epochs: int

    def __init__(self, params: Any, seed: int, workspace: Workspace) -> None: ...

    def train_epoch(self, epoch: int) -> Mapping[str, float]: ...

    def evaluate(self, split: str) -> Mapping[str, float]: ...

    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Arrays) -> None: ...


class Settings(BaseModel):
    """A method's settings, and what they need before training starts."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    # Keys that name content. The content's hash enters a run's id in their place.
    PATH_KEYS: ClassVar[frozenset[str]] = frozenset({"data"})
    # Keys that change how a result is computed, and not the result.
    EXECUTION_KEYS: ClassVar[frozenset[str]] = frozenset()
    # Keys that only say how text was generated. The text's hash enters a run's id in their place.
    RECIPE_KEYS: ClassVar[frozenset[str]] = frozenset()
    # Keys that decide what is generated or encoded before the search, so they cannot be ranges.
    STAGE_KEYS: ClassVar[frozenset[str]] = frozenset({"data"})
    # Keys that a baseline or an arm with this method does not take over from another method.
    OWN_KEYS: ClassVar[frozenset[str]] = frozenset()
    # Keys that say what is measured, and so must be equal in arms that are tested against each other.
    PROTOCOL_KEYS: ClassVar[frozenset[str]] = frozenset()
    # Metrics without their split. None where they are not known before a run.
    METRICS: ClassVar[tuple[str, ...] | None] = None
    HEADLINE: ClassVar[tuple[str, ...]] = ()

    def unused(self) -> set[str]:
        """The keys that have no effect, given the others."""
        return set()

    def active(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=self.unused())

    def check_search(self, keys: set[str], workspace: Workspace) -> None:
        """Refuse a search over `keys` that cannot mean anything."""

    def sources(self, workspace: Workspace) -> dict[str, Any]:
        """For each input other than generated text, a function that checks it and returns its hash."""
        data = getattr(self, "data", None)
        if isinstance(data, str) and Path(data).is_absolute() and Path(data).exists():
            return {"data": lambda: workspace.store.content_digest(Path(data))}
        return {}

    def text_job(self, seed: int, workspace: Workspace) -> "TextJob | None":
        return None

    def inputs(self, seed: int, workspace: Workspace) -> dict[str, str]:
        return {key: fingerprint() for key, fingerprint in self.sources(workspace).items()}

    def warm(self, seed: int, test: bool, workspace: Workspace) -> None:
        """Fill the caches that runs share, so that no two trials do the same work."""

    def per_seed_cache(self) -> object:
        """What names the cache that `warm` fills anew for each seed. None if one seed's caches serve all."""
        return None

    def as_in_format_1(self) -> Self | None:
        """The settings under whose id a home of format 1 holds this run, where that id was another."""
        return None

    def marks(self, workspace: Workspace) -> list[str]:
        """What every table of these results must say."""
        return []


class FreeSettings(Settings):
    """For a method that declares no settings: any key, passed on as it is."""

    model_config = ConfigDict(extra="allow")

    def active(self) -> dict[str, Any]:
        return dict(self.model_extra or {})
