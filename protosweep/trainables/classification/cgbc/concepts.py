"""From a class's atoms to its M concepts: composites, then a diverse selection."""

import random

from protosweep.backbones.encoder import Encoder
from protosweep.numerics.dpp import greedy_dpp
from protosweep.system.files import derive_seed
from protosweep.trainables.classification.cgbc.settings import CGBCSettings

Concept = tuple[str, ...]  # atoms stay apart, as an atom can contain the word "or"


def joined(concept: Concept) -> str:
    return " or ".join(concept)


def draw_composites(atoms: list[str], arity: int, count: int, seed: int) -> list[Concept]:
    if arity == 1:
        return [(atom,) for atom in atoms]
    different = list(dict.fromkeys(atoms))
    draw = random.Random(seed)
    return list(dict.fromkeys(tuple(draw.sample(different, min(arity, len(different)))) for _ in range(count)))


def select_concepts(atoms: list[str], settings: CGBCSettings, seed: int, encoder: Encoder) -> list[Concept]:
    pool = draw_composites(atoms, settings.arity, settings.composites, seed)
    if len(pool) <= settings.m:
        return pool
    if settings.selection == "random":
        return random.Random(derive_seed(seed, "selection")).sample(pool, settings.m)
    features = encoder.texts([joined(concept) for concept in pool]).cpu().double().numpy()
    return [pool[index] for index in greedy_dpp(features @ features.T, settings.m)]
