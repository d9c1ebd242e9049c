"""The sentences about each pair, and the views of each image."""

from pathlib import Path

import numpy as np

from protosweep.backbones.image_work import ImageWork
from protosweep.data.dataset import SPLITS
from protosweep.errors import InputError
from protosweep.language.bank import TextBank
from protosweep.language.generate import Subject, TextJob
from protosweep.system.progress import progress
from protosweep.trainables.compositional.inputs import CompositionalInputs
from protosweep.trainables.compositional.plid.model import image_views
from protosweep.trainables.compositional.plid.settings import PLIDSettings
from protosweep.trainables.vision.views import view_work

LINES_PER_CALL = 16
MOST_WORDS = 20
MOST_SENTENCES = 2_000_000  # with their replies, these fill a text bank


class PLIDInputs(CompositionalInputs):
    settings: PLIDSettings

    def described_pairs(self) -> dict[str, str]:
        """Each candidate's name in a text bank, and its words.

        In the open world that is every pair: to describe only the listed ones would give them away.
        """
        found = {}
        for dataset in map(self.dataset, self.data_keys()):
            attrs, objs = self.settings.words(dataset.attrs), self.settings.words(dataset.objs)
            listed = np.unique(np.concatenate([dataset.pair_numbers(split) for split in SPLITS])).tolist()
            for pair in range(len(attrs) * len(objs)) if self.settings.open_world else listed:
                attr, obj = divmod(pair, len(objs))
                found[f"{dataset.attrs[attr]} {dataset.objs[obj]}"] = f"{attrs[attr]} {objs[obj]}"
        return found

    def check_local(self) -> None:
        super().check_local()
        if (count := len(self.described_pairs()) * self.settings.m) > MOST_SENTENCES:
            raise InputError(
                f"PLID would need {count:,} sentences, and a text bank holds about {MOST_SENTENCES:,}: "
                "lower m, or set 'open_world: false'"
            )

    def text_job(self, seed: int) -> TextJob | None:
        settings = self.settings
        if not settings.asks_an_llm:
            return None
        named, is_list = self.described_pairs(), settings.style == "list"
        subjects = []
        for name, words in named.items():
            prompt = settings.prompt(f"pair_{settings.style}", name=words, count=LINES_PER_CALL)
            subjects.append(
                Subject("pair", name, (prompt,), "" if is_list else settings.prompt("pair_lead", name=words))
            )
        return TextJob(self.recipe(seed, LINES_PER_CALL if is_list else 1), subjects, settings.m, words=named)

    def texts(self, seed: int) -> list[list[str]]:
        if job := self.text_job(seed):
            lines = job.lines(self.workspace.store)
        else:
            path = str(self.settings.descriptions)
            lines = TextBank.read(Path(path)).lookup("pair", self.described_pairs(), path)
        return [[" ".join(line.split()[:MOST_WORDS]) for line in own[: self.settings.m]] for own in lines]

    def caveats(self) -> list[str]:
        found = super().caveats()
        if not self.settings.asks_an_llm and (short := sum(len(own) < self.settings.m for own in self.texts(0))):
            found.append(f"{short} pairs have fewer than {self.settings.m} sentences, and theirs are repeated")
        return found

    def image_work(self, seed: int, test: bool) -> list[ImageWork]:
        if self.settings.last_block:
            return []
        views = [view_work(image_views(self.settings), self.encoder, paths) for paths in self.split_paths(test)]
        return super().image_work(seed, test) + views

    def warm(self, seed: int, test: bool) -> None:
        groups = self.texts(seed)
        with progress("Encoding text", len(groups)) as advance:
            for lines in groups:
                self.encoder.texts(lines, unit=False)
                advance(1)
        super().warm(seed, test)
