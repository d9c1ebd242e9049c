"""Seeds that are added until there is an answer, and the test that allows it."""

import csv
import io
import math
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

import protosweep
from protosweep import InputError
from protosweep.reports import formats
from protosweep.spec import load_spec
from protosweep.statistics import sequential
from protosweep.statistics.cells import Cell
from protosweep.statistics.comparison import Rule, correct
from protosweep.statistics.comparison import Test as Comparison
from protosweep.sweeps.executor import InProcessExecutor, Stop
from protosweep.trainables.vision.published import ruling
from tests import support
from tests.support import simulation

WORKED = [0.9, 1.4, 0.2, 1.1, 0.8, 1.6, 0.5, 1.2]
METHOD = """
import random

def train(params, seed):
    if seed == params.get("fails"):
        raise MemoryError
    noise = random.Random(f"{seed} {params}").gauss(0, params.get("sd", 0.3))
    score = params["gain"] + noise + random.Random(seed).gauss(0, params.get("shared", 3))
    return {"val/score": score + 10, "test/score": score}

def flat(params, seed):
    return {"val/score": params["gain"], "test/score": params["gain"]}

flat.ignores_seed = True
"""
ARMS = {"base": {"gain": 0}, "clear": {"gain": 5}, "alike": {"gain": 0.01}, "noisy": {"gain": 0.2, "sd": 9}}


def spec(arms=ARMS, **keys):
    support.write("m.py", METHOD)
    compare = {"arms": arms, "seeds": "auto", "margin": 0.6, "max_seeds": 20} | keys
    return {"name": "m", "method": "m:train", "compare": compare}


@pytest.fixture(scope="module")
def first_sweep():
    return []


@pytest.fixture
def unbroken(first_sweep, tmp_path_factory, monkeypatch):
    """The result of `spec()`, which is run once, in this process."""
    if not first_sweep:
        with monkeypatch.context() as patch:
            support.sweep_in_process(patch)
            first_sweep.append(protosweep.sweep(spec(), home=tmp_path_factory.mktemp("unbroken")))
    return first_sweep[0]


def outcomes(table):
    return {row.cell.method: (row.outcome, len(row.cell.values)) for row in table.rows}


def from_a_file(new, **options):
    lines = [f"base,{seed},{seed % 3}" for seed in range(8)]
    lines += [f"new,{seed},{seed % 3 + gain}" for seed, gain in new.items()]
    return protosweep.sigma(support.write("r.csv", "\n".join(["method,seed,acc", *lines])), "base", **options)


def test_the_worked_example():
    assert math.exp(sequential.log_evidence(WORKED)) == pytest.approx(109.10, abs=0.005)
    assert sequential.half_width(WORKED, 0.05) == pytest.approx(0.6771, abs=5e-5)


@given(st.lists(st.integers(-99, 99), min_size=6, max_size=30, unique=True), st.sampled_from([0.05, 0.01]))
def test_at_either_end_of_the_interval_the_evidence_is_one_over_the_level(differences, level):
    mean, half = statistics.fmean(differences), sequential.half_width(differences, level)
    for end in (mean - half, mean + half):
        assert sequential.p_value([one - end for one in differences]) == pytest.approx(level)


def test_three_seeds_bound_nothing():
    assert sequential.half_width(WORKED[:3], 0.05) == math.inf


def test_a_file_gets_the_interval_that_was_used_in_its_csv():
    table = from_a_file(dict(enumerate(WORKED)), sequential=True, margin=0.5)
    row = list(csv.DictReader(io.StringIO(formats.as_csv(table))))[1]
    assert (row["verdict"], row["test"]) == ("better", "anytime-valid t")
    assert [float(row[key]) for key in ("p", "delta_low", "delta_high")] == pytest.approx(
        [1 / 109.10, 0.2854, 1.6396], abs=1e-4
    )


