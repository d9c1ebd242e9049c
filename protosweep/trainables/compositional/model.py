"""What a compositional method computes: features of images and of text, and a score for each pair."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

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


class Images(Protocol):
    """The images of one evaluation."""

    @property
    def image(self) -> Any:
        """What the model's `image` gives for all of them."""

    def encoded(self, encode: Callable[[Tensor], Any]) -> Any:
        """The same for another function of the model's inputs."""


def only_pairs(features: Tensor) -> Paths:
    return Paths(features[:0], features[:0], features)


def pair_prompts(attr: str, objs: list[str]) -> list[str]:
    return [f"{CONTEXT} {attr} {obj}" for obj in objs]


def primitive_features(encoder: Encoder, words: list[str]) -> Tensor:
    return encoder.texts([f"{CONTEXT} {word}" for word in words])


def heavy_batch(device: str) -> int:
    return 256 if device == "cuda" else 16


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
    # A pair's score depends on which other pairs are candidates. Such a model overrides `scorer_among`.
    follows_candidates = False
    # Fields of what `image` returns that are too large to hold in memory for a whole split.
    kept_on_disk: tuple[str, ...] = ()

    def __init__(self, settings: Any, encoder: Encoder, attrs: list[str], objs: list[str]) -> None:
        super().__init__()
        self.settings, self.encoder, self.attrs, self.objs = settings, encoder, attrs, objs
        self.device, self.scale = encoder.device, encoder.logit_scale

    @classmethod
    def image_work(cls, settings: Any, encoder: Encoder, paths: Sequence[Path]) -> ImageWork:
        """What is cached of each image. Its rows are the input of `image`."""
        return encoder.pixel_work(paths) if cls.reads_pixels else encoder.feature_work(paths)

    @classmethod
    def open_world_flops(cls, settings: Any, images: int, pairs: int) -> float:
        """Roughly what scoring costs with ViT-L/14, where that can be much. `plan` warns by it."""
        return 0.0

    @property
    def images_at_once(self) -> int:
        """In evaluation."""
        return heavy_batch(self.device) if self.reads_pixels else 4096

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

    def scorer_among(self, candidates: np.ndarray, images: Images) -> BlockScorer:
        return self.block_scorer(images.image)

    def parts_of(self, pairs: np.ndarray) -> tuple[Tensor, Tensor]:
        """Each pair's attribute and object, on the device."""
        attr, obj = np.divmod(pairs, len(self.objs))
        return torch.from_numpy(attr).to(self.device), torch.from_numpy(obj).to(self.device)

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
                copy_rows(value, learned, own[name], words)
            elif own[name].shape == value.shape:
                own[name].copy_(value)
            else:
                raise InputError(f"the shape of '{name}' depends on the words: name it in the model's word_tables")


def copy_rows(source: Tensor, learned: list[str], target: Tensor, words: list[str]) -> None:
    row_of = {word: row for row, word in enumerate(learned)}
    for row, word in enumerate(words):
        # Two labels can share a word, and then each keeps its own row.
        if row < len(learned) and learned[row] == word:
            target[row] = source[row]
        elif word in row_of:
            target[row] = source[row_of[word]]
