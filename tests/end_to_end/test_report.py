"""What a report says of sweeps that finished, failed or were stopped, and what it gives a paper."""

import re
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

import protosweep
from protosweep.analysis.sigma import sigma_table
from protosweep.reports import figures, formats, standings
from protosweep.statistics.cells import Cell
from tests import support
from tests.support import sweeps_to_read

pytestmark = pytest.mark.usefixtures("in_process")
SEARCH = {"name": "one", "method": "scores:train", "search": {"sampler": "grid", "seeds": 1, "metric": "val/accuracy"}}
SEARCH |= {"space": {"x": [0, 1]}, "confirm": {"seeds": [7, 8], "baseline": {"x": 9}}}


@pytest.fixture(autouse=True)
def method():
    support.write("scores.py", sweeps_to_read.METHOD)


def markdown(result):
    return result.report.with_suffix(".md").read_text().replace("\\", "")


def first_sentences(result):
    return markdown(result).split("\n\n")[1]


@pytest.fixture
def painted(monkeypatch):
    """The arguments of each figure, by its name."""
    found, draw = {}, figures.draw

    def noting(name, caption, paint, *rest):
        found[name] = paint.keywords
        return draw(name, caption, paint, *rest)

    monkeypatch.setattr(figures, "draw", noting)
    return found


def test_the_top_says_what_has_no_result_and_why():
    result = sweeps_to_read.failed()
    opening = "This sweep finished, with failures: 6 runs done, 6 failed. There is no result for any arm on broken."
    assert first_sentences(result) == opening and formats.render(result.table).startswith(opening)
    text = markdown(result)
    assert "| OSError: cannot read shard 0 | 6 | data=broken | broken plain, broken ours |" in text
    assert "The data is birds." in text and "Where there are results" in text and "| no result |" in text
    assert "not finished" not in text and all(row.cell.dataset == "birds" for row in result.table.rows)


def test_a_seed_that_is_good_for_all_lifts_no_mark_in_a_figure(painted):
    support.write(
        "lucky.py", "def train(params, seed):\n    return {'val/score': min(params['x'], 4) + 100 * (seed == 1)}"
    )
    spec = {"method": "lucky:train", "space": {"x": list(range(8))}, "search": {"sampler": "grid"}}
    result = protosweep.sweep(spec | {"name": "lucky"})
    marks = painted["sensitivity-0"]["marks"]
    assert {one.stands_out for one in marks} == {True, False}
    expected = [min(one.value, 4) + 100 / 3 for one in marks]
    assert [one.score for one in marks] == pytest.approx(expected)
    assert painted["best-so-far"]["series"]["best so far"][1] == pytest.approx(expected)
    assert "what each seed adds to all" in markdown(result)


def test_a_seed_that_is_not_a_number_leaves_no_result():
    source = (
        "def train(params, seed):\n    return {'test/acc': float('nan') if (seed, params['x']) == (1, 1) else seed}"
    )
    support.write("holed.py", source)
    compare = {"arms": {"plain": {"x": 0}, "ours": {"x": 1}}}
    result = protosweep.sweep({"name": "holed", "method": "holed:train", "compare": compare})
    assert first_sentences(result).endswith("There is no result for ours.")


def test_a_sweep_with_no_result_has_failed():
    result = protosweep.sweep(SEARCH | {"params": {"data": "broken"}})
    assert first_sentences(result) == "This sweep failed: 0 runs done, 2 failed."


def test_a_stopped_comparison_says_what_is_left_and_gives_no_last_word():
    result = sweeps_to_read.stopped()
    assert first_sentences(result) == "This sweep was stopped before its end: 6 runs done, and up to 54 left."
    assert "shown so far" in result.table.headline() and "within the noise" not in markdown(result)


def test_a_stopped_search_is_not_told_to_add_the_confirmation_that_it_has():
    spec = SEARCH | {"space": {"x": [0, 1, 2]}, "search": SEARCH["search"] | {"seeds": 1}}
    protosweep.sweep(spec, "confirm=null", "search.trials=2")
    result = sweeps_to_read.stop_at(0, spec)
    assert first_sentences(result) == "This sweep was stopped before its end: 2 runs done, and up to 5 left."
    assert "not been tested yet" in markdown(result) and not re.search("Add .confirm", markdown(result))


