"""The images that a classification run scores, and their augmented views."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.utils import data

from protosweep.backbones.encoder import Encoder
from protosweep.data.dataset import Dataset
from protosweep.data.images import open_image
from protosweep.system.devices import tensor_float32
from protosweep.system.files import derive_seed
from protosweep.trainables.classification.settings import ClassifySettings, ViewSettings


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


class AugmentedViews(data.Dataset):
    """uint8 [view, 3, side, side] for each image. They follow from the seed and the picture, whoever draws them."""

    def __init__(self, settings: ViewSettings, seed: int, side: int, paths: Sequence[Path]) -> None:
        from torchvision.transforms import v2

        steps = [v2.RandomResizedCrop(side), v2.RandomHorizontalFlip()]
        if settings.augmix:
            steps.append(v2.AugMix(severity=1, all_ops=False))
        self.transform = v2.Compose([*steps, v2.ToImage()])
        self.count, self.seed, self.paths = settings.views - 1, seed, paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, position: int) -> np.ndarray:
        image = open_image(self.paths[position])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed("views", self.seed, image.resize((4, 4)).tobytes().hex()))
            return torch.stack([self.transform(image) for _ in range(self.count)]).numpy()


def cached_views(
    settings: ViewSettings, seed: int, encoder: Encoder, paths: Sequence[Path]
) -> Callable[[Sequence[int]], Tensor]:
    """A reader of the augmented views' unit features. Every method with these settings and this seed shares them."""
    cores = torch.get_num_threads()

    @torch.no_grad()
    def encode(part: list[Path]) -> np.ndarray:
        backbone = encoder.backbone(encoder.half_precision)
        loader = data.DataLoader(
            AugmentedViews(settings, seed, backbone.framing.side, part),
            batch_size=None,
            collate_fn=np.asarray,  # tensors would pass through /dev/shm, which is tiny in a container
            num_workers=min(cores, len(part)) if cores > 1 else 0,
            generator=torch.Generator(),  # or it would draw from the global one
        )
        rows = []
        for pixels in loader:
            encoder.pause_point()
            with encoder.autocast(), tensor_float32(False):
                rows.append(torch.cat([backbone.encode_pixels(batch) for batch in torch.from_numpy(pixels).split(64)]))
        return normalize(torch.stack(rows).float(), dim=-1).cpu().numpy()

    name = encoder.cache_name(half=True) if encoder.half_precision else encoder.fingerprint
    shard = 4 * cores if encoder.device == "cpu" else 256
    return encoder.per_image("views", [name, settings.views, settings.augmix, seed], paths, encode, shard)


def view_features(settings: ViewSettings, seed: int, encoder: Encoder, paths: Sequence[Path]) -> Iterator[Tensor]:
    """Unit features [view, dim] for each image, with the clean view first."""
    read = cached_views(settings, seed, encoder, paths)
    for position, clean in enumerate(encoder.images(paths)):
        yield torch.cat([clean[None], read([position])[0].to(encoder.device)])
