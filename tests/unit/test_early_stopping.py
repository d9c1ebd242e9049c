"""Stages, the model that sees them, and second chances."""

import math
import random

import numpy as np
import pytest
import scipy.optimize

from protosweep.search.model import SeedModel
from protosweep.statistics.stages import Stages
from tests import support
from tests.support import simulation
from tests.support.curve_tables import Curves, replay


def stages_along(steps, first=1 / 9, keeps_best=False):
    return Stages.along([(step, 0.0) for step in steps], first, 1 / 3, keeps_best)


@pytest.mark.parametrize(
    ("steps", "looks"),
    [(range(1, 28), (3, 9)), (range(27), (2, 8)), (range(500, 4501, 500), (500, 1500)), ([1, 2, 3], (1,))],
)
def test_stages_follow_the_runs_own_steps(steps, looks):
    stages = stages_along(steps)
    assert stages.steps == looks and stages.share_at(looks[-1]) == pytest.approx(1 / 3)


def test_without_a_curve_there_are_no_stages():
    assert stages_along([1, 2]) is None


def test_a_run_that_ends_by_itself_counts_at_the_later_stages_as_it_ended():
    curve = [(1, 1.0), (2, 5.0), (3, 2.0), (4, 3.0)]
    assert stages_along(range(1, 28)).values_of(curve) == [2]
    assert stages_along(range(1, 28)).values_of(curve, has_ended=True) == [2, 3]
    assert stages_along(range(1, 28), keeps_best=True).values_of(curve, has_ended=True) == [5, 5]


def test_the_best_third_goes_on_and_a_tie_counts_only_for_the_lead():
    stages, others = stages_along(range(1, 28)), [[value] for value in range(8)]
    assert [stages.goes_on(0, value, others) for value in (5.5, 5, 4.5)] == [True, False, False]
    assert stages.goes_on(1, -9, others) and stages.goes_on(0, 1, [[1]] * 8)
    assert not stages.goes_on(0, 1, [[2], *[[1]] * 7])


def test_the_models_gradient_holds_with_stages():
    generator = np.random.default_rng(0)
    by_seed = [{seed: generator.normal() for seed in range(place % 3)} for place in range(9)]
    early = {(place, 0, stage): generator.normal() for place in range(9) for stage in (2, 1)[: 1 + place % 2]}
    model = SeedModel(generator.random((9, 2)), [True, True], by_seed, early=early)
    logs = model.logs + generator.normal(0, 0.3, len(model.logs))
    numeric = scipy.optimize.approx_fprime(logs, lambda own: model._surprise(own)[0], 1e-6)
    assert model._surprise(logs)[1] == pytest.approx(numeric, abs=1e-3)


def crossing_curves():
    """The slower a row starts, the better it ends, until it is too slow. So the best rows trail at both stages."""
    rates, steps = np.geomspace(0.02, 2, 60), np.arange(1.0, 28)
    curves = np.exp(-rates[:, None] * steps) + 0.1 * np.sqrt(rates[:, None])
    return Curves(np.linspace(0, 1, 60)[:, None], curves, steps)


@pytest.mark.parametrize("workers", [1, 4])
def test_a_slow_learner_gets_a_second_chance_within_the_budget(workers):
    table = crossing_curves()
    runs = replay(table, 20, 0, workers=workers)
    rows = [row for row, _ in runs]
    taken_up = [share for place, (row, share) in enumerate(runs) if row in rows[:place]]
    assert taken_up and set(taken_up) == {1} and 19 < sum(share for _, share in runs) <= 20 + 1e-9
    assert table.regrets(runs, [20])[0] < 0.1 and len(set(rows)) > 30


def test_a_setting_that_only_sets_the_speed_is_not_said_to_matter_at_the_end():
    found = simulation.effects_in(simulation.searched_along_curves(0))
    assert found.stages and found.shown[0] == "k"


def test_on_real_curves_it_tries_far_more_for_the_same_cost():
    table = Curves.read(support.outside_file("data/curve-tables/baker-lstm_ptb.npz"))
    stopping, whole = (replay(table, 10, 0, prune=prune) for prune in (True, False))
    assert len(whole) == 10 and len(stopping) > 2 * len(whole)


@pytest.mark.parametrize("race", [True, False])
@pytest.mark.parametrize("repeat", range(6))
def test_the_choice_has_run_every_seed_and_only_first_runs_are_stopped(repeat, race):
    draw, running = random.Random(repeat), []
    search = simulation.new_search(simulation.SPACE, runs=12, prune=True, race=race, sampler_seed=repeat)
    while not search.finished:
        while len(running) < 1 + repeat % 3 and (asked := search.ask()):
            running.append((*asked, search.may_stop(*asked)))
        if not running:
            continue
        trial, seed, may_stop = running.pop(draw.randrange(len(running)))
        assert not may_stop or (seed == 0 and not trial.stopped_share)
        curve = [
            (step, math.log(step) - abs(math.log(trial.values["x"])) + draw.gauss(0, 0.3)) for step in range(1, 10)
        ]
        others = [one.at_stages for one in search.trials.values()]
        if may_stop and search.stages and not search.stages.goes_on(0, curve[0][1], others):
            search.tell(trial, seed, None, curve[:1], 1 / 9)
        else:
            search.tell(trial, seed, [curve[-1][1]], curve)
    assert search.best.scores.keys() == {0, 1, 2} and any(one.stopped_share for one in search.trials.values())
    assert search.spent == pytest.approx(sum(one.cost for one in search.trials.values())) and search.spent <= 12 + 1e-9