@pytest.mark.parametrize("is_sequential", [False, True])
@pytest.mark.parametrize(("margin", "verdict"), [(0.75, "equivalent"), (0.3, "not distinguishable")])
def test_an_interval_inside_the_margin_is_equivalence(is_sequential, margin, verdict):
    table = from_a_file({seed: one - 0.95 for seed, one in enumerate(WORKED)}, sequential=is_sequential, margin=margin)
    assert table.rows[1].outcome == verdict


@pytest.mark.parametrize("gap", [{}, {4: math.nan}])
def test_only_the_unbroken_first_seeds_of_a_file_count_in_whatever_order_it_lists_them(gap):
    new = {seed: WORKED[seed] for seed in (7, 6, 5, 3, 2, 1, 0)} | gap
    assert from_a_file(new, sequential=True).rows[1].test.differences == pytest.approx(WORKED[:4])


def test_looking_after_every_seed_rarely_tells_equal_arms_apart():
    verdicts = [simulation.until_decided(repeat, [0], max_seeds=20)[0][0] for repeat in range(200)]
    assert sum(verdict in ("better", "worse") for verdict in verdicts) <= 10


def test_a_gain_of_two_sds_takes_six_or_seven_seeds():
    found = [simulation.until_decided(repeat, [2])[0] for repeat in range(100)]
    assert {verdict for verdict, _ in found} == {"better"}
    assert statistics.fmean(seeds for _, seeds in found) == pytest.approx(6.4, rel=0.2)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("compare={a: {}, seeds: 2}", [0, 1]),
        ("confirm.seeds=2", [100, 101]),
        ("compare={a: {space: {x: [1]}}, seeds: 2}", [100, 101]),
        ("compare={a: {space: {x: [1]}}}", [100, 101, 102, 103, 104]),
    ],
)
def test_a_number_of_seeds_is_that_many(override, expected):
    loaded = load_spec({"name": "m", "method": "m:train"}, [override])
    assert loaded.tested.seed_list == load_spec(loaded.as_written()).tested.seed_list == expected


def test_counted_fresh_seeds_avoid_those_of_the_search():
    loaded = load_spec({"name": "m", "method": "m:train", "search": {"seeds": 101}, "confirm": {"seeds": 2}})
    assert (len(loaded.search.seeds), loaded.confirm.seeds) == (101, [101, 102])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("confirm.seeds=auto", "add a baseline"),
        ("confirm.max_seeds=9", "max_seeds is for 'seeds: auto'"),
        ("confirm.seeds=many", "should be a valid list, or should be 'auto'"),
        ("confirm.margin=-1", "greater than 0"),
    ],
)
def test_bad_seeds_are_refused(override, message):
    with pytest.raises(InputError, match=message):
        load_spec({"name": "m", "method": "m:train"}, [override])


def test_each_arm_gets_seeds_until_it_is_decided_and_no_more(unbroken):
    found = outcomes(unbroken.table)
    assert [verdict for verdict, _ in found.values()] == [None, "better", "equivalent", "not distinguishable"]
    assert found["clear"][1] < found["alike"][1] < found["noisy"][1] == found["base"][1] == 20
    assert unbroken.finished and unbroken.trained == sum(count for _, count in found.values())
    assert "No answer within 20 seeds" in unbroken.table.notes[-1]


def test_the_runs_file_gives_the_sweeps_verdicts(unbroken):
    table = protosweep.sigma(unbroken.report.with_name("runs.csv"), "base", sequential=True, margin=0.6)
    assert table.verdicts() == unbroken.table.verdicts()


@pytest.mark.parametrize("runs", [24, *(pytest.param(runs, marks=pytest.mark.slow) for runs in (2, 26, 35))])
def test_a_sweep_that_is_cut_off_and_resumed_reaches_the_same_verdicts(in_process, unbroken, monkeypatch, runs):
    run = InProcessExecutor.run
    with monkeypatch.context() as patch:
        patch.setattr(InProcessExecutor, "run", lambda own, todo, _: run(own, todo, Stop(lambda: todo.trained == runs)))
        assert not protosweep.sweep(spec()).finished
    resumed = protosweep.sweep(spec())
    assert (resumed.table.verdicts(), resumed.runs) == (unbroken.table.verdicts(), unbroken.runs)
    assert resumed.trained == unbroken.trained - runs


