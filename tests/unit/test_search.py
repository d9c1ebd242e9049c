import math
import random
import statistics

import numpy as np
import pytest
import scipy
from optuna.trial import TrialState

from protosweep.analysis.edges import edges
from protosweep.search import improvement
from protosweep.search.model import Beliefs, SeedModel
from protosweep.search.trials import Past, Trial
from protosweep.search_spaces.coordinates import Coordinates, share_of
from protosweep.search_spaces.space import Choices, Range, grid
from protosweep.statistics.ranking import pareto_front
from tests import support
from tests.support import search_tables, simulation
from tests.support.simulation import SPACE, drive, new_search

LINE = {"x": Range(low=0, high=1)}
NESTED = {"kind": ["a", "b"], "k": Choices(values=[10, "adaptive", 3, 5], when={"kind": "b"})}


def searched(space, score, workers=1, **options):
    search = new_search(space, **options)
    handed = drive(search, score, workers)
    assert len(handed) == len(set(handed))
    return search, handed


def noise(*key):
    return random.Random(repr(key)).gauss(0, 1)


@pytest.mark.parametrize("race", [True, False])
def test_the_choice_has_every_seed_and_none_that_failed(race):
    table = {"steady": (10, 10.1, 9.9), "lucky": (15, 5, 4), "broken": (99, math.nan, 99)}
    search, _ = searched({"c": list(table)}, lambda values, seed: table[values["c"]][seed], sampler="grid", race=race)
    assert search.best.values == {"c": "steady"} and len(search.best.scores) == 3


@pytest.mark.parametrize("sampler", ["auto", "tpe", "random", "grid"])
@pytest.mark.parametrize(
    "domain", [[1, "a", None, [1, 2], 0.5], Range(low=0.1, high=0.55, step=0.1), Range(low=1, high=5, type="int")]
)
def test_a_small_space_is_exhausted_without_repeats(sampler, domain):
    search, _ = searched({"c": domain}, lambda values, seed: seed, sampler=sampler, trials=20)
    assert search.is_exhausted
    assert len({str(trial.values) for trial in search.trials.values()}) == len(search.trials) == 5


@pytest.mark.parametrize("race", [True, False])
@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_resuming_and_raising_the_trials_adds_distinct_configurations(sampler, race):
    earlier = []
    for trials in (5, 10, 15):
        options = {"past": Past(earlier), "sampler": sampler, "race": race, "trials": trials}
        search, _ = searched(SPACE, lambda values, seed: values["x"], **options)
        earlier = [Trial(trial.values, trial.number, scores=trial.scores) for trial in search.trials.values()]
        told = search.sampler.study.get_trials(states=[TrialState.COMPLETE])
        assert len({str(trial.values) for trial in earlier}) == len(told) == trials


def test_a_lost_configuration_comes_back_under_its_number():
    earlier = [Trial({"c": value}, number, scores={0: 1.0}) for number, value in [(0, "a"), (2, "c")]]
    search, _ = searched({"c": list("abcd")}, lambda values, seed: 1.0, past=Past(earlier), sampler="grid", seeds=[0])
    assert {number: trial.values["c"] for number, trial in search.trials.items()} == dict(enumerate("abcd"))


@pytest.mark.parametrize("workers", [1, 3, 16])
@pytest.mark.parametrize("runs", [3, 4, 11, 25])
@pytest.mark.parametrize("race", [True, False])
def test_a_budget_in_runs_is_kept_and_the_choice_has_every_seed(runs, workers, race):
    search, handed = searched(
        SPACE, lambda values, seed: noise(values, seed), workers, runs=runs, race=race, sampler="tpe"
    )
    assert runs - 2 <= len(handed) <= runs
    assert len(search.best.scores) == 3
    assert all(trial.set_aside == (len(trial.scores) < 3) for trial in search.trials.values())


def test_seeds_are_bought_where_there_is_noise_and_not_where_there_is_none():
    def configurations(sd):
        def score(values, seed):
            return sd * noise(values, seed) - abs(values["x"] - 0.3) - abs(values["y"] - 0.6) - abs(values["z"] - 0.5)

        space = dict.fromkeys("xyz", LINE["x"])
        return statistics.fmean(
            len(searched(space, score, runs=30, sampler="tpe", sampler_seed=one)[0].trials) for one in range(4)
        )

    assert configurations(0) >= 25 > configurations(1)


