"""CGBC's settings."""

from typing import Annotated, Literal

from pydantic import Field

from protosweep.numerics.aggregators import DEFAULT_SLOPE
from protosweep.trainables.classification.settings import Confident, Views, ViewSettings
from protosweep.trainables.core.settings import STAGED, When
from protosweep.trainables.vision.settings import IF_GENERATED, LLMSettings, Style, Temperature, TextFile

IF_COMPOSED = When(lambda settings: settings.arity > 1)


class CGBCSettings(ViewSettings, LLMSettings):
    concepts: TextFile = Field(None, description="A file of concepts by class, in place of an LLM.")
    temperature: Temperature = Field(0.7, gt=0, le=2, description="The LLM's sampling temperature.")
    style: Style = Field("list", description="Many lines a call, or one (for small models).")
    contrast: Annotated[Literal["discriminative", "descriptive"], STAGED, IF_GENERATED] = Field(
        "discriminative", description="What the LLM is asked."
    )
    negatives: Annotated[int, STAGED, IF_GENERATED, When(lambda settings: settings.contrast == "discriminative")] = (
        Field(10, ge=1, description="H, the nearest other classes that the LLM is told of.")
    )
    atoms: Annotated[int, STAGED, IF_GENERATED] = Field(
        50, ge=1, le=1000, description="Concepts generated for a class."
    )
    similarity: Annotated[float, STAGED, IF_GENERATED] = Field(
        0.95, gt=0, le=1, description="A concept is dropped above this cosine to a kept one."
    )
    arity: int = Field(3, ge=1, le=10, description="Atoms in a composite. 1 uses the atoms as given.")
    composites: Annotated[int, IF_COMPOSED] = Field(500, ge=1, le=10_000, description="Composites drawn for a class.")
    compose: Annotated[Literal["or", "avg"], IF_COMPOSED] = Field(
        "or", description='Join atoms with "or", or average their prompts.'
    )
    selection: Literal["dpp", "random"] = Field("dpp", description="How the M prompts are chosen.")
    m: int = Field(50, ge=1, le=1000, description="M, the prompts of a class.")
    aggregate: Literal["upper", "symmetric", "mean", "trimmed", "cauchy", "median", "prior"] = Field(
        "upper", description="How a class's M scores become one."
    )
    outlier_threshold: Annotated[float, When(lambda settings: settings.aggregate in ("upper", "symmetric"))] = Field(
        2.5, gt=0, description="λ, in median absolute deviations."
    )
    slope: Annotated[float, When(lambda settings: settings.aggregate == "symmetric")] = Field(
        DEFAULT_SLOPE, gt=0, description="The slope of `symmetric`."
    )
    views: Views = Field(1, ge=1, le=1024, description="Views of an image, the clean one included.")
    confident: Confident = Field(0.1, gt=0, le=1, description="The share of views that count.")

    @classmethod
    def needed_fields(cls) -> set[str]:
        return {"class", "concept"}

    @property
    def asks_an_llm(self) -> bool:
        return self.concepts is None
