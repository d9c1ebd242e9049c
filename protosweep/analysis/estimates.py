"""Each configuration's one estimate, with its interval. Every table, figure and mirror shows these."""

import math
from collections.abc import Sequence
from dataclasses import replace

from protosweep.search.estimates import Estimates
from protosweep.search.trials import Task, Trial
from protosweep.search_spaces.coordinates import Coordinates
from protosweep.statistics import stats
from protosweep.statistics.seed_offsets import seed_free_means
from protosweep.statistics.stages import Stages
from protosweep.statistics.stats import Estimate


def signed_estimates(
    task: Task, trials: Sequence[Trial], stages: Stages | None, by_the_model: bool
) -> dict[Trial, list[Estimate]]:
    """By objective, for those with a score and no failed run: a mean of the seeds that survived would flatter.

    The first objective's is what the search goes by. The others' are the means that its limits go by.
    """
    scored = [trial for trial in trials if trial.scores and not trial.is_out]
    if not scored:
        return {}
    first = _around(seed_free_means([trial.scores for trial in scored]).tolist(), task, scored, 0)
    if by_the_model and len(scored) > 1 and any(estimate.own_half for estimate in first.values()):
        modelled = _by_the_model(task, trials, stages)
        first = {trial: _moved(plain, modelled.get(trial, plain.value)) for trial, plain in first.items()}
    others = [
        _around([trial.means[objective] for trial in scored], task, scored, objective)
        for objective in range(1, 1 + len(task.options.other_metrics))
    ]
    return {trial: [estimates[trial] for estimates in (first, *others)] for trial in scored}


def _around(values: Sequence[float], task: Task, scored: Sequence[Trial], objective: int) -> dict[Trial, Estimate]:
    """Each trial's value, with the interval that its number of seeds gives."""
    table = _scores_on_every_seed(task, scored, objective)
    of_one_run, shared = stats.half_widths(table) if table else (0.0, 0.0)
    found = {}
    for trial, value in zip(scored, values, strict=True):
        own = of_one_run / math.sqrt(len(trial.scores))
        found[trial] = Estimate(value, math.hypot(own, shared) if table else None, own)
    return found


def _moved(plain: Estimate, modelled: float) -> Estimate:
    """The model goes by ranks, so it is coarse where scores lie far apart. A trial's own runs bound it there."""
    least, most = plain.value - plain.own_half, plain.value + plain.own_half
    return replace(plain, value=min(max(modelled, least), most))


def _by_the_model(task: Task, trials: Sequence[Trial], stages: Stages | None) -> dict[Trial, float]:
    known = [trial for trial in trials if trial.scores or trial.is_out]
    return Estimates(task, Coordinates(task.space), known, stages).in_the_metric()


def _scores_on_every_seed(task: Task, scored: Sequence[Trial], objective: int) -> list[list[float]]:
    """[configuration, seed], of those that have run them all. A single seed shows no noise."""
    seeds = task.options.seeds
    return [
        [(trial.scores[seed], *trial.others[seed])[objective] for seed in seeds]
        for trial in scored
        if len(seeds) > 1 and not task.missing_seeds(trial)
    ]
