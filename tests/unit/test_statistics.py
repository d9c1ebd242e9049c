import csv
import io
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats as scipy_stats

from protosweep.analysis.sigma import sigma_table
from protosweep.reports import formats
from protosweep.statistics import stats
from protosweep.statistics.cells import Cell
from tests.support.two_noises import cell_of


def around(mean, sd, first_seed=0):
    return dict(enumerate([mean - sd, mean, mean + sd], first_seed))


def table_of(baseline="base", metric="auc", **arms):
    return sigma_table([Cell("", metric, name, dict(enumerate(values))) for name, values in arms.items()], baseline)


def test_a_cell():
    summary = stats.summarise([47, 50, 60])
    assert (round(summary.mean, 1), round(summary.sd, 1), summary.n) == (52.3, 6.8, 3)
    assert summary.interval == pytest.approx(scipy_stats.ttest_1samp([47, 50, 60], 0).confidence_interval())
    assert (stats.summarise([5.0]).sd, stats.summarise([0.1] * 3).sd) == (None, 0)


def test_delta_in_sigma_of_the_papers_table():
    columns = [
        (23.8, 0.2, 24.9),
        (9.3, 0.2, 10.8),
        (46.6, 0.3, 48.7),
        (39.5, 0.3, 43.1),
        (14.9, 0.2, 16.0),
        (3.0, 0.1, 4.3),
    ]
    found = [stats.difference(around(arm, 0.25), around(base, sd)).delta_sigma for base, sd, arm in columns]
    assert found == pytest.approx([5.5, 7.5, 7.0, 12.0, 5.5, 13.0])
    assert stats.difference(around(2, 1), around(0.1, 0)).delta_sigma is None


def test_three_sigma_happens_by_chance():
    draws = np.random.default_rng(0).normal(size=(4000, 2, 3))
    exceeded = [
        stats.summarise(a.tolist()).mean - (base := stats.summarise(b.tolist())).mean > 3 * base.sd for a, b in draws
    ]
    assert np.mean(exceeded) == pytest.approx(0.034, abs=0.008)


def test_welch_for_other_seeds_and_paired_for_the_same():
    welch = stats.difference(around(24.9, 0.2, 10), around(23.8, 0.2))
    assert (welch.paired, round(welch.t, 2), round(welch.p, 4), welch.superiority) == (False, 6.74, 0.0025, 1)
    paired = stats.difference({2: 31.0, 0: 11.2, 1: 20.9}, {0: 10.0, 1: 20.0, 2: 30.0})
    assert paired.paired and paired.p == pytest.approx(scipy_stats.ttest_1samp([1.2, 0.9, 1.0], 0).pvalue)


def test_holm_and_power_by_hand():
    assert stats.holm({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.6}) == pytest.approx(
        {"a": 0.04, "c": 0.09, "b": 0.09, "d": 0.6}
    )
    assert stats.seeds_needed(0.5, paired=True) == 34
    assert stats.seeds_needed(0.5 / math.sqrt(2), paired=False) == 64


def test_the_best_of_n():
    assert stats.expected_best([1, 2, 3, 4], 2) == pytest.approx(3.333, abs=1e-3)
    assert stats.expected_luck(20) == pytest.approx(1.87, abs=0.005)


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=7), st.integers(1, 7))
def test_the_expected_best_is_the_mean_over_subsets(values, n):
    n = min(n, len(values))
    assert stats.expected_best(values, n) == pytest.approx(
        np.mean([max(one) for one in itertools.combinations(values, n)]), abs=1e-9
    )


@given(
    st.lists(
        st.lists(st.floats(-1e6, 1e6) | st.sampled_from([0.0, 0.1]), min_size=1, max_size=4), min_size=2, max_size=3
    )
)
def test_any_results_give_a_table_without_nan(arms):
    table = table_of("0", **{str(index): values for index, values in enumerate(arms)})
    assert not {"nan", "inf", "-inf"} & {
        cell for row in csv.reader(io.StringIO(formats.as_csv(table))) for cell in row[:9]
    }
    assert len(table.verdicts()) == len(arms) - 1


def test_verdicts_and_bold():
    table = table_of(
        base=[1, 1.1, 0.9, 1],
        good=[5, 5.2, 4.7, 5.1],
        alike=[5.3, 4.8, 5, 5],
        bad=[-3, -3.2, -2.8, -3],
        noisy=[0, 4, -2, 3],
    )
    assert [row.outcome for row in table.rows] == [None, "better", "better", "worse", "not distinguishable"]
    assert [row.bold for row in table.rows] == [False, True, True, False, True]
    assert table.verdicts()[-1].endswith(f"a gain of up to {table.rows[-1].test.bounds[1]:.2f} is still possible.")
    assert table_of(metric="val/loss", base=[1, 1.1, 0.9], low=[0.1, 0.1, 0.12]).rows[1].outcome == "better"


def test_the_survivors_are_not_averaged_and_one_seed_is_not_tested():
    rows = table_of(base=[1, 2, 3], broken=[9, math.nan, 9], single=[50]).rows
    assert (rows[1].summary, rows[1].test, rows[2].outcome) == (None, None, "untested")


@pytest.mark.parametrize(("gained", "lost", "outcome"), [(30, 25, "not distinguishable"), (60, 10, "better")])
def test_a_gain_that_seeds_cannot_shake_must_survive_the_noise_of_the_images(gained, lost, outcome):
    base = 100.0 * (np.arange(1000) < 500)
    arm = base.copy()
    arm[:lost], arm[-gained:] = 0, 100
    row = sigma_table([cell_of("base", [base] * 3), cell_of("arm", [arm + 1e-3 * s for s in range(3)])], "base").rows[1]
    assert row.test.difference.p < 1e-3 and row.outcome == outcome
    assert row.test.p == pytest.approx(scipy_stats.ttest_rel(arm, base).pvalue, abs=0.01)
