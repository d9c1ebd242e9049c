"""Arms that are each searched with one budget, tables over several sweeps, and what a search says of its settings."""

import shutil
import statistics
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import protosweep
from protosweep import InputError
from protosweep.search_spaces.space import Range
from protosweep.statistics import effects
from protosweep.statistics.seed_offsets import seed_free_means
from tests import support
from tests.support import simulation

pytestmark = pytest.mark.usefixtures("in_process")
METHOD = """
import os, random

def peak(params, seed):
    if params.get("b") == 2 and seed == 101 and os.path.exists("broken"):
        raise MemoryError
    miss = abs(params.get("a", 0) + params.get("b", 0) - params.get("target", 2))
    score = params.get("top", 0) - miss + random.Random(f"{seed} {params}").gauss(0, params.get("sd", 0.05))
    score += random.Random(seed).gauss(0, params.get("shared_sd", 0))
    return {"val/score": score, "test/score": score + 70}
"""


def spec(**keys):
    support.write("m.py", METHOD)
    arms = {
        "base": {"method": "m:peak", "space": {"a": [0, 1, 2, 3]}},
        "new": {"method": "m:peak", "top": 1, "space": {"b": [0, 1, 2, 3]}},
    }
    compare = {"arms": arms, "datasets": {"one": {"target": 1}, "two": {"target": 2}}, "seeds": 3}
    return {"name": "m", "compare": compare, "search": {"sampler": "grid", "seeds": [0, 1], "race": False}} | keys


@pytest.fixture(scope="module")
def first_sweep():
    return {}


@pytest.fixture
def finished(first_sweep, home, tmp_path_factory):
    """The result of `spec()`, which is run once. Each test has its own copy of that home."""
    if not first_sweep:
        first_sweep["result"] = protosweep.sweep(spec(), home=(kept := tmp_path_factory.mktemp("finished")))
        first_sweep["home"] = kept
    shutil.copytree(first_sweep["home"], home, symlinks=True, dirs_exist_ok=True)
    return first_sweep["result"]


def notes(result):
    return " ".join(result.table.notes)


def test_each_arm_is_searched_on_each_data_set_and_the_winners_meet_on_fresh_seeds(finished):
    assert finished.winners == {"one base": {"a": 1}, "one new": {"b": 1}, "two base": {"a": 2}, "two new": {"b": 2}}
    assert Counter((run["phase"], run["seed"] >= 100) for run in finished.runs) == {
        ("search", False): 32,
        ("compare", True): 12,
    }
    assert finished.finished and "Equal budgets" in notes(finished)


def test_the_searches_of_arms_never_see_the_test(finished):
    runs = finished.runs
    assert {run["phase"]: "test/score" in run["metrics"] for run in runs} == {"search": False, "compare": True}


def test_the_overall_row_is_each_seeds_mean_over_the_data_sets_with_an_interval(finished):
    rows = {(row.cell.dataset, row.cell.method): row for row in finished.table.rows}
    overall = rows["overall", "new"]
    assert overall.cell.values["100"] == statistics.fmean(rows[one, "new"].cell.values["100"] for one in ("one", "two"))
    low, high = overall.test.bounds
    assert 0 < low < 1 < high and overall.outcome == "better"


def test_plan_counts_every_search_and_a_finished_sweep_trains_nothing(finished):
    assert protosweep.plan(spec(), home="empty").runs == finished.trained == 44
    assert (protosweep.plan(spec()).cached, protosweep.sweep(spec()).trained) == (44, 0)


def test_more_trials_go_to_every_arm_and_a_beaten_winner_is_counted():
    protosweep.sweep(spec(), "search.trials=2")
    result = protosweep.sweep(spec(), "search.trials=3")
    assert result.trained == 4 * 2 + 2 * 3 and "also scored for 2 earlier choice(s)" in notes(result)


def test_an_arms_space_can_be_widened(finished):
    assert protosweep.sweep(spec(), "compare.arms.new.space={b: [0, 1, 2, 3, 9]}").trained == 2 * 2


def test_an_untuned_arm_beside_tuned_ones_is_flagged(finished):
    result = protosweep.sweep(spec(), "compare.arms.plain={method: 'm:peak'}")
    assert "Unequal budgets" in notes(result) and "while plain was not tuned" in notes(result)


def test_a_tuned_winners_failed_run_can_be_retried():
    Path("broken").touch()
    assert len(protosweep.sweep(spec()).failed) == 1
    Path("broken").unlink()
    assert protosweep.retry("m").finished


def test_each_search_has_its_own_study_and_its_part_of_the_report(home, finished):
    report = finished.report.with_suffix(".md").read_text()
    assert support.study(home, "m", "m/two new").best_params == {"b": 2}
    assert "two new: The best configurations" in report and "two new: The best estimate among" in report


def test_a_baseline_can_be_tuned_with_the_winners_budget():
    support.write("m.py", METHOD)
    confirm = {"seeds": 2, "baseline": {"top": -1, "space": {"b": {"low": 0, "high": 3}}}}
    content = {"name": "m", "method": "m:peak", "space": {"a": {"low": 0, "high": 3}}, "confirm": confirm}
    result = protosweep.sweep(content, "search={trials: 4, seeds: [0]}")
    assert sum(run["phase"] == "search" for run in result.runs) == 8 and "Equal budgets" in notes(result)
    assert result.runs[-1]["params"]["b"] == result.winners["baseline"]["b"]


