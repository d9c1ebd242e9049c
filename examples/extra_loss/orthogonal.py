"""LGPro with one more loss, which keeps attribute and object prompts apart."""

from protosweep.trainables.compositional.lgpro.method import LGPro


class OrthogonalSettings(LGPro.Settings):
    orthogonality: float = 1.0


class OrthogonalLearner(LGPro.Learner):
    def feature_losses(self, image, text, batch):
        overlap = (text.attr @ text.obj.T).square().mean()
        return super().feature_losses(image, text, batch) | {"overlap": self.settings.orthogonality * overlap}


class OrthogonalLGPro(LGPro):
    Settings = OrthogonalSettings
    Learner = OrthogonalLearner
