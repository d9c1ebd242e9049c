"""A budget in runs, the settings that are tried first, several objectives, and a space that is widened."""

import itertools

import pytest

import protosweep
from protosweep.errors import Interrupted
from protosweep.store.sweep_record import SweepRecord
from protosweep.sweeps.schedule import Schedule
from tests import support

pytestmark = pytest.mark.usefixtures("in_a_project", "in_process")

NETWORK = """
import math, os, random

def train(params, seed):
    if params["width"] == 64 and os.path.exists(os.environ["PROTOSWEEP_HOME"] + "/cache/failing"):
        raise MemoryError("too wide")
    noise = random.Random(f"{params} {seed}").gauss(0, 0.002)
    accuracy = 0.9 - 0.5 / params["width"] - 0.02 * math.log10(params["lr"] / 0.01) ** 2 + noise
    return {"val/acc": accuracy, "test/acc": accuracy - 0.01, "params": 1000 * params["width"], "other": 0.123456}
"""
WIDTHS = [4, 8, 16, 32, 64]
SPEC = {
    "name": "network",
    "method": "network:train",
    "space": {"width": WIDTHS, "lr": {"low": 1e-4, "high": 1, "log": True}},
    "search": {"metric": "val/acc", "runs": 12, "sampler": "tpe"},
}
WITH_A_COST = SPEC | {
    "params": {"lr": 0.01},
    "space": {"width": WIDTHS},
    "search": {"metric": ["val/acc", "params"], "runs": 7},
    "minimize": ["params"],
    "confirm": {"seeds": 2, "choose": {"params": {"max": "2e4"}}},
}


@pytest.fixture(autouse=True)
def network(in_a_project):
    support.write("network.py", NETWORK)


def searched_runs(result):
    return [run for run in result.runs if run["phase"] == "search" and run["state"] != "skipped"]


def test_a_budget_in_runs_is_forecast_kept_and_raised(store):
    assert protosweep.plan(SPEC).runs == 12
    first = protosweep.sweep(SPEC)
    assert first.finished and 10 <= first.trained == len(searched_runs(first)) <= 12
    best = protosweep.status("network")["sweeps"][0]["best"]
    assert (best["values"], best["seeds"]) == (first.winner, "3/3")
    files = {path: path.stat().st_mtime_ns for path in store.home.glob("sweeps/network/configurations/*")}

    again = protosweep.sweep(SPEC)
    assert (again.trained, again.winner, again.finished) == (0, first.winner, True)
    assert files == {path: path.stat().st_mtime_ns for path in files}

    more = protosweep.sweep(SPEC, "search.runs=18")
    assert more.finished and 16 <= first.trained + more.trained == len(searched_runs(more)) <= 18
    assert sum(one.state == "chosen" for one in SweepRecord(store, "network").phase("search")) == 1


@pytest.mark.parametrize("stop_after", [4, 10])
def test_a_stopped_search_says_so_and_goes_on_within_its_budget(stop_after, monkeypatch):
    ended, calls = Schedule.ended, itertools.count(1)

    def then_stop(schedule, *arguments):
        ended(schedule, *arguments)
        if next(calls) == stop_after:
            schedule.sweep.request_stop()

    monkeypatch.setattr(Schedule, "ended", then_stop)
    with pytest.raises(Interrupted):
        protosweep.sweep(SPEC)
    stopped = protosweep.report("network")
    assert f"stopped before its end: {stop_after} runs done" in stopped.table.state
    assert f"up to {12 - stop_after} left" in stopped.table.state
    assert "The best configurations" in stopped.report.read_text()
    resumed = protosweep.sweep(SPEC)
    assert resumed.finished and stop_after + resumed.trained == len(searched_runs(resumed)) <= 12


@pytest.mark.parametrize("retries", [False, True])
def test_a_failed_configuration_costs_one_run_and_the_same_command_tries_it_again(retries, home):
    spec = SPEC | {"params": {"lr": 0.01}, "space": {"width": WIDTHS}, "search": {"metric": "val/acc"}}
    failing = support.write(home / "cache/failing", "")
    first = protosweep.sweep(spec)
    assert [run["state"] for run in searched_runs(first) if run["params"]["width"] == 64] == ["failed"]
    assert first.winner == {"width": 32} and "finished, with failures" in first.table.state
    failing.unlink()
    if retries:
        assert not protosweep.retry("network").finished, "the mended configuration may deserve its other seeds"
    again = protosweep.sweep(spec)
    assert again.winner == {"width": 64} and again.finished


def test_the_users_defaults_and_the_baselines_settings_are_tried_first(store, tiny):
    spec = SPEC | {"params": {"width": 8.0, "lr": 0.1}, "search": {"metric": "val/acc", "trials": 3}}

    def tried(name, baseline, *overrides):
        protosweep.sweep(spec | {"name": name, "confirm": {"seeds": 2, "baseline": baseline}}, *overrides)
        return [one.values for one in SweepRecord(store, name).phase("search")]

    assert tried("inside", {"width": 32})[:2] == [{"width": 8, "lr": 0.1}, {"width": 32, "lr": 0.1}]
    assert all(values["lr"] != 0.1 for values in tried("outside", {"width": 5})[1:])
    assert all(values["lr"] != 0.1 for values in tried("random", {"width": 32}, "search.sampler=random"))
    built_in = tiny | {"space": {"gamma": {"low": 0.01, "high": 2}}, "search": {"trials": 1, "seeds": 1}}
    assert protosweep.sweep(built_in, "epochs=1").winner == {"gamma": 0.1}


