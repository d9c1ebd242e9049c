"""Which settings moved a search's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from protosweep.search.trials import Trial
from protosweep.search_spaces.space import Space
from protosweep.statistics import effects, stats
from protosweep.statistics.stages import Stages


@dataclass(frozen=True)
class Effects:
    """The corrected p of each setting, the least first, from these configurations' signed scores.

    There are no `chances` from too few. With `stages`, the scores are those at the first of them.
    """

    configurations: list[dict[str, Any]]
    by_seed: list[dict[int, float]]
    chances: dict[str, float]
    stages: Stages | None

    @property
    def shown(self) -> list[str]:
        return [key for key, chance in self.chances.items() if chance < stats.LEVEL]


def effects_of(space: Space, trials: Sequence[Trial], stages: Stages | None) -> Effects:
    """Once runs have been stopped, their values at the first stage are the last that selection has not touched.

    Among the runs that went on, a slow one must have been lucky. So their final scores would show false effects.
    """
    if stages and any(trial.may_go_on for trial in trials):
        tested = [trial for trial in trials if trial.at_stages]
        by_seed = [{0: trial.at_stages[0]} for trial in tested]
    else:
        tested, stages = [trial for trial in trials if trial.scores and not trial.is_out], None
        by_seed = [trial.scores for trial in tested]
    values = [trial.values for trial in tested]
    chances = effects.chances(space, values, by_seed) if len(tested) >= effects.MIN_CONFIGURATIONS else {}
    return Effects(values, by_seed, dict(sorted(chances.items(), key=lambda item: item[1])), stages)
