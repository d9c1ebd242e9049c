"""The images that a classification run scores, and their augmented views."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.data.images import open_image
from protosweep.files import derive_seed
from protosweep.trainables.classify.settings import ClassifySettings
from protosweep.trainables.encoder import Encoder
from protosweep.trainables.workspace import Workspace


def scored_images(settings: ClassifySettings, split: str, workspace: Workspace) -> tuple[list[Path], np.ndarray]:
    dataset = settings.dataset(workspace)
    examples = dataset.by_split[split]
    if dataset.carved_from == "test" and not settings.holdout:
        examples = [] if split == "val" else [one for one in dataset.examples if one.split in ("val", "test")]
    if limit := settings.val_images if split == "val" else settings.test_images:
        counts: Counter[tuple[str, ...]] = Counter()
        turns = []
        for example in examples:
            counts[example.label] += 1
            turns.append(counts[example.label])
        examples = [examples[index] for index in sorted(np.argsort(turns, kind="stable")[:limit])]
    return [dataset.path(example) for example in examples], dataset.numbered(example.label for example in examples)


def view_features(settings: ClassifySettings, seed: int, encoder: Encoder, paths: Sequence[Path]) -> Iterator[Tensor]:
    """Unit features [view, dim] for each image. Every method with these settings and this seed shares them."""

    @torch.no_grad()
    def encode(part: list[Path]) -> np.ndarray:
        from torchvision.transforms import v2

        backbone = encoder.backbone()
        augment = [v2.RandomResizedCrop(backbone.framing.side), v2.RandomHorizontalFlip()]
        transform = v2.Compose(augment + [v2.AugMix(severity=1, all_ops=False)] * settings.augmix)
        rows = []
        for path in part:
            image = open_image(path)
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(derive_seed("views", seed, image.resize((4, 4)).tobytes().hex()))
                pixels = torch.stack([v2.functional.to_image(transform(image)) for _ in range(settings.views - 1)])
            with torch.autocast(encoder.device, torch.bfloat16, enabled=encoder.device == "cuda"):
                rows.append(torch.cat([backbone.encode_pixels(batch) for batch in pixels.split(64)]).float())
        return normalize(torch.stack(rows), dim=-1).cpu().numpy()

    recipe = [encoder.fingerprint, settings.views, settings.augmix, seed]
    read = encoder.per_image("views", recipe, paths, encode, 4 if encoder.device == "cpu" else 256)
    for position, clean in enumerate(encoder.images(paths)):
        yield torch.cat([clean[None], read([position])[0].to(encoder.device)])