def test_seeds_that_were_skipped_are_counted_as_such_and_their_configurations_are_drawn(painted):
    result = sweeps_to_read.searched()
    opening = "This sweep finished, with failures: 17 runs done, 2 failed, 17 skipped as not worth running."
    assert first_sentences(result) == opening
    (standing,) = protosweep.status()["sweeps"]
    assert (standing["skipped"], standing["pruned"]) == (17, 0) and "pruned" not in markdown(result)
    tried = painted["sensitivity-0"]["marks"]
    assert sorted(one.value for one in tried) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert [sum(one.is_chosen for one in tried), sum(one.stands_out for one in tried)] == [1, 1]
    titles = re.findall("^## (.*)", markdown(result), re.MULTILINE)
    assert titles[:2] == ["Which setting mattered", "Training curves"]


def test_the_chosen_settings_are_the_tested_ones_after_the_search_has_gone_on(store):
    protosweep.sweep(SEARCH)
    protosweep.run(SEARCH, "x=2")
    result = sweeps_to_read.stop_at(0, SEARCH, "space.x=[0,1,2,3]")
    assert result.winner == {"x": 1} and "| scores:train (tuned) | x=1 |" in markdown(result)
    assert "overtaken by #2 x=2" in markdown(result) and "was stopped" in first_sentences(result)


def test_the_loser_of_a_verdict_is_never_bold():
    """The best arm is so noisy that nothing can be told from it."""
    values = {"base": [1.0, 1.1, 0.9], "steady": [2.0, 2.11, 1.9], "poor": [0.0, 0.11, -0.1], "wild": [-9, 20, 1]}
    table = sigma_table(
        [Cell("", "acc", arm, dict(zip("012", own, strict=True))) for arm, own in values.items()], "base"
    )
    assert [(row.outcome, row.bold) for row in table.rows] == [
        (None, False),
        ("better", True),
        ("worse", False),
        ("not distinguishable", True),
    ]
    assert list(standings.best_arms(table)) == ["wild has the best acc, but cannot be told from steady."]


def test_a_table_has_one_p_and_one_interval_in_every_form():
    cells = [Cell("", "acc", f"arm{n}", {str(s): n + (s * n) % 3 / 2 for s in range(4)}) for n in range(3)]
    table = sigma_table(cells, "arm0")
    (grid,), test = formats.grids(table), table.rows[2].test
    assert [name for name in grid.header if re.search(r"\bp\b|interval", name)] == ["Δ interval", "corrected p"]
    assert float(grid.rows[2][grid.header.index("corrected p")]) == pytest.approx(test.p_holm, rel=0.05) != test.p
    latex = formats.render(table, "latex")
    assert f"& {test.p_holm:.3f} " in latex and "over 2 comparisons" in latex and f"{test.bounds[1]:.2f}]" in latex


def test_an_interval_agrees_with_its_verdict_in_every_form():
    """Bonferroni's interval for the second arm would hold 0."""
    differences = {"clear": [9.0, 9.1, 8.9, 9.0], "narrow": [0.5, 1.9, 1.0, 1.0]}
    cells = [Cell("", "acc", arm, dict(zip("0123", own, strict=True))) for arm, own in differences.items()]
    table = sigma_table([Cell("", "acc", "base", dict.fromkeys("0123", 0.0)), *cells], "base")
    assert table.rows[2].outcome == "better" and table.rows[2].test.p > 0.05 / 2
    for form in ("text", "latex"):
        assert all(float(low) > 0 for low in re.findall(r"\[}?([^,\]]+), ", formats.render(table, form)))
    assert "Where only Holm's rule shows" in formats.render(table, "latex")


@hypothesis.given(strategies.lists(strategies.floats(-3, 3), min_size=1, max_size=6), strategies.integers(0, 99))
def test_an_interval_leaves_out_zero_exactly_where_there_is_a_difference(gains, seed):
    generator = np.random.default_rng(seed)
    values = [dict(enumerate(generator.normal(gain, 0.7, 5).tolist())) for gain in [0, *gains]]
    for row in sigma_table([Cell("", "acc", str(arm), own) for arm, own in enumerate(values)], "0").rows[1:]:
        assert (row.test.bounds[0] * row.test.bounds[1] > 0) == (row.outcome in ("better", "worse"))