def test_the_choice_is_the_best_estimate_and_not_the_luckiest_mean():
    """One point in a bad region was lucky three times, among neighbours that show how noisy runs are."""
    trials = [
        Trial({"x": x}, number, {seed: 3 * x + 1.5 * noise(x, seed) for seed in range(3)})
        for number, x in enumerate(np.linspace(0, 1, 25).tolist())
    ]
    highest = max(trial.means[0] for trial in trials)
    trials[2].scores = {0: highest - 1.4, 1: highest + 0.1, 2: highest + 1.6}
    search, handed = searched(LINE, None, past=Past(trials), trials=25)
    assert not handed and search.best.values["x"] > 0.7


def test_a_seed_that_is_far_worse_for_all_counts_against_nobody():
    def score(values, seed):
        return -abs(values["x"] - 7) + 0.05 * noise(values, seed) + [0, -500, 300][seed]

    search, handed = searched({"x": list(range(12))}, score, sampler="grid")
    assert search.best.values == {"x": 7} and len(handed) <= 18


def test_the_default_sampler_finds_a_peak_beside_a_region_that_fails():
    def score(values, seed):
        if values["x"] > 0.7:
            return math.nan
        return -abs(values["x"] - 0.3) + {"adaptive": -1, 3: -0.4, 5: -0.2, 10: 0}.get(values.get("k"), -0.6)

    search, handed = searched(NESTED | LINE, score, runs=24, workers=2)
    failed = [trial for trial in search.trials.values() if trial.is_out]
    assert search.best.values["k"] == 10 and abs(search.best.values["x"] - 0.3) < 0.1
    assert len(handed) <= 24 and len(failed) <= 6 and all(len(trial.started) == 1 for trial in failed)
    assert all(("k" in trial.values) == (trial.values["kind"] == "b") for trial in search.trials.values())


@pytest.mark.parametrize(("workers", "results"), [(1, 6), (3, 4), (8, 2)])
def test_the_model_proposes_once_six_are_drawn_and_two_have_a_result(workers, results, monkeypatch):
    search, known = new_search(LINE, trials=10, seeds=1), []

    def noted(models, *others):
        known.append(len(models[0].positions))
        return improvement.promising(models, *others)

    monkeypatch.setattr("protosweep.search.proposals.promising", noted)
    drive(search, lambda values, seed: values["x"], workers)
    assert known[0] == results


@pytest.mark.parametrize(
    ("domain", "proposed", "taken"),
    [
        (Range(low=1e-4, high=1e-2, log=True), 0.009999999999999995, 0.01),
        (Range(low=1e-4, high=1e-2, log=True), 0.004515921062102161, 0.0045),
        (Range(low=0.999, high=0.99999), 0.99991234567, 0.999912),
        (Range(low=-3, high=0.1299), 0.1299, 0.1299),
    ],
)
def test_a_proposal_has_few_digits_so_that_a_rounding_error_is_no_new_configuration(domain, proposed, taken):
    assert Coordinates({"x": domain}).values_at([share_of(domain, proposed)]) == {"x": taken}


def test_a_search_that_ends_at_an_edge_trains_nothing_just_beside_it():
    search, _ = searched(LINE, lambda values, seed: values["x"], trials=14, seeds=1)
    xs = [trial.values["x"] for trial in search.trials.values()]
    assert max(xs) > 0.99
    assert all(abs(xs[place] - other) > 0.008 for place in range(6, 14) for other in xs[:place])


def test_a_range_of_a_trillion_steps_is_searched_on_its_steps():
    space = {"tokens": Range(low=5, high=1e13, step=10)}
    search, _ = searched(space, lambda values, seed: -abs(values["tokens"] - 3e12), trials=8, seeds=1)
    assert [trial.values["tokens"] % 10 for trial in search.trials.values()] == [5] * 8


def test_beyond_the_models_size_tpe_proposes_and_the_choice_is_still_the_best(monkeypatch):
    for name in ("estimates.MAX_MODELLED", "estimates.BEST_OF_MANY", "proposals.MAX_MODELLED"):
        monkeypatch.setattr(f"protosweep.search.{name}", 5)
    search, _ = searched(LINE, lambda values, seed: -abs(values["x"] - 0.3), trials=30)
    assert [trial.proposer for trial in search.trials.values()] == ["start"] + ["random"] * 5 + ["tpe"] * 24
    assert search.best is min(search.trials.values(), key=lambda trial: abs(trial.values["x"] - 0.3))


def test_when_time_runs_out_the_leader_gets_its_seeds_first():
    search = new_search(LINE, trials=100, sampler="random")
    for is_late in [False] * 5 + [True] * 2:
        trial, seed = search.ask(is_late)
        search.tell(trial, seed, [trial.values["x"]])
    complete = [trial for trial in search.trials.values() if len(trial.scores) == 3]
    assert complete == [max(search.trials.values(), key=lambda trial: trial.values["x"])]
    assert search.ask(is_late=True)[0].number == 5


