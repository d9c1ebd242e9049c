"""The spec's sections and keys."""

import itertools
import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PrivateAttr,
    field_validator,
    model_validator,
)

from protosweep.errors import unknown
from protosweep.search_spaces.space import MAX_CONFIGURATIONS, Domain, size
from protosweep.spec.metric_names import split_of
from protosweep.spec.nesting import with_values
from protosweep.spec.spaces import checked_start, flattened, is_group, read_domain, with_settled_conditions
from protosweep.system.files import FOLDER_NAME

DEFAULT_TRIALS = 20
FIRST_FRESH_SEED = 100
FIRST_SEEDS = 3  # with `auto`, the seeds before the first look
# The one key of `params` that means the same to every method: what it runs on.
DATA_KEY = "data"


def _distinct(seeds: list[int]) -> list[int]:
    if len(set(seeds)) < len(seeds):
        raise ValueError("a seed is listed twice")
    return seeds


def _whole_above_one(gpu: float | None) -> float | None:
    if gpu and gpu > 1 and not gpu.is_integer():
        raise ValueError("above 1, it must be a whole number")
    return gpu


def _is_a_count(seeds: Any) -> bool:
    return isinstance(seeds, int) and not isinstance(seeds, bool) and 0 < seeds <= MAX_CONFIGURATIONS


def _as_a_list(seeds: Any) -> Any:
    return list(range(seeds)) if _is_a_count(seeds) else seeds


Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(min_length=1), AfterValidator(_distinct)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Search(Section):
    sampler: Literal["tpe", "random", "grid"] = Field("tpe", description="How configurations are proposed.")
    trials: int | None = Field(
        None, ge=1, le=MAX_CONFIGURATIONS, description="Configurations to try: 20 by default, or the whole grid."
    )
    seeds: Seeds = Field(
        [0, 1, 2], description="A configuration's score is its mean over these. A number counts from 0."
    )
    metric: str | None = Field(
        None, description="A validation metric. By default the method's first headline one, or `val/score`."
    )
    mode: Literal["max", "min"] | None = Field(
        None, description="Which way the metric is better. By default its name and `minimize` decide."
    )
    race: bool = Field(True, description="Give a configuration its next seed only while it could still win.")
    prune: bool = Field(False, description="Stop a run that trails the others at the same epoch.")
    sampler_seed: int = Field(0, description="Seeds the sampler.")
    start: list[dict[str, Any]] = Field(
        [], description="Configurations to try first. What one leaves out is sampled. They count as trials."
    )

    _a_number_counts_seeds = field_validator("seeds", mode="before")(_as_a_list)

    @field_validator("metric")
    @classmethod
    def _on_validation(cls, metric: str | None) -> str | None:
        if metric is None or split_of(metric) == "val":
            return metric
        if split_of(metric) == "test":
            raise ValueError(f"a search sees only validation metrics, not '{metric}': the test split is sealed")
        raise ValueError(f"a search needs a validation metric, with 'val' as a word of its name, not '{metric}'")


class Tested(Section):
    """What a confirmation and a comparison share: the seeds on which the test split is scored."""

    seeds: Seeds | Literal["auto"]
    margin: PositiveFloat | dict[str, PositiveFloat] | None = Field(
        None, description="A difference this small does not matter: one number, or one for each metric."
    )
    max_seeds: int = Field(30, ge=3, le=10_000, description="With `auto`, the most seeds of an arm.")
    seeds_at_once: int = Field(1, ge=1, description="With `auto`, the seeds that are added before each look.")

    @property
    def is_auto(self) -> bool:
        return self.seeds == "auto"

    @property
    def seed_list(self) -> list[int]:
        """For `auto`, every seed that it may come to."""
        return self._counted if isinstance(self.seeds, str) else self.seeds

    _count: int | None = PrivateAttr(None)
    _counted: list[int] = PrivateAttr(default_factory=list)

    @model_validator(mode="wrap")
    @classmethod
    def _a_number_counts_seeds(cls, given: Any, validate: Any) -> Any:
        count = given.get("seeds") if isinstance(given, dict) else None
        if not _is_a_count(count):
            return validate(given)
        section = validate(given | {"seeds": _as_a_list(count)})
        section._count = count
        return section

    @model_validator(mode="after")
    def _limits_are_for_auto(self) -> Self:
        if not self.is_auto and (unused := sorted(self.model_fields_set & {"max_seeds", "seeds_at_once"})):
            raise ValueError(f"{unused[0]} is for 'seeds: auto'")
        return self

    def count_from(self, first: int, avoided: list[int]) -> None:
        """Settle which seeds a number, or `auto`, stands for."""
        fresh = (seed for seed in itertools.count(first) if seed not in avoided)
        self._counted = list(itertools.islice(fresh, self._count or self.max_seeds))
        if self._count:
            self.seeds = self._counted


