"""Each configuration's one estimate, with its interval. Every table, figure and mirror shows these."""

import math
from collections.abc import Sequence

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
    found = {trial: list[Estimate]() for trial in scored}
    for objective in range(1 + len(task.options.other_metrics)):
        values = [trial.means[objective] for trial in scored]
        if not objective:
            values = seed_free_means([trial.scores for trial in scored]).tolist()
        table = _scores_on_every_seed(task, scored, objective)
        of_one_run, shared = stats.half_widths(table) if table else (0.0, 0.0)
        is_modelled = by_the_model and not objective and len(scored) > 1 and of_one_run > 0
        modelled = _by_the_model(task, trials, stages) if is_modelled else {}
        for trial, plain in zip(scored, values, strict=True):
            own = of_one_run / math.sqrt(len(trial.scores))
            # The model goes by ranks, so it is coarse where scores lie far apart. Its runs bound it there.
            value = min(max(modelled.get(trial, plain), plain - own), plain + own)
            found[trial].append(Estimate(value, math.hypot(own, shared) if table else None, own))
    return found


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
