"""Zero-shot CLIP with the mean of its authors' 80 templates."""

from protosweep.trainables.classification.cosine import MeanPromptClassifier
from protosweep.trainables.classification.settings import ClassifySettings


class ClipEnsemble(MeanPromptClassifier):
    Settings = ClassifySettings
    ignores_seed = True

    def class_prompts(self) -> list[list[str]]:
        from open_clip import OPENAI_IMAGENET_TEMPLATES

        return [[template(word) for template in OPENAI_IMAGENET_TEMPLATES] for word in self.words]
