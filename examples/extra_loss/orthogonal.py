"""LGPro with one more loss, which keeps attribute and object prompts apart."""

from protosweep.trainables.czsl.learner import Learner
from protosweep.trainables.czsl.settings import LGProSettings
from protosweep.trainables.czsl.trainable import LGPro


class OrthogonalSettings(LGProSettings):
    orthogonality: float = 1.0


class OrthogonalLearner(Learner):
    def feature_losses(self, image, text, batch):
        overlap = (text.attr @ text.obj.T).square().mean()
        return super().feature_losses(image, text, batch) | {"overlap": self.settings.orthogonality * overlap}


class OrthogonalLGPro(LGPro):
    Settings = OrthogonalSettings
    Learner = OrthogonalLearner