class Confirm(Tested):
    seeds: Seeds | Literal["auto"] = Field(
        [100, 101, 102, 103, 104], description="Fresh seeds: a list, a number, or as many as a verdict takes."
    )
    baseline: dict[str, Any] | None = Field(
        None, description="Overrides that make the baseline, such as `method`. With a `space`, it is tuned too."
    )


class Compare(Tested):
    arms: dict[str, dict[str, Any]] = Field(
        min_length=1, description="Overrides by name, or a `space` to tune. They may sit directly in `compare`."
    )
    seeds: Seeds | Literal["auto"] = Field(
        [0, 1, 2], description="A list, a number, or as many as the verdicts take. With tuned arms, 100 to 104."
    )
    baseline: str | None = Field(None, description="The arm that the others are tested against: by default the first.")
    only: list[str] = Field([], description="Run only these arms.")
    datasets: dict[str, dict[str, Any]] = Field({}, description="More overrides by name, crossed with the arms.")

    @model_validator(mode="before")
    @classmethod
    def _arms_may_stand_alone(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "arms" in given:
            return given
        own = {key: value for key, value in given.items() if key in cls.model_fields}
        for key in Tested.model_fields.keys() - {"seeds"}:  # the first release let an arm have such a name
            if isinstance(own.get(key), dict) and not (own[key] and all(map(split_of, own[key]))):
                del own[key]
        if isinstance(own.get("baseline"), dict):  # an arm that is named baseline
            own["baseline"] = "baseline"
        arms = {key: value or {} for key, value in given.items() if own.get(key, ...) != value}
        return own | {"arms": arms}

    @model_validator(mode="after")
    def _baseline_is_an_arm(self) -> Self:
        for name in self.only:
            if name not in self.arms:
                raise ValueError(unknown("arm", name, self.arms))
        self.arms = {name: own for name, own in self.arms.items() if name in self.only or not self.only}
        if self.baseline is not None and self.baseline not in self.arms:
            raise ValueError(unknown("baseline", self.baseline, self.arms))
        return self

    @property
    def is_tuned(self) -> bool:
        return any(map(has_space, self.arms.values()))


def has_space(overrides: dict[str, Any] | None) -> bool:
    return isinstance((overrides or {}).get("space"), dict)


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
    isolate: bool = Field(False, description="Give each run of a function or a class a new process.")

    _whole_gpus = field_validator("gpu")(_whole_above_one)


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


class OwnCode(Section):
    """What a user's method consists of, besides a module's source. With `command`, the method is a script."""

    command: str | list[str] | None = Field(None, description="A script's command line, in place of `method`.")
    config: str | None = Field(None, description="A YAML or JSON file of which each run gets a copy with its params.")
    read: dict[str, str] = Field({}, description="For each metric of a script, a regular expression with one group.")
    outputs: list[str] = Field([], description="Paths that a script writes under fixed names. Each run has its own.")
    depends: list[str] = Field([], description="More files and folders whose content enters a run's id.")

    @field_validator("outputs", "depends", mode="before")
    @classmethod
    def _one_may_stand_alone(cls, paths: Any) -> Any:
        return [paths] if isinstance(paths, str) else paths

    @field_validator("read")
    @classmethod
    def _each_has_one_group(cls, patterns: dict[str, str]) -> dict[str, str]:
        for metric, pattern in patterns.items():
            try:
                groups = re.compile(pattern).groups
            except re.error as error:
                raise ValueError(f"the pattern of {metric} is not a regular expression: {error}") from None
            if groups != 1:
                raise ValueError(rf"the pattern of {metric} needs one group around the number, as in 'acc=(\S+)'")
        return patterns

    def own_code(self) -> dict[str, Any]:
        return self.model_dump(include=set(OwnCode.model_fields), exclude_defaults=True)


class Spec(OwnCode):
    """A whole sweep: a method, its settings, what is searched or compared, and what it may use."""

    name: str = Field(description="The sweep's folder and MLflow experiment. By default the file's name.")
    about: str = Field("", description="A line for the top of the report.")
    method: str = Field("", description="A built-in method, or `module:function`.")
    params: dict[str, Any] = Field({}, description="Fixed settings of the method.")
    space: dict[str, Domain] = Field({}, description="Searched settings: a list of choices, or a range.")
    search: Search = Field(Search(), description="How the space is searched.")
    confirm: Confirm | None = Field(None, description="Rerun the winner on fresh seeds, and score the test split.")
    compare: Compare | None = Field(None, description="A comparison of arms, in place of `space`.")
    resources: Resources = Field(Resources(), description="What one trial takes.")
    describe: Describe = Field(Describe(), description="How the LLM is run. None of it changes a run's id.")
    budget: float | None = Field(None, gt=0, description="Stop after this long: seconds, or `90m`, `12h`, `2d`.")
    timeout: float | None = Field(None, gt=0, description="A run that takes longer than this at one go has failed.")
    metrics: list[str] = Field([], description="The σ table's metrics. By default the method's headline ones.")
    minimize: list[str] = Field([], description="More metrics for which lower is better.")
    published: str | None = Field(
        None, description="The packaged table of published figures to show beside the results."
    )

    _folders: list[Path] = PrivateAttr(default_factory=lambda: [Path.cwd()])
    _typed: dict[str, str] = PrivateAttr(default_factory=dict)
    _never_active: list[str] = PrivateAttr(default_factory=list)

    @property
    def never_active(self) -> list[str]:
        """The keys that left the space, because a fixed setting fails their condition."""
        return self._never_active

    @property
    def folders(self) -> list[Path]:
        """Where relative paths and a user's module are looked for: the spec's folder, then the working one."""
        return self._folders

    @property
    def typed(self) -> dict[str, str]:
        """The settings that overrides gave, as they were typed. A path there starts from the working folder."""
        return self._typed

    @property
    def tested(self) -> Tested | None:
        return self.compare or self.confirm

    @property
    def tested_arms(self) -> int:
        if self.compare:
            return len(self.compare.arms) * max(len(self.compare.datasets), 1)
        return 0 if self.confirm is None else 1 if self.confirm.baseline is None else 2

    @property
    def trials(self) -> int:
        whole = self.search.sampler == "grid" or not self.space
        return self.search.trials or (int(size(self.space)) if whole else DEFAULT_TRIALS)

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, name: str) -> str:
        if not re.fullmatch(FOLDER_NAME, name):
            raise ValueError(f"'{name}' cannot name a folder: use up to 100 letters, digits and . _ + -")
        return name

    @field_validator("budget", "timeout", mode="before")
    @classmethod
    def _in_seconds(cls, time: Any) -> Any:
        if isinstance(time, str) and (match := re.fullmatch(r"(\d+\.?\d*) *(s|m|min|h|d)", time.strip())):
            return float(match[1]) * {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}[match[2]]
        return time

    @field_validator("space", mode="before")
    @classmethod
    def _domains(cls, space: Any) -> Any:
        if not isinstance(space, dict):
            return space
        return {key: read_domain(key, content) for key, content in flattened(space).items()}

    @model_validator(mode="before")
    @classmethod
    def _groups_are_mappings(cls, content: Any) -> Any:
        return with_groups_in_params(content) if isinstance(content, dict) else content

    @model_validator(mode="after")
    def _one_kind_of_method(self) -> Self:
        if self.compare and not self.method and not self.command:
            self._take_the_first_arms_method(self.compare)
        if bool(self.method) == bool(self.command):
            raise ValueError("a spec cannot have both 'method' and 'command'" if self.method else "method is required")
        if self.method and (others := sorted(self.own_code().keys() - {"depends"})):
            raise ValueError(f"'{others[0]}' is for a script's 'command'. A method's settings go in params")
        return self

    def _take_the_first_arms_method(self, compare: Compare) -> None:
        """A comparison needs no method of its own if each arm has one."""
        if not all(own.keys() & {"method", "command"} for own in compare.arms.values()):
            return
        commands = [own["command"] for own in compare.arms.values() if "command" in own]
        if commands:
            self.command = OwnCode(command=commands[0]).command
        else:
            self.method = str(next(iter(compare.arms.values()))["method"])

    @model_validator(mode="after")
    def _space_is_settled(self) -> Self:
        if self.params:
            self.params = with_values(self.params)
        if self.space:
            settled = with_settled_conditions(self.space, self.params)
            self._never_active = [key for key in self.space if key not in settled]
            self.space = settled
        if self.search.start:
            self.search.start = [checked_start(start, self.space) for start in self.search.start]
        return self

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.compare and (clash := [key for key in ("space", "confirm") if getattr(self, key)]):
            raise ValueError(f"'compare' stands in place of '{clash[0]}': a spec cannot have both")
        tested = self.tested
        if self.compare and not self.compare.is_tuned:
            if self.search.model_fields_set - {"seeds"}:
                raise ValueError("'compare' stands in place of 'search', unless an arm has a 'space' to search")
            self.compare.count_from(0, [])
            if "seeds" in self.search.model_fields_set:
                self.compare.seeds = self.search.seeds
        elif tested:
            tested.count_from(FIRST_FRESH_SEED, self.search.seeds)
            if self.compare and "seeds" not in self.compare.model_fields_set:
                self.compare.seeds = self.compare._counted[:5]
            if shared := sorted(set(tested.seed_list) & set(self.search.seeds)):
                section = "compare" if self.compare else "confirm"
                raise ValueError(f"{section}.seeds must be fresh, and the search uses {shared[0]}")
        has_rival = len(self.compare.arms) > 1 if self.compare else self.confirm and self.confirm.baseline is not None
        if tested and (tested.is_auto or tested.margin) and not has_rival:
            raise ValueError("'seeds: auto' and 'margin' need something to compare with: add a baseline")
        if self.search.sampler == "grid" and size(self.space) == math.inf:
            raise ValueError("a grid needs lists, or ranges with a step")
        if self.search.sampler == "grid" and size(self.space) > MAX_CONFIGURATIONS:
            raise ValueError(f"the grid is larger than the limit of {MAX_CONFIGURATIONS:,} configurations")
        return self

    def as_written(self) -> dict[str, Any]:
        searches = self.compare is None or self.compare.is_tuned
        return self.model_dump(mode="json", exclude_unset=True, exclude=None if searches else {"search"})


def with_groups_in_params(content: dict[str, Any]) -> dict[str, Any]:
    """A mapping of settings in the space is one in `params` too, so that its dotted keys mean entries."""
    space, params = content.get("space"), content.get("params", {})
    if not isinstance(space, dict) or not isinstance(params, dict) or not any(map(is_group, space.values())):
        return content
    groups: dict[str, Any] = {key: {} for key in space if is_group(space[key]) and key not in params}
    return content | {"params": params | groups, "space": flattened(space)}