@pytest.mark.parametrize("race", [True, False])
def test_the_choice_is_the_best_within_the_limits_on_a_cost(race):
    options = {"metric": ["val/score", "cost"], "limits": [(-0.6, math.inf)], "trials": 9, "race": race}
    search, _ = searched(LINE, lambda values, seed: [values["x"], -values["x"]], **options)
    xs = [trial.values["x"] for trial in search.trials.values()]
    assert search.best.values["x"] == max(x for x in xs if x <= 0.6) < max(xs)


def test_a_list_of_numbers_is_ordered_and_a_mixed_one_as_far_as_it_can_be():
    coordinates = Coordinates(NESTED)
    assert coordinates.are_ordered() == [False, False, True]
    positions = {k: coordinates.position({"kind": "b", "k": k}) for k in NESTED["k"].values}
    assert positions == {3: (1, 1, 0), 5: (1, 1, 0.5), 10: (1, 1, 1), "adaptive": (1, 0, 0.5)}
    assert Coordinates({"flag": [True, False]}).are_ordered() == [False]
    assert all(coordinates.values_at(coordinates.position(values)) == values for values in grid(NESTED))


def test_the_default_search_starts_in_the_middle():
    space = NESTED | {"lr": Range(low=1e-4, high=1, log=True), "width": [64, 8, 16]}
    values = new_search(space).ask()[0].values
    assert (values["lr"], values["width"]) == (pytest.approx(0.01), 16)


def test_the_models_gradient_is_that_of_its_value():
    generator = np.random.default_rng(0)
    positions = np.column_stack([generator.random(9), generator.integers(3, size=9)])
    by_seed = [dict(enumerate(generator.normal(size=1 + place % 3).tolist())) for place in range(9)]
    model = SeedModel(positions, [True, False], by_seed)
    logs = generator.normal(size=7)
    numeric = scipy.optimize.approx_fprime(logs, lambda point: model._surprise(point)[0], 1e-6)
    assert model._surprise(logs)[1] == pytest.approx(numeric, abs=1e-4)


def test_the_worth_of_a_run_by_hand():
    """A tie between a known configuration and one with a variance of 1, whose run has a noise of 3."""
    covariance = np.array([[0.0, 0, 0], [0, 1, 1], [0, 1, 4]])
    beliefs = Beliefs(np.zeros(2), covariance, [(1, 0)], luck=3)
    assert beliefs.worth_of((1, 0), [0, 1]) == pytest.approx(0.5 / math.sqrt(2 * math.pi), rel=0.02)
    assert beliefs.after([(1, 0)]).covariance[1, 1] == pytest.approx(0.75)
    behind = Beliefs(np.array([0.5, 0]), covariance, [], luck=3)
    assert behind.chance_to_overtake(1, 0, runs=1) == pytest.approx(scipy.stats.norm.sf(1))


def test_predictions_at_new_places_are_those_of_the_whole_posterior():
    generator = np.random.default_rng(1)
    positions = np.column_stack([generator.random(14), generator.integers(3, size=14)])
    by_seed = [dict(enumerate(generator.normal(size=1 + place % 3).tolist())) for place in range(9)]
    model = SeedModel(positions[:9], [True, False], by_seed)
    pending = [(9, 0), (10, 0)]
    whole = model.beliefs(list(positions[9:]), pending).after(pending)
    means, sds = model.predictor(list(positions[9:11]))(positions[11:])
    assert means == pytest.approx(whole.means[11:])
    peculiar = np.exp(model.logs[1])
    assert sds**2 + peculiar == pytest.approx(np.diag(whole.covariance)[11:14])


@pytest.mark.parametrize("objectives", [1, 2, 3])
def test_the_expected_improvement_is_the_mean_volume_that_draws_add(objectives):
    generator = np.random.default_rng(objectives)
    points, least = generator.normal(size=(7, objectives)), np.full(objectives, -2.0)
    means, sds = generator.normal(0.7, 0.3, objectives), generator.uniform(0.4, 0.9, objectives)
    probes = generator.uniform(-2, 5, (400_000, 1, objectives))
    is_open = ~(probes <= points).all(2).any(1)
    is_beaten = (probes[:, 0] <= generator.normal(means, sds, (len(probes), objectives))).all(1)
    predictions = [(means[[one]], sds[[one]]) for one in range(objectives)]
    (found,) = improvement.expected_improvement(predictions, improvement.open_boxes(points.clip(-2), least))
    assert found == pytest.approx(7**objectives * np.mean(is_open & is_beaten), rel=0.06)


