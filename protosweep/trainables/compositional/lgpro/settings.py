"""The settings of LGPro, and those that it shares with ClusPro."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from protosweep.errors import InputError
from protosweep.trainables.compositional.settings import PromptSettings
from protosweep.trainables.core import Workspace
from protosweep.trainables.core.settings import COST, EXECUTION, STAGED, SWITCH, When
from protosweep.trainables.vision.settings import LLMSettings, Style, Temperature, TextFile, TransportSolver

IF_FULL = When(lambda settings: settings.tuning == "full")
IF_PROTOTYPES = When(lambda settings: settings.prototypes)
IF_TEXT = When(lambda settings: settings.uses_text)
IF_K_RULE = When(lambda settings: settings.prototypes and isinstance(settings.k, str))
IF_GAP = When(lambda settings: settings.prototypes and settings.k in ("adaptive", "visual"))
FixedK = Annotated[int, Field(ge=1, le=64)]


class PrototypeSettings(PromptSettings):
    """Three paths, and prototypes that are assigned by transport."""

    tuning: Annotated[Literal["full", "heads"], STAGED, COST] = Field(
        "full", description="Adapters and soft prompts, or heads on frozen towers."
    )
    prototypes: Annotated[bool, SWITCH] = Field(True, description="False trains with the three-path loss alone.")
    alpha: Annotated[float, IF_PROTOTYPES] = Field(0.2, ge=0, description="α, the weight of the contrastive loss.")
    beta: Annotated[float, IF_PROTOTYPES] = Field(0.5, ge=0, description="β, the weight of the decorrelation loss.")
    contrast_temperature: Annotated[float, IF_PROTOTYPES] = Field(
        0.07, gt=0, description="The contrastive loss's temperature."
    )
    mu: Annotated[float, IF_PROTOTYPES] = Field(0.99, ge=0, le=1, description="μ, the prototypes' momentum.")
    queue: Annotated[int, IF_PROTOTYPES] = Field(
        32, ge=0, le=1024, description="Features kept for each primitive. 0 is the paper's form."
    )
    kappa: Annotated[float, IF_PROTOTYPES] = Field(
        0.1, ge=0, le=0.5, description="κ, the weight of local coherence in transport."
    )
    eps: Annotated[float, IF_PROTOTYPES] = Field(
        0.05, ge=0.04, description="ε, the entropy weight. The floor keeps fp32 from underflowing."
    )
    sinkhorn_iterations: Annotated[int, IF_PROTOTYPES] = Field(5, ge=1, description="Iterations for each solve.")
    gradient_steps: Annotated[int, IF_PROTOTYPES, When(lambda settings: settings.kappa > 0)] = Field(
        1, ge=0, description="Conditional-gradient steps after the first solve."
    )
    solver: Annotated[TransportSolver, IF_PROTOTYPES] = "fused"
    adapter_width: Annotated[int, IF_FULL] = Field(64, ge=1, description="The adapters' inner width.")
    augment: Annotated[bool, IF_FULL] = Field(True, description="A flip, a mild perspective and a 5° rotation.")
    compile: Annotated[bool | None, EXECUTION, IF_FULL] = Field(
        None, description="Compile the image tower's blocks. By default, on a GPU."
    )

    @property
    def has_soft_prompts(self) -> bool:
        return self.tuning == "full"


class LGProSettings(PrototypeSettings, LLMSettings):
    gamma: Annotated[float, SWITCH, IF_PROTOTYPES] = Field(0.1, ge=0, description="γ, the weight of anchoring.")
    n: Annotated[int, STAGED, IF_TEXT, When(lambda settings: settings.text_source != "template")] = Field(
        32, ge=1, le=1024, description="N, the descriptions of a primitive."
    )
    k: Annotated[FixedK | Literal["adaptive", "silhouette", "visual"], SWITCH, IF_PROTOTYPES] = Field(
        "adaptive", description="K, or its rule: the gap statistic on text, the silhouette, or the gap on images."
    )
    k_min: Annotated[int, IF_K_RULE] = Field(2, ge=1, description="The least K that a rule may choose.")
    k_max: Annotated[int, IF_K_RULE] = Field(10, ge=1, le=64, description="The greatest K that a rule may choose.")
    gap_references: Annotated[int, IF_GAP] = Field(
        10, ge=2, le=10_000, description="B, the gap statistic's reference sets."
    )
    gap_box: Annotated[Literal["axis", "pca"], IF_GAP] = Field(
        "axis", description="How the references' box is aligned."
    )
    init: Annotated[Literal["semantic", "random"], SWITCH, IF_PROTOTYPES] = Field(
        "semantic", description="Where prototypes start."
    )
    anchoring: Annotated[
        Literal["proximal", "feature", "literal"], IF_PROTOTYPES, When(lambda settings: settings.gamma > 0)
    ] = Field("proximal", description="See the rulings.")
    anchor_shift: Annotated[bool, When(lambda settings: settings.anchored)] = Field(
        False, description="Move the anchors' mean onto the images' mean."
    )
    text_source: Annotated[Literal["llm", "template", "wordnet", "random"], STAGED, IF_TEXT] = Field(
        "llm", description="What describes a primitive."
    )
    shuffle_text: Annotated[bool, IF_TEXT] = Field(
        False, description="A control: give each primitive another one's descriptions."
    )
    descriptions: Annotated[TextFile, IF_TEXT, When(lambda settings: settings.text_source == "llm")] = Field(
        None, description="A text bank's file, in place of an LLM."
    )
    temperature: Temperature = Field(0.8, gt=0, le=2, description="The LLM's sampling temperature.")
    style: Style = Field("list", description="Many lines a call, or one (for small models).")

    @model_validator(mode="after")
    def _limits_in_order(self) -> Self:
        if self.k_min > self.k_max:
            raise ValueError("k_min is above k_max")
        return self

    @property
    def anchored(self) -> bool:
        return self.prototypes and (self.init == "semantic" or self.gamma > 0)

    @property
    def uses_text(self) -> bool:
        return self.anchored or (self.prototypes and self.k in ("adaptive", "silhouette"))

    @property
    def asks_an_llm(self) -> bool:
        return self.uses_text and self.text_source == "llm" and self.descriptions is None

    def check_search(self, keys: set[str], workspace: Workspace) -> None:
        if "gamma" in keys and self.anchoring == "literal" and "anchoring" not in keys:
            raise InputError("gamma cannot be searched under 'anchoring: literal': that loss has no gradient")
