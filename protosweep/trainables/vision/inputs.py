"""Checking the data, the backbone and the text of a built-in method."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from protosweep.backbones.encoder import Encoder
from protosweep.data.check import Findings, checked
from protosweep.data.dataset import Dataset, Kind
from protosweep.errors import InputError
from protosweep.language.bank import TextBank
from protosweep.language.generate import Recipe
from protosweep.system.devices import Precision
from protosweep.system.files import derive_seed, digest
from protosweep.trainables.core import Inputs, Workspace
from protosweep.trainables.core.places import DATA_KEYS, TEXT_KEYS
from protosweep.trainables.core.settings import Content
from protosweep.trainables.vision.settings import LLMSettings

LABELS = {"classes": "class labels", "compositional": "attribute and object labels"}
MAX_WARNINGS = 5


def encoder_in(workspace: Workspace, backbone: str, precision: Precision = "fp32") -> Encoder:
    def new_encoder() -> Encoder:
        encoder = Encoder(backbone, workspace.store, workspace.device, workspace.download, precision)
        encoder.pause_point = workspace.pause_point
        return encoder

    return workspace.once((Encoder, backbone, precision, workspace), new_encoder)


def _checked_data(workspace: Workspace, root: str, class_level: int | None) -> tuple[Dataset, Findings]:
    def check() -> tuple[Dataset, Findings]:
        dataset, findings = checked(Path(root), workspace.store, class_level)
        workspace.notes += findings.warnings[:MAX_WARNINGS]
        if more := len(findings.warnings[MAX_WARNINGS:]):
            workspace.notes.append(f"{more} more warnings: 'protosweep data check' lists them")
        return dataset, findings

    return workspace.once((Dataset, root, class_level), check)


class VisionInputs(Inputs):
    """The data and the backbone of one configuration. A method that uses text says in `texts` what it is."""

    kind: ClassVar[Kind]

    @property
    def encoder(self) -> Encoder:
        return encoder_in(self.workspace, self.settings.backbone, self.settings.precision)

    def _checked(self, key: str) -> tuple[Dataset, Findings]:
        return _checked_data(self.workspace, getattr(self.settings, key), getattr(self.settings, "class_level", None))

    def dataset(self, key: str = "data") -> Dataset:
        dataset = self._checked(key)[0]
        if dataset.kind != self.kind:
            raise InputError(f"{dataset.root} has {LABELS[dataset.kind]}, and this method needs {LABELS[self.kind]}")
        return dataset

    def data_keys(self) -> list[str]:
        return [key for key in DATA_KEYS if getattr(self.settings, key, None)]

    def text_follows_seed(self) -> bool:
        return isinstance(self.settings, LLMSettings) and "text" in getattr(self.settings, "vary", ())

    def recipe(self, seed: int, lines_per_call: int) -> Recipe:
        """For a method with `LLMSettings`."""
        settings = self.settings
        text_seed = derive_seed(settings.llm_seed, seed) if self.text_follows_seed() else settings.llm_seed
        return Recipe(settings.llm, settings.temperature, text_seed, lines_per_call)

    def texts(self, seed: int) -> list[list[str]] | None:
        """The lines of text that a run uses, for each primitive or class."""
        return None

    def prompt_words(self) -> list[str]:
        """What enters prompts besides `texts`: the labels' words, and any template."""
        return []

    def _data_fingerprint(self, key: str) -> str:
        self.dataset(key)
        return self._checked(key)[1].fingerprint

    def sources(self) -> dict[str, Callable[[], str]]:
        found, active = super().sources(), self.settings.active()
        for key in self.data_keys():
            found[key] = functools.partial(self._data_fingerprint, key)
        for key in TEXT_KEYS:
            if active.get(key):
                found[key] = functools.partial(_bank_fingerprint, active[key])
        return found | {"backbone": lambda: self.encoder.fingerprint}

    def check_local(self) -> None:
        for key, check in self.sources().items():
            if key != "backbone":
                check()

    def check(self, seed: int) -> None:
        self.check_local()
        self.encoder.prove()
        if not getattr(self.settings, "asks_an_llm", False):
            self.texts(seed)

    def fingerprints(self, seed: int) -> dict[str, str]:
        found = {}
        for key, fingerprint in self.sources().items():
            content = self.settings.note_on(key, Content)
            if not (content and content.covered_by):
                found[key] = fingerprint()
        texts = self.texts(seed)
        if self._depends_on_siglip2s_spelling(texts or []):
            found["text_tower"] = "siglip2"
        if self.settings.active().get("feasibility"):  # the version of that filter alone, so other runs keep their ids
            found["feasibility_rule"] = "training pairs"
        if texts is not None:
            found["text"] = digest(texts)
        return dict(sorted(found.items()))

    def _depends_on_siglip2s_spelling(self, texts: list[list[str]]) -> bool:
        """Whether its lower case or its soft prompts matter. Only then does SigLIP2's text tower enter an id."""
        source = self.encoder.source
        if not source.is_siglip2:
            return False
        lines = self.prompt_words() + [line for own in texts for line in own]
        return self.settings.has_soft_prompts or any(source.spelled(line) != line for line in lines)

    def caveats(self) -> list[str]:
        found = [mark for key in self.data_keys() for mark in self._checked(key)[1].marks]
        if not hasattr(self.settings, "epochs"):
            found = [mark for mark in found if mark not in self._checked("data")[1].training_marks]
        if self.settings.backbone.endswith("/random"):
            found.append("random weights")
        return found


def _bank_fingerprint(path: str) -> str:
    return digest(TextBank.read(Path(path)).texts)
