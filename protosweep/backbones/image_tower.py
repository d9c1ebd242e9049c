"""Running part of an image tower, by putting other modules in the places of its blocks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from protosweep.backbones.base import Backbone


@contextmanager
def blocks_replaced(backbone: Backbone, stand_ins: Mapping[int, nn.Module]) -> Iterator[None]:
    """The backbone is as it was afterwards, so trials can share it."""
    blocks = backbone.image_blocks()
    originals = {index: blocks[index] for index in stand_ins}
    try:
        for index, stand_in in stand_ins.items():
            blocks[index] = stand_in
        yield
    finally:
        for index, original in originals.items():
            blocks[index] = original


class _Giving(nn.Module):
    """A block that gives these tokens whatever comes in. With none, it keeps the first that come."""

    def __init__(self, tokens: Tensor | None) -> None:
        super().__init__()
        self.tokens = tokens

    def forward(self, x: Tensor, *_: object, **__: object) -> Tensor:
        if self.tokens is None:
            self.tokens = x
        return self.tokens


def _without_blocks(backbone: Backbone, stand_in: _Giving) -> Tensor:
    side = backbone.framing.side
    with blocks_replaced(backbone, dict.fromkeys(range(len(backbone.image_blocks())), stand_in)):
        return backbone.encode_pixels(torch.zeros(1, 3, side, side, device=backbone.device))


def pool_tokens(backbone: Backbone, tokens: Tensor) -> Tensor:
    """What the tower does after its last block: [image, token, width] -> [image, dim]."""
    return _without_blocks(backbone, _Giving(tokens))


def project_tokens(backbone: Backbone, tokens: Tensor) -> Tensor:
    """The same for each token alone: [image, token, width] -> [image, token, dim]."""
    alone = tokens.flatten(0, 1)[:, None].expand(-1, 2, -1)  # twice, as some towers pool all tokens but the first
    return pool_tokens(backbone, alone).unflatten(0, tokens.shape[:2])


class Sizes(NamedTuple):
    tokens: int
    width: int
    dim: int


@torch.no_grad()
def image_sizes(backbone: Backbone) -> Sizes:
    stand_in = _Giving(None)
    dim = _without_blocks(backbone, stand_in).shape[1]
    assert stand_in.tokens is not None
    return Sizes(stand_in.tokens.shape[1], stand_in.tokens.shape[2], dim)
