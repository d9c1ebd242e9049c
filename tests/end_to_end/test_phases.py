"""Phases, racing and resume, through the executor that runs in this process."""

import itertools

import pytest

import protosweep
from protosweep import InputError
from protosweep.sweeps.executor import InProcessExecutor, Stop
from tests import support
from tests.support import toy
from tests.support.toy import calls

CONFIRM = "confirm={seeds: [7, 8], baseline: {x: 0}}"
RACE = ["space.x=[0, 1, 2, 3, 4, 50]", "search.race=true", "epochs=9"]


@pytest.fixture
def spec(in_process):
    return toy.spec()


def order():
    return [tuple(map(int, call.split()[:2])) for call in calls()]


def test_the_winner_and_the_baseline_are_confirmed_seed_by_seed_after_the_search(spec):
    protosweep.sweep(spec, CONFIRM)
    assert order() == [*itertools.product(range(3), range(3)), (2, 7), (0, 7), (2, 8), (0, 8)]


def test_a_comparison_runs_seed_by_seed(spec):
    del spec["space"], spec["search"]
    protosweep.sweep(spec, "compare={seeds: [4, 5], a: {x: 1}, b: {x: 2}}")
    assert order() == [(1, 4), (2, 4), (1, 5), (2, 5)]


@pytest.mark.parametrize("runs", [1, 8, 9, 11])
def test_a_sweep_that_is_stopped_after_any_run_goes_on_with_no_repeat(spec, monkeypatch, runs):
    run = InProcessExecutor.run

    def stopping(executor, schedule, _stop):
        run(executor, schedule, Stop(lambda: schedule.trained == runs))

    with monkeypatch.context() as patch:
        patch.setattr(InProcessExecutor, "run", stopping)
        assert not protosweep.sweep(spec, CONFIRM).finished
    result = protosweep.sweep(spec, CONFIRM)
    assert (result.finished, result.winner, result.trained) == (True, {"x": 2}, 13 - runs)
    assert len(order()) == len(set(order())) == 13


def test_a_spent_budget_stops_the_sweep_and_the_same_command_goes_on(spec):
    stopped = protosweep.sweep(spec, "budget=0.001")
    assert not stopped.finished and not stopped.failed
    assert protosweep.status()["sweeps"][0]["driver"] == "spent its time budget"
    assert protosweep.sweep(spec).finished


def test_more_seeds_add_only_what_is_missing(spec):
    protosweep.sweep(spec, CONFIRM)
    assert protosweep.sweep(spec, CONFIRM, "confirm.seeds=[7, 8, 9]", "search.seeds=[0, 1, 2, 3]").trained == 2 + 3


def test_a_configuration_that_cannot_win_gets_no_second_seed(spec, home):
    result = protosweep.sweep(spec, *RACE)
    assert [run["state"] for run in result.runs if run["params"]["x"] == 50] == ["done", "skipped", "skipped"]
    assert support.study(home, "toy").trials[-1].state.name == "PRUNED"
    assert not [row for row in result.table.rows if "x=50" in row.cell.method]


@pytest.mark.parametrize("prune", ["false", "true"])
def test_what_was_pruned_is_not_run_on_resume(spec, prune):
    protosweep.sweep(spec, *RACE, f"search.prune={prune}")
    assert protosweep.sweep(spec, *RACE, f"search.prune={prune}").trained == 0


def test_a_changed_setting_is_refused_under_the_old_name(spec):
    protosweep.sweep(spec, "search.seeds=[0]", "epochs=2")
    with pytest.raises(InputError, match=r"params.epochs was 2, now 4"):
        protosweep.sweep(spec, "epochs=4")


def test_a_changed_method_is_refused_under_the_old_name(spec):
    protosweep.sweep(spec, "search.seeds=[0]")
    support.write("toy.py", toy.METHOD.replace("0.1", "0.2"))
    with pytest.raises(InputError, match=r"toy\.py changed"):
        protosweep.sweep(spec)
    assert protosweep.sweep(spec, "name=edited", "search.seeds=[0]").trained == 3


def test_restart_reuses_the_runs_that_fit_and_drops_the_others_from_the_mirror(spec, mirrored):
    protosweep.sweep(spec, "search.seeds=[0]")
    protosweep.sync()
    assert protosweep.sweep(spec, "space.x=[1, 2, 3]", "search.seeds=[0]", restart=True).trained == 1
    protosweep.sync()
    assert len(support.mlflow_runs(mirrored.home, "toy")[1]) == 6


def test_plan_estimates_the_rest_from_a_finished_run(spec):
    spec["params"]["pause"] = 0.01
    assert protosweep.plan(spec).seconds is None
    protosweep.run(spec, "x=0")
    forecast = protosweep.plan(spec)
    assert (forecast.runs, forecast.cached) == (9, 1) and forecast.seconds >= 8 * 0.03 and forecast.disk_bytes > 0


def test_editing_a_helper_module_changes_the_run(store):
    support.write("outer.py", "def train(params, seed):\n    import inner\n    return {'val/score': inner.VALUE}")
    scores = []
    for value in (1, 22):
        support.write("inner.py", f"VALUE = {value}")
        scores.append(protosweep.run({"name": "x", "method": "outer:train"}).metrics["val/score"])
    assert scores == [1, 22]


def test_a_later_winner_is_confirmed_and_the_earlier_look_at_the_test_is_reported(spec):
    protosweep.sweep(spec, "search.trials=2", "confirm.seeds=[7]", "search.seeds=[0]")
    result = protosweep.sweep(spec, "confirm.seeds=[7]", "search.seeds=[0]")
    assert [run["params"]["x"] for run in result.runs if run["phase"] == "confirm"] == [2]
    assert "also scored for 1 earlier choice" in " ".join(result.table.notes)


def test_a_dead_knob_is_named(spec):
    result = protosweep.sweep(spec, "space={x: [0, 1], unused: [a, b]}", "search.seeds=[0]")
    assert [note for note in result.table.notes if "dead knob" in note] == [
        "'unused' is a dead knob here: changing it left the results bit-identical."
    ]
