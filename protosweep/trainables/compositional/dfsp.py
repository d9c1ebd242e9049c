"""DFSP, text to image: the candidates' prompts, averaged by word, are fused into the frozen tower's last tokens."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from protosweep.backbones.encoder import Encoder
from protosweep.backbones.image_tower import pool_tokens
from protosweep.backbones.image_work import ImageWork
from protosweep.backbones.prompts import read_states
from protosweep.errors import InputError
from protosweep.trainables.compositional.inputs import CompositionalInputs
from protosweep.trainables.compositional.layers import Block, GroupMeans, mlp
from protosweep.trainables.compositional.learner import Batch, Learner
from protosweep.trainables.compositional.model import BlockScorer, Images, heavy_batch, only_pairs
from protosweep.trainables.compositional.soft_prompts import TOKEN_FLOPS, PromptModel
from protosweep.trainables.compositional.trainer import TrainedMethod
from protosweep.trainables.compositional.tuned_settings import ByBenchmark, TunedSettings
from protosweep.trainables.core.settings import OWN

IMAGE_HEADS, TEXT_HEADS = 16, 12
DROPOUT = 0.3
PAIRS_AT_ONCE = 1024
FIXED_WORDS = "DFSP has weights for each of its words, so it cannot take other words than it was trained with"


class DFSPSettings(TunedSettings):
    DEFAULTS: ClassVar[dict[str, Any]] = {
        "lr": ByBenchmark(1e-4, 5e-4, 5e-5),
        "keep_by": ByBenchmark("unseen", "likelihood", "likelihood"),
        "batch_size": 256,
        "epochs": 20,
        "weight_decay": 1e-5,
        "schedule": "step",
        "step_epochs": 3,
    }

    fusion: float = Field(0.2, gt=0, le=1, description="The share of the fused features in the final ones.")
    plain_weight: float = Field(0.1, ge=0, description="The weight of the loss on the features before fusion.")
    primitive_weight: Annotated[float, OWN] = Field(0.01, ge=0, description="The weight of the two primitive losses.")


class DFSPImage(NamedTuple):
    """The tower's last tokens [image, token, width], and its usual features."""

    tokens: Tensor
    plain: Tensor


class DFSPText(NamedTuple):
    """For each pair: the tower's last states [pair, position, width], its usual feature, and its two words."""

    states: Tensor
    plain: Tensor
    attr: Tensor
    obj: Tensor


class DFSPModel(PromptModel):
    follows_candidates = True

    def __init__(self, settings: DFSPSettings, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__(settings, encoder, attrs, objs)
        tokens, width, _ = self.image_sizes()
        _, context, text_width = self.contexts.shape
        positions = context + 5  # the two words, and the start, end and pad tokens
        self.to_width = nn.Linear(text_width, width)
        self.to_tokens = nn.Linear(positions * (len(attrs) + len(objs)), tokens)
        self.dropout = nn.Dropout(DROPOUT)
        self.cross_block = Block(width, IMAGE_HEADS, mlp(width), cross=True)
        self.image_block = Block(width, IMAGE_HEADS, mlp(width, DROPOUT))
        self.text_block = Block(text_width, TEXT_HEADS, mlp(text_width, DROPOUT))

    @classmethod
    def image_work(cls, settings: Any, encoder: Encoder, paths: Sequence[Path]) -> ImageWork:
        return encoder.patch_token_work(paths)

    @classmethod
    def open_world_flops(cls, settings: Any, images: int, pairs: int) -> float:
        return 7 * TOKEN_FLOPS * pairs

    @property
    def images_at_once(self) -> int:
        return heavy_batch(self.device)

    def image(self, inputs: Tensor) -> DFSPImage:
        with self.encoder.autocast():
            return DFSPImage(inputs, pool_tokens(self.get_backbone(), inputs).float())

    def text(self, pairs: np.ndarray, primitives: bool = True, shared: bool = True) -> Callable[[], DFSPText]:
        encode, parts = self.tower_pass(pairs, shared=shared, states=True), self.parts_of(pairs)

        def text() -> DFSPText:
            states = encode()
            with self.encoder.autocast():
                return DFSPText(states, read_states(self.get_backbone(), states).float(), *parts)

        return text

    def guide(self, texts: Iterable[DFSPText]) -> Tensor:
        """What every image attends to, [1, token, width], from all the candidates."""
        by_attr, by_obj = GroupMeans(len(self.attrs)), GroupMeans(len(self.objs))
        for text in texts:
            by_attr.add(text.states, text.attr)
            by_obj.add(text.states, text.obj)
        words = self.to_width(torch.cat([by_attr.means(), by_obj.means()])).flatten(0, 1)
        return self.dropout(self.to_tokens(words.T).T)[None]

    def fused_image(self, image: DFSPImage, guide: Tensor) -> Tensor:
        with self.encoder.autocast():
            fused = pool_tokens(self.get_backbone(), self.image_block(self.cross_block(image.tokens, guide)))
        return normalize(image.plain.lerp(fused.float(), self.settings.fusion), dim=-1)

    def fused_text(self, text: DFSPText) -> Tensor:
        with self.encoder.autocast():
            fused = read_states(self.get_backbone(), self.text_block(text.states))
        return normalize(text.plain.lerp(fused.float(), self.settings.fusion), dim=-1)

    def pair_scores(self, image: DFSPImage, text: DFSPText) -> Tensor:
        """With these pairs as all the candidates."""
        return self.scale * self.fused_image(image, self.guide([text])) @ self.fused_text(text).T

    def _in_parts(self, pairs: np.ndarray) -> Iterator[DFSPText]:
        return (self.text(pairs[start : start + PAIRS_AT_ONCE])() for start in range(0, len(pairs), PAIRS_AT_ONCE))

    def scorer_among(self, candidates: np.ndarray, images: Images) -> BlockScorer:
        guide = self.guide(self._in_parts(candidates))
        features = images.encoded(lambda tokens: only_pairs(self.fused_image(self.image(tokens), guide))).pair
        return lambda pairs: self.scale * features @ torch.cat(list(map(self.fused_text, self._in_parts(pairs)))).T

    def adopt(self, state: dict[str, Tensor], attrs: list[str], objs: list[str]) -> None:
        if (attrs, objs) != (self.attrs, self.objs):
            raise InputError(FIXED_WORDS)
        super().adopt(state, attrs, objs)


class DFSPLearner(Learner):
    def losses(self, image: DFSPImage, text: DFSPText, batch: Batch) -> dict[str, Tensor]:
        plain = self.scale * normalize(image.plain, dim=-1) @ normalize(text.plain, dim=-1).T
        attr = GroupMeans(len(self.model.attrs)).add(plain.T, text.attr).means().T
        obj = GroupMeans(len(self.model.objs)).add(plain.T, text.obj).means().T
        primitives = cross_entropy(attr, batch.attr) + cross_entropy(obj, batch.obj)
        return super().losses(image, text, batch) | {
            "plain": self.settings.plain_weight * cross_entropy(plain, batch.seen_pair),
            "primitives": self.settings.primitive_weight * primitives,
        }


class DFSPInputs(CompositionalInputs):
    def check_local(self) -> None:
        super().check_local()
        datasets = [self.dataset(key) for key in self.data_keys()]
        words = [[self.settings.words(names) for names in (one.attrs, one.objs)] for one in datasets]
        if words[-1] != words[0]:
            raise InputError(f"{FIXED_WORDS}, and {datasets[-1].root} has others")


class DFSP(TrainedMethod):
    Settings = DFSPSettings
    Inputs = DFSPInputs
    Model = DFSPModel
    Learner = DFSPLearner