def test_a_built_in_baseline_is_tuned_over_its_own_settings(tiny):
    overrides = ["space.gamma=[0.1, 1]", "search.seeds=[0]", "epochs=1"]
    result = protosweep.sweep(tiny, *overrides, "confirm={seeds: 1, baseline: {method: cluspro, space: {k: [2, 4]}}}")
    assert result.finished and [run["params"]["k"] for run in result.runs if run["method"] == "cluspro"][:2] in (
        [2, 4],
        [4, 2],
    )


def test_a_bundle_of_tuned_arms_verifies(finished):
    assert protosweep.verify(protosweep.export("m"), method="m:peak").verdict == "identical"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("compare.seeds=[1, 5]", "compare.seeds must be fresh"),
        ("compare.arms.new.search={trials: 99}", "all share the spec's 'search'"),
        ("compare.datasets.one.space={a: [1]}", "only an arm or a baseline can have a 'space'"),
        ("compare.arms.new.space={b: {low: 1, high: 0}}", "new: space: b: low"),
    ],
)
def test_a_bad_tuned_arm_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        protosweep.plan(spec(), override)


def test_the_example_of_two_models_on_two_data_sets():
    path = support.REPOSITORY / "examples/tuned/spec.yaml"
    table = protosweep.sweep(path, "search.trials=2", "search.seeds=1", "compare.max_seeds=3").table
    assert list(table.blocks()) == [(name, "test/acc") for name in ("digits", "wine", "overall")]


def one_sweep(name, **params):
    support.write("m.py", METHOD)
    confirm = {"seeds": 3, "baseline": {"top": 0}}
    return protosweep.sweep({"name": name, "method": "m:peak", "params": params, "confirm": confirm}, "search.seeds=1")


def test_a_report_joins_sweeps_and_shows_a_shared_baseline_once():
    one_sweep("a", top=1), one_sweep("b", top=2)
    result = protosweep.report("a", "b")
    assert [(row.cell.method, row.outcome) for row in result.table.rows] == [
        ("a: m:peak (tuned)", "better"),
        ("m:peak (baseline)", None),
        ("b: m:peak (tuned)", "better"),
    ]
    assert "b: m:peak (tuned)" in result.report.read_text()
    assert protosweep.report("a", "b", baseline="b: m:peak (tuned)").table.rows[0].outcome == "worse"


def test_sweeps_on_different_data_sets_get_an_overall_row():
    one_sweep("a", top=1, data="mnist"), one_sweep("b", top=1, data="cifar")
    assert [dataset for dataset, _ in protosweep.report("a", "b").table.blocks()] == ["mnist", "cifar", "overall"]


def test_sweeps_on_different_data_of_one_name_are_not_pooled():
    for name in "ab":
        one_sweep(name, data=str(support.write(f"{name}/train.csv", name)))
    with pytest.raises(InputError, match="'b' has another data than 'a'"):
        protosweep.report("a", "b")


def test_a_sweep_without_fresh_seeds_is_not_joined():
    one_sweep("a")
    protosweep.sweep({"name": "b", "method": "m:peak"})
    with pytest.raises(InputError, match="'b' has no result on fresh seeds"):
        protosweep.report("a", "b")


def searched(*overrides):
    support.write("m.py", METHOD)
    content = {"name": "m", "method": "m:peak", "space": {"other": {"low": 0, "high": 1}}, "search": {"trials": 12}}
    return protosweep.sweep(content, *overrides)


def test_the_report_names_the_setting_that_mattered():
    assert "What mattered: a." in searched("space.a={low: 2, high: 5}").report.read_text()


def test_the_report_says_when_no_setting_mattered_and_the_winner_is_tied():
    result = searched("sd=1")
    assert "No setting could be shown to matter" in result.report.read_text() and "It is tied with" in notes(result)


def test_a_clear_winner_is_tied_with_none():
    assert "tied" not in notes(searched("space={a: [0, 1, 2]}"))


def test_luck_that_all_configurations_share_widens_their_intervals_and_makes_no_tie():
    result = searched("space={a: [0, 1, 2]}", "shared_sd=30", "search.race=false")
    first, second, _ = protosweep.status("m")["sweeps"][0]["leaderboard"]
    assert first["values"] == {"a": 2} and first["interval"][0] < second["estimate"]
    assert "tied" not in notes(result)


def test_a_setting_is_rarely_called_important_when_none_is_and_mostly_when_one_is():
    def called_important(repeat, size, **options):
        return simulation.called_important(simulation.searched(repeat, "slope", size, sampler="random", **options))

    assert sum(bool(called_important(repeat, 0, trials=12)) for repeat in range(40)) <= 5
    assert sum("y" in called_important(repeat, 2, race=False) for repeat in range(20)) >= 14


def test_a_setting_does_not_matter_just_because_the_search_moved_it_with_one_that_does():
    generator, space = np.random.default_rng(0), dict.fromkeys(["real", "companion", "weak"], Range(low=-9, high=9))
    real, weak, apart, noise = generator.normal(size=(4, 30))
    tried = [dict(zip(space, values, strict=True)) for values in zip(real, real + apart / 3, weak, strict=True)]
    chances = effects.chances(space, tried, [{0: score} for score in 9 * real + weak + noise / 3])
    assert {key for key, chance in chances.items() if chance < 0.05} == {"real", "weak"}


def test_a_seed_that_is_bad_for_all_does_not_count_against_a_configuration_that_had_no_other():
    complete = [{0: score - 50, 1: score + 50.1 - score / 99} for score in range(4)]
    assert seed_free_means([*complete, {0: 9 - 50}])[-1] == pytest.approx(9, abs=0.1)
