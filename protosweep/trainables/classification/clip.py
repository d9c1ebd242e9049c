"""Zero-shot CLIP."""

from protosweep.trainables.classification.cosine import CosineClassifier


class Clip(CosineClassifier):
    """One prompt for each class, and the clean view of each image."""

    ignores_seed = True
