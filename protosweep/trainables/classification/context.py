"""Class prompts that start with learned vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.backbones.encoder import Encoder
from protosweep.backbones.prompts import Prompts

CHUNK_TOKENS = 16_384


def word_vectors(encoder: Encoder, words: str) -> Tensor:
    """The embeddings of the word pieces that start a prompt: [piece, width]."""
    backbone = encoder.backbone(encoder.half_precision)
    return backbone.token_embedding.weight[backbone.pieces(words)].clone()


class ContextPrompts:
    """`length` context vectors, and then each of the `endings`."""

    def __init__(self, encoder: Encoder, length: int, endings: Sequence[str]) -> None:
        self.encoder = encoder
        backbone = encoder.backbone(encoder.half_precision)
        pieces = [(backbone.later_pieces if length else backbone.pieces)(ending) for ending in endings]
        used = sorted({piece for own in pieces for piece in own})
        entry = {piece: length + index for index, piece in enumerate(used)}
        sequences = [(*range(length), *(entry[piece] for piece in own)) for own in pieces]
        self.prompts, self.fixed = Prompts(backbone, sequences, CHUNK_TOKENS), backbone.token_embedding.weight[used]

    def __call__(self, context: Tensor) -> Tensor:
        """[length, width] -> unit features [class, dim]."""
        with self.encoder.autocast():
            features = self.prompts(torch.cat([context, self.fixed]))
        return normalize(features.float(), dim=-1)
