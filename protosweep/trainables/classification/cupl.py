"""CuPL: each class's feature is the mean over an LLM's answers to five questions about it."""

from typing import Annotated

from pydantic import Field

from protosweep.language.generate import Subject, TextJob
from protosweep.trainables.classification.cosine import MeanPromptClassifier
from protosweep.trainables.classification.inputs import ClassifyInputs
from protosweep.trainables.classification.settings import ClassifySettings
from protosweep.trainables.core.settings import OWN, STAGED
from protosweep.trainables.vision.settings import LLMSettings, Temperature, TextFile


class CuPLSettings(ClassifySettings, LLMSettings):
    m: Annotated[int, STAGED] = Field(50, ge=1, le=1000, description="M, the prompts of a class.")
    descriptions: TextFile = Field(None, description="A text bank's file, in place of an LLM.")
    temperature: Annotated[Temperature, OWN] = Field(0.99, gt=0, le=2, description="The LLM's sampling temperature.")

    @property
    def asks_an_llm(self) -> bool:
        return not self.descriptions


class CuPLInputs(ClassifyInputs):
    settings: CuPLSettings

    def text_job(self, seed: int) -> TextJob | None:
        if self.settings.descriptions:
            return None
        named = self.class_words()
        subjects = []
        for key, word in named.items():
            questions = tuple(self.settings.prompt(f"question_{number}", name=word) for number in range(1, 6))
            subjects.append(Subject("class", key, questions))
        return TextJob(self.recipe(seed, 1), subjects, self.settings.m, words=named)

    def texts(self, seed: int) -> list[list[str]]:
        job = self.text_job(seed)
        lines = job.lines(self.workspace.store) if job else self.lines_in(str(self.settings.descriptions))
        return [own[: self.settings.m] for own in lines]


class CuPL(MeanPromptClassifier):
    Settings = CuPLSettings
    Inputs = CuPLInputs
    ignores_seed = True

    def class_prompts(self) -> list[list[str]]:
        return self.known["lines"]
