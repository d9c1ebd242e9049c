"""A model whose prompts are learned, through the frozen text tower."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, normalize

from protosweep.backbones.adapters import AdaptedTower
from protosweep.backbones.encoder import Encoder
from protosweep.backbones.image_tower import Sizes, image_sizes
from protosweep.backbones.prompts import Prompt, Prompts
from protosweep.system.devices import can_compile
from protosweep.trainables.compositional.model import CONTEXT, Model, Paths
from protosweep.trainables.compositional.settings import PromptSettings
from protosweep.trainables.compositional.tuned_settings import TunedSettings

TOKEN_DROPOUT = 0.3
TOKEN_FLOPS = 170e6  # one token through the text tower of ViT-L/14


class PromptModel(Model):
    """Soft prompts: a context for each path, then one token for each word."""

    word_tables: ClassVar[dict[str, str]] = {"attr_tokens": "attr", "obj_tokens": "obj"}
    reads_frozen_pairs = False
    three_paths = False

    def __init__(self, settings: PromptSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        self.token_dropout = settings.token_dropout if isinstance(settings, TunedSettings) else TOKEN_DROPOUT
        self.text_chunk = settings.text_chunk or (16_384 if self.device == "cuda" else 4_096)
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

    @classmethod
    def open_world_flops(cls, settings: Any, images: int, pairs: int) -> float:
        return 2 * TOKEN_FLOPS * pairs

    def image_sizes(self) -> Sizes:
        with self.encoder.autocast():
            return image_sizes(self.get_backbone())

    def adapted_tower(self, last: int | None = None) -> AdaptedTower:
        compiled = wants_compiling(self.settings, self.device) and can_compile(self.device)
        return AdaptedTower(self.get_backbone(), self.settings.adapter_width, compiled, last)

    def starting_words(self) -> Tensor:
        """[primitive, width], attributes first."""
        return torch.stack([self._word_token(word) for word in self.attrs + self.objs]).to(self.device)

    def word_vectors(self) -> Tensor:
        """The same as they are now."""
        return torch.cat([self.attr_tokens, self.obj_tokens])

    def attr_prompt(self, context: Prompt, word: int) -> Prompt:
        return (*context, word)

    def tower_pass(
        self, pairs: np.ndarray, primitives: bool = False, shared: bool = True, states: bool = False
    ) -> Callable[..., Tensor]:
        """Prepare what `Prompts` gives, for any primitives and then the pairs. The result may be given the words."""
        paths, length, _ = self.contexts.shape
        context = [tuple(range(path * length, (path + 1) * length)) for path in range(paths)]
        first_attr, first_obj = paths * length, paths * length + len(self.attrs)
        sequences = []
        if primitives:
            sequences += [self.attr_prompt(context[1], first_attr + attr) for attr in range(len(self.attrs))]
            sequences += [(*context[2], first_obj + obj) for obj in range(len(self.objs))]
        parts = (divmod(pair, len(self.objs)) for pair in pairs.tolist())
        sequences += [(*context[0], first_attr + attr, first_obj + obj) for attr, obj in parts]
        prompts = Prompts(self.get_backbone(), sequences, self.text_chunk, shared, states)

        def encode(words: Tensor | None = None) -> Tensor:
            words = self.word_vectors() if words is None else words
            words = dropout(words, self.token_dropout, self.training and words.requires_grad)
            with self.encoder.autocast():
                return prompts(torch.cat([self.contexts.flatten(0, 1), words])).float()

        return encode

    def text(self, pairs: np.ndarray, primitives: bool = True, shared: bool = True) -> Callable[[], Any]:
        primitives = primitives and self.three_paths
        encode = self.tower_pass(pairs, primitives, shared)
        rows = [len(self.attrs) * primitives, len(self.objs) * primitives, len(pairs)]
        return lambda: Paths(*normalize(encode(), dim=-1).split(rows))


def wants_compiling(settings: Any, device: str) -> bool:
    return device == "cuda" if settings.compile is None else settings.compile
