"""CGBC and its baselines."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.files import derive_seed
from protosweep.language.prompts import fill
from protosweep.numerics import views as view_rules
from protosweep.numerics.aggregators import class_scores, concept_weights
from protosweep.progress import progress
from protosweep.trainables.classify import settings
from protosweep.trainables.classify.classifier import Classifier
from protosweep.trainables.classify.concepts import Concept, joined, select_concepts


class Clip(Classifier):
    @functools.cached_property
    def class_features(self) -> Tensor:
        return self.encoder.texts([fill(self.settings.plain_template, {"class": word}) for word in self.words])

    def logits(self, features: Tensor) -> Tensor:
        return self.scale * features @ self.class_features.T


class CuPL(Clip):
    Settings: ClassVar[type[settings.ClassifySettings]] = settings.CuPLSettings

    def class_prompts(self) -> list[list[str]]:
        return self.known["lines"]

    @functools.cached_property
    def class_features(self) -> Tensor:
        return normalize(torch.stack([own.mean(0) for own in self.encoder.text_groups(self.class_prompts())]), dim=-1)


class ClipEnsemble(CuPL):
    Settings = settings.EnsembleSettings

    def class_prompts(self) -> list[list[str]]:
        from open_clip import OPENAI_IMAGENET_TEMPLATES

        return [[template(word) for template in OPENAI_IMAGENET_TEMPLATES] for word in self.words]


class CGBC(Classifier):
    Settings = settings.CGBCSettings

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


class Zero(Clip):
    Settings = settings.ZeroSettings
    gives_logits = False

    def combine_views(self, views: Tensor) -> Tensor:
        return view_rules.zero_votes(self.logits(views), self.settings.confident)


class MTA(Clip):
    Settings = settings.MTASettings

    def combine_views(self, views: Tensor) -> Tensor:
        return self.logits(view_rules.mta_mode(views, self.logits(views)))


class TPT(Clip):
    """The words before the class are the context. Each image gets one step on it, from the same start."""

    Settings: ClassVar[type[settings.ClassifySettings]] = settings.TPTSettings

    @functools.cached_property
    def prompter(self) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The starting context, and the function from a context to unit class features."""
        from protosweep.backbones.prompts import Prompts

        backbone = self.encoder.backbone(self.encoder.half_precision)
        before, _, after = self.settings.plain_template.partition("{class}")
        context = backbone.token_embedding.weight[backbone.pieces(before.strip())].clone().requires_grad_()
        pieces = backbone.later_pieces if before.strip() else backbone.pieces
        endings = [pieces(word + after) for word in self.words]
        used = sorted({piece for ending in endings for piece in ending})
        entry = {piece: len(context) + index for index, piece in enumerate(used)}
        sequences = [(*range(len(context)), *(entry[piece] for piece in ending)) for ending in endings]
        prompts, fixed = Prompts(backbone, sequences, 16_384), backbone.token_embedding.weight[used]

        def encode(vectors: Tensor) -> Tensor:
            with self.encoder.autocast():
                features = prompts(torch.cat([vectors, fixed]))
            return normalize(features.float(), dim=-1)

        return context, encode

    @functools.cached_property
    def start_features(self) -> Tensor:
        """Every image starts from the same context, so this forward pass and its graph serve them all."""
        context, encode = self.prompter
        return encode(context)

    def loss(self, views: Tensor, class_features: Tensor) -> Tensor:
        logits = self.scale * views @ class_features.T
        return view_rules.marginal_entropy(logits[view_rules.most_confident(logits, self.settings.confident)])

    def combine_views(self, views: Tensor) -> Tensor:
        start, encode = self.prompter
        context = start.detach().clone().requires_grad_()
        (context.grad,) = torch.autograd.grad(self.loss(views, self.start_features), start, retain_graph=True)
        torch.optim.AdamW([context], self.settings.lr).step()
        with torch.no_grad():
            return self.scale * views[0] @ encode(context).T


class CTPT(TPT):
    Settings = settings.CTPTSettings

    def loss(self, views: Tensor, class_features: Tensor) -> Tensor:
        spread = (class_features - class_features.mean(0)).norm(dim=1).mean()
        return super().loss(views, class_features) - self.settings.dispersion * spread
