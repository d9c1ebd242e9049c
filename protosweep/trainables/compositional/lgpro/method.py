"""LGPro: the number of prototypes and their anchors follow from the descriptions."""

import torch
from torch import Tensor

from protosweep.system.files import Arrays
from protosweep.trainables.compositional.lgpro.anchors import prototype_layout
from protosweep.trainables.compositional.lgpro.inputs import LGProInputs
from protosweep.trainables.compositional.lgpro.settings import LGProSettings
from protosweep.trainables.compositional.lgpro.trainer import PrototypeMethod


class LGPro(PrototypeMethod):
    Settings = LGProSettings
    Inputs = LGProInputs

    def new_layout(self) -> Arrays:
        if isinstance(self.settings.k, int) and not self.settings.anchored:
            return super().new_layout()
        return prototype_layout(self.inputs, self.seed)

    def first_prototypes(self, layout: Arrays) -> Tensor:
        if self.settings.init == "semantic":
            return torch.from_numpy(layout["anchors"])
        return super().first_prototypes(layout)
