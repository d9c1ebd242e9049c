"""The settings of the classification methods. All take the same keys, and each drops those it does not use."""

import functools
import re
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field, field_validator

from protosweep.data.dataset import Dataset
from protosweep.errors import InputError
from protosweep.language.bank import TextBank
from protosweep.language.generate import Recipe, Subject, TextJob
from protosweep.numerics.aggregators import DEFAULT_SLOPE
from protosweep.trainables.classify.text_choices import TextChoices
from protosweep.trainables.vision import LLM_KEYS, VisionSettings
from protosweep.trainables.workspace import Workspace

CONCEPTS_A_CALL = 10
COMMON_KEYS = {"data", "backbone", "names", "precision", "holdout", "val_images", "test_images"}
VIEW_KEYS = {"views", "augmix"}
GENERATION_KEYS = LLM_KEYS | {"atoms", "contrast", "negatives", "similarity"}


class ClassifySettings(VisionSettings):
    KIND = "classes"
    USES: ClassVar[set[str]] = {"template"}
    STAGE_KEYS = VisionSettings.STAGE_KEYS | GENERATION_KEYS | VIEW_KEYS | COMMON_KEYS
    PROTOCOL_KEYS = frozenset({"data", "holdout", "val_images", "test_images"})
    METRICS = HEADLINE = ("accuracy",)

    backbone: str = Field("open_clip:ViT-B-16-quickgelu/openai", description="See Backbones.")
    temperature: float = Field(0.7, gt=0, le=2, description="The LLM's sampling temperature. 0.99 for `cupl`.")
    template: str = Field(
        "a photo of a {class} with {concept}.", description="Baselines use it without its concept, so that they match."
    )
    concepts: str | None = Field(None, description="A file of concepts by class, in place of an LLM.")
    contrast: Literal["discriminative", "descriptive"] = Field("discriminative", description="What the LLM is asked.")
    negatives: int = Field(10, ge=1, description="H, the nearest other classes that the LLM is told of.")
    atoms: int = Field(50, ge=1, le=1000, description="Concepts generated for a class.")
    similarity: float = Field(0.95, gt=0, le=1, description="A concept is dropped above this cosine to a kept one.")
    arity: int = Field(3, ge=1, le=10, description="Atoms in a composite. 1 uses the atoms as given.")
    composites: int = Field(500, ge=1, le=10_000, description="Composites drawn for a class.")
    compose: Literal["or", "avg"] = Field("or", description='Join atoms with "or", or average their prompts.')
    selection: Literal["dpp", "random"] = Field("dpp", description="How the M prompts are chosen.")
    m: int = Field(50, ge=1, le=1000, description="M, the prompts of a class.")
    aggregate: Literal["upper", "symmetric", "mean", "trimmed", "cauchy", "median", "prior"] = Field(
        "upper", description="How a class's M scores become one."
    )
    outlier_threshold: float = Field(2.5, gt=0, description="λ, in median absolute deviations.")
    slope: float = Field(DEFAULT_SLOPE, gt=0, description="The slope of `symmetric`.")
    views: int = Field(1, ge=1, le=1024, description="Views of an image. 64 for `zero`, `mta`, `tpt` and `c-tpt`.")
    augmix: bool = Field(True, description="Add AugMix to the views. The papers leave it out on ImageNet.")
    confident: float = Field(0.1, gt=0, le=1, description="The share of views that count. 0.3 for `zero`.")
    lr: float = Field(5e-3, gt=0, description="The size of TPT's one step.")
    dispersion: float = Field(50.0, ge=0, description="C-TPT's weight on the spread of the class features.")
    holdout: bool = Field(True, description="False keeps every image for the test where there is no validation split.")
    val_images: int | None = Field(None, ge=1, description="Score only this many validation images, even by class.")
    test_images: int | None = Field(None, ge=1, description="Score only this many test images, even by class.")

    @field_validator("template")
    @classmethod
    def _known_fields(cls, template: str) -> str:
        fields = set(re.findall(r"\{(\w*)\}", template))
        needed = {"class", "concept"} if "concepts" in cls.USES else {"class"}
        if not needed <= fields <= {"class", "concept"}:
            raise ValueError(
                f"it must hold {' and '.join(sorted(f'{{{name}}}' for name in needed))}, and no other field"
            )
        return template

    def unused(self) -> set[str]:
        unused = set(type(self).model_fields) - COMMON_KEYS - self.USES
        return unused | ({"augmix", "confident"} if self.views == 1 else set())

    def check_search(self, keys: set[str], workspace: Workspace) -> None:
        if not self.holdout:
            raise InputError("a search needs a validation split: 'holdout: false' is for fixed comparisons")

    @property
    def plain_template(self) -> str:
        return (
            re.sub(r",?(\s+\w+)?\s*\{concept\}", "", self.template, count=1)
            if "{concept}" in self.template
            else self.template
        )

    def class_words(self, dataset: Dataset) -> dict[str, str]:
        """Class id to the words in prompts."""
        names = self.names
        return {
            key: names.get(key, names.get(name, name.replace("_", " "))) for key, name in dataset.class_names.items()
        }

    def prompt_words(self, workspace: Workspace) -> list[str]:
        return [*self.class_words(self.dataset(workspace)).values(), self.active().get("template", "")]

    def _from_file(self, path: str, workspace: Workspace) -> list[list[str]]:
        return TextBank.read(Path(path)).lookup("class", self.class_words(self.dataset(workspace)), path)

    def warm(self, seed: int, test: bool, workspace: Workspace) -> None:
        from protosweep.trainables.classify.images import cached_views, scored_images

        for split in ["val", "test"] if test else ["val"]:
            if paths := scored_images(self, split, workspace)[0]:
                self.encoder(workspace).images(paths)
                if self.per_seed_cache():
                    cached_views(self, seed, self.encoder(workspace), paths)

    def per_seed_cache(self) -> object:
        if self.active().get("views", 1) == 1:
            return None
        return self.model_dump(include=COMMON_KEYS | VIEW_KEYS)

    def marks(self, workspace: Workspace) -> list[str]:
        source = self.dataset(workspace).carved_from
        found = super().marks(workspace)
        if source == "train" or (source and self.holdout):
            found.append(f"no validation split was given: a fifth of the {source} images were set aside for it")
        return found + ([f"subset: at most {self.test_images} test images"] if self.test_images else [])


