"""The sections of a spec that say how to search, what a run may use, and what a user's code consists of."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from protosweep.search_spaces.space import MAX_CONFIGURATIONS
from protosweep.spec.examples import Examples
from protosweep.spec.metric_names import is_test
from protosweep.spec.sources import Source, checked_entry

SEEDS_APART = 10_000  # between the repeats of a search


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is listed twice")
    return seeds


def is_a_count(seeds: Any) -> bool:
    return isinstance(seeds, int) and not isinstance(seeds, bool) and 0 < seeds <= MAX_CONFIGURATIONS


def refuse_a_quoted_count(seeds: Any) -> None:
    if isinstance(seeds, str) and seeds.strip().isdecimal():
        raise ValueError(f'the quotes make "{seeds}" a text: write seeds: {seeds.strip()}')


def as_a_list(seeds: Any) -> Any:
    refuse_a_quoted_count(seeds)
    return list(range(seeds)) if is_a_count(seeds) else seeds


def _whole_above_one(gpu: float | None) -> float | None:
    if gpu and gpu > 1 and not gpu.is_integer():
        raise ValueError("above 1, it must be a whole number")
    return gpu


Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(min_length=1), AfterValidator(_distinct)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Prune(Section):
    first: float = Field(1 / 6, gt=0, lt=1, description="The share of a run after which it is first looked at.")
    keep: float = Field(1 / 3, gt=0, lt=1, description="The share of the runs that go on at each look.")


class Search(Section):
    sampler: Literal["auto", "tpe", "random", "grid"] = Field(
        "auto", description="How configurations are proposed. `auto` is a Gaussian process, and TPE for very many."
    )
    runs: int | None = Field(
        None, ge=1, le=MAX_CONFIGURATIONS, description="The most runs, whether of new configurations or further seeds."
    )
    trials: int | None = Field(
        None,
        ge=1,
        le=MAX_CONFIGURATIONS,
        description="Configurations to try. Without `runs`, 20 by default, or the whole grid.",
    )
    seeds: Seeds = Field(
        [0, 1, 2], description="Those that a configuration may run. The choice runs all. A number counts from 0."
    )
    metric: str | Annotated[list[str], Field(min_length=1)] | None = Field(
        None,
        description="A validation metric: by default the method's first headline one, or `val/score`. "
        "In a list, the later ones are further objectives, such as a cost.",
    )
    mode: Literal["max", "min"] | None = Field(
        None, description="Which way the metric is better. By default its name, `minimize` and `maximize` decide."
    )
    race: bool = Field(True, description="Run a further seed only where it is worth a run. If false, run every seed.")
    prune: bool | Prune | None = Field(
        None,
        description="Stop runs that trail early: `true`, `false`, or `{first: 0.33, keep: 0.5}`. "
        "It is on by default under `sampler: auto`, with one objective and `race` on.",
    )
    repeats: int = Field(
        1, ge=1, le=100, description="Run each search this often, for a claim about methods. 5 is a good number."
    )
    sampler_seed: int = Field(0, description="Seeds the sampler.")
    start: list[dict[str, Any]] = Field(
        [], description="Configurations to try first. What one leaves out is sampled. They count as trials."
    )

    _a_number_counts_seeds = field_validator("seeds", mode="before")(as_a_list)

    def of_repeat(self, repeat: int) -> "Search":
        """The first is the search as it is written. Each later one has a sampler seed and seeds of its own."""
        seeds = [(seed + (repeat - 1) * SEEDS_APART) % 2**31 for seed in self.seeds]
        return self.model_copy(update={"seeds": seeds, "sampler_seed": self.sampler_seed + repeat - 1})

    @property
    def stopping(self) -> Prune | None:
        """It is no default with several objectives, as a run that trails in one may lead in another."""
        if isinstance(self.prune, Prune):
            return self.prune
        by_default = self.sampler == "auto" and self.race and not self.other_metrics
        return Prune() if self.prune or (self.prune is None and by_default) else None

    @property
    def buys_seeds(self) -> bool:
        return self.race and len(self.seeds) > 1

    @property
    def first_metric(self) -> str | None:
        return self.metric[0] if isinstance(self.metric, list) else self.metric

    @property
    def other_metrics(self) -> list[str]:
        return self.metric[1:] if isinstance(self.metric, list) else []

    @field_validator("metric")
    @classmethod
    def _on_validation(cls, metric: str | list[str] | None) -> str | list[str] | None:
        names = [metric] if isinstance(metric, str) else metric or []
        if sealed := [name for name in names if is_test(name)]:
            raise ValueError(f"a search sees only validation metrics, not '{sealed[0]}': the test split is sealed")
        if len(set(names)) < len(names):
            raise ValueError("a metric is listed twice")
        return metric

    @model_validator(mode="after")
    def _the_choice_can_run_every_seed(self) -> Self:
        if self.runs and self.runs < len(self.seeds):
            raise ValueError(f"the choice runs all {len(self.seeds)} seeds, so 'runs' cannot be {self.runs}")
        return self


class Resources(Section):
    cpu: float | None = Field(
        None, gt=0, description="CPU cores for each trial. By default 1, or up to 4 beside a GPU."
    )
    gpu: float | None = Field(
        None,
        ge=0,
        le=64,
        description="GPUs for each trial, or a fraction. A built-in method or a script takes 1 where there is one.",
    )
    memory: int | None = Field(
        None, ge=2**20, description="Host memory that is set aside for each trial, such as `16G` or `500M`."
    )
    isolate: bool = Field(False, description="Start each run of a function or a class anew, and do not fork it.")

    _whole_gpus = field_validator("gpu")(_whole_above_one)

    @field_validator("memory", mode="before")
    @classmethod
    def _in_bytes(cls, size: Any) -> Any:
        """Units are powers of 1,024, as Slurm's are. A bare number is bytes."""
        if isinstance(size, str) and (match := re.fullmatch(r"(\d+\.?\d*) *([MGT])(I?B?)", size.strip().upper())):
            return int(float(match[1]) * {"M": 2**20, "G": 2**30, "T": 2**40}[match[2]])
        if size is not None and not (isinstance(size, int) and size >= 2**20):
            raise ValueError("give a size with its unit, such as 16G or 500M")
        return size


