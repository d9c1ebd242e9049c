"""What the rest of protosweep knows of a method, whether it is a function, a class or a command."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from protosweep.errors import InputError
from protosweep.runs.attempt import Attempt
from protosweep.runs.sandbox.snapshot import Snapshot, stored_snapshot
from protosweep.search_spaces.space import Space
from protosweep.spec import Spec
from protosweep.spec.messages import explain
from protosweep.spec.models import DATA_KEY
from protosweep.store import Record, Store
from protosweep.system.files import digest
from protosweep.trainables.core import Inputs, Workspace
from protosweep.trainables.core.settings import COST, FreeSettings, Settings


@dataclass(frozen=True)
class Method(ABC):
    """`function.py`, `trainable.py` and `command.py` implement it. Nothing else asks which of them it has.

    `relatives` are the settings of the built-in methods for the same kind of data.
    One spec often serves several of them, so a key that only a relative has is dropped, with a note.
    """

    name: str
    version: str
    code: Any  # a function, a class or a `Script`
    relatives: Sequence[type[Settings]] = ()
    own_code: Mapping[str, Any] = field(default_factory=dict)
    snapshot: Snapshot | None = None

    @property
    def is_built_in(self) -> bool:
        return self.snapshot is None

    @abstractmethod
    def run(self, attempt: Attempt, settings: Settings) -> Iterator[None]:
        """Fill in the attempt's record. It yields wherever the run can be stopped."""

    @abstractmethod
    def inputs(self, settings: Settings, workspace: Workspace) -> Inputs: ...

    @abstractmethod
    def search_metric(self, spec: Spec) -> str:
        """What a search of this method ranks by. A metric that it is known not to report is refused."""

    @abstractmethod
    def inherited(self, params: dict[str, Any], main: "Method") -> dict[str, Any]:
        """What an arm with this method takes from the `params` of the spec's own. Unknown keys stay, to be refused."""

    @abstractmethod
    def first_values(self, space: Space, given: dict[str, Any]) -> dict[str, Any]:
        """Values for the searched keys, for one run that tries the method out."""

    @abstractmethod
    def defaults(self, space: Space, given: dict[str, Any], main: "Method") -> dict[str, Any]:
        """What a baseline gets for the searched keys besides the `given` ones. `main` is the searched method."""

    def check(self, params: Mapping[str, Any], searched: Collection[str], varied: Mapping[str, Any]) -> None:  # noqa: B027
        """Refuse what its settings alone do not show to be wrong. `varied` are those in which arms differ."""

    def takes(self, key: str) -> bool:
        """Whether it is known to have this setting."""
        return key in self.schema_of(key).model_fields

    def keeps_by_default(self, metric: str) -> bool:
        """Whether its result is the last point of that curve only because nobody has said which point counts."""
        return False

    def read_again(self, record: Record, store: Store) -> Record | None:
        """The record as this method would have made it, if the run was read in another way. None if it cannot be."""
        return record

    def shared_paths(self) -> list[str]:
        """What every node must see. The rest of a project reaches them through the home."""
        return self.snapshot.project.roots if self.snapshot and self.snapshot.needs_the_project else []

    @property
    def schema(self) -> type[Settings]:
        return getattr(self.code, "Settings", FreeSettings)

    @property
    def takes_any_key(self) -> bool:
        return self.schema is FreeSettings

    @property
    def ignores_seed(self) -> bool:
        """It is not inherited, as a subclass may add randomness."""
        return bool(self.own_code.get("ignores_seed")) or getattr(self.code, "__dict__", {}).get("ignores_seed") is True

    def declared(self, name: str, default: Any) -> Any:
        """One of the optional declarations that `Trainable` lists."""
        found = getattr(self.code, name, None)
        return found if isinstance(found, type(default)) else default

    def schema_of(self, key: str) -> type[Settings]:
        """The settings that declare `key`: the method's own, or else a relative's."""
        return next((schema for schema in (self.schema, *self.relatives) if key in schema.model_fields), self.schema)

    def settings(self, params: dict[str, Any], where: str = "params") -> Settings:
        own = {key: value for key, value in params.items() if self.schema_of(key) is self.schema}
        try:
            return self.schema.model_validate(own)
        except ValidationError as error:
            raise InputError(explain(error, self.schema, where)) from None

    def run_key(self, settings: Settings, seed: int, fingerprints: Mapping[str, str]) -> str:
        """A hash of all that decides a run, but for a project's files. For a built-in method it is the run's id."""
        return digest([self.name, self.version, settings.deciding(fingerprints), seed, fingerprints])

    def cost_settings(self, params: dict[str, Any]) -> dict[str, Any]:
        return {key: params.get(key) for key in self.schema.keys_with(COST) | {DATA_KEY}}

    def costs_like(self, params: dict[str, Any], record: Record) -> bool:
        """Whether an epoch with `params` costs about what one of that run did."""
        same_method = record.method == self.name or record.method in getattr(self.code, "costs_as", ())
        if not same_method or self.cost_settings(params) != self.cost_settings(record.params):
            return False
        if self.snapshot is None:
            return True
        then = stored_snapshot(self.snapshot.store, record.snapshot) if record.version == self.version else None
        return then is not None and then.project.folder == self.snapshot.project.folder


def way_of_reading(own_code: Mapping[str, Any]) -> list[Any]:
    """What decides how a script's figures follow from its training."""
    more = {key: own_code[key] for key in ("test_command", "splits", "ignores_seed") if key in own_code}
    return [own_code.get("read", {}), more] if more else [own_code.get("read", {})]
