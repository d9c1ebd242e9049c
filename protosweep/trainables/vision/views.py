"""Augmented views of images: how they are drawn, and their cached features."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.backbones.encoder import Encoder
from protosweep.backbones.image_work import ImageWork, a_core_for_each
from protosweep.data.images import open_image
from protosweep.numerics.augment import LEAST_AREA, draw_crop
from protosweep.numerics.augmix import augmix_tables
from protosweep.system.devices import tensor_float32
from protosweep.system.files import derive_seed

IMAGES_AT_ONCE = 8


class Views(NamedTuple):
    """`number` random crops and flips of each image. With `unit`, their features are normalised."""

    number: int
    augmix: bool
    seed: int
    least_area: float = LEAST_AREA
    unit: bool = True

    def of(self, path: Path, side: int) -> Tensor:
        """uint8 [view, 3, side, side]. They follow from the picture, and not from its name or place."""
        image = open_image(path)
        own_seed = derive_seed("views", self.seed, image.resize((4, 4)).tobytes().hex())
        return torch.from_numpy(draw_views(image, own_seed, self.number, side, self.augmix, self.least_area))


def draw_views(
    image: Image.Image, seed: int, count: int, side: int, augmix: bool, least_area: float = LEAST_AREA
) -> np.ndarray:
    """uint8 [view, 3, side, side]: random crops and flips."""
    generator = torch.Generator().manual_seed(seed)
    views = np.empty((count, 3, side, side), np.uint8)
    for index in range(count):
        view = image.crop(draw_crop(*image.size, generator, least_area))
        view = view.resize((side, side), Image.Resampling.BILINEAR)
        if torch.rand(1, generator=generator) < 0.5:
            view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if augmix:
            view = view.point(augmix_tables(np.reshape(view.histogram(), (3, 256)), generator).ravel().tolist())
        views[index] = np.asarray(view).transpose(2, 0, 1)
    return views


def view_work(views: Views, encoder: Encoder, paths: Sequence[Path]) -> ImageWork:
    """Features [image, view, dim]. Every method that asks for the same views shares them."""

    def encode(part: list[Path]) -> np.ndarray:
        backbone = encoder.backbone(encoder.half_precision)

        def features(pixels: Tensor) -> Tensor:
            encoder.pause_point()
            with torch.no_grad(), encoder.autocast():
                return torch.cat([backbone.encode_pixels(batch) for batch in pixels.split(64)])

        rows = []
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, tensor_float32(False):
            for start in range(0, len(part), IMAGES_AT_ONCE):  # a GPU works through these while the next are drawn
                some = part[start : start + IMAGES_AT_ONCE]
                drawn = list(pool.map(lambda path: views.of(path, backbone.framing.side), some))
                rows += a_core_for_each(features, drawn, encoder.device)
        found = torch.stack(rows).float()
        return (normalize(found, dim=-1) if views.unit else found).cpu().numpy()

    name = encoder.cache_name(half=True) if encoder.half_precision else encoder.fingerprint
    shard = IMAGES_AT_ONCE if encoder.device == "cpu" else 256
    return encoder.image_work("views", [name, *views], paths, encode, shard)
