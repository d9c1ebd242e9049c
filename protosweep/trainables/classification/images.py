"""The images that a classification run scores, and their augmented views."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.backbones.encoder import Encoder
from protosweep.backbones.image_work import ImageWork, a_core_for_each
from protosweep.data.dataset import Dataset
from protosweep.data.images import open_image
from protosweep.numerics.augment import draw_crop
from protosweep.numerics.augmix import augmix_tables
from protosweep.system.devices import tensor_float32
from protosweep.system.files import derive_seed
from protosweep.trainables.classification.settings import ClassifySettings, ViewSettings

IMAGES_AT_ONCE = 8


def scored_images(settings: ClassifySettings, dataset: Dataset, split: str) -> tuple[list[Path], np.ndarray]:
    examples = dataset.by_split[split]
    if dataset.carved_from == "test" and not settings.holdout and split != "train":
        examples = [] if split == "val" else [one for one in dataset.examples if one.split in ("val", "test")]
    if limit := {"val": settings.val_images, "test": settings.test_images}.get(split):
        counts: Counter[tuple[str, ...]] = Counter()
        turns = []
        for example in examples:
            counts[example.label] += 1
            turns.append(counts[example.label])
        examples = [examples[index] for index in sorted(np.argsort(turns, kind="stable")[:limit])]
    return [dataset.path(example) for example in examples], dataset.numbered(example.label for example in examples)


def draw_views(image: Image.Image, seed: int, count: int, side: int, augmix: bool) -> np.ndarray:
    """uint8 [view, 3, side, side]: random crops and flips."""
    generator = torch.Generator().manual_seed(seed)
    views = np.empty((count, 3, side, side), np.uint8)
    for index in range(count):
        view = image.crop(draw_crop(*image.size, generator)).resize((side, side), Image.Resampling.BILINEAR)
        if torch.rand(1, generator=generator) < 0.5:
            view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        if augmix:
            view = view.point(augmix_tables(np.reshape(view.histogram(), (3, 256)), generator).ravel().tolist())
        views[index] = np.asarray(view).transpose(2, 0, 1)
    return views


def view_work(settings: ViewSettings, seed: int, encoder: Encoder, paths: Sequence[Path]) -> ImageWork:
    """The augmented views' unit features. Every method with these settings and this seed shares them."""

    def encode(part: list[Path]) -> np.ndarray:
        backbone = encoder.backbone(encoder.half_precision)

        def draw(path: Path) -> Tensor:
            image, side = open_image(path), backbone.framing.side
            own_seed = derive_seed("views", seed, image.resize((4, 4)).tobytes().hex())
            return torch.from_numpy(draw_views(image, own_seed, settings.views - 1, side, settings.augmix))

        def features(pixels: Tensor) -> Tensor:
            encoder.pause_point()
            with torch.no_grad(), encoder.autocast():
                return torch.cat([backbone.encode_pixels(batch) for batch in pixels.split(64)])

        rows = []
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, tensor_float32(False):
            for start in range(0, len(part), IMAGES_AT_ONCE):  # a GPU works through these while the next are drawn
                drawn = list(pool.map(draw, part[start : start + IMAGES_AT_ONCE]))
                rows += a_core_for_each(features, drawn, encoder.device)
        return normalize(torch.stack(rows).float(), dim=-1).cpu().numpy()

    name = encoder.cache_name(half=True) if encoder.half_precision else encoder.fingerprint
    shard = IMAGES_AT_ONCE if encoder.device == "cpu" else 256
    return encoder.image_work("views", [name, settings.views, settings.augmix, seed], paths, encode, shard)


def view_features(settings: ViewSettings, seed: int, encoder: Encoder, paths: Sequence[Path]) -> Iterator[Tensor]:
    """Unit features [view, dim] for each image, with the clean view first."""
    read = view_work(settings, seed, encoder, paths).reader()
    for position, clean in enumerate(encoder.images(paths)):
        yield torch.cat([clean[None], read([position])[0].to(encoder.device)])