def test_a_candidate_is_snapped_to_the_position_of_a_configuration():
    space = NESTED | {
        "n": Range(low=2, high=300, type="int", log=True),
        "step": Range(low=0.1, high=0.95, step=0.2),
        "x": Range(low=1, high=9, when={"k": [3, 5]}),
    }
    coordinates = Coordinates(space)
    anywhere = np.random.default_rng(0).uniform(0, 1, (300, 6)) * coordinates.lengths()
    for place in coordinates.snapped(anywhere):
        assert coordinates.position(coordinates.values_at(place)) == pytest.approx(tuple(place), abs=1e-3)


def as_stored(search):
    """What a new driver finds: the results, and the run that was under way."""
    trials, owed = [], []
    for trial in search.trials.values():
        trials.append(Trial(trial.values, trial.number, dict(trial.scores), dict(trial.others)))
        owed += [(trials[-1], seed) for seed in trial.unscored]
    return Past(trials, owed=owed)


@pytest.mark.parametrize(
    "options",
    [
        {"runs": 26},
        {"trials": 9, "race": False},
        {"runs": 16, "sampler": "tpe"},
        {"runs": 14, "sampler": "random"},
        {"runs": 14, "metric": ["val/score", "cost"]},
    ],
    ids=str,
)
@pytest.mark.parametrize("mid_run", [False, True])
def test_one_worker_gets_the_same_runs_after_an_interruption_at_every_step(options, mid_run):
    def score(values, seed):
        if values["x"] > 1.2:
            return [math.nan]
        return [0.3 * noise(values, seed) - abs(math.log(values["x"] / 0.2)), -values["k"]][: 1 + ("metric" in options)]

    def results(search):
        return [(trial.values, trial.scores) for trial in search.trials.values()], search.best.values

    unbroken = searched(SPACE, score, **options)[0]
    search = new_search(SPACE, **options)
    while asked := search.ask():
        if not mid_run:
            search.tell(*asked, score(asked[0].values, asked[1]))
        past = as_stored(search)
        search = new_search(SPACE, past, **options)
        for _ in past.owed:  # what failed or was under way is run again first
            trial, seed = search.ask()
            search.tell(trial, seed, score(trial.values, seed))
    assert results(search) == results(unbroken)


def test_a_choice_stands_if_what_failed_fails_again():
    trials = [Trial({"x": x}, x, dict.fromkeys(range(3 if x == 1 else 1), x)) for x in (1, 2)] + [Trial({"x": 3}, 3)]
    past = Past(trials, owed=[(trials[2], 0)], choice=trials[0])
    search, handed = searched({"x": [1, 2, 3]}, lambda values, seed: math.nan, past=past)
    assert (search.best, handed) == (trials[0], [(3, 0)])


def test_the_pareto_front_by_hand():
    assert pareto_front([(9, -3), (5, -1), (4, -2), (6, -1), (9, -4), (6, -1)]) == [0, 3, 5]
    assert pareto_front([(1, 1, 1), (2, 0, 0), (0, 0, 2), (1, 1, 0)]) == [1, 0, 2]


def test_the_edges_of_a_space():
    space = {"lr": Range(low=1e-4, high=0.1, log=True), "drop": Range(low=0, high=0.5), "n": [8, 16], **NESTED}
    assert list(edges(space, {"lr": 0.09, "drop": 0.0, "n": 16, "kind": "b", "k": 3}, [])) == [
        "lr above 0.1",
        "k below 3",
    ]
    assert list(edges(space, {"lr": 0.09, "k": 3}, [{"lr": 2e-4, "k": 3}])) == ["k below 3"]
    assert list(edges(space, {"lr": 0.001, "drop": 0.3, "n": 8, "kind": "b", "k": "adaptive"}, [])) == []


def test_on_a_table_of_real_runs_20_runs_end_in_the_best_hundredth():
    table = search_tables.Table(support.outside_file("data/search-tables/hpolib-protein_structure.npz"), 0)
    hundredth = (table.top - np.quantile(table.quality.mean(-1), 0.99)) / (table.top - table.middle)
    assert search_tables.default_search(table, [20])[20] < hundredth


def test_equal_arms_are_rarely_told_apart_though_the_best_search_run_looks_better():
    searches = [simulation.searched(repeat, trials=10, sampler="random", race=repeat < 30) for repeat in range(150)]
    verdicts = [simulation.verdicts_after(search, random.Random(repeat)) for repeat, search in enumerate(searches)]
    fresh, _, naive = zip(*verdicts, strict=True)
    assert sum(verdict in ("better", "worse") for verdict in fresh) <= 12  # 7.5 expected; a binomial's 95th percentile
    assert sum(naive) > 60