def test_better_and_worse_have_their_own_marks_and_four_data_sets_fit_one_table():
    gains = {"ResNet": 0, "Mixup": -0.03, "SAM": 0.0004, "Ours": 0.04}
    cells = [
        Cell(
            dataset,
            "test/acc",
            arm,
            {seed: 0.85 + gain + 0.004 * (seed + (seed * len(arm)) % 3 / 9) for seed in range(3)},
        )
        for dataset in ("CIFAR-10", "SVHN", "Flowers-102")
        for arm, gain in gains.items()
    ]
    table = sigma_table(cells, "ResNet", overall=True)
    (grid,), latex = standings.grids(table), formats.render(table, "latex")
    assert [row[1][-1] for row in grid.rows[1::2]] == ["▽", "△"]
    assert latex.count(r"\toprule") == 1 and "Method & CIFAR-10 & SVHN & Flowers-102 & overall" in latex


def test_printed_epochs_are_the_curves_steps_and_an_overall_best_is_of_the_arms_that_have_one(painted):
    source = """
    [ "$1 $2 $3" = "2 y 1" ] && exit 1
    for epoch in 5 10 15 20; do echo "epoch $epoch val=$1$epoch"; done
    echo "test=$((10 * $1)).$(($3 * (1 + $1)))"
    """
    support.write("every5.sh", source)
    compare = {"arms": {arm: {"m": m} for m, arm in enumerate("ABC")}, "datasets": {one: {"d": one} for one in "xy"}}
    spec = {"name": "every5", "command": "sh every5.sh {m} {d} {seed}", "compare": compare}
    result = protosweep.sweep(spec | {"read": {"val/acc": r"val=(\S+)", "test/acc": r"test=(\S+)"}})
    assert painted["training-0-val"]["bands"]["A"].steps.tolist() == [5, 10, 15, 20]
    assert "Over all the data sets, B has the best test/acc of the arms with a result" in markdown(result)


def test_who_wins_where_and_the_latex_of_four_arms_on_three_data_sets(painted):
    result = sweeps_to_read.four_arms()
    (grid,) = standings.grids(result.table)
    assert grid.header == ["arm", "birds", "cars", "pets", "overall"]
    assert [row[0] for row in grid.rows] == ["linear", "adapter", "prompt †", "ours †"]
    assert all(f"On {name}, ours has the best" in markdown(result) for name in grid.header[1:4])
    assert list(painted["training-2-train"]["bands"]) == ["linear", "adapter", "prompt", "ours"]
    latex = result.report.with_name("sigma.tex").read_text()
    (caption,), method = re.findall(r"\\caption.*", latex), latex.partition(r"\paragraph")[2]
    assert r"Method & birds & cars & pets & overall" in latex and len(caption.split()) <= 60
    assert not re.search(r"#|\d s\b", latex)
    told = ["3 configurations on each data set", "a grid", "5 seeds", "paired t test", "9 comparisons", "not tuned"]
    assert [text for text in told if text not in method] == []


def test_an_arm_with_a_caveat_of_its_own_is_marked():
    cells = [Cell("", "acc", arm, {"0": 1.0}, caveats=["a subset"]) for arm in ("plain", "adapting")]
    cells[1].caveats.append("adapts at test time")
    (grid,) = standings.grids(sigma_table(cells, "plain"))
    assert [row[0] for row in grid.rows] == ["plain", "adapting ‡"]


def test_a_scripts_curve_is_on_its_own_steps_as_far_as_every_seed_went(painted):
    source = """
    for step in $(seq 100 100 $((300 + 100 * $1))); do
      echo "{\\"step\\": $step, \\"val/acc\\": $((step + 2 * $1))}" >> "$PROTOSWEEP_METRICS"
    done
    """
    support.write("steps.sh", source)
    protosweep.sweep({"name": "steps", "command": "sh steps.sh {seed}", "compare": {"arms": {"one": {}}}})
    (band,) = painted["training-0-val"]["bands"].values()
    np.testing.assert_allclose(band, [[100, 200, 300], [102, 202, 302], [2, 2, 2]])
    assert painted["training-0-val"]["x"] == "step"


def test_a_built_in_method_has_curves(tiny, painted):
    protosweep.sweep(tiny | {"compare": {"arms": {"one": {}}, "seeds": [0, 1]}})
    assert [painted[f"training-0-{split}"]["y"] for split in ("val", "train")] == ["val/closed/auc", "train/loss"]


