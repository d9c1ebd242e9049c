"""The settings of the compositional methods. All take the same keys, and each drops those it does not use."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from protosweep.data.dataset import Dataset, as_text
from protosweep.errors import InputError
from protosweep.files import derive_seed
from protosweep.language import sources
from protosweep.language.bank import TextBank
from protosweep.language.generate import Recipe, Subject, TextJob
from protosweep.language.parsers import distinct
from protosweep.trainables.vision import LLM_KEYS, VisionSettings
from protosweep.trainables.workspace import Workspace

LINES_A_CALL = 32
Stream = Literal["init", "order", "prototypes", "text"]

TEXT_KEYS = LLM_KEYS | {"descriptions", "n", "text_source", "shuffle_text"}
GAP_KEYS = {"gap_references", "gap_box"}
ANCHOR_KEYS = {"gamma", "anchoring", "anchor_shift"}
BANK_KEYS = {"init", "k", "k_min", "k_max", "alpha", "beta", "mu", "queue", "kappa", "eps", "sinkhorn_iterations"}
PROTOTYPE_KEYS = TEXT_KEYS | GAP_KEYS | ANCHOR_KEYS | BANK_KEYS | {"gradient_steps", "contrast_temperature"}
TOWER_KEYS = {"adapter_width", "augment", "compile"}
PROMPT_KEYS = {"text_chunk"}
TRAINING_KEYS = {"lr", "weight_decay", "epochs", "batch_size", "deterministic", "vary"}


class LGProSettings(VisionSettings):
    KIND = "compositional"
    EXECUTION_KEYS = frozenset({"compile", "text_chunk"})
    STAGE_KEYS = VisionSettings.STAGE_KEYS | {"n", "text_source", "tuning", "vary"}
    PROTOCOL_KEYS = frozenset({"data", "test_data", "curve"})
    METRICS = tuple(f"{world}/{name}" for world in ("closed", "open") for name in ("auc", "hm", "seen", "unseen"))
    HEADLINE = ("closed/auc", "open/auc")

    test_data: str | None = Field(None, description="Another data set whose test split is scored, with no retraining.")
    tuning: Literal["full", "heads"] = Field(
        "full", description="Adapters and soft prompts, or heads on frozen towers."
    )
    gamma: float = Field(0.1, ge=0, description="γ, the weight of anchoring.")
    n: int = Field(32, ge=1, le=1024, description="N, the descriptions of a primitive.")
    k: Annotated[int, Field(ge=1, le=64)] | Literal["adaptive", "silhouette", "visual"] = Field(
        "adaptive", description="K, or its rule: the gap statistic on text, the silhouette, or the gap on images."
    )
    k_min: int = Field(2, ge=1, description="The least K that a rule may choose.")
    k_max: int = Field(10, ge=1, le=64, description="The greatest K that a rule may choose.")
    gap_references: int = Field(10, ge=2, le=10_000, description="B, the gap statistic's reference sets.")
    gap_box: Literal["axis", "pca"] = Field("axis", description="How the references' box is aligned.")
    prototypes: bool = Field(True, description="False trains with the three-path loss alone.")
    init: Literal["semantic", "random"] = Field("semantic", description="Where prototypes start.")
    anchoring: Literal["proximal", "feature", "literal"] = Field("proximal", description="See the rulings.")
    anchor_shift: bool = Field(False, description="Move the anchors' mean onto the images' mean.")
    text_source: Literal["llm", "template", "wordnet", "random"] = Field(
        "llm", description="What describes a primitive."
    )
    shuffle_text: bool = Field(False, description="A control: give each primitive another one's descriptions.")
    alpha: float = Field(0.2, ge=0, description="α, the weight of the contrastive loss.")
    beta: float = Field(0.5, ge=0, description="β, the weight of the decorrelation loss.")
    contrast_temperature: float = Field(0.07, gt=0, description="The contrastive loss's temperature.")
    mu: float = Field(0.99, ge=0, le=1, description="μ, the prototypes' momentum.")
    queue: int = Field(32, ge=0, le=1024, description="Features kept for each primitive. 0 is the paper's form.")
    kappa: float = Field(0.1, ge=0, le=0.5, description="κ, the weight of local coherence in transport.")
    eps: float = Field(0.05, ge=0.04, description="ε, the entropy weight. The floor keeps fp32 from underflowing.")
    sinkhorn_iterations: int = Field(5, ge=1, description="Iterations a solve.")
    gradient_steps: int = Field(1, ge=0, description="Conditional-gradient steps after the first solve.")
    lr: float = Field(1e-4, gt=0, description="Adam's learning rate.")
    weight_decay: float = Field(5e-5, ge=0, description="Adam's weight decay.")
    epochs: int = Field(15, ge=1, description="The one with the best validation AUC is kept.")
    batch_size: int = Field(64, ge=1, description="Images a step.")
    adapter_width: int = Field(64, ge=1, description="The adapters' inner width.")
    augment: bool = Field(True, description="A flip, a mild perspective and a 5° rotation.")
    vary: tuple[Stream, ...] = Field(
        ("init", "order", "prototypes"), description="The random streams that follow the seed. `text` is a fourth."
    )
    feasibility: bool = Field(False, description="Filter open-world pairs, with a threshold chosen on validation.")
    curve: Literal["customary", "exact"] = Field("customary", description="The seen-unseen curve behind the AUC.")
    deterministic: bool = Field(False, description="Use only deterministic GPU kernels. A CPU always is.")
    compile: bool | None = Field(None, description="Compile the image tower's blocks. By default, on a GPU.")
    text_chunk: int | None = Field(None, ge=128, description="Text tokens encoded at once: 16,384, or 4,096 on a CPU.")

    @field_validator("vary")
    @classmethod
    def _in_order(cls, streams: tuple[Stream, ...]) -> tuple[Stream, ...]:
        return tuple(sorted(set(streams)))

    @model_validator(mode="after")
    def _limits_in_order(self) -> Self:
        if self.k_min > self.k_max:
            raise ValueError("k_min is above k_max")
        return self

    @property
    def anchored(self) -> bool:
        return self.prototypes and (self.init == "semantic" or self.gamma > 0)

    @property
    def uses_text(self) -> bool:
        return self.anchored or (self.prototypes and self.k in ("adaptive", "silhouette"))

    def unused(self) -> set[str]:
        rules = [
            (not self.prototypes, PROTOTYPE_KEYS),
            (not self.uses_text, TEXT_KEYS),
            (self.text_source != "llm", LLM_KEYS | {"descriptions"}),
            (self.text_source == "template", {"n"}),
            (self.descriptions is not None, LLM_KEYS),
            (isinstance(self.k, int), GAP_KEYS | {"k_min", "k_max"}),
            (self.k == "silhouette", GAP_KEYS),
            (not self.anchored, {"anchor_shift"}),
            (self.gamma == 0, {"anchoring"}),
            (self.kappa == 0, {"gradient_steps"}),
            (self.tuning == "heads", TOWER_KEYS | PROMPT_KEYS),
        ]
        return set().union(*(keys for applies, keys in rules if applies))

    def check_search(self, keys: set[str], workspace: Workspace) -> None:
        if "gamma" in keys and self.anchoring == "literal" and "anchoring" not in keys:
            raise InputError("gamma cannot be searched under 'anchoring: literal': that loss has no gradient")

    def stream(self, name: Stream, seed: int) -> int:
        return derive_seed(name, seed if name in self.vary else "fixed")

    def words(self, names: list[str]) -> list[str]:
        return [self.names.get(name, as_text(name)) for name in names]

    def has_soft_prompts(self) -> bool:
        return "text_chunk" not in self.unused()

    def prompt_words(self, workspace: Workspace) -> list[str]:
        datasets = [self.dataset(workspace, key) for key in ("data", "test_data") if getattr(self, key)]
        return [word for dataset in datasets for word in self.words(dataset.attrs + dataset.objs)]

    def as_in_format_1(self) -> Self | None:
        # Only `full` tuning read `precision`. The others always computed in fp32, under the default's id.
        if self.precision == "fp32" and self.active().get("tuning") != "full":
            return self.model_copy(update={"precision": "auto"})
        return None

    def wants_compiling(self, device: str) -> bool:
        return device == "cuda" if self.compile is None else self.compile

    def _primitives(self, dataset: Dataset) -> dict[str, dict[str, str]]:
        kinds = {"attr": dataset.attrs, "obj": dataset.objs}
        return {kind: dict(zip(names, self.words(names), strict=True)) for kind, names in kinds.items()}

    def text_job(self, seed: int, workspace: Workspace) -> TextJob | None:
        if "llm" in self.unused():
            return None
        subjects = [
            Subject(
                kind,
                name,
                (self.prompt(f"{kind}_{self.style}", name=word, count=LINES_A_CALL),),
                self.prompt(f"{kind}_lead", name=word) if self.style == "sample" else "",
            )
            for kind, words in self._primitives(self.dataset(workspace)).items()
            for name, word in words.items()
        ]
        text_seed = derive_seed(self.llm_seed, seed) if "text" in self.vary else self.llm_seed
        recipe = Recipe(self.llm, self.temperature, text_seed, LINES_A_CALL if self.style == "list" else 1)
        return TextJob(recipe, subjects, self.n)

    def texts(self, seed: int, workspace: Workspace) -> list[list[str]] | None:
        if not self.uses_text:
            return None
        dataset = self.dataset(workspace)
        words = self.words(dataset.attrs + dataset.objs)
        if job := self.text_job(seed, workspace):
            lines = job.lines(workspace.store)
        elif self.text_source == "llm":
            lines = self._from_file(Path(str(self.descriptions)), dataset)
        elif self.text_source == "wordnet":
            lines = [sources.hypernyms(word, self.n) for word in words]
        elif self.text_source == "random":
            lines = [sources.random_descriptors(word, self.n, self.stream("text", seed)) for word in words]
        else:
            lines = [[word] for word in words]
        if self.shuffle_text:
            parts = lines[: len(dataset.attrs)], lines[len(dataset.attrs) :]
            lines = [one for part in parts for one in sources.deranged(part, self.stream("text", seed))]
        return [distinct(one) for one in lines]

    def _from_file(self, path: Path, dataset: Dataset) -> list[list[str]]:
        bank = TextBank.read(path)
        lines = []
        for kind, words in self._primitives(dataset).items():
            for name, found in zip(words, bank.lookup(kind, words, path), strict=True):
                if len(found) < self.n:
                    raise InputError(f"{path} has {len(found)} descriptions of {kind} '{name}', and n is {self.n}")
                lines.append(found[: self.n])
        return lines

    def warm(self, seed: int, test: bool, workspace: Workspace) -> None:
        from protosweep.trainables.czsl.warm import warm

        warm(self, seed, test, workspace)

    def marks(self, workspace: Workspace) -> list[str]:
        heads = self.active().get("tuning") == "heads"
        return super().marks(workspace) + (["heads tuning: both towers frozen"] if heads else [])


class ClusProSettings(LGProSettings):
    """Random prototypes, no anchoring, and K = 5 unless it is set."""

    OWN_KEYS = frozenset({"k", "prototypes"})

    k: Annotated[int, Field(ge=1, le=64)] = 5

    @property
    def anchored(self) -> bool:
        return False

    def unused(self) -> set[str]:
        return super().unused() | ANCHOR_KEYS | {"init"}


class PromptSettings(LGProSettings):
    """CoOp and CSP learn prompts through the text tower, over frozen image features. They have no `heads` form."""

    @property
    def uses_text(self) -> bool:
        return False

    def unused(self) -> set[str]:
        return set(PROTOTYPE_KEYS | TOWER_KEYS | {"prototypes", "tuning"})


class ZeroShotSettings(PromptSettings):
    def unused(self) -> set[str]:
        return super().unused() | PROMPT_KEYS | TRAINING_KEYS