class EnsembleSettings(ClassifySettings):
    USES: ClassVar[set[str]] = set()


class CuPLSettings(ClassifySettings):
    USES: ClassVar[set[str]] = {"m", "descriptions", *LLM_KEYS} - {"style"}
    OWN_KEYS = frozenset({"temperature"})
    STAGE_KEYS = ClassifySettings.STAGE_KEYS | {"m"}

    temperature: float = Field(0.99, gt=0, le=2)

    def unused(self) -> set[str]:
        return super().unused() | (LLM_KEYS if self.descriptions else set())

    def text_job(self, seed: int, workspace: Workspace) -> TextJob | None:
        if self.descriptions:
            return None
        named = self.class_words(self.dataset(workspace))
        subjects = [
            Subject("class", key, tuple(self.prompt(f"question_{number}", name=word) for number in range(1, 6)))
            for key, word in named.items()
        ]
        return TextJob(Recipe(self.llm, self.temperature, self.llm_seed, 1), subjects, self.m, words=named)

    def texts(self, seed: int, workspace: Workspace) -> list[list[str]]:
        job = self.text_job(seed, workspace)
        lines = job.lines(workspace.store) if job else self._from_file(str(self.descriptions), workspace)
        return [own[: self.m] for own in lines]


class CGBCSettings(ClassifySettings):
    USES: ClassVar[set[str]] = {
        *("template", "concepts", "arity", "composites", "compose", "selection", "m"),
        *("aggregate", "outlier_threshold", "slope", "confident", *VIEW_KEYS, *GENERATION_KEYS),
    }

    def unused(self) -> set[str]:
        rules = [
            (self.concepts is not None, GENERATION_KEYS),
            (self.contrast == "descriptive", {"negatives"}),
            (self.arity == 1, {"composites", "compose"}),
            (self.aggregate != "symmetric", {"slope"}),
            (self.aggregate not in ("upper", "symmetric"), {"outlier_threshold"}),
        ]
        return super().unused().union(*(keys for applies, keys in rules if applies))

    def text_job(self, seed: int, workspace: Workspace) -> TextJob | None:
        if self.concepts:
            return None
        named = self.class_words(self.dataset(workspace))
        words = list(named.values())
        fingerprint = workspace.encoder(self.backbone).fingerprint
        choices = TextChoices(self.backbone, fingerprint, workspace.store, workspace.download)
        others = (
            choices.hard_negatives(words, self.negatives) if self.contrast == "discriminative" else [[]] * len(words)
        )
        subjects = [
            Subject(
                "class",
                key,
                (
                    self.prompt(
                        f"{self.contrast}_{self.style}", name=word, others=", ".join(near), count=CONCEPTS_A_CALL
                    ),
                ),
                self.prompt("concept_lead", name=word) if self.style == "sample" else "",
                keep_lead=False,
            )
            for (key, word), near in zip(named.items(), others, strict=True)
        ]
        keep = functools.partial(choices.without_near_copies, similarity=self.similarity)
        per_reply = CONCEPTS_A_CALL if self.style == "list" else 1
        return TextJob(
            Recipe(self.llm, self.temperature, self.llm_seed, per_reply, 24), subjects, self.atoms, keep, named
        )

    def texts(self, seed: int, workspace: Workspace) -> list[list[str]]:
        job = self.text_job(seed, workspace)
        return job.lines(workspace.store) if job else self._from_file(str(self.concepts), workspace)


class MTASettings(ClassifySettings):
    USES: ClassVar[set[str]] = {"template", *VIEW_KEYS}

    views: int = Field(64, ge=2, le=1024)


class ZeroSettings(MTASettings):
    USES: ClassVar[set[str]] = MTASettings.USES | {"confident"}
    OWN_KEYS = frozenset({"confident"})

    confident: float = Field(0.3, gt=0, le=1)


class TPTSettings(MTASettings):
    USES: ClassVar[set[str]] = MTASettings.USES | {"confident", "lr"}

    def has_soft_prompts(self) -> bool:
        return True


class CTPTSettings(TPTSettings):
    USES: ClassVar[set[str]] = TPTSettings.USES | {"dispersion"}
