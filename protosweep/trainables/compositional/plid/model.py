"""PLID's network: a pair's prompt attends to its sentences, and an image to its views."""

import copy
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.backbones.encoder import Encoder, decode
from protosweep.backbones.image_tower import blocks_replaced
from protosweep.backbones.image_work import Reader
from protosweep.trainables.compositional.layers import Block, GroupMeans, mlp
from protosweep.trainables.compositional.model import CONTEXT, BlockScorer, Images, Paths, heavy_batch
from protosweep.trainables.compositional.plid.settings import PLIDSettings
from protosweep.trainables.compositional.soft_prompts import TOKEN_FLOPS, PromptModel
from protosweep.trainables.vision.views import Views, view_work

HEADS = 12
HEAD_DROPOUT = 0.1
PRIMITIVE_SHARE = 0.1  # λ in evaluation, which is the mean of its draws in training
PAIRS_AT_ONCE = 256
SENTENCE_TOKENS = 20
SENTENCES = "_extra_state"  # where torch keeps a module's `get_extra_state`


def image_views(settings: PLIDSettings) -> Views:
    return Views(settings.views - 1, augmix=True, seed=0, unit=False)


class PLIDText(NamedTuple):
    """For each pair: its unnormalised feature, its sentences' [pair, sentence, dim], and its two words."""

    pair: Tensor
    sentences: Tensor
    attr: Tensor
    obj: Tensor


class PLIDModel(PromptModel):
    follows_candidates = True

    def __init__(self, settings: PLIDSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        dim, dropout = self.image_sizes().dim, settings.dropout
        self.text_block, self.image_block = (
            Block(dim, HEADS, mlp(dim, dropout, dropout), dropout, cross=True) for _ in range(2)
        )
        self.attr_head, self.obj_head = mlp(dim, HEAD_DROPOUT), mlp(dim, HEAD_DROPOUT)
        self.describe({})

    @classmethod
    def open_world_flops(cls, settings: Any, images: int, pairs: int) -> float:
        return SENTENCE_TOKENS * TOKEN_FLOPS * settings.m * pairs

    def describe(self, sentences: dict[str, list[str]]) -> None:
        """By a pair's words. They are saved with the weights, so that a model predicts without its text bank."""
        self.sentences = sentences
        self._packed = torch.frombuffer(bytearray(zlib.compress(json.dumps(sentences).encode())), dtype=torch.uint8)

    def get_extra_state(self) -> Tensor:
        return self._packed

    def set_extra_state(self, packed: Tensor) -> None:
        self.describe(json.loads(zlib.decompress(packed.numpy().tobytes())))

    def adopt(self, state: dict[str, Tensor], attrs: list[str], objs: list[str]) -> None:
        self.set_extra_state(state[SENTENCES])
        super().adopt({name: value for name, value in state.items() if name != SENTENCES}, attrs, objs)

    def sentence_features(self, pairs: np.ndarray) -> Tensor:
        """[pair, M, dim]. A pair that is new at prediction has only its plain prompt."""
        rows = []
        for pair in pairs.tolist():
            words = f"{self.attrs[pair // len(self.objs)]} {self.objs[pair % len(self.objs)]}"
            features = self.encoder.texts(self.sentences.get(words) or [f"{CONTEXT} {words}."], unit=False)
            rows.append(features[torch.arange(self.settings.m, device=self.device) % len(features)])
        return torch.stack(rows)

    def reader(self, paths: Sequence[Path]) -> Reader:
        """Unnormalised features [image, view, dim], with the clean view first."""
        clean = self.encoder.feature_work(paths).reader()
        others = view_work(image_views(self.settings), self.encoder, paths).reader()

        def read(positions: Sequence[int]) -> Tensor:
            places = torch.as_tensor(positions).tolist()
            return torch.cat([clean(places)[:, None], others(places)], 1)

        return read

    def image(self, inputs: Tensor) -> Paths:
        joined = inputs[:, 0] + self.image_block(inputs[:, :1], inputs[:, 1:])[:, 0]
        return Paths(*(normalize(path, dim=-1) for path in (self.attr_head(joined), self.obj_head(joined), joined)))

    def text(self, pairs: np.ndarray, primitives: bool = True, shared: bool = True) -> Callable[[], PLIDText]:
        encode, sentences, parts = (
            self.tower_pass(pairs, shared=shared),
            self.sentence_features(pairs),
            self.parts_of(pairs),
        )
        return lambda: PLIDText(self.text_block(encode()[:, None], sentences)[:, 0], sentences, *parts)

    def primitive_means(self, texts: Iterable[PLIDText]) -> tuple[Tensor, Tensor]:
        by_attr, by_obj = GroupMeans(len(self.attrs)), GroupMeans(len(self.objs))
        for text in texts:
            by_attr.add(text.pair, text.attr)
            by_obj.add(text.pair, text.obj)
        return by_attr.means(), by_obj.means()

    def logits(self, features: Tensor, text: Tensor) -> Tensor:
        return self.scale * features @ normalize(text, dim=-1).T

    def mixed(self, image: Paths, text: PLIDText, attr: Tensor, obj: Tensor, share: float | Tensor) -> Tensor:
        """[image, pair], given the logits of the attributes and the objects."""
        primitives = attr.index_select(1, text.attr) + obj.index_select(1, text.obj)
        return (1 - share) * self.logits(image.pair, text.pair) + share * primitives

    def pair_scores(self, image: Paths, text: PLIDText) -> Tensor:
        """With these pairs as all the candidates."""
        attr, obj = map(self.logits, (image.attr, image.obj), self.primitive_means([text]))
        return self.mixed(image, text, attr, obj, PRIMITIVE_SHARE)

    def _in_parts(self, pairs: np.ndarray) -> Iterator[PLIDText]:
        return (self.text(pairs[start : start + PAIRS_AT_ONCE])() for start in range(0, len(pairs), PAIRS_AT_ONCE))

    def scorer_among(self, candidates: np.ndarray, images: Images) -> BlockScorer:
        image = images.image
        attr, obj = map(self.logits, (image.attr, image.obj), self.primitive_means(self._in_parts(candidates)))
        return lambda pairs: torch.cat(
            [self.mixed(image, text, attr, obj, PRIMITIVE_SHARE) for text in self._in_parts(pairs)], 1
        )


class LastBlockModel(PLIDModel):
    """Trains a copy of the tower's last block, so the same views go through the tower at every step."""

    reads_pixels = True

    def __init__(self, settings: PLIDSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        self.last_block = copy.deepcopy(self.get_backbone().image_blocks()[-1]).float().requires_grad_()

    @property
    def images_at_once(self) -> int:
        return max(heavy_batch(self.device) // self.settings.views, 1)

    def reader(self, paths: Sequence[Path]) -> Reader:
        """uint8 [image, view, 3, side, side]."""
        backbone, views = self.get_backbone(), image_views(self.settings)

        def read(positions: Sequence[int]) -> Tensor:
            own = [paths[position] for position in positions]
            others = torch.stack([views.of(path, backbone.framing.side) for path in own])
            return torch.cat([torch.from_numpy(decode(own, backbone))[:, None], others], 1)

        return read

    def image(self, inputs: Tensor) -> Paths:
        backbone = self.get_backbone()
        with blocks_replaced(backbone, {len(backbone.image_blocks()) - 1: self.last_block}), self.encoder.autocast():
            features = backbone.encode_pixels(inputs.flatten(0, 1))
        return super().image(features.float().unflatten(0, inputs.shape[:2]))
