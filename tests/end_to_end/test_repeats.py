"""Searches that are repeated, so that a verdict can speak of methods."""

import statistics

import pytest

import protosweep
from protosweep import InputError
from protosweep.spec import load_spec
from tests import support

pytestmark = pytest.mark.usefixtures("in_process")

METHOD = """
import random

def train(params, seed):
    noise = random.Random(f"{seed} {params}").gauss(0, 0.01)
    score = params.get("gain", 0) - 10 * abs(params["x"] - params["best"]) + noise
    return {"val/score": score + 10, "test/score": score}
"""
SPACE = {"x": {"low": 0, "high": 1}}
ARMS = {"a": {"best": 0.3, "space": SPACE}, "b": {"best": 0.7, "space": SPACE}, "fixed": {"best": 0, "x": 0, "gain": 9}}


def spec(repeats, **keys):
    support.write("m.py", METHOD)
    search = {"trials": 3, "seeds": 1, "repeats": repeats}
    return {"name": f"m{repeats}", "method": "m:train", "search": search} | (keys or {"compare": ARMS})


def test_one_search_speaks_of_settings_and_repeats_of_methods():
    once, repeated = (protosweep.sweep(spec(repeats)).table for repeats in (1, 4))
    assert once.verdicts()[0].startswith("These settings of b are") and once.rows[1].outcome in ("better", "worse")
    assert any("search.repeats" in note for note in once.notes) and "with these settings" in once.headline()
    assert repeated.verdicts()[0].startswith("b is not distinguishable from a")
    assert repeated.verdicts()[1].startswith("fixed is better than a") and "4 repeats of the" in repeated.verdicts()[1]
    assert any("training and validation data stay fixed" in note for note in repeated.notes)


def test_each_repeat_has_its_own_proposals_and_seeds_and_the_arms_share_the_fresh_ones():
    forecast = protosweep.plan(spec(3))
    result = protosweep.sweep(spec(3))
    searched = [run for run in result.runs if run["phase"] == "search"]
    proposed = [run["params"]["x"] for run in searched if run["params"]["x"] != 0.5]  # each starts in the middle
    assert len(set(proposed)) == 6 and len({run["seed"] for run in searched}) == 3
    tested = {}
    for run in result.runs[len(searched) :]:
        tested.setdefault(run["label"], {})[run["seed"]] = run["metrics"]["test/score"]
    assert [list(tested[f"a, repeat {n}"]) for n in (1, 2, 3)] == [[100, 101], [102, 103], [104, 105]]
    assert list(tested["b, repeat 2"]) == [102, 103] and list(tested["fixed"]) == list(range(100, 106))
    means = [statistics.fmean(tested[f"a, repeat {n}"].values()) for n in (1, 2, 3)]
    assert list(result.table.rows[0].cell.values.values()) == pytest.approx(means)
    assert result.finished and result.trained == forecast.runs == 36
    again = protosweep.sweep(spec(3))
    assert (again.trained, again.table.verdicts()) == (0, result.table.verdicts())


def test_a_confirmation_is_repeated_and_travels_in_a_bundle(mirrored):
    content = spec(3, params={"best": 0.3}, space=SPACE, confirm={"baseline": {"x": 1}})
    result = protosweep.sweep(content)
    assert [len(row.cell.values) for row in result.table.rows] == [3, 3] and result.finished
    assert not any("earlier choice" in note for note in protosweep.sweep(content).table.notes)
    imported = protosweep.import_bundle(protosweep.export("m3"), name="theirs")
    assert imported.table.verdicts() == result.table.verdicts()


def test_more_repeats_reuse_the_earlier_ones_under_a_test_that_allows_the_look():
    protosweep.sweep(spec(2))
    more = protosweep.sweep(spec(2), "search.repeats=3")
    assert more.trained == 12 and more.table.rule.sequential and more.finished


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"compare": ARMS | {"seeds": "auto"}}, "cannot have 'seeds: auto'"),
        ({"compare": ARMS | {"seeds": 5}}, "leave out compare.seeds"),
        ({"space": SPACE}, "add 'confirm'"),
    ],
)
def test_repeats_that_cannot_work_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load_spec(spec(3, **keys))
