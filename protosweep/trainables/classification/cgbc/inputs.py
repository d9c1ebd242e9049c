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
        if self.settings.concepts:
            return None
        named = self.class_words()
        words = list(named.values())
        fingerprint = encoder_in(self.workspace, self.settings.backbone).fingerprint
        choices = TextChoices(self.settings.backbone, fingerprint, self.workspace.store, self.workspace.download)
        others = (
            choices.hard_negatives(words, self.settings.negatives)
            if self.settings.contrast == "discriminative"
            else [[]] * len(words)
        )
        subjects = [
            Subject(
                "class",
                key,
                (
                    self.settings.prompt(
                        f"{self.settings.contrast}_{self.settings.style}",
                        name=word,
                        others=", ".join(near),
                        count=CONCEPTS_PER_CALL,
                    ),
                ),
                self.settings.prompt("concept_lead", name=word) if self.settings.style == "sample" else "",
                keep_lead=False,
            )
            for (key, word), near in zip(named.items(), others, strict=True)
        ]
        keep = functools.partial(choices.without_near_copies, similarity=self.settings.similarity)
        per_reply = CONCEPTS_PER_CALL if self.settings.style == "list" else 1
        return TextJob(
            Recipe(self.settings.llm, self.settings.temperature, self.settings.llm_seed, per_reply, 24),
            subjects,
            self.settings.atoms,
            keep,
            named,
        )

    def texts(self, seed: int) -> list[list[str]]:
        job = self.text_job(seed)
        return job.lines(self.workspace.store) if job else self.lines_in(str(self.settings.concepts))
