"""The settings that built-in methods share: data, a backbone, and for some an LLM."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from protosweep.errors import unknown
from protosweep.language.prompts import PROMPTS, fill
from protosweep.numerics.transport import Solver
from protosweep.system.devices import Precision
from protosweep.trainables.core import Places
from protosweep.trainables.core.settings import COST, PROTOCOL, RECIPE, STAGED, Content, Located, Settings, When
from protosweep.trainables.vision.places import find_backbone, find_data, find_llm

DataFolder = Annotated[str, Content(find_data), STAGED, PROTOCOL]
BackboneName = Annotated[str, Content(find_backbone), STAGED, COST]
# Only the lines in use enter a run's id, and not the rest of the file that holds them.
TextFile = Annotated[str | None, Content(Places.required, covered_by="text"), STAGED]
IF_GENERATED = When(lambda settings: settings.asks_an_llm)
Temperature = Annotated[float, RECIPE, STAGED, IF_GENERATED]
TransportSolver = Annotated[
    Solver, Field(description="What solves the transport problems: one batched solver, or the POT library for each.")
]
Style = Annotated[Literal["list", "sample"], RECIPE, STAGED, IF_GENERATED]


class VisionSettings(Settings):
    data: DataFolder = Field(description="The data folder, or the name of one in the home's `data/`.")
    backbone: BackboneName = Field("open_clip:ViT-L-14-quickgelu/openai", description="See Backbones.")
    names: Annotated[dict[str, str], STAGED] = Field(
        {}, description="The words to use for a label, where its name will not do."
    )
    precision: Annotated[Precision, STAGED] = Field(
        "auto", description="`auto` is fp32 on a CPU, and bf16 or TF32 on a GPU."
    )

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_values_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and "bool" not in str(cls.model_fields[info.field_name or ""].annotation):
            raise ValueError("true or false is not a value for this key")
        return value

    @property
    def has_soft_prompts(self) -> bool:
        return False


class LLMSettings(Settings):
    """For a method that has an LLM write its text."""

    llm: Annotated[str, Located(find_llm), RECIPE, STAGED, IF_GENERATED] = Field(
        "mistralai/Mistral-7B-Instruct-v0.2", description="See Text banks."
    )
    llm_seed: Annotated[int, RECIPE, STAGED, IF_GENERATED] = Field(0, description="Seeds the LLM's text.")
    prompts: Annotated[dict[str, str], RECIPE, STAGED, IF_GENERATED] = Field(
        {}, description="Replacements for the LLM's prompts, by name."
    )

    @property
    def asks_an_llm(self) -> bool:
        return True

    @model_validator(mode="after")
    def _known_prompts(self) -> Self:
        if others := sorted(self.prompts.keys() - PROMPTS.keys()):
            raise ValueError(unknown("prompt", others[0], PROMPTS))
        return self

    def prompt(self, key: str, **values: object) -> str:
        return fill(self.prompts.get(key, PROMPTS[key]), values)
