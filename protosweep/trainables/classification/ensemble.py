"""Zero-shot CLIP with the mean of its authors' templates."""

from typing import Literal

from pydantic import Field

from protosweep.trainables.classification.cosine import MeanPromptClassifier
from protosweep.trainables.classification.settings import ClassifySettings


class EnsembleSettings(ClassifySettings):
    templates: Literal["all", "short"] = Field("all", description="OpenAI's 80 templates, or the seven that it picked.")


class ClipEnsemble(MeanPromptClassifier):
    Settings = EnsembleSettings
    ignores_seed = True

    def class_prompts(self) -> list[list[str]]:
        from open_clip import OPENAI_IMAGENET_TEMPLATES, SIMPLE_IMAGENET_TEMPLATES

        templates = SIMPLE_IMAGENET_TEMPLATES if self.settings.templates == "short" else OPENAI_IMAGENET_TEMPLATES
        return [[template(word) for template in templates] for word in self.words]
