"""A model whose prompts are learned, through the frozen text tower."""

import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, normalize

from protosweep.backbones.encoder import Encoder
from protosweep.backbones.prompts import Prompts
from protosweep.trainables.compositional.model import CONTEXT, Model, Paths
from protosweep.trainables.compositional.settings import PromptSettings

TOKEN_DROPOUT = 0.3


class PromptModel(Model):
    """Soft prompts: a context for each path, then one token for each word."""

    word_tables: ClassVar[dict[str, str]] = {"attr_tokens": "attr", "obj_tokens": "obj"}
    reads_frozen_pairs = False
    three_paths = False

    def __init__(self, settings: PromptSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        self.get_backbone = functools.cache(lambda: encoder.backbone(encoder.half_precision))
        backbone = self.get_backbone()
        context = backbone.token_embedding.weight[backbone.pieces(CONTEXT)].cpu()
        self.contexts = nn.Parameter(context.repeat(3 if self.three_paths else 1, 1, 1))
        self.attr_tokens = nn.Parameter(torch.stack([self._word_token(word) for word in attrs]))
        self.obj_tokens = nn.Parameter(torch.stack([self._word_token(word) for word in objs]))

    def _word_token(self, word: str) -> Tensor:
        """The mean of the word's embeddings, as it is spelled after the context."""
        backbone = self.get_backbone()
        return backbone.token_embedding.weight[backbone.later_pieces(word) or backbone.later_pieces("a")].cpu().mean(0)

    def text(self, pairs: np.ndarray, primitives: bool = True, shared: bool = True) -> Callable[[], Paths]:
        paths, length, _ = self.contexts.shape
        context = [tuple(range(path * length, (path + 1) * length)) for path in range(paths)]
        first_attr, first_obj = paths * length, paths * length + len(self.attrs)
        attrs, objs = (len(self.attrs), len(self.objs)) if primitives and self.three_paths else (0, 0)
        sequences = [(*context[1], first_attr + attr) for attr in range(attrs)]
        sequences += [(*context[2], first_obj + obj) for obj in range(objs)]
        parts = (divmod(pair, len(self.objs)) for pair in pairs.tolist())
        sequences += [(*context[0], first_attr + attr, first_obj + obj) for attr, obj in parts]
        chunk = self.settings.text_chunk or (16_384 if self.device == "cuda" else 4_096)
        prompts = Prompts(self.get_backbone(), sequences, chunk, shared)

        def encode() -> Paths:
            words = torch.cat([self.attr_tokens, self.obj_tokens])
            words = dropout(words, TOKEN_DROPOUT, self.training and self.attr_tokens.requires_grad)
            with self.encoder.autocast():
                features = prompts(torch.cat([self.contexts.flatten(0, 1), words]))
            return Paths(*normalize(features.float(), dim=-1).split([attrs, objs, len(pairs)]))

        return encode
