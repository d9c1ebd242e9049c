"""CGBC: a class's score is a robust mean over its concept prompts."""

import functools
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.language.prompts import fill
from protosweep.numerics import views as view_rules
from protosweep.numerics.aggregators import class_scores, concept_weights
from protosweep.system.files import derive_seed
from protosweep.system.progress import progress
from protosweep.trainables.classification.cgbc.concepts import Concept, joined, select_concepts
from protosweep.trainables.classification.cgbc.inputs import CGBCInputs
from protosweep.trainables.classification.cgbc.settings import CGBCSettings
from protosweep.trainables.classification.classifier import Classifier


class CGBC(Classifier):
    """It chooses M concepts for each class from the seed, and then learns nothing."""

    Settings = CGBCSettings
    Inputs = CGBCInputs

    def choose_lines(self, classes: list[str]) -> list[list[Concept]]:
        chosen = []
        with progress("Selecting concepts", len(classes)) as advance:
            for key, atoms in zip(classes, super().choose_lines(classes), strict=True):
                self.workspace.pause_point()
                seed = derive_seed("composites", self.seed, key)
                chosen.append(select_concepts(atoms, self.settings, seed, self.encoder))
                advance(1)
        return chosen

    def _prompt_features(self, word: str, concepts: list[Concept]) -> Tensor:
        def encode(texts: list[str]) -> Tensor:
            return self.encoder.texts(
                [fill(self.settings.template, {"class": word, "concept": text}) for text in texts]
            )

        if self.settings.compose == "or":
            return encode([joined(concept) for concept in concepts])
        atoms = sorted({atom for concept in concepts for atom in concept})
        rows = torch.tensor([[atoms.index(atom) for atom in concept] for concept in concepts])
        return normalize(encode(atoms)[rows].mean(1), dim=-1)

    @functools.cached_property
    def prompts(self) -> list[Tensor]:
        return [self._prompt_features(word, own) for word, own in zip(self.words, self.known["lines"], strict=True)]

    @functools.cached_property
    def blocks(self) -> list[tuple[list[int], Tensor]]:
        """Classes with as many concepts are scored together: their numbers, and [class, concept, dim]."""
        by_count = defaultdict(list)
        for label, own in enumerate(self.prompts):
            by_count[len(own)].append(label)
        return [(labels, torch.stack([self.prompts[label] for label in labels])) for labels in by_count.values()]

    @property
    def rule(self) -> tuple[str, float, float]:
        return self.settings.aggregate, self.settings.outlier_threshold, self.settings.slope

    def logits(self, features: Tensor) -> Tensor:
        scores = features.new_empty(len(features), len(self.words))
        for labels, prompts in self.blocks:
            scores[:, labels] = class_scores(features, prompts, self.scale, *self.rule)
        return scores

    def combine_views(self, views: Tensor) -> Tensor:
        return view_rules.confident_mean(self.logits(views), self.settings.confident)

    def explain(self, feature: Tensor, label: int) -> dict[str, Any]:
        """On the clean view. A concept counts as trimmed when it has under half of an equal share."""
        scores = self.scale * self.prompts[label] @ feature
        weights = concept_weights(scores, *self.rule)
        shares = (weights / weights.sum()).tolist()
        rows = [
            {"concept": joined(concept), "score": score, "weight": share}
            for concept, score, share in zip(self.known["lines"][label], scores.tolist(), shares, strict=True)
        ]
        rows.sort(key=lambda row: (-row["weight"], -row["score"]))
        carried = sum(share >= 0.5 / len(shares) for share in shares)
        return {"carried": rows[:carried], "trimmed": rows[carried:][::-1]}
