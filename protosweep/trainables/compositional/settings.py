"""The settings that compositional methods share."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from protosweep.data.dataset import as_text
from protosweep.system.files import derive_seed
from protosweep.trainables.core.settings import EXECUTION, PROTOCOL, STAGED, SWITCH, Content, When
from protosweep.trainables.vision.places import find_data
from protosweep.trainables.vision.recipe import Recipe
from protosweep.trainables.vision.settings import VisionSettings

Stream = Literal["init", "order", "prototypes", "text"]
TextChunk = Annotated[int | None, EXECUTION, When(lambda settings: settings.has_soft_prompts)]


class CompositionalSettings(VisionSettings):
    """What evaluation needs."""

    test_data: Annotated[str | None, Content(find_data), STAGED, PROTOCOL] = Field(
        None, description="Another data set whose test split is scored, with no retraining."
    )
    open_world: Annotated[bool, SWITCH, STAGED] = Field(True, description="False scores only the closed world.")
    feasibility: Annotated[bool, When(lambda settings: settings.open_world)] = Field(
        False, description="Leave out open-world pairs that are less plausible than the training pairs."
    )
    curve: Annotated[Literal["customary", "exact"], PROTOCOL] = Field(
        "customary", description="The seen-unseen curve behind the AUC."
    )

    def words(self, names: list[str]) -> list[str]:
        return [self.names.get(name, as_text(name)) for name in names]


class TrainingSettings(Recipe, CompositionalSettings):
    """What the trainer needs."""

    lr: float = Field(1e-4, gt=0, description="Adam's learning rate.")
    weight_decay: float = Field(5e-5, ge=0, description="Adam's weight decay.")
    epochs: int = Field(15, ge=1, description="Passes over the training images.")
    batch_size: int = Field(64, ge=1, description="Images for each step.")
    vary: Annotated[tuple[Stream, ...], STAGED] = Field(
        ("init", "order", "prototypes"), description="The random streams that follow the seed. `text` is a fourth."
    )
    deterministic: bool = Field(False, description="Use only deterministic GPU kernels. A CPU always is.")

    @field_validator("vary")
    @classmethod
    def _in_order(cls, streams: tuple[Stream, ...]) -> tuple[Stream, ...]:
        return tuple(sorted(set(streams)))

    def stream(self, name: Stream, seed: int) -> int:
        return derive_seed(name, seed if name in self.vary else "fixed")


class PromptSettings(TrainingSettings):
    """For a method that learns prompts through the text tower."""

    text_chunk: TextChunk = Field(None, ge=128, description="Text tokens encoded at once: 16,384, or 4,096 on a CPU.")
    spa: Annotated[float, When(lambda settings: settings.learns_words)] = Field(
        0.0, ge=0, description="The weight of SPA's loss, which keeps the learned words near their neighbours."
    )

    @property
    def has_soft_prompts(self) -> bool:
        return True

    @property
    def learns_words(self) -> bool:
        return self.has_soft_prompts
