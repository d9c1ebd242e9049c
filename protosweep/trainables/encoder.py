"""Cached features of a frozen backbone. The model is loaded only when something is missing."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from protosweep.backbones import source
from protosweep.data.images import contents, open_image
from protosweep.errors import InputError
from protosweep.progress import progress
from protosweep.store import Store
from protosweep.trainables.rows import RowCache

if TYPE_CHECKING:
    from protosweep.backbones.base import Backbone


class Encoder:
    def __init__(self, name: str, store: Store, device: str, download: bool = True) -> None:
        self.store, self.device = store, device
        self.source = source.locate(name, download)
        self.fingerprint = self.source.fingerprint(store)

    def backbone(self, half: bool = False) -> "Backbone":
        return source.load(self.source, self.device, half, self.fingerprint)

    @functools.cached_property
    def logit_scale(self) -> float:
        found = self.store.cached("scales", self.fingerprint, lambda: {"s": np.array(self.backbone().logit_scale)})
        return float(found["s"])

    def texts(self, texts: Sequence[str]) -> Tensor:
        """Unit features [text, dim].

        The list is cached as a whole. Rounding depends on what shares a batch, and this way
        the result never depends on what was encoded before.
        """

        def encode() -> dict[str, np.ndarray]:
            from protosweep.backbones.prompts import encode_texts

            return {"features": encode_texts(self.backbone(), texts).cpu().numpy()}

        features = self.store.cached("texts", [self.fingerprint, list(texts)], encode)["features"]
        return torch.from_numpy(features).to(self.device)

    def text_groups(self, groups: Sequence[Sequence[str]], title: str = "Encoding text") -> Iterator[Tensor]:
        with progress(title, sum(map(len, groups))) as advance:
            for group in groups:
                yield self.texts(group)
                advance(len(group))

    def per_image(
        self, stage: str, recipe: object, paths: Sequence[Path], compute: Callable[[list[Path]], np.ndarray], shard: int
    ) -> Callable[[Sequence[int]], Tensor]:
        """Cache `compute`'s row for each image, and return a reader of rows by position in `paths`."""
        found = contents(paths, self.store)
        if problem := next((content.problem for content in found if content.problem), None):
            raise InputError(problem)
        keys = [content.digest for content in found]
        path_of = dict(zip(keys, paths, strict=True))
        cache = RowCache(self.store, stage, recipe)
        cache.fill(keys, lambda part: compute([path_of[key] for key in part]), f"Encoding images ({stage})", shard)
        return lambda positions: torch.from_numpy(cache.read([keys[position] for position in positions]))

    def pixels(self, paths: Sequence[Path], backbone: "Backbone") -> Callable[[Sequence[int]], Tensor]:
        """A reader of uint8 [image, 3, side, side], decoded once for every trial."""
        return self.per_image("pixels", repr(backbone.framing), paths, lambda part: decode(part, backbone), 512)

    def raw_images(self, paths: Sequence[Path]) -> Tensor:
        """Unnormalised features [image, dim]."""

        @torch.no_grad()
        def encode(part: list[Path]) -> np.ndarray:
            backbone = self.backbone()
            batches = torch.from_numpy(decode(part, backbone)).split(8 if self.device == "cpu" else 128)
            return torch.cat([backbone.encode_pixels(batch) for batch in batches]).cpu().numpy()

        read = self.per_image("features", self.fingerprint, paths, encode, 64 if self.device == "cpu" else 1024)
        return read(range(len(paths))).to(self.device)

    def images(self, paths: Sequence[Path]) -> Tensor:
        """Unit features [image, dim]."""
        return functional.normalize(self.raw_images(paths), dim=-1)


def decode(paths: Sequence[Path], backbone: "Backbone") -> np.ndarray:
    with ThreadPoolExecutor(4) as pool:
        return np.stack(list(pool.map(lambda path: backbone.framing.pixels(open_image(path)), paths)))
