"""The networks. Each gives unit features on three paths: attribute, object and composition."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding, normalize

from protosweep.devices import can_compile
from protosweep.trainables.czsl.settings import LGProSettings
from protosweep.trainables.encoder import Encoder

CONTEXT = "a photo of"
HEAD_WIDTH = 128
TOKEN_DROPOUT = 0.3


class Paths(NamedTuple):
    """Unit features, each [row, dim]. A method with one path has no rows on the other two."""

    attr: Tensor
    obj: Tensor
    pair: Tensor


class Model(nn.Module, ABC):
    """A parameter whose name starts with `attr_` or `obj_` has a row for each word of that kind."""

    three_paths = True
    reads_pixels = False

    def __init__(self, settings: LGProSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__()
        self.settings, self.encoder, self.attrs, self.objs = settings, encoder, attrs, objs
        self.device = encoder.device
        self.half_precision = encoder.half_precision

    def autocast(self) -> torch.autocast:
        return self.encoder.autocast()

    def reader(self, paths: Sequence[Path]) -> Callable[[Sequence[int]], Tensor]:
        """A function from positions in `paths` to the input of `image`."""
        features = self.encoder.images(paths)
        return lambda positions: features[torch.as_tensor(positions, device=self.device)]

    def image(self, inputs: Tensor) -> Paths:
        return Paths(inputs[:0], inputs[:0], inputs)

    @abstractmethod
    def text(self, pairs: np.ndarray, primitives: bool = True) -> Callable[[], Paths]:
        """Prepare the text pass for these pair numbers. Calling the result uses the weights of that moment."""

    def frozen_primitives(self) -> tuple[Tensor, Tensor]:
        attrs, objs = (self.encoder.texts([f"{CONTEXT} {word}" for word in words]) for words in (self.attrs, self.objs))
        return attrs, objs

    def pair_prompts(self, attr: int) -> list[str]:
        return [f"{CONTEXT} {self.attrs[attr]} {obj}" for obj in self.objs]

    def frozen_pairs(self, pairs: np.ndarray) -> Tensor:
        """Text features of sorted pair numbers. They are cached an attribute at a time."""
        attrs, objs = np.divmod(pairs, len(self.objs))
        present = np.unique(attrs)
        rows = zip(present, self.encoder.text_groups([self.pair_prompts(attr) for attr in present]), strict=True)
        return torch.cat([features[objs[attrs == attr]] for attr, features in rows])

    def adopt(self, state: dict[str, Tensor], attrs: list[str], objs: list[str]) -> None:
        """Take weights that were learned for other words. A new word keeps its starting value."""
        own = self.state_dict()
        for name, value in state.items():
            kind = name.partition("_")[0]
            if kind not in ("attr", "obj"):
                own[name].copy_(value)
                continue
            learned, words = (attrs, self.attrs) if kind == "attr" else (objs, self.objs)
            row_of = {word: row for row, word in enumerate(learned)}
            for row, word in enumerate(words):
                if word in row_of:
                    own[name][row] = value[row if learned[row : row + 1] == [word] else row_of[word]]


class ResidualHeads(nn.Module):
    """nrm(f + W2 relu(W1 f)) for several paths in one product: [row, dim] -> [path, row, dim]."""

    def __init__(self, paths: int, dim: int, width: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(paths, dim, width).uniform_(-(dim**-0.5), dim**-0.5))
        self.up = nn.Parameter(torch.zeros(paths, width, dim))

    def forward(self, features: Tensor) -> Tensor:
        expanded = features.expand(len(self.up), -1, -1)
        return normalize(torch.baddbmm(expanded, torch.bmm(expanded, self.down).relu(), self.up), dim=-1)


class ZeroShotModel(Model):
    three_paths = False

    def text(self, pairs: np.ndarray, primitives: bool = True) -> Callable[[], Paths]:
        features = self.frozen_pairs(pairs)
        return lambda: Paths(features[:0], features[:0], features)


class HeadsModel(Model):
    """Frozen towers, with a residual head on each image path and a learned residual for each word."""

    def __init__(self, settings: LGProSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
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
        attr, obj = (torch.from_numpy(part).to(self.device) for part in np.divmod(pairs, len(self.objs)))
        return lambda: Paths(
            normalize(self.frozen[0] + self.attr_residual, dim=-1),
            normalize(self.frozen[1] + self.obj_residual, dim=-1),
            normalize(frozen + embedding(attr, self.attr_in_pair) + embedding(obj, self.obj_in_pair), dim=-1),
        )


class PromptModel(Model):
    """Soft prompts: a context for each path, then one token for each word."""

    def __init__(self, settings: LGProSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        self.get_backbone = functools.cache(lambda: encoder.backbone(self.half_precision))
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
        from protosweep.backbones.prompts import Prompts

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
            with self.autocast():
                features = prompts(torch.cat([self.contexts.flatten(0, 1), words]))
            return Paths(*normalize(features.float(), dim=-1).split([attrs, objs, len(pairs)]))

        return encode


class CoOpModel(PromptModel):
    """Learns the context alone."""

    three_paths = False

    def __init__(self, settings: LGProSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        self.attr_tokens.requires_grad = self.obj_tokens.requires_grad = False


class CSPModel(PromptModel):
    """Learns the words alone."""

    three_paths = False

    def __init__(self, settings: LGProSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        self.contexts.requires_grad = False


class FullModel(PromptModel):
    """Soft prompts, adapters in the image tower, and residual heads on the two primitive paths."""

    reads_pixels = True

    def __init__(self, settings: LGProSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        from protosweep.backbones.adapters import AdaptedTower

        super().__init__(settings, encoder, attrs, objs)
        backbone = self.get_backbone()
        compiled = settings.wants_compiling(self.device) and can_compile(self.device)
        self.tower = AdaptedTower(backbone, settings.adapter_width, compiled)
        with torch.no_grad(), self.autocast():
            dim = backbone.encode_tokens(backbone.tokenize([""])).shape[1]
        self.heads = ResidualHeads(2, dim, dim)

    def reader(self, paths: Sequence[Path]) -> Callable[[Sequence[int]], Tensor]:
        return self.encoder.pixels(paths, self.get_backbone())

    def image(self, inputs: Tensor) -> Paths:
        with self.autocast():
            features = self.tower(inputs)
        attr, obj = self.heads(features.float())
        return Paths(attr, obj, normalize(features.float(), dim=-1))
