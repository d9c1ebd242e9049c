"""CGBC's choices among texts by their features: hard negatives, and concepts that are near copies.

Both decide which text a run uses, and rounding can tip either. So each is made once, in fp32 on a CPU, and stored.
"""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from protosweep.numerics.dpp import drop_near_copies
from protosweep.store import Store

if TYPE_CHECKING:
    from protosweep.backbones.encoder import Encoder


@dataclass
class TextChoices:
    backbone: str
    fingerprint: str
    store: Store
    download: bool

    @functools.cached_property
    def encoder(self) -> "Encoder":
        from protosweep.backbones.encoder import Encoder

        return Encoder(self.backbone, self.store, "cpu", self.download)

    def __reduce__(self) -> tuple[object, ...]:
        # The encoder holds this node's path to the model, so an LLM actor makes its own.
        return TextChoices, (self.backbone, self.fingerprint, self.store, self.download)

    def hard_negatives(self, words: list[str], count: int) -> list[list[str]]:
        """For each word, the `count` others that are nearest to it, nearest first."""

        def choose() -> list[list[int]]:
            features = self.encoder.texts([f"a photo of a {word}." for word in words])
            nearest = (features @ features.T).fill_diagonal_(-2).argsort(dim=1, descending=True, stable=True)
            return nearest[:, : min(count, len(words) - 1)].tolist()

        rows = self.store.chosen(["hard negatives", self.fingerprint, words, count], choose)
        return [[words[other] for other in row] for row in rows]

    def without_near_copies(self, lines: list[str], similarity: float) -> list[str]:
        if not lines:
            return []

        def choose() -> list[int]:
            return [int(index) for index in drop_near_copies(self.encoder.texts(lines).numpy(), similarity)]

        kept = self.store.chosen(["near copies", self.fingerprint, lines, similarity], choose)
        return [lines[index] for index in kept]
