"""Which settings mattered. Optuna ranks them, and a test against shuffled scores says whether the ranking is noise."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import optuna

from protosweep.analysis.numbers import p_value
from protosweep.errors import listing
from protosweep.platform.optuna.sampler import as_choice, distribution
from protosweep.reports.document import Grid, Part
from protosweep.reports.reporting import Reporting
from protosweep.reports.results import SweepResults
from protosweep.reports.search_view import MATTERED_SECTION, is_drawn, of_search, setting_figures
from protosweep.search_spaces.space import Space
from protosweep.statistics import effects, stats
from protosweep.statistics.seed_offsets import seed_free_means
from protosweep.store import SearchInfo

BETTER_SHARE = 0.5


def importances(space: Space, configurations: Sequence[dict[str, Any]], scores: Sequence[float]) -> dict[str, float]:
    """PED-ANOVA: how far each setting's values among the better half lie from those among all. Higher scores win."""
    study = optuna.create_study(direction="maximize")
    study.add_trials(
        optuna.trial.create_trial(
            value=float(score),
            params={key: as_choice(value) for key, value in values.items()},
            distributions={key: distribution(space[key]) for key in values},
        )
        for values, score in zip(configurations, scores, strict=True)
    )
    with warnings.catch_warnings(action="ignore"):  # that parts of it are experimental
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=BETTER_SHARE)
        return optuna.importance.get_param_importances(study, evaluator=evaluator, normalize=False)


def _parts(results: SweepResults, search: SearchInfo) -> Iterator[Part]:
    scored = results.scored_in(search)
    configurations = [one.values for one in scored]
    by_seed = [{seed: results.sign * score for seed, score in results.scores(one).items()} for one in scored]
    keys = list(search.space)
    if len(configurations) >= effects.MIN_CONFIGURATIONS:
        chances = effects.chances(search.space, configurations, by_seed)
        keys = sorted(chances, key=chances.__getitem__)
        if mattered := [key for key in keys if chances[key] < stats.LEVEL]:
            others = " For the others, no effect could be shown." if len(mattered) < len(keys) else ""
            yield f"What mattered: {listing(mattered, 20)}.{others}"
            sizes = importances(search.space, configurations, seed_free_means(by_seed).tolist())
            total = sum(sizes.values()) or 1
            rows = [[key, f"{sizes.get(key, 0) / total:.0%}", p_value(chances[key])] for key in keys]
            header = ["setting", "share, by PED-ANOVA", "corrected p, against shuffled scores"]
            yield Grid("Importance", header, rows, {(row, 0) for row in range(len(mattered))})
        else:
            yield (
                f"No setting could be shown to matter in {len(configurations)} configurations. The nearest is "
                f"{keys[0]}, at a corrected p of {p_value(chances[keys[0]])} against shuffled scores."
            )
    least = effects.MIN_CONFIGURATIONS if len(results.sweep.manifest.searches) > 1 else 2
    if len(configurations) >= least and is_drawn(results, search):
        yield from setting_figures(results, search, keys)


def importance_parts(results: SweepResults) -> Iterator[Part]:
    """The sentences come first, as the rest may be folded."""
    searches = results.sweep.manifest.searches
    if small := [
        one.title for one in searches if one.size > 1 and len(results.scored_in(one)) < effects.MIN_CONFIGURATIONS
    ]:
        whose = f" Fewer have a score for {listing(small)}." if len(small) < len(searches) else ""
        yield f"To say which setting mattered takes at least {effects.MIN_CONFIGURATIONS} configurations.{whose}"
    parts = [part for search in searches for part in of_search(search, _parts(results, search))]
    yield from sorted(parts, key=lambda part: not isinstance(part, str))


REPORTINGS = [Reporting(sections={MATTERED_SECTION: importance_parts})]  # for every sweep
