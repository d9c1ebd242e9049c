"""A comparison as one plain sentence, which claims only what was counted."""

from protosweep.analysis.numbers import interval_text, number, p_value
from protosweep.errors import counted
from protosweep.spec.metric_names import how_to_give_a_direction
from protosweep.statistics import stats
from protosweep.statistics.comparison import Rule, Test
from protosweep.statistics.datasets import LARGEST_RATIO, Tally
from protosweep.statistics.rows import Row

RUN_ONCE = "If an arm gives the same with any seed, give it 'ignores_seed: true'"


def seeds_only(rule: Rule) -> str:
    """What a verdict speaks of, where no examples were counted."""
    return "on this test set (seed noise only)" if rule.has_splits else "across seeds"


def sentence(row: Row, baseline: str, is_about_settings: bool, rule: Rule) -> str:
    unit = "repeat" if rule.repeats else "seed"
    cell, test, outcome = row.cell, row.test, row.outcome
    assert test is not None
    difference, figures = test.difference, number(test.difference.delta, signed=True)
    dataset = f"these {len(cell.parts)} data sets" if cell.parts else cell.dataset
    where = f"{cell.metric}{f' of {dataset}' if dataset else ''}"
    differs = f"{cell.method} differs from {baseline} by"
    if not row.has_direction:
        how = f"{how_to_give_a_direction(cell.metric)} to the spec, or give sigma --maximize or --minimize"
        return f"{differs} {figures} on {where}, with no verdict, as {how}."
    if outcome == "withheld":
        return (
            f"{differs} {figures} on {where}, with no verdict: the means of {baseline} differ more than "
            f"{LARGEST_RATIO}-fold between them, so the largest would decide. "
            "compare.scales puts them on one scale."
        )
    if test.is_of_single_runs and test.examples is None:
        return f"{differs} {figures} on {where}, which cannot be tested: each ran once, and gave no examples to count."
    if test.is_exact_gap and test.examples is None:
        return (
            f"{differs} exactly {figures} on {where}, on every {unit}: with no noise between {unit}s"
            f"{' and no examples to count' if rule.has_splits else ''}, the difference cannot be tested."
        )
    if difference.exact and difference.delta == 0 and test.examples is None:
        return f"{cell.method} is equal to {baseline} {seeds_only(rule)}, by {where}, on every {unit}."
    if test.p_holm is None:
        hint = f" {RUN_ONCE}." if test.examples else ""
        return f"{differs} {figures} on {where}, which cannot be tested: {_why_untested(test)}.{hint}"

    arm, other = (
        (f"These settings of {cell.method} are", f"those of {baseline}")
        if is_about_settings
        else (f"{cell.method} is", baseline)
    )
    scope = f"on {where}" if test.examples else f"{seeds_only(rule)}, by {where}"
    if outcome == "equivalent":
        return (
            f"{arm} equivalent to {other} {scope}: the difference of {figures} lies in "
            f"{interval_text(test.bounds)}, inside the margin of ±{test.margin:g}{_over(test, unit)}."
        )
    figures += f", {_corrected(test.p_holm)}{_over(test, unit)}"
    if outcome == "not distinguishable":
        return f"{arm} not distinguishable from {other} {scope} ({figures}){_what_is_left(test, row.sign, unit)}."
    small = f", though by less than the margin of {test.margin:g}" if test.is_within_margin else ""
    return f"{arm} {outcome} than {other} {scope} ({figures}){small}."


def _why_untested(test: Test) -> str:
    if test.difference.exact:
        return "the seeds are too few"
    return "an arm has one seed" if test.difference.noise is None else "the first seeds are not shared"


def _corrected(p: float) -> str:
    return f"corrected p {'= ' if p >= 1e-4 else ''}{p_value(p)}"


def _over(test: Test, unit: str) -> str:
    """What was counted, where that is more than seeds."""
    runs = counted(test.seeds, unit) + (" of the search" if unit == "repeat" else "")
    if test.examples and test.is_of_single_runs:
        return f", over {_examples(test)}"
    if test.examples:
        return f", over {runs} and {_examples(test)}"
    return f", over {runs}" if unit == "repeat" else ""


def _examples(test: Test) -> str:
    assert test.examples is not None
    count, clusters = test.examples.count, test.examples.clusters
    return f"{count:,} examples" + (f" in {clusters:,} clusters" if clusters < count else "")


def _what_is_left(test: Test, sign: int, unit: str) -> str:
    if test.needs_more_examples:
        resolved = number(test.parts[1] or test.example_part(test.level, for_closeness=True))
        start = "These" if test.is_of_single_runs else f"More {unit}s cannot settle this: these"
        return f". {start} {_examples(test)} resolve about ±{resolved}"
    if test.bounds is None:
        return f"; the {unit}s are too few to bound the gain"
    if test.p is not None and test.p < stats.LEVEL:
        return "; it passes alone, but not the correction for this many comparisons"
    return f"; a gain of up to {number(max(sign * end for end in test.bounds))} is still possible"


def across_datasets(tally: Tally) -> str:
    ahead, behind = sum(gain > 0 for gain in tally.gains), sum(gain < 0 for gain in tally.gains)
    wins, losses = counted(tally.wins, "win"), "1 loss" if tally.losses == 1 else f"{tally.losses} losses"
    text = f"It is ahead on {ahead} and behind on {behind}, which the verdicts count as {wins} and {losses}."
    if tally.p_holm is None:
        return text
    test = f"exact Wilcoxon test, {_corrected(tally.p_holm)}"
    if tally.p_holm >= stats.LEVEL:
        return f"{text} Nothing is shown about other data sets ({test})."
    outcome = "better" if tally.favours_the_arm else "worse"
    return f"{text} It tends to be {outcome} on other data sets like them ({test})."
