"""Semantic prototypes: from descriptions to each primitive's budget K and its anchors."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.data.dataset import Dataset
from protosweep.files import Arrays, derive_seed
from protosweep.numerics.bank import PrototypeBank
from protosweep.numerics.gap import Choice, best_silhouette, gap_statistic
from protosweep.numerics.kmeans import kmeans
from protosweep.trainables.czsl.models import CONTEXT
from protosweep.trainables.czsl.settings import GAP_KEYS, LGProSettings
from protosweep.trainables.encoder import Encoder
from protosweep.trainables.workspace import Workspace

RESTARTS = 10
TEXT_BLOCK = 8  # the usual values of N are multiples of this, so a larger N reuses a smaller one's features
IMAGES_A_PRIMITIVE = 64
ANCHOR_VERSION = 1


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
    members = [own[np.linspace(0, len(own) - 1, min(len(own), IMAGES_A_PRIMITIVE)).astype(int)] for own in members]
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


def prototype_layout(settings: LGProSettings, seed: int, workspace: Workspace) -> Arrays:
    # In fp32 whatever the run's precision: K must not depend on rounding.
    dataset, encoder = settings.dataset(workspace), workspace.encoder(settings.backbone, "fp32")
    lines = settings.texts(seed, workspace)
    stream = settings.stream("prototypes", seed)
    if lines is None and isinstance(settings.k, int):
        none = np.zeros(len(dataset.attrs) + len(dataset.objs), dtype=bool)
        return {"budget": np.full(len(none), settings.k), "at_limit": none, "clamped": none}
    keys = GAP_KEYS | {"k", "k_min", "k_max", "anchor_shift"}
    recipe = {key: value for key, value in settings.active().items() if key in keys}

    def compute() -> Arrays:
        texts = [own.unique(dim=0) for own in embed_descriptions(lines, encoder)] if lines else []
        return _layout(settings, stream, texts, lambda: image_samples(dataset, encoder))

    key = [ANCHOR_VERSION, settings.inputs(seed, workspace), recipe, settings.anchored, stream]
    return workspace.store.cached("anchors", key, compute)


def new_bank(settings: LGProSettings, seed: int, layout: Arrays, dim: int) -> PrototypeBank:
    budget = torch.from_numpy(layout["budget"])
    anchors = torch.from_numpy(layout["anchors"]) if settings.anchored else None
    if anchors is not None and settings.init == "semantic":
        return PrototypeBank(anchors, budget, anchors, settings.queue)
    generator = torch.Generator().manual_seed(derive_seed(settings.stream("prototypes", seed), "noise"))
    noise = torch.randn(len(budget), int(budget.max()), dim, generator=generator)
    return PrototypeBank(normalize(noise, dim=-1), budget, anchors, settings.queue)
