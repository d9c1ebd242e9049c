"""The settings that all built-in methods share: data, a backbone and an LLM."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from protosweep.data.dataset import Dataset, Kind
from protosweep.devices import Precision
from protosweep.errors import InputError, unknown
from protosweep.files import digest
from protosweep.language.bank import TextBank
from protosweep.language.prompts import PROMPTS, fill
from protosweep.trainables.protocol import Settings
from protosweep.trainables.workspace import Workspace

if TYPE_CHECKING:
    from protosweep.trainables.encoder import Encoder

LLM_KEYS = frozenset({"llm", "llm_seed", "temperature", "style", "prompts"})


class VisionSettings(Settings):
    KIND: ClassVar[Kind]
    RECIPE_KEYS = LLM_KEYS
    PATH_KEYS = frozenset({"data", "test_data", "descriptions", "concepts", "backbone"})
    STAGE_KEYS = PATH_KEYS | LLM_KEYS | {"names", "precision"}

    data: str = Field(description="The data folder, or the name of one in the home's `data/`.")
    backbone: str = Field("open_clip:ViT-L-14-quickgelu/openai", description="See Backbones.")
    names: dict[str, str] = Field({}, description="The words to use for a label, where its name will not do.")
    descriptions: str | None = Field(None, description="A text bank's file, in place of an LLM.")
    llm: str = Field("mistralai/Mistral-7B-Instruct-v0.2", description="See Text banks.")
    llm_seed: int = Field(0, description="Seeds the LLM's text.")
    temperature: float = Field(0.8, gt=0, le=2, description="The LLM's sampling temperature.")
    style: Literal["list", "sample"] = Field("list", description="Many lines a call, or one (for small models).")
    prompts: dict[str, str] = Field({}, description="Replacements for the LLM's prompts, by name.")
    precision: Precision = Field("auto", description="`auto` is fp32 on a CPU, and bf16 or TF32 on a GPU.")

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_values_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and "bool" not in str(cls.model_fields[info.field_name or ""].annotation):
            raise ValueError("true or false is not a value for this key")
        return value

    @model_validator(mode="after")
    def _known_prompts(self) -> Self:
        for name in self.prompts.keys() - PROMPTS.keys():
            raise ValueError(unknown("prompt", name, PROMPTS))
        return self

    def prompt(self, key: str, **values: object) -> str:
        return fill(self.prompts.get(key, PROMPTS[key]), values)

    def dataset(self, workspace: Workspace, key: str = "data") -> Dataset:
        dataset = workspace.dataset(getattr(self, key))
        if dataset.kind != self.KIND:
            held = {"classes": "class labels", "compositional": "attribute and object labels"}
            raise InputError(f"{dataset.root} has {held[dataset.kind]}, and this method needs {held[self.KIND]}")
        return dataset

    def encoder(self, workspace: Workspace) -> "Encoder":
        return workspace.encoder(self.backbone, self.precision)

    def has_soft_prompts(self) -> bool:
        return False

    def prompt_words(self, workspace: Workspace) -> list[str]:
        """What enters prompts besides `texts`: the labels' words, and any template."""
        return []

    def texts(self, seed: int, workspace: Workspace) -> list[list[str]] | None:
        """The lines of text that a run uses, for each primitive or class."""
        return None

    def sources(self, workspace: Workspace) -> dict[str, Callable[[], str]]:
        active = self.active()

        def data(key: str) -> str:
            self.dataset(workspace, key)
            return workspace.checked(active[key])[1].fingerprint

        def bank(key: str) -> str:
            return digest(TextBank.read(Path(active[key])).texts)

        readers = {"data": data, "test_data": data, "descriptions": bank, "concepts": bank}
        found: dict[str, Callable[[], str]] = {
            key: functools.partial(read, key) for key, read in readers.items() if active.get(key)
        }
        return found | {"backbone": lambda: workspace.encoder(self.backbone).fingerprint}

    def inputs(self, seed: int, workspace: Workspace) -> dict[str, str]:
        # Only the lines in use count, and not the rest of the file that holds them.
        sources = self.sources(workspace)
        found = {key: sources[key]() for key in sources.keys() - {"descriptions", "concepts"}}
        texts = self.texts(seed, workspace)
        if self._misread_in_format_1(texts or [], workspace):
            found["text_tower"] = "siglip2"
        return dict(sorted(found.items())) | ({} if texts is None else {"text": digest(texts)})

    def _misread_in_format_1(self, texts: list[list[str]], workspace: Workspace) -> bool:
        """Format 1 gave SigLIP2 capitals and equal soft prompts. Such runs get new ids, so that none is reused."""
        source = workspace.encoder(self.backbone).source
        if not source.is_siglip2:
            return False
        lines = self.prompt_words(workspace) + [line for own in texts for line in own]
        return self.has_soft_prompts() or any(source.spelled(line) != line for line in lines)

    def marks(self, workspace: Workspace) -> list[str]:
        roots = [root for key in ("data", "test_data") if (root := getattr(self, key, None))]
        found = [mark for root in roots for mark in workspace.checked(root)[1].marks]
        return found + (["random weights"] if self.backbone.endswith("/random") else [])
