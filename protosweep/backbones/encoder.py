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

from protosweep.backbones import loading, source
from protosweep.backbones.image_work import ImageWork, a_core_for_each
from protosweep.backbones.row_cache import RowCache
from protosweep.data.images import open_image
from protosweep.store import Store
from protosweep.system.devices import Precision, tensor_float32
from protosweep.system.progress import progress

if TYPE_CHECKING:
    from protosweep.backbones.base import Backbone


class Encoder:
    """A backbone on one device, at one precision.

    Passes that are repeated at every step or view run in bf16 when `half_precision` is true. Features that are
    cached are computed once, so `auto` gives them the finer TF32.
    """

    def __init__(
        self, name: str, store: Store, device: str, download: bool = True, precision: Precision = "fp32"
    ) -> None:
        self.store, self.device, self.precision = store, device, precision
        self.source = source.locate(name, download)
        self.fingerprint = self.source.fingerprint(store)
        self.pause_point: Callable[[], None] = lambda: None

    @functools.cached_property
    def half_precision(self) -> bool:
        if self.precision == "auto":
            return self.device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return self.precision == "bf16"

    @property
    def uses_tf32(self) -> bool:
        return self.device == "cuda" and self.precision != "fp32"

    def autocast(self, enabled: bool = True) -> torch.autocast:
        """For a pass through `backbone(self.half_precision)`."""
        return torch.autocast(self.device, torch.bfloat16, enabled=enabled and self.half_precision)

    def cache_name(self, half: bool = False) -> str:
        """Features that were rounded are cached apart from those in fp32."""
        if half:
            return f"{self.fingerprint}-bf16"
        return f"{self.fingerprint}-tf32" if self.uses_tf32 else self.fingerprint

    def prove(self) -> None:
        """Refuse now a backbone that would be refused when a trial loads it. Each is loaded for this only once."""

        def attempt() -> dict[str, np.ndarray]:
            loading.load(self.source, "cpu", False, self.fingerprint)
            return {"proved": np.array(True)}

        self.store.cached("proofs", self.fingerprint, attempt)

    def backbone(self, half: bool = False) -> "Backbone":
        return loading.load(self.source, self.device, half, self.fingerprint)

    @functools.cached_property
    def logit_scale(self) -> float:
        found = self.store.cached("scales", self.fingerprint, lambda: {"s": np.array(self.backbone().logit_scale)})
        return float(found["s"])

    def texts(self, texts: Sequence[str], unit: bool = True) -> Tensor:
        """Features [text, dim], of unit length unless told otherwise.

        The list is cached as a whole. Rounding depends on what shares a batch, and this way
        the result never depends on what was encoded before.
        """

        def encode() -> dict[str, np.ndarray]:
            from protosweep.backbones.prompts import encode_texts

            backbone = self.backbone()
            with tensor_float32(self.uses_tf32):
                return {"features": encode_texts(backbone, texts, unit).cpu().numpy()}

        key = [self.cache_name(), [self.source.spelled(text) for text in texts]]
        features = self.store.cached("texts" if unit else "raw-texts", key, encode)["features"]
        return torch.from_numpy(features).to(self.device)

    def text_groups(self, groups: Sequence[Sequence[str]], title: str = "Encoding text") -> Iterator[Tensor]:
        with progress(title, sum(map(len, groups))) as advance:
            for group in groups:
                yield self.texts(group)
                advance(len(group))

    def image_work(
        self, stage: str, recipe: object, paths: Sequence[Path], compute: Callable[[list[Path]], np.ndarray], shard: int
    ) -> ImageWork:
        """`recipe` names all that decides a row besides the picture."""
        return ImageWork(RowCache(self.store, stage, recipe, self.pause_point), paths, compute, shard)

    def pixel_work(self, paths: Sequence[Path]) -> ImageWork:
        """uint8 [image, 3, side, side], decoded once for every trial."""
        backbone = self.backbone(self.half_precision)
        return self.image_work("pixels", repr(backbone.framing), paths, lambda part: decode(part, backbone), 512)

    def feature_work(self, paths: Sequence[Path]) -> ImageWork:
        """Unnormalised features [image, dim]."""
        half, on_cpu = self.precision == "bf16", self.device == "cpu"

        def encode(part: list[Path]) -> np.ndarray:
            backbone = self.backbone(half)

            def encode_batch(batch: Tensor) -> Tensor:
                with torch.no_grad(), self.autocast(half):
                    return backbone.encode_pixels(batch)

            # Rounding depends on a batch's size. A CPU gains little from batches, so there each image goes alone.
            batches = torch.from_numpy(decode(part, backbone)).split(1 if on_cpu else 128)
            with tensor_float32(self.uses_tf32):
                return torch.cat(a_core_for_each(encode_batch, batches, self.device)).float().cpu().numpy()

        return self.image_work("features", self.cache_name(half), paths, encode, 64 if on_cpu else 1024)

    def patch_token_work(self, paths: Sequence[Path]) -> ImageWork:
        """The image tower's last tokens, [image, token, width]. A class token is the first."""

        @torch.no_grad()
        def encode(part: list[Path]) -> np.ndarray:
            backbone = self.backbone()
            batches = torch.from_numpy(decode(part, backbone)).split(8 if self.device == "cpu" else 64)
            with tensor_float32(self.uses_tf32):
                return torch.cat([backbone.patch_tokens(batch) for batch in batches]).cpu().numpy()

        return self.image_work("patches", self.cache_name(), paths, encode, 64)

    def raw_images(self, paths: Sequence[Path]) -> Tensor:
        return self.feature_work(paths).reader()(range(len(paths))).to(self.device)

    def images(self, paths: Sequence[Path]) -> Tensor:
        """Unit features [image, dim]."""
        return functional.normalize(self.raw_images(paths), dim=-1)


def decode(paths: Sequence[Path], backbone: "Backbone") -> np.ndarray:
    with ThreadPoolExecutor(4) as pool:
        return np.stack(list(pool.map(lambda path: backbone.framing.pixels(open_image(path)), paths)))