class Describe(Section):
    workers: int | None = Field(
        None, ge=1, description="LLM actors: by default one a GPU while each has a full batch, or one."
    )
    cpu: float | None = Field(
        None, gt=0, description="CPU cores for each actor. On CPUs, the cores are shared out by default."
    )
    gpu: float | None = Field(
        None,
        ge=0,
        description="GPUs for each actor, or a fraction: 1 by default, where there is one.",
    )
    batch: int | None = Field(
        None,
        ge=1,
        description="Primitives or classes that an actor takes at once: 8, or for vLLM enough for 512 calls.",
    )
    endpoint: str | None = Field(None, description="The base URL for an `openai:` model, or else `OPENAI_BASE_URL`.")
    options: dict[str, Any] = Field({}, description="Arguments for the engine. See Text banks.")
    prices: dict[str, tuple[float, float]] = Field(
        {}, description="By model, the price of a million tokens: [in, out]."
    )

    _whole_gpus = field_validator("gpu")(_whole_above_one)

    @field_validator("endpoint")
    @classmethod
    def _holds_no_secret(cls, endpoint: str | None) -> str | None:
        url = urlsplit(endpoint or "")
        if "@" in url.netloc or parse_qs(url.query, keep_blank_values=True).keys() - {"api-version"}:
            raise ValueError("a spec is recorded, so put an address with credentials in OPENAI_BASE_URL")
        return endpoint


# The keys of `OwnCode` that a function or a class may have too.
ABOUT_FILES = {"outputs", "shared", "depends", "examples", "splits", "ignores_seed"}


class OwnCode(Section):
    """What a user's method consists of, besides a module's source. With `command`, the method is a script."""

    command: str | list[str] | None = Field(None, description="A script's command line, in place of `method`.")
    test_command: str | list[str] | None = Field(
        None, description="A second command, which gives the test metrics. It follows the first, but never in a search."
    )
    config: str | None = Field(None, description="A YAML or JSON file of which each run gets a copy with its params.")
    read: dict[str, Annotated[str | Source, BeforeValidator(checked_entry)]] = Field(
        {}, description="For each metric of a script, a regular expression with one group, or another source."
    )
    outputs: list[str] = Field(
        [], description="Files and folders, in the project or beside it, that runs must not see."
    )
    shared: list[str] = Field([], description="Folders that all runs may write to, such as for downloads.")
    depends: list[str] = Field([], description="Files and folders outside the project whose content decides a result.")
    examples: Examples | None = Field(None, description="Where runs leave their test examples, or how many there are.")
    splits: Literal["none"] | None = Field(
        None, description="`none` if there is no validation or test data, as in reinforcement learning."
    )
    ignores_seed: bool = Field(False, description="For an evaluation that needs only one run for each arm.")

    @field_validator("outputs", "shared", "depends", mode="before")
    @classmethod
    def _one_may_stand_alone(cls, paths: Any) -> Any:
        return [paths] if isinstance(paths, str) else paths

    @field_validator("examples")
    @classmethod
    def _file_is_the_runs_own(cls, examples: Examples | None) -> Examples | None:
        if examples and examples.file and examples.file.startswith(("/", "~")):
            raise ValueError("all runs would share a file at an absolute path: give a relative one, or one in {out}")
        return examples

    @field_validator("read")
    @classmethod
    def _sources_fit_their_metrics(cls, read: dict[str, str | Source]) -> dict[str, str | Source]:
        for metric, entry in read.items():
            Source.of(entry).check_for(metric)
        return read

    @model_validator(mode="after")
    def _without_splits_nothing_is_tested(self) -> Self:
        tested = [*filter(is_test, self.read), *(key for key in ("test_command", "examples") if getattr(self, key))]
        if self.splits and tested:
            raise ValueError(f"'{tested[0]}' is for a test split, and 'splits: none' says that there is none")
        return self

    @property
    def sources(self) -> dict[str, Source]:
        return {metric: Source.of(entry) for metric, entry in self.read.items()}

    @property
    def hidden(self) -> list[str]:
        """A file that results are read from is an output, or a run might add its rows to those of an older one."""
        files = [source.file for source in self.sources.values()] + [self.examples and self.examples.file]
        plain = [file for file in files if file and not re.search(r"[{*]|\.\.", file)]
        return list(dict.fromkeys([*self.outputs, *plain]))

    def own_code(self) -> dict[str, Any]:
        return self.model_dump(include=set(OwnCode.model_fields), exclude_defaults=True)
