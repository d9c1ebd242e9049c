"""The atomic concepts of each class: from an LLM that is told of its nearest classes, or from a file."""

import functools

from protosweep.language.generate import Recipe, Subject, TextJob
from protosweep.trainables.classification.cgbc.settings import CGBCSettings
from protosweep.trainables.classification.cgbc.text_choices import TextChoices
from protosweep.trainables.classification.inputs import ClassifyInputs
from protosweep.trainables.vision.inputs import encoder_in

CONCEPTS_PER_CALL = 10


class CGBCInputs(ClassifyInputs):
    settings: CGBCSettings

    def text_job(self, seed: int) -> TextJob | None:
        settings = self.settings
        if settings.concepts:
            return None
        named, is_list = self.class_words(), settings.style == "list"
        fingerprint = encoder_in(self.workspace, settings.backbone).fingerprint
        choices = TextChoices(settings.backbone, fingerprint, self.workspace.store, self.workspace.download)
        others: list[list[str]] = [[] for _ in named]
        if settings.contrast == "discriminative":
            others = choices.hard_negatives(list(named.values()), settings.negatives)
        subjects, kind = [], f"{settings.contrast}_{settings.style}"
        for (key, word), near in zip(named.items(), others, strict=True):
            prompt = settings.prompt(kind, name=word, others=", ".join(near), count=CONCEPTS_PER_CALL)
            lead = "" if is_list else settings.prompt("concept_lead", name=word)
            subjects.append(Subject("class", key, (prompt,), lead, keep_lead=False))
        keep = functools.partial(choices.without_near_copies, similarity=settings.similarity)
        recipe = Recipe(settings.llm, settings.temperature, settings.llm_seed, CONCEPTS_PER_CALL if is_list else 1, 24)
        return TextJob(recipe, subjects, settings.atoms, keep, named)

    def texts(self, seed: int) -> list[list[str]]:
        job = self.text_job(seed)
        return job.lines(self.workspace.store) if job else self.lines_in(str(self.settings.concepts))
