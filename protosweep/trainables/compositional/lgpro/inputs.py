"""The descriptions of each primitive: from an LLM, a file, or one of the paper's controls."""

from pathlib import Path

from protosweep.data.dataset import Dataset
from protosweep.errors import InputError
from protosweep.language import sources
from protosweep.language.bank import TextBank
from protosweep.language.generate import Subject, TextJob
from protosweep.language.parsers import distinct
from protosweep.trainables.compositional.lgpro.anchors import embed_descriptions
from protosweep.trainables.compositional.lgpro.settings import LGProSettings
from protosweep.trainables.compositional.lgpro.trainer import PrototypeInputs
from protosweep.trainables.vision.inputs import encoder_in

LINES_PER_CALL = 32


class LGProInputs(PrototypeInputs):
    settings: LGProSettings

    def _primitives(self, dataset: Dataset) -> dict[str, dict[str, str]]:
        kinds = {"attr": dataset.attrs, "obj": dataset.objs}
        return {kind: dict(zip(names, self.settings.words(names), strict=True)) for kind, names in kinds.items()}

    def text_job(self, seed: int) -> TextJob | None:
        settings = self.settings
        if not settings.asks_an_llm:
            return None
        subjects, is_list = [], settings.style == "list"
        for kind, words in self._primitives(self.dataset()).items():
            for name, word in words.items():
                prompt = settings.prompt(f"{kind}_{settings.style}", name=word, count=LINES_PER_CALL)
                subjects.append(
                    Subject(kind, name, (prompt,), "" if is_list else settings.prompt(f"{kind}_lead", name=word))
                )
        return TextJob(self.recipe(seed, LINES_PER_CALL if is_list else 1), subjects, settings.n)

    def texts(self, seed: int) -> list[list[str]] | None:
        if not self.settings.uses_text:
            return None
        dataset = self.dataset()
        words = self.settings.words(dataset.attrs + dataset.objs)
        if job := self.text_job(seed):
            lines = job.lines(self.workspace.store)
        elif self.settings.text_source == "llm":
            lines = self._from_file(Path(str(self.settings.descriptions)), dataset)
        elif self.settings.text_source == "wordnet":
            lines = [sources.hypernyms(word, self.settings.n) for word in words]
        elif self.settings.text_source == "random":
            lines = [
                sources.random_descriptors(word, self.settings.n, self.settings.stream("text", seed)) for word in words
            ]
        else:
            lines = [[word] for word in words]
        if self.settings.shuffle_text:
            parts = lines[: len(dataset.attrs)], lines[len(dataset.attrs) :]
            lines = [one for part in parts for one in sources.deranged(part, self.settings.stream("text", seed))]
        return [distinct(one) for one in lines]

    def _from_file(self, path: Path, dataset: Dataset) -> list[list[str]]:
        bank = TextBank.read(path)
        lines = []
        for kind, words in self._primitives(dataset).items():
            for name, found in zip(words, bank.lookup(kind, words, path), strict=True):
                if len(found) < self.settings.n:
                    raise InputError(
                        f"{path} has {len(found)} descriptions of {kind} '{name}', and n is {self.settings.n}"
                    )
                lines.append(found[: self.settings.n])
        return lines

    def warm(self, seed: int, test: bool) -> None:
        super().warm(seed, test)
        if lines := self.texts(seed):
            embed_descriptions(lines, encoder_in(self.workspace, self.settings.backbone))
