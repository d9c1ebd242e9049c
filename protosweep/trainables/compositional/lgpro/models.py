"""The two networks with three paths: attribute, object and composition."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize

from protosweep.backbones.encoder import Encoder
from protosweep.trainables.compositional.lgpro.settings import PrototypeSettings
from protosweep.trainables.compositional.model import Paths
from protosweep.trainables.compositional.soft_prompts import PromptModel
from protosweep.trainables.compositional.three_paths import ThreePathModel

HEAD_WIDTH = 128


class ResidualHeads(nn.Module):
    """nrm(f + W2 relu(W1 f)) for several paths in one product: [row, dim] -> [path, row, dim]."""

    def __init__(self, paths: int, dim: int, width: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(paths, dim, width).uniform_(-(dim**-0.5), dim**-0.5))
        self.up = nn.Parameter(torch.zeros(paths, width, dim))

    def forward(self, features: Tensor) -> Tensor:
        expanded = features.expand(len(self.up), -1, -1)
        return normalize(torch.baddbmm(expanded, torch.bmm(expanded, self.down).relu(), self.up), dim=-1)


class HeadsModel(ThreePathModel):
    """Frozen towers, with a residual head on each image path and a learned residual for each word."""

    word_tables: ClassVar[dict[str, str]] = {
        "attr_residual": "attr",
        "attr_in_pair": "attr",
        "obj_residual": "obj",
        "obj_in_pair": "obj",
    }
    single_threaded = True

    def __init__(self, settings: PrototypeSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        self.frozen = self.frozen_primitives()
        dim = self.frozen[0].shape[1]
        self.heads = ResidualHeads(3, dim, HEAD_WIDTH)
        self.attr_residual, self.attr_in_pair = (nn.Parameter(torch.zeros(len(attrs), dim)) for _ in range(2))
        self.obj_residual, self.obj_in_pair = (nn.Parameter(torch.zeros(len(objs), dim)) for _ in range(2))

    def image(self, inputs: Tensor) -> Paths:
        return Paths(*self.heads(inputs))

    def text(self, pairs: np.ndarray, primitives: bool = True) -> Callable[[], Paths]:
        frozen = self.frozen_pairs(pairs)
        attr, obj = self.parts_of(pairs)
        return lambda: Paths(
            normalize(self.frozen[0] + self.attr_residual, dim=-1),
            normalize(self.frozen[1] + self.obj_residual, dim=-1),
            normalize(frozen + embedding(attr, self.attr_in_pair) + embedding(obj, self.obj_in_pair), dim=-1),
        )


class FullModel(PromptModel, ThreePathModel):
    """Soft prompts, adapters in the image tower, and residual heads on the two primitive paths."""

    reads_pixels = True
    three_paths = True

    def __init__(self, settings: PrototypeSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        self.tower = self.adapted_tower()
        dim = self.image_sizes().dim
        self.heads = ResidualHeads(2, dim, dim)

    def image(self, inputs: Tensor) -> Paths:
        with self.encoder.autocast():
            features = self.tower(inputs)
        attr, obj = self.heads(features.float())
        return Paths(attr, obj, normalize(features.float(), dim=-1))
