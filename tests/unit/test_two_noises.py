"""The interval that adds the noise of examples to that of seeds: by hand, against plain forms, and in simulation."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from protosweep.analysis.sigma import sigma_table
from protosweep.data.readers import read_dataset
from protosweep.reports import formats
from protosweep.statistics import resamples, sequential
from protosweep.statistics.cells import Cell
from protosweep.statistics.comparison import Rule
from protosweep.statistics.examples import Count, Sample, Spread
from protosweep.trainables.compositional.evaluation import Candidates
from tests import support
from tests.support import two_noises as cases
from tests.support.two_noises import cell_of, judged

# Seed means 2 and 3. The residuals are (1, -1, 2, -2) and (2, -2, 1, -1), so C = 2 + 2 + 2 + 2.
WORKED = [[3, 1, 4, 0], [5, 1, 4, 2]]
ZEROS = [[0.0] * 4] * 2
HALF_OVER_SEEDS = stats.t.isf(0.025, 1) * 0.5


def test_the_interval_by_hand():
    test = judged(cell_of("base", ZEROS), cell_of("arm", WORKED)).test
    assert test.examples.variance == pytest.approx(8 * 4 / 3 / 16)
    assert test.parts == pytest.approx((HALF_OVER_SEEDS, stats.t.isf(0.025, 3) * math.sqrt(2 / 3)))
    assert test.bounds == pytest.approx((2.5 - 6.8640, 2.5 + 6.8640), abs=1e-4)
    assert test.half_width(test.p) == pytest.approx(2.5)


def test_clusters_by_hand():
    """Their residuals are (3, -3) for both seeds, so C = 18."""
    clusters = np.array([0, 1, 0, 1])
    test = judged(cell_of("base", ZEROS, clusters), cell_of("arm", WORKED, clusters)).test
    assert (test.examples.variance, test.examples.freedom) == (pytest.approx(18 * 2 / 1 / 16), 1)


def test_noise_that_seeds_do_not_share_is_not_counted_twice():
    test = judged(cell_of("base", ZEROS), cell_of("arm", [[3, 1, 4, 0], [1, 5, 2, 4]])).test
    assert test.parts == pytest.approx((HALF_OVER_SEEDS, 0))


def test_unpaired_seeds_by_hand():
    """The mean residuals are ±1.5, so C = 9."""
    test = judged(cell_of("base", [[0.0] * 4, [1.0] * 4]), cell_of("arm", WORKED, first_seed=7)).test
    welch = stats.ttest_ind([2, 3], [0, 1], equal_var=False).confidence_interval()
    assert (test.examples.variance, test.parts[0]) == pytest.approx((9 * 4 / 3 / 16, welch.high - 2))


def test_an_arm_that_ignores_its_seed_is_repeated_for_each_seed():
    once = replace(cell_of("base", ZEROS[:1]), ignores_seed=True)
    assert judged(once, cell_of("arm", WORKED)).test.bounds == pytest.approx((2.5 - 6.8640, 2.5 + 6.8640), abs=1e-4)
    assert judged(cell_of("base", ZEROS[:1]), cell_of("arm", WORKED)).outcome == "untested"


def test_two_such_arms_get_the_paired_t_test_of_their_examples():
    cells = [replace(cell_of(name, own[:1]), ignores_seed=True) for name, own in [("base", ZEROS), ("arm", WORKED)]]
    assert judged(*cells).test.p == pytest.approx(stats.ttest_1samp(WORKED[0], 0).pvalue)


def test_a_count_by_hand():
    cells = [Cell("", "acc", name, {"0": mean - 1, "1": mean + 1}) for name, mean in [("base", 80), ("arm", 90)]]
    test = judged(*(replace(cell, count=Count(100, 100.0)) for cell in cells)).test
    assert (test.examples.variance, test.examples.freedom) == (pytest.approx(16 + 9), 99)


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize(("margin", "outcome"), [(0.035, "equivalent"), (0.034, "not distinguishable")])
def test_arms_that_never_disagree_are_only_as_close_as_their_examples_can_show(scale, margin, outcome):
    """t(99) · √3 / 100 = 0.0344."""
    scores = [scale * (np.arange(100) < 90)] * 3
    assert judged(cell_of("base", scores), cell_of("arm", scores), margin=scale * margin).outcome == outcome


def test_more_seeds_are_not_advised_where_a_few_examples_could_never_show_equivalence():
    generator = np.random.default_rng(0)
    base, arm = (100.0 * (generator.random((30, 54)) > 0.015) for _ in range(2))
    row = judged(cell_of("base", base), cell_of("arm", arm), "auto", margin=1)
    assert row.test.needs_more_examples and row.test.seeds < 10


def test_under_looks_the_examples_get_four_fifths_of_the_level():
    base, arm = cases.normal_scores(np.random.default_rng(0), 8, 1.0, 1.0)
    test = judged(cell_of("base", base), cell_of("arm", arm), rule=Rule(sequential=True)).test
    expected = sequential.half_width(test.differences, 0.05), stats.t.isf(0.02, 299) * test.examples.variance**0.5
    assert test.parts == pytest.approx(expected)


@given(st.integers(0, 999), st.integers(2, 5), st.integers(2, 6))
def test_the_variance_is_that_of_the_plain_formula(draw, seeds, groups):
    generator = np.random.default_rng(draw)
    clusters = np.concatenate([np.arange(groups), generator.integers(groups, size=9)])
    base, arm = generator.normal(size=(2, seeds, len(clusters)))
    arm += generator.normal(size=len(clusters))
    centred = (arm - base) - (arm - base).mean(1, keepdims=True)
    r = np.array([[own[clusters == group].sum() for group in range(groups)] for own in centred])
    shared = (r.sum(0) ** 2 - (r**2).sum(0)).sum() / (seeds * (seeds - 1))
    test = judged(cell_of("base", base, clusters), cell_of("arm", arm, clusters)).test
    assert test.examples.variance == pytest.approx(max(shared, 0) * groups / (groups - 1) / len(clusters) ** 2)
    assert (test.p < 0.05) == (test.bounds[0] > 0 or test.bounds[1] < 0)


def test_resamples_give_the_mean_covariance_between_seeds():
    figures = np.random.default_rng(0).normal(size=(3, 120)) + np.random.default_rng(1).normal(size=120)
    cells = [Cell("", "f1", name, {"0": 1.0, "1": 2.0, "2": top}) for name, top in [("base", 3.0), ("arm", 4.0)]]
    for seed, own in enumerate(figures):
        cells[0].spreads[str(seed)] = Spread.of_resamples(Sample(500, 500), np.zeros(120))
        cells[1].spreads[str(seed)] = Spread.of_resamples(Sample(500, 500), own)
    noise = judged(*cells).test.examples
    assert (noise.variance, noise.freedom) == (pytest.approx(np.cov(figures)[np.triu_indices(3, 1)].mean()), 119)


@given(st.integers(0, 999))
def test_the_weighted_measures_are_those_of_scikit_learn_on_the_drawn_rows(draw):
    generator = np.random.default_rng(draw)
    labels, predictions = generator.integers(4, size=(2, 40))
    weight = list(resamples.weights(40))[draw % resamples.RESAMPLES]
    truth, guesses = labels[resamples.drawn(weight)], predictions[resamples.drawn(weight)]
    assert resamples.f1(labels, predictions)(weight) == pytest.approx(metrics.f1_score(truth, guesses, average="macro"))
    assert resamples.f1(labels % 2, predictions % 2, 1)(weight) == pytest.approx(
        metrics.f1_score(truth % 2, guesses % 2)
    )
    auc = resamples.roc_auc(labels > 1, predictions)(weight)
    assert auc == pytest.approx(metrics.roc_auc_score(truth > 1, guesses))


def test_a_cluster_is_drawn_whole():
    for weight in resamples.weights(6, np.array([0, 1, 2, 0, 1, 2])):
        assert weight[:3].tolist() == weight[3:].tolist() and weight.sum() == 6


def on_datasets(gains, sizes=None):
    cells = []
    for dataset, gain in enumerate(gains):
        base, arm = cases.normal_scores(np.random.default_rng(dataset), 3, 0.01, 0.1, gain)
        size = sizes[dataset] if sizes else 1
        cells += [cell_of(name, size * own, dataset=f"d{dataset}") for name, own in [("base", base), ("arm", arm)]]
    return cells


def test_the_overall_row_adds_the_data_sets_noises_and_counts_wins():
    table = sigma_table(on_datasets([3, 2, -1]), "base", overall=True)
    *each, mean = [row.test.examples.variance for row in table.rows if row.test]
    assert mean == pytest.approx(sum(each) / 9)
    assert "arm is better than base on acc of these 3 data sets" in table.verdicts()[-1]
    assert table.verdicts()[-1].endswith("ahead on 2 and behind on 1, which the verdicts count as 2 wins and 1 loss.")
    assert "No claim about others can be tested with fewer than 6." in table.notes[-1]


def test_one_data_set_without_examples_narrows_the_overall_verdict():
    cells = on_datasets([3, 2])
    cells[0].spreads = {}
    assert (
        "better than base on this test set (seed noise only)" in sigma_table(cells, "base", overall=True).verdicts()[-1]
    )


def test_a_data_set_without_a_result_leaves_no_overall_row():
    table = sigma_table(on_datasets([3, 2]), "base", overall=True, datasets=["d0", "d1", "lost"])
    assert len(table.rows) == 4 and "there is none for base on lost, arm on lost" in table.notes[-1]


def test_a_mean_over_other_scales_gets_no_verdict():
    table = sigma_table(on_datasets([3, 2], sizes=[1, 11]), "base", overall=True)
    assert (table.rows[-1].outcome, table.rows[-1].bold) == ("withheld", False)
    assert "more than 10-fold" in table.verdicts()[-1]


@pytest.mark.parametrize(
    ("gains", "p", "claim"),
    [([1, 2, 3, 4, 5, 6], 2 / 64, "tends to be better"), ([-1, 2, 3, 4, 5, 6], 4 / 64, "Nothing is shown about other")],
)
def test_six_data_sets_get_an_exact_wilcoxon_test(gains, p, claim):
    table = sigma_table(on_datasets(gains), "base", overall=True)
    assert formats.records(table)[-1]["p_wilcoxon"] == pytest.approx(p) and claim in table.verdicts()[-1]


def test_without_examples_every_claim_is_about_this_test_set():
    base = Cell("", "acc", "base", {"0": 1.0, "1": 2.0, "2": 3.0})
    arms = {"better": [5.0, 6.1, 7.0], "alike": [1.0, 2.01, 2.99], "gap": [1.25, 2.25, 3.25]}
    cells = [Cell("", "acc", name, dict(zip("012", own, strict=True))) for name, own in arms.items()]
    table = sigma_table([base, *cells], "base", rule=Rule(margin=0.5))
    assert [row.outcome for row in table.rows[1:]] == ["better", "equivalent", "untested"]
    for text in [*table.verdicts()[:2], table.headline()]:
        assert "on this test set (seed noise only)" in text
    assert "this test set alone (seed noise only)" in formats.render(table, "latex")
    assert [row.bold for row in sigma_table([base, cells[2]], "base").rows] == [False, False], "bold takes a test"


def test_seeds_stop_when_more_cannot_help_and_the_verdict_says_so():
    base, arm = cases.right_or_wrong(np.random.default_rng(1), 2000, "auto", seed_sd=0.05)
    row = judged(cell_of("base", base), cell_of("arm", arm), "auto")
    table = sigma_table([cell_of("base", base[:6]), cell_of("arm", arm[:6])], "base", rule=Rule(sequential=True))
    assert row.test.seeds == 6 and formats.records(table)[1]["seeds_needed"] is None
    assert table.verdicts()[0].endswith(
        f"More seeds cannot settle this: these 2,000 examples resolve about ±{row.test.parts[1]:.2f}."
    )


@pytest.mark.parametrize(
    ("case", "options", "repeats"),
    [
        (cases.quiet, {"examples": 500}, 400),
        (cases.quiet, {"examples": 500, "seeds": "auto"}, 200),
        (cases.quiet, {"examples": 500, "unpaired": True}, 300),
        (cases.quiet, {"examples": 500, "only_a_count": True}, 100),
        (cases.mixed, {"seeds": 3, "seed_sd": 3}, 300),
        (cases.one_run_baseline, {}, 300),
        (cases.clustered, {}, 300),
        (cases.overall, {}, 100),
        (cases.f1, {"examples": 200}, 50),
        (lambda generator: cases.tuned_alike(generator, 3, searches=60), {}, 200),
    ],
)
def test_equal_methods_are_rarely_told_apart(case, options, repeats):
    assert cases.share(cases.simulate(case, repeats, **options)) <= 0.05 + cases.three_errors(0.05, repeats)


def test_rare_disagreements_rarely_pass_for_equivalence():
    assert cases.share(cases.simulate(cases.rare_disagreements, 300), ["equivalent"]) <= 0.05


def test_a_clear_gain_is_found_four_times_in_five():
    rows = cases.simulate(cases.quiet, 300, gain=cases.clear_gain_when_quiet(5))
    assert cases.share(rows, ["better"]) >= 0.8 - cases.three_errors(0.8, 300)


def test_the_resamples_of_real_scores_measure_how_far_their_auc_moves(real_data):
    candidates = Candidates.of(read_dataset(real_data("ut-zappos-small")), "test")
    scores = np.load(support.outside_file("data/ut-zappos-siglip-test-scores.npy")).reshape(len(candidates.truth), -1)
    rows = cases.simulate(cases.CompositionalPopulation(scores, candidates), 12)
    estimated = math.sqrt(np.mean([row.test.examples.variance for row in rows]))
    assert 0.5 < np.std([row.test.difference.delta for row in rows]) / estimated < 1.6
    assert cases.share(rows) <= 2 / 12