def test_a_seed_that_is_good_for_all_does_not_lift_the_choice_over_the_front():
    figures = "{'val/acc': params['width'] + 1000 * (seed == 1), 'params': 1000 * params['width']}"
    support.write("lucky.py", f"def train(params, seed):\n    return {figures}")
    result = protosweep.sweep(WITH_A_COST | {"method": "lucky:train"})
    assert result.winner == {"width": 16}
    front = result.report.with_suffix(".md").read_text().split("**The Pareto front**")[1].split("\n\n")[1]
    assert all(f"width={width}" in front for width in WIDTHS)


@pytest.mark.renders
@pytest.mark.slow
def test_the_front_is_in_the_report_and_mlflow_and_choose_picks_its_point(mirrored):
    result = protosweep.sweep(WITH_A_COST)
    assert result.winner == {"width": 16}
    page = result.report.read_text()
    assert "The Pareto front" in page and "val/acc against params" in page and "params is at most 20,000" in page
    assert "16,000 for network:train (tuned). The choice was limited to configurations whose params" in page
    assert all(run["metrics"].keys() == {"val/acc", "params"} for run in searched_runs(result))

    protosweep.sync("network")
    parents = [run.data for run in support.mlflow_runs(mirrored.home, "network")[1] if run.data.tags["kind"] != "seed"]
    front = {one.metrics["first_seed/params"] for one in parents if one.tags["front"]}
    assert front == {1000 * width for width in WIDTHS}

    other = protosweep.sweep(WITH_A_COST, "confirm.choose.params.max=4e4")
    assert other.winner == {"width": 32} and other.trained == 2 + 2, "its missing seeds, and the fresh ones"
    protosweep.export("network", "network.zip")
    protosweep.import_bundle("network.zip", home="../other")
    assert "The Pareto front" in protosweep.report("network", home="../other").report.read_text()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search.runs=2", "the choice runs all 3 seeds"),
        ("search.metric=[val/acc, params, test/acc]", "the test split is sealed"),
        ("search.metric=[params, val/acc]", "needs a validation metric"),
        ("search.metric=[val/acc, params, other]", r"If it is a cost, add minimize: \[other\]"),
        ("search.metric=[val/acc, params, val/strain]", "val/strain"),
        ("search.metric=val/acc", "'params' is not one"),
        ("confirm.choose.params={min: 2, max: 1}", "with 'min' the lesser"),
    ],
)
def test_objectives_that_cannot_be_meant_are_refused_before_any_run(override, message, store):
    with pytest.raises(protosweep.InputError, match=message):
        protosweep.sweep(WITH_A_COST, override)
    assert not store.run_ids()


def test_a_cost_that_is_not_reported_or_that_none_meets_is_named():
    with pytest.raises(protosweep.InputError, match="did you mean 'params'"):
        protosweep.sweep(WITH_A_COST | {"confirm": None}, "search.metric=[val/acc, parms]", "minimize=[parms]")
    with pytest.raises(protosweep.InputError, match="they have params from 4,000 to 64,000"):
        protosweep.sweep(WITH_A_COST, "confirm.choose.params.max=10")


def test_a_choice_at_an_edge_says_what_to_widen_and_the_wider_space_keeps_the_runs():
    spec = SPEC | {"params": {"width": 8}, "space": {"lr": [1e-5, 1e-4, 1e-3]}}
    narrow = protosweep.sweep(spec)
    assert any("allow lr above 0.001, and raise search.runs" in note for note in narrow.table.notes)
    wide = protosweep.sweep(spec, "space.lr=[1e-5, 1e-4, 1e-3, 0.01, 0.1]")
    assert wide.winner == {"lr": 0.01} and not any("edge" in note for note in wide.table.notes)
    assert narrow.trained + wide.trained == len(searched_runs(wide))


def test_each_configuration_has_its_proposer_and_status_ranks_by_the_estimates(store):
    result = protosweep.sweep(SPEC, "search.sampler=auto", "search.prune=false")
    sweep = SweepRecord(store, "network")
    assert [one.proposer for one in sweep.phase("search")][:7] == ["start", *["random"] * 5, "model"]
    assert "from given starting points, a random search and a Gaussian process" in " ".join(result.table.searches)
    board = protosweep.status("network")["sweeps"][0]["leaderboard"]
    estimates = [row["estimate"] for row in board]
    assert estimates == sorted(estimates, reverse=True) and board[0]["values"] == result.winner
    assert board[0]["estimate"] == pytest.approx(board[0]["mean"], abs=0.02)
    protosweep.export("network")
    protosweep.import_bundle("network.zip", name="theirs")
    assert [row["estimate"] for row in protosweep.status("theirs")["sweeps"][0]["leaderboard"]] == estimates