def test_the_number_of_workers_changes_neither_the_seeds_nor_the_verdicts(ray_home, unmirrored, unbroken):
    on_ray = protosweep.sweep(spec(), "resources.cpu=0.66")
    assert (on_ray.table.verdicts(), on_ray.runs) == (unbroken.table.verdicts(), unbroken.runs)


def test_a_failed_seed_is_never_skipped(in_process):
    result = protosweep.sweep(spec({"base": {"gain": 0}, "new": {"gain": 0, "sd": 9, "fails": 4}}))
    assert [run["seed"] for run in result.runs if run["label"] == "new"] == [0, 1, 2, 3, 4, 5]
    assert outcomes(result.table)["new"] == ("not distinguishable", 4) and not result.finished


def test_after_a_retry_an_undecided_sweep_is_not_finished(in_process):
    content = spec({"base": {"gain": 0}, "new": {"gain": 0, "sd": 9}})
    support.write("m.py", METHOD.replace('params.get("fails")', '4 and __import__("os").path.exists("broken")'))
    broken = support.write("broken", "")
    protosweep.sweep(content)
    broken.unlink()
    assert not protosweep.retry("m").finished and protosweep.sweep(content).finished


def test_an_arm_that_ignores_its_seed_runs_once(in_process):
    arms = {"base": {"method": "m:flat", "gain": 0}, "flat": {"method": "m:flat", "gain": 0.7}}
    table = protosweep.sweep(spec(arms | {"varies": {"gain": 9, "shared": 1}})).table
    assert [len(row.cell.values) for row in table.rows[:2]] == [1, 1] and table.rows[2].outcome == "better"
    assert "by +0.70 on test/score, which cannot be tested: each ran once" in table.verdicts()[0]


def test_an_arm_that_turns_out_to_ignore_its_seed_gets_no_more(in_process):
    table = protosweep.sweep(spec({"base": {"gain": 0, "sd": 0, "shared": 0}, "varies": {"gain": 0}})).table
    assert [len(row.cell.values) for row in table.rows] == [6, 20]


def test_a_confirmation_adds_fresh_seeds_too(in_process):
    support.write("m.py", METHOD)
    confirm = {"seeds": "auto", "baseline": {"gain": 0}, "seeds_at_once": 4}
    result = protosweep.sweep({"name": "m", "method": "m:train", "space": {"gain": [0, 0.7]}, "confirm": confirm})
    seeds = list(result.table.rows[0].cell.values)
    assert result.table.rows[0].outcome == "better" and seeds[0] == "100" and len(seeds) % 4 == 6 % 4


def test_a_longer_list_after_a_table_was_shown_switches_the_test_for_good(in_process):
    fixed = spec({"base": {"gain": 0}, "new": {"gain": 0.3}})
    del fixed["compare"]["max_seeds"]
    tables = [protosweep.sweep(fixed, f"compare.seeds={count}").table for count in (4, 4, 6, 6)]
    assert [table.rule.sequential for table in tables] == [False, False, True, True]
    assert "Seeds were added after a table" in tables[-1].notes[-1]


@pytest.mark.parametrize(
    ("shift", "claimed", "verdict"),
    [(0, 1.0, "holds"), (0, 2.1, "ruled out here"), (-0.9, 0.5, "not shown"), (-0.9, 1.0, "ruled out here")],
)
def test_a_claim_is_ruled_out_when_its_gain_lies_outside_the_interval(shift, claimed, verdict):
    base = {seed: seed % 3 for seed in range(8)}
    arm = {seed: base[seed] + WORKED[seed] + shift for seed in base}
    test = Comparison.of(Cell("", "auc", "new", arm), Cell("", "auc", "base", base), Rule(sequential=True))
    correct([test])
    assert ruling(test, 1, claimed) == verdict
