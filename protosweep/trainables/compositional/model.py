"""What a compositional method computes: features of images and of text, and a score for each pair."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from protosweep.backbones.encoder import Encoder
from protosweep.backbones.image_work import ImageWork, Reader
from protosweep.errors import InputError

CONTEXT = "a photo of"
BlockScorer = Callable[[np.ndarray], Tensor]


class Paths(NamedTuple):
    """Unit features, each [row, dim]. A method with one path has no rows on the other two."""

    attr: Tensor
    obj: Tensor
    pair: Tensor


def only_pairs(features: Tensor) -> Paths:
    return Paths(features[:0], features[:0], features)


def pair_prompts(attr: str, objs: list[str]) -> list[str]:
    return [f"{CONTEXT} {attr} {obj}" for obj in objs]


def primitive_features(encoder: Encoder, words: list[str]) -> Tensor:
    return encoder.texts([f"{CONTEXT} {word}" for word in words])


class Model(nn.Module):
    """By itself, the frozen backbone: a pair's score is the scaled cosine of the image and the pair's prompt.

    A method overrides what differs. `image` and `text` may return named tuples of its own, if it also overrides
    `pair_scores`. Each tensor that `image` returns has a row for each image. A pair's number is
    attribute * objects + object.
    """

    # The parameters that have a row for each word, and whether the words are 'attr' or 'obj'.
    word_tables: ClassVar[dict[str, str]] = {}
    reads_pixels = False
    reads_frozen_pairs = True
    # The number of threads changes the order of sums. A model that is too small to gain from more takes one.
    single_threaded = False

    def __init__(self, settings: Any, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__()
        self.settings, self.encoder, self.attrs, self.objs = settings, encoder, attrs, objs
        self.device, self.scale = encoder.device, encoder.logit_scale

    @classmethod
    def image_work(cls, settings: Any, encoder: Encoder, paths: Sequence[Path]) -> ImageWork:
        """What is cached of each image. Its rows are the input of `image`."""
        return encoder.pixel_work(paths) if cls.reads_pixels else encoder.feature_work(paths)

    def reader(self, paths: Sequence[Path]) -> Reader:
        """A function from positions among the paths to the input of `image`. Features are made unit length."""
        work = self.image_work(self.settings, self.encoder, paths)
        if work.cache.stage != "features":
            read = work.reader()
            return lambda positions: read(torch.as_tensor(positions).tolist())
        features = self.encoder.images(paths)  # they are small, so they stay on the device
        return lambda positions: features[torch.as_tensor(positions, device=self.device)]

    def image(self, inputs: Tensor) -> Any:
        return only_pairs(inputs)

    def text(self, pairs: np.ndarray, primitives: bool = True) -> Callable[[], Any]:
        """Prepare the text pass for these pair numbers. Calling the result uses the weights of that moment."""
        features = self.frozen_pairs(pairs)
        return lambda: only_pairs(features)

    def pair_scores(self, image: Any, text: Any) -> Tensor:
        """[image, pair]."""
        return self.scale * image.pair @ text.pair.T

    def block_scorer(self, image: Any) -> BlockScorer:
        """For evaluation: a function from sorted pair numbers to their scores for these images, [image, pair]."""
        return lambda pairs: self.pair_scores(image, self.text(pairs, primitives=False)())

    def frozen_primitives(self) -> tuple[Tensor, Tensor]:
        return primitive_features(self.encoder, self.attrs), primitive_features(self.encoder, self.objs)

    def frozen_pairs(self, pairs: np.ndarray) -> Tensor:
        """Text features of sorted pair numbers. They are cached an attribute at a time."""
        attrs, objs = np.divmod(pairs, len(self.objs))
        present = np.unique(attrs)
        groups = self.encoder.text_groups([pair_prompts(self.attrs[attr], self.objs) for attr in present])
        return torch.cat([features[objs[attrs == attr]] for attr, features in zip(present, groups, strict=True)])

    def adopt(self, state: dict[str, Tensor], attrs: list[str], objs: list[str]) -> None:
        """Take weights that were learned for other words. A new word keeps its starting value."""
        own = self.state_dict()
        for name, value in state.items():
            if name in self.word_tables:
                learned, words = (attrs, self.attrs) if self.word_tables[name] == "attr" else (objs, self.objs)
                _copy_rows(value, learned, own[name], words)
            elif own[name].shape == value.shape:
                own[name].copy_(value)
            else:
                raise InputError(f"the shape of '{name}' depends on the words: name it in the model's word_tables")


def _copy_rows(source: Tensor, learned: list[str], target: Tensor, words: list[str]) -> None:
    row_of = {word: row for row, word in enumerate(learned)}
    for row, word in enumerate(words):
        # Two labels can share a word, and then each keeps its own row.
        if row < len(learned) and learned[row] == word:
            target[row] = source[row]
        elif word in row_of:
            target[row] = source[row_of[word]]
