"""Which settings mattered. Optuna ranks them, and a test against shuffled scores says whether the ranking is noise."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import optuna

from protosweep.analysis.numbers import p_value
from protosweep.analysis.search_facts import SearchFacts
from protosweep.errors import listing
from protosweep.platform.optuna.sampler import as_choice, distribution
from protosweep.reports.document import Grid, Part, Term
from protosweep.reports.reporting import Reporting
from protosweep.reports.results import SweepResults
from protosweep.reports.search_view import MATTERED_SECTION, is_drawn, of_search, setting_figures
from protosweep.search_spaces.space import Space
from protosweep.statistics import effects
from protosweep.statistics.seed_offsets import seed_free_means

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


def _findings(results: SweepResults, search: SearchFacts) -> Iterator[Part]:
    found = search.effects
    keys, shown, count = list(found.chances), found.shown, len(found.configurations)
    nearest = f"The nearest is {keys[0]}, with a p of {p_value(found.chances[keys[0]])} against shuffled scores."
    if found.stages:
        early = f"At step {found.stages.steps[0]:.10g} of {found.stages.end:.10g}, where runs were first compared,"
        yield (
            f"{early} {results.metric} followed {listing(shown, 20)}."
            if shown
            else f"{early} no setting could be shown to move {results.metric} in {count} configurations. {nearest}"
        ) + " Only the leading runs went on from there, so a test of the final scores takes 'search.prune: false'."
    elif shown:
        others = " For the others, no effect could be shown." if len(shown) < len(keys) else ""
        yield f"What mattered: {listing(shown, 20)}.{others}"
    else:
        yield f"No setting could be shown to matter in {count} configurations. {nearest}"
    if shown:
        sizes = importances(search.info.space, found.configurations, seed_free_means(found.by_seed).tolist())
        # A search crowds around its leader, so PED-ANOVA can give an idle setting the largest share.
        total = sum(sizes.get(key, 0) for key in shown) or 1
        shares = {key: f"{sizes.get(key, 0) / total:.0%}" for key in shown}
        rows = [[key, shares.get(key, "–"), p_value(found.chances[key])] for key in keys]
        title = f"Importance at step {found.stages.steps[0]:.10g}" if found.stages else "Importance"
        yield Grid(title, ["setting", "share, by PED-ANOVA", "p against shuffled scores"], rows)


def _parts(results: SweepResults, search: SearchFacts) -> Iterator[Part]:
    for key, value, count in search.failing_values:
        yield f"With {key} = {value}, {count} configurations failed or diverged, and none has a score."
    if search.effects.chances:
        yield from _findings(results, search)
    least = effects.MIN_CONFIGURATIONS if len(results.searches) > 1 else 2
    if len(search.effects.configurations) >= least and is_drawn(results, search):
        yield from setting_figures(results, search, search.effects.chances or search.info.space)


def importance_parts(results: SweepResults) -> Iterator[Part]:
    """The sentences come first, as the rest may be folded."""
    searches = results.searches
    if small := [one.info.title for one in searches if one.info.size > 1 and not one.effects.chances]:
        whose = f" Fewer have a score for {listing(small)}." if len(small) < len(searches) else ""
        yield f"To say which setting mattered takes at least {effects.MIN_CONFIGURATIONS} configurations.{whose}"
    parts = [part for search in searches for part in of_search(search.info, _parts(results, search))]
    yield from sorted(parts, key=lambda part: not isinstance(part, str))


TERMS = [
    Term(
        "PED-ANOVA",
        "PED-ANOVA",
        "Optuna's measure of importance: how far a setting's values among the better half lie from those among all. "
        "The shares are among the settings that mattered.",
    ),
    Term(
        "p against shuffled scores",
        "against shuffled scores",
        "How often any setting looks this important once the scores are shuffled. It counts if this is below 0.05.",
    ),
]
REPORTINGS = [Reporting(sections={MATTERED_SECTION: importance_parts}, terms=TERMS)]  # for every sweep
