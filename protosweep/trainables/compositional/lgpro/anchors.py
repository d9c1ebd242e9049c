"""Semantic prototypes: from descriptions to each primitive's budget K and its anchors."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.backbones.encoder import Encoder
from protosweep.data.dataset import Dataset
from protosweep.numerics.gap import Choice, best_silhouette, gap_statistic
from protosweep.numerics.kmeans import kmeans
from protosweep.system.files import Arrays, derive_seed
from protosweep.trainables.compositional.lgpro.settings import LGProSettings
from protosweep.trainables.compositional.model import CONTEXT
from protosweep.trainables.vision.inputs import VisionInputs, encoder_in

RESTARTS = 10
TEXT_BLOCK = 8  # the usual values of N are multiples of this, so a larger N reuses a smaller one's features
IMAGES_PER_PRIMITIVE = 64
ANCHOR_VERSION = 1
LAYOUT_KEYS = {"k", "k_min", "k_max", "gap_references", "gap_box", "anchor_shift"}


def embed_descriptions(lines: list[list[str]], encoder: Encoder) -> list[Tensor]:
    """Unit features [description, dim] for each primitive."""
    prompts = [[f"{CONTEXT} {line}" for line in own] for own in lines]
    blocks = [own[start : start + TEXT_BLOCK] for own in prompts for start in range(0, len(own), TEXT_BLOCK)]
    features = torch.cat(list(encoder.text_groups(blocks, "Encoding descriptions"))).cpu()
    return list(features.split([len(own) for own in prompts]))


def image_samples(dataset: Dataset, encoder: Encoder) -> list[Tensor]:
    """Frozen features of evenly spaced training images, for each primitive."""
    attr, obj = np.divmod(dataset.labels("train"), len(dataset.objs))
    members = [np.flatnonzero(attr == one) for one in range(len(dataset.attrs))]
    members += [np.flatnonzero(obj == one) for one in range(len(dataset.objs))]
    members = [own[np.linspace(0, len(own) - 1, min(len(own), IMAGES_PER_PRIMITIVE)).astype(int)] for own in members]
    paths = dataset.paths("train")
    features = encoder.images([paths[index] for own in members for index in own]).cpu()
    return list(features.split([len(own) for own in members]))


def choose_budgets(points: list[Tensor], settings: LGProSettings, generator: torch.Generator) -> list[Choice]:
    limits = settings.k_min, settings.k_max
    if settings.k == "silhouette":
        return [best_silhouette(own, *limits, RESTARTS, generator) for own in points]
    by_size = defaultdict(list)
    for index, own in enumerate(points):
        by_size[len(own)].append(index)
    choices: dict[int, Choice] = {}
    for indices in by_size.values():
        stacked = torch.stack([points[index] for index in indices])
        found = gap_statistic(stacked, *limits, settings.gap_references, RESTARTS, settings.gap_box == "pca", generator)
        choices |= dict(zip(indices, found, strict=True))
    return [choices[index] for index in range(len(points))]


def _layout(settings: LGProSettings, seed: int, texts: list[Tensor], images: Callable[[], list[Tensor]]) -> Arrays:
    """budget, at_limit and clamped are [primitive]; anchors, if there are any, [primitive, slot, dim]."""
    generator = torch.Generator().manual_seed(seed)
    if isinstance(settings.k, int):
        choices = [Choice(settings.k, False)] * len(texts)
    else:
        points = [own.unique(dim=0) for own in images()] if settings.k == "visual" else texts
        choices = choose_budgets(points, settings, generator)
    wanted = np.array([max(choice.k, 1) for choice in choices])
    layout = {"budget": wanted, "at_limit": np.array([choice.at_limit for choice in choices])}
    if settings.anchored:
        generator.manual_seed(derive_seed(seed, "centres"))
        centres = [kmeans(own, min(k, len(own)), RESTARTS, generator) for own, k in zip(texts, wanted, strict=True)]
        centres = [normalize(own, dim=-1) for own in centres]
        if settings.anchor_shift:
            shift = torch.cat(images()).mean(0) - torch.cat(centres).mean(0)
            centres = [normalize(own + shift, dim=-1) for own in centres]
        layout["budget"] = np.array([len(own) for own in centres])
        layout["anchors"] = torch.nn.utils.rnn.pad_sequence(centres, batch_first=True).numpy()
    return layout | {"clamped": layout["budget"] < wanted}


def prototype_layout(inputs: VisionInputs, seed: int) -> Arrays:
    settings, workspace = inputs.settings, inputs.workspace
    # In fp32 whatever the run's precision: K must not depend on rounding.
    dataset, encoder = inputs.dataset(), encoder_in(workspace, settings.backbone, "fp32")
    lines, stream = inputs.texts(seed), settings.stream("prototypes", seed)
    recipe = {key: value for key, value in settings.active().items() if key in LAYOUT_KEYS}

    def compute() -> Arrays:
        texts = [own.unique(dim=0) for own in embed_descriptions(lines, encoder)] if lines else []
        return _layout(settings, stream, texts, lambda: image_samples(dataset, encoder))

    key = [ANCHOR_VERSION, inputs.fingerprints(seed), recipe, settings.anchored, stream]
    return workspace.store.cached("anchors", key, compute)
