"""The settings of PLID."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from protosweep.trainables.compositional.tuned_settings import ByBenchmark, TunedSettings
from protosweep.trainables.core.settings import COST, OWN, STAGED
from protosweep.trainables.vision.settings import LLMSettings, Style, Temperature, TextFile


class PLIDSettings(TunedSettings, LLMSettings):
    DEFAULTS: ClassVar[dict[str, Any]] = {
        "m": ByBenchmark(64, 32, 64),
        "dropout": ByBenchmark(0.5, 0.1, 0.1),
        "primitive_weight": ByBenchmark(0.1, 0.01, 0.01),
        "smoothing": ByBenchmark(0.0, 0.001, 0.01),
        "lr": ByBenchmark(5e-5, 1e-4, 1e-5),
        "step_epochs": ByBenchmark(10, 5, 4),
        "weight_decay": ByBenchmark(2e-5, 1e-5, 1e-5),
        "batch_size": ByBenchmark(128, 256, 128),
        "epochs": ByBenchmark(50, 25, 20),
        "last_block": ByBenchmark(False, True, True),
        "open_world": ByBenchmark(True, True, False),
        "schedule": "step",
    }

    m: Annotated[int, STAGED, COST] = Field(64, ge=1, le=1000, description="M, the sentences of a pair.")
    descriptions: Annotated[TextFile, OWN] = Field(None, description="A text bank's file, in place of an LLM.")
    temperature: Temperature = Field(0.8, gt=0, le=2, description="The LLM's sampling temperature.")
    style: Style = Field("list", description="Many lines a call, or one (for small models).")
    views: Annotated[int, STAGED, COST] = Field(
        9, ge=2, le=1024, description="Views of an image, the clean one included."
    )
    last_block: Annotated[bool, STAGED, COST] = Field(False, description="Train a copy of the last image block.")
    dropout: Annotated[float, OWN] = Field(0.5, ge=0, lt=1, description="Dropout in the method's own layers.")
    primitive_weight: Annotated[float, OWN] = Field(0.1, ge=0, description="The weight of the two primitive losses.")
    smoothing: float = Field(
        0.0, ge=0, lt=1, description="The share of a label that goes to its attribute's other pairs."
    )
    margin_by: Literal["pair", "object"] = Field(
        "pair", description="Whose spread sets a pair's margin. On C-GQA, the authors' code has `object`."
    )

    @property
    def asks_an_llm(self) -> bool:
        return self.descriptions is None
