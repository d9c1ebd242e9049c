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
        noise = _half_width_of_one_run(task, scored, objective)
        for trial, free_of_seeds in zip(scored, seed_free_means([one.scores for one in scored]), strict=True):
            value = trial.means[objective] if objective else float(free_of_seeds)
            found[trial].append(Estimate(value, None if noise is None else noise / math.sqrt(len(trial.scores))))
    if by_the_model and len(scored) > 1 and found[scored[0]][0].half:
        known = [trial for trial in trials if trial.scores or trial.is_out]
        for trial, value in Estimates(task, Coordinates(task.space), known, stages).in_the_metric().items():
            # The model goes by ranks, so it is coarse where scores lie far apart. Its runs bound it there.
            if trial in found and (bounds := found[trial][0].interval):
                found[trial][0] = Estimate(min(max(value, bounds[0]), bounds[1]), found[trial][0].half)
    return found


def _half_width_of_one_run(task: Task, scored: Sequence[Trial], objective: int) -> float | None:
    """From the noise between seeds, pooled over the configurations that have run them all."""
    seeds = task.options.seeds
    table = [
        [(trial.scores[seed], *trial.others[seed])[objective] for seed in seeds]
        for trial in scored
        if not task.missing_seeds(trial)
    ]
    return stats.least_clear_gap(table, shared_seeds=1) / math.sqrt(2) if table and len(seeds) > 1 else None