def test_the_terminal_prints_only_the_headline_metrics():
    source = """
    def train(params, seed):
        return {f"test/acc_{n}": seed * params["x"] for n in range(200)} | {"val/score": 1, "test/score": seed}
    """
    support.write("many.py", source)
    spec = {"name": "many", "method": "many:train", "compare": {"arms": {"a": {"x": 1}, "b": {"x": 2}}}}
    table = protosweep.sweep(spec).table
    lines = formats.render(table).splitlines()
    assert len(lines) < 50 and any("197 more metrics" in line for line in lines) and "test/score ↑" in lines
    assert len(formats.records(table)) == 402


@pytest.mark.slow
@pytest.mark.renders
def test_the_page_stays_small_with_long_curves_and_many_arms(store):
    source = """
    import random
    def train(params, seed):
        draw = random.Random(f"{params} {seed}")
        for _ in range(params["epochs"]):
            yield {"val/acc": draw.random(), "test/acc": draw.random(), "train/loss": draw.random()}
    """
    support.write("noise.py", source)
    arms, datasets = ({f"{kind} {n}": {kind: n} for n in range(count)} for kind, count in (("arm", 10), ("set", 6)))
    compare = {"arms": arms, "datasets": datasets, "seeds": 2}
    wide = protosweep.sweep({"name": "wide", "method": "noise:train", "params": {"epochs": 80}, "compare": compare})
    assert wide.report.stat().st_size < 3e6
    linked = re.findall(r'(?:src|href)="(?!data:|#)([^"]+)"', wide.report.read_text())
    assert all((wide.report.parent / path).is_file() for path in linked)

    long = protosweep.sweep(
        {"name": "long", "method": "noise:train", "compare": {"arms": {"a": {"epochs": 2}}, "seeds": 2}}
    )
    for run in long.runs:
        record = store.record(run["id"])
        record.history = [{"val/acc": float(value)} for value in np.random.default_rng(0).random(100_000)]
        store.save(record)
    assert protosweep.report("long").report.stat().st_size < 3e5
    assert Path(long.report.parent, "figures/training-0-val.svg").exists()


def test_a_comparison_starts_from_a_sweeps_choice_on_fresh_seeds():
    protosweep.sweep(SEARCH | {"params": {"k": 5}})
    ablation = {"name": "ablation", "params_from": "one", "compare": {"arms": {"full": {}, "no k": {"k": 0}}}}
    result = protosweep.sweep(ablation)
    assert {(run["label"], run["params"]["x"], run["params"]["k"]) for run in result.runs} == {
        ("full", 1, 5),
        ("no k", 1, 0),
    }
    assert sorted({run["seed"] for run in result.runs}) == [100, 101, 102, 103, 104]
    assert protosweep.sweep(ablation).trained == 0 and "the search 'one' chose" in markdown(result)
    assert protosweep.run(ablation, "x=3", arm="full").params == {"k": 5, "x": 3}
    for override, cause in (("compare.seeds=[0,1]", "must be fresh"), ("params_from=ablation", "is no search")):
        with pytest.raises(protosweep.InputError, match=cause):
            protosweep.sweep(ablation, override, "name=other")
    sweeps_to_read.stop_at(0, SEARCH | {"name": "unfinished"})
    with pytest.raises(protosweep.InputError, match="has not chosen yet"):
        protosweep.sweep(ablation, "params_from=unfinished")


def test_a_space_beside_compare_is_each_arms_default_and_an_arms_choice_can_be_taken_up():
    arms = {"both": {}, "fixed k": {"k": 3}, "own": {"k": 1, "space": {"x": [5, 6]}}, "none": {"x": 0, "k": 0}}
    spec = {key: SEARCH[key] for key in ("name", "method", "search")} | {"space": {"x": [1, 2], "k": [3, 4]}}
    result = protosweep.sweep(spec | {"compare": arms | {"seeds": 2}})
    assert {arm: sorted(values) for arm, values in result.winners.items()} == {
        "both": ["k", "x"],
        "fixed k": ["x"],
        "own": ["x"],
    }
    assert protosweep.run({"name": "next", "params_from": "one/own"}).params == {"k": 1, "x": 5}
