"""CSP: learn the words, and keep the context as it is."""

from protosweep.backbones.encoder import Encoder
from protosweep.trainables.compositional.settings import PromptSettings
from protosweep.trainables.compositional.soft_prompts import PromptModel
from protosweep.trainables.compositional.trainer import TrainedMethod


class CSPModel(PromptModel):
    def __init__(self, settings: PromptSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        self.contexts.requires_grad = False


class CSP(TrainedMethod):
    Settings = PromptSettings
    Model = CSPModel
