"""The spec as a whole: its top-level keys, and what must agree between its sections."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from protosweep.search_spaces.space import MAX_CONFIGURATIONS, Domain, size
from protosweep.spec.default_spaces import Kept
from protosweep.spec.metric_names import HIGHER, LOWER, Directions, is_test, split_of
from protosweep.spec.nesting import with_values
from protosweep.spec.sections import ABOUT_FILES, Describe, OwnCode, Resources, Search
from protosweep.spec.spaces import checked_start, flattened, is_group, read_domain, with_settled_conditions
from protosweep.spec.tested import DEFAULT_FRESH_SEEDS, FIRST_FRESH_SEED, SEEDS_OF_A_REPEAT, Compare, Confirm, Tested
from protosweep.system.files import FOLDER_NAME

DEFAULT_TRIALS = 20
# The one key of `params` that means the same to every method: what it runs on.
DATA_KEY = "data"


@dataclass(frozen=True)
class Origin:
    """A spec's `file`, and the settings that overrides gave.

    They are `typed` as on the command line, where a path starts from the working folder. The `doubtful` ones are named
    like a key of the spec, and each has that key's override.
    """

    file: Path | None = None
    typed: dict[str, str] = field(default_factory=dict)
    doubtful: dict[str, str] = field(default_factory=dict)


class Spec(OwnCode):
    """A whole sweep: a method, its settings, what is searched or compared, and what it may use."""

    name: str = Field(description="The sweep's folder and MLflow experiment. By default the file's name.")
    about: str = Field("", description="A line for the top of the report.")
    method: str = Field("", description="A built-in method, or `module:function`.")
    params: dict[str, Any] = Field({}, description="Fixed settings of the method.")
    params_from: str | None = Field(
        None, description="A sweep, or `SWEEP/ARM`, whose method and chosen settings this spec starts from."
    )
    space: dict[str, Domain] = Field(
        {},
        description="Searched settings: a list of choices, or a range. `default` is a built-in method's own. "
        "Beside `compare`, it is the space of each arm that has none.",
    )
    search: Search = Field(Search(), description="How the space is searched.")
    confirm: Confirm | None = Field(
        None, description="Rerun the chosen settings on fresh seeds, and score the test split."
    )
    compare: Compare | None = Field(None, description="A comparison of arms, in place of `confirm`.")
    resources: Resources = Field(Resources(), description="What one trial takes.")
    describe: Describe = Field(Describe(), description="How the LLM is run. None of it changes a run's id.")
    budget: float | None = Field(None, gt=0, description="Stop after this long: seconds, or `90m`, `12h`, `2d`.")
    timeout: float | None = Field(None, gt=0, description="A run that takes longer than this at one go has failed.")
    metrics: list[str] = Field([], description="The σ table's metrics. By default the method's headline ones.")
    minimize: list[str] = Field([], description="More metrics for which lower is better.")
    maximize: list[str] = Field([], description="More metrics for which higher is better.")
    published: str | None = Field(
        None, description="The packaged table of published figures to show beside the results."
    )

    _folders: list[Path] = PrivateAttr(default_factory=lambda: [Path.cwd()])
    _origin: Origin = PrivateAttr(Origin())
    _never_active: list[str] = PrivateAttr(default_factory=list)
    _kept: Kept = PrivateAttr(Kept())

    @property
    def kept(self) -> Kept:
        return self._kept

    @kept.setter
    def kept(self, kept: Kept) -> None:
        self._kept = kept
        if kept.whole_runs and self.search.prune is None:
            self.search = self.search.model_copy(update={"prune": False})

    @property
    def never_active(self) -> list[str]:
        """The keys that left the space, because a fixed setting fails their condition."""
        return self._never_active

    @property
    def folders(self) -> list[Path]:
        """Where relative paths and a user's module are looked for: the spec's folder, then the working one."""
        return self._folders

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def tested(self) -> Tested | None:
        return self.compare or self.confirm

    @property
    def default_metric(self) -> str:
        """Without splits, a metric that is the only one with a stated direction is the one that is meant."""
        stated = [*self.maximize, *self.minimize]
        return stated[0] if self.splits and len(stated) == 1 else "val/score"

    def may_search(self, metric: str) -> bool:
        return not is_test(metric) if self.splits else split_of(metric) == "val"

    @property
    def tested_arms(self) -> int:
        if self.compare:
            return len(self.compare.arms) * max(len(self.compare.datasets), 1)
        return 0 if self.confirm is None else 1 if self.confirm.baseline is None else 2

    @property
    def trials(self) -> int:
        """The most configurations that a search tries."""
        search, seeds = self.search, len(self.search.seeds)
        if search.runs:
            affordable = search.runs - seeds + 1 if search.buys_seeds else search.runs // seeds
            if search.stopping:
                affordable = min(math.ceil(search.runs / search.stopping.first), MAX_CONFIGURATIONS)
            return min(affordable, search.trials or affordable)
        whole = search.sampler == "grid" or not self.space
        return search.trials or (int(size(self.space)) if whole else DEFAULT_TRIALS)

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, name: str) -> str:
        if not re.fullmatch(FOLDER_NAME, name):
            raise ValueError(f"'{name}' cannot name a folder: use up to 100 letters, digits and . _ + -")
        return name

    @field_validator("metrics", "minimize", "maximize", mode="before")
    @classmethod
    def _one_name_may_stand_alone(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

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
        if self.method and (others := sorted(self.own_code().keys() - ABOUT_FILES)):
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
        if self.ignores_seed and (self.compare is None or self.compare.is_tuned):
            self._search_one_seed()
        if self.compare and not self.compare.is_tuned:
            if self.search.model_fields_set:
                raise ValueError(
                    "'compare' stands in place of 'search', unless an arm has a 'space' to search. "
                    "Its seeds are compare.seeds"
                )
            self._settle_seeds_of_fixed_arms(self.compare)
        elif tested:
            self._settle_fresh_seeds(tested)
        elif self.search.repeats > 1:
            raise ValueError("search.repeats is for a verdict: add 'confirm' with a baseline")
        if both := sorted(set(self.minimize) & set(self.maximize)):
            raise ValueError(f"{both[0]} is under both minimize and maximize")
        if self.examples and self.examples.count:
            for dataset in (self.compare.datasets if self.compare else None) or [""]:
                self.examples.count_on(dataset)
        has_rival = len(self.compare.arms) > 1 if self.compare else self.confirm and self.confirm.baseline is not None
        if tested and (tested.is_auto or tested.margin) and not has_rival:
            raise ValueError("'seeds: auto' and 'margin' need something to compare with: add a baseline")
        if self.search.sampler == "grid" and size(self.space) == math.inf:
            raise ValueError("a grid needs lists, or ranges with a step")
        if self.search.sampler == "grid" and size(self.space) > MAX_CONFIGURATIONS:
            raise ValueError(f"the grid is larger than the limit of {MAX_CONFIGURATIONS:,} configurations")
        return self

    @model_validator(mode="after")
    def _objectives_are_known(self) -> Self:
        """A name without a split may be a test figure, so the user must say that it is a cost."""
        first, others = self.search.first_metric, self.search.other_metrics
        if first and not self.may_search(first):
            raise ValueError(
                f"search.metric: a search needs a validation metric, with 'val' as a word of its name, not '{first}'. "
                "If there is no validation data, as in reinforcement learning, add 'splits: none'"
            )
        for metric in others:
            if split_of(metric) != "val" and metric not in [*self.minimize, *self.maximize]:
                raise ValueError(f"'{metric}' is no validation metric. If it is a cost, add minimize: [{metric}]")
        if self.tested and (unlisted := [metric for metric in self.tested.choose if metric not in others]):
            raise ValueError(f"'choose' limits the later metrics of search.metric, and '{unlisted[0]}' is not one")
        return self

    def _search_one_seed(self) -> None:
        if "seeds" in self.search.model_fields_set and len(self.search.seeds) > 1:
            raise ValueError("with 'ignores_seed' each configuration runs once: leave out search.seeds")
        self.search = self.search.model_copy(update={"seeds": self.search.seeds[:1]})

    def _settle_seeds_of_fixed_arms(self, compare: Compare) -> None:
        """Settings that a search chose are flattered on that search's seeds, so they get fresh ones."""
        if self.params_from and "seeds" not in compare.model_fields_set:
            compare.take_count(DEFAULT_FRESH_SEEDS)
        compare.count_from(FIRST_FRESH_SEED if self.params_from else 0, [])

    def _settle_fresh_seeds(self, tested: Tested) -> None:
        section, repeats = "compare" if self.compare else "confirm", self.search.repeats
        if repeats > 1 and tested.is_auto:
            raise ValueError("search.repeats gives each repeat two fresh seeds, so it cannot have 'seeds: auto'")
        if "seeds" not in tested.model_fields_set and (self.compare or repeats > 1):
            tested.take_count(SEEDS_OF_A_REPEAT * repeats if repeats > 1 else DEFAULT_FRESH_SEEDS)
        searched = [seed for repeat in range(1, repeats + 1) for seed in self.search.of_repeat(repeat).seeds]
        if len(set(searched)) < len(searched):
            raise ValueError("the repeats of the search would share a seed: keep search.seeds under 10,000")
        tested.count_from(FIRST_FRESH_SEED, searched)
        if shared := sorted(set(tested.seed_list) & set(searched)):
            raise ValueError(f"{section}.seeds must be fresh, and the search uses {shared[0]}")
        if repeats > 1 and len(tested.seed_list) != SEEDS_OF_A_REPEAT * repeats:
            raise ValueError(f"each of {repeats} repeats gets two fresh seeds: leave out {section}.seeds")

    def row_labels(self, method: str, baselines_method: str) -> list[str]:
        """Of a confirmation's choice and baseline. A script's own name, such as train.py or bash, would say little."""
        if self.confirm and self.confirm.labels:
            return self.confirm.labels
        name = self.kept.row_name or (self.name if self.command else method)
        return [f"{name} (tuned)", f"{name} (baseline)" if baselines_method == method else baselines_method]

    def fresh_seeds(self, repeat: int = 0) -> list[int]:
        """Those of one repeat of the search, or else all."""
        seeds = self.tested.seed_list if self.tested else []
        return seeds[SEEDS_OF_A_REPEAT * (repeat - 1) : SEEDS_OF_A_REPEAT * repeat] if repeat else seeds

    @property
    def repeats(self) -> list[int]:
        """Their numbers, from 1. A search that is not repeated has the number 0."""
        return list(range(1, self.search.repeats + 1)) if self.search.repeats > 1 else [0]

    def directions(self, searched: str, of_methods: Iterable[Mapping[str, int]] = ()) -> Directions:
        """Which way each metric is better. The spec's word beats the methods', and theirs beats a metric's name."""
        signs = {name: sign for stated in of_methods for name, sign in stated.items()}
        signs |= dict.fromkeys(self.maximize, HIGHER) | dict.fromkeys(self.minimize, LOWER)
        if self.search.mode:
            signs[searched] = HIGHER if self.search.mode == "max" else LOWER
        return Directions(signs)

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
