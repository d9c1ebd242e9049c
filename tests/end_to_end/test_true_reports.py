"""Whatever became of a sweep, its terminal text, page, LaTeX and mirror show one set of facts."""

import json
import random
import re
import statistics
from contextlib import suppress

import pytest

import protosweep
from protosweep.analysis.numbers import estimate_texts
from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.platform.mlflow.view import SEEDS_VIEW_TAG
from protosweep.reports import formats
from protosweep.statistics import stats
from protosweep.store import SweepRecord
from protosweep.sweeps.executor import InProcessExecutor, Stop
from tests import support

pytestmark = pytest.mark.usefixtures("in_a_project", "in_process")
# Each seed adds something to all. A file in the home names the runs that fail.
METHOD = """
import json, math, os, random

def train(params, seed):
    x, width = params.get("x", 0), params.get("width", 64)
    with open(os.environ["PROTOSWEEP_HOME"] + "/cache/failing") as file:
        failing = json.load(file)
    if seed in failing.get("seeds", []) and x >= failing.get("from", 0) or width == failing.get("width"):
        raise MemoryError("out of memory")
    top = 0.86 - 0.01 * (x - 3) ** 2 + 0.004 * math.log2(width) + [0.012, -0.01, -0.012][seed % 3]
    top += random.Random(f"{x} {width} {seed}").gauss(0, 0.002)
    for epoch in range(1, 10):
        score = top * (1 - 0.5**epoch)
        yield {"val/acc": score, "test/acc": score - 0.01, "params": 20 * width**2, "loss": 1 / epoch}
"""
SPEC = {"name": "s", "method": "m:train", "space": {"x": [0, 1, 2, 3]}, "search": {"metric": "val/acc"}}
SPEC |= {"confirm": {"seeds": 3, "baseline": {"x": 0, "width": 64}}}
FRONT = SPEC | {"space": {"x": [1, 2, 3], "width": [32, 64, 256]}, "minimize": ["params"]}
FRONT |= {"search": {"metric": ["val/acc", "params"], "runs": 13}}
FRONT |= {"confirm": {"seeds": 3, "baseline": {"x": 1, "width": 256}, "choose": {"params": {"max": 3e5}}}}


@pytest.fixture
def sweep(home, monkeypatch):
    """Runs a spec, with some runs `failing`, and stops it after so many `runs`."""
    support.write("m.py", METHOD)
    run = InProcessExecutor.run

    def sweep(spec, *overrides, failing={}, runs=None, retry=False):  # noqa: B006
        support.write(home / "cache/failing", json.dumps(failing))
        stopping = lambda own, schedule, _: run(own, schedule, Stop(lambda: schedule.trained == runs))  # noqa: E731
        monkeypatch.setattr(InProcessExecutor, "run", stopping)
        return protosweep.retry(spec["name"]) if retry else protosweep.sweep(spec, *overrides)

    return sweep


def page(store):
    return (store.sweep_folder("s") / "report/report.md").read_text().replace("\\", "")


def latex(store):
    return (store.sweep_folder("s") / "report/sigma.tex").read_text()


def facts(store):
    return SweepRuns(SweepRecord(store, "s"))


def shows(text, value):
    """Whether a printed figure is that value, as far as its digits go."""
    digits = text.replace(",", "").replace("$-$", "-")
    return abs(float(digits) - value) <= 0.5001 * 10 ** -len(digits.partition(".")[2])


def check_the_searches(results, text, board, parents):
    for search in results.searches:
        for standing in search.standings.values():
            one = standing.configuration
            (parent,) = [run for run in parents if run.data.tags["protosweep.key"].startswith(f"{one.key}/")]
            rows = re.findall(rf"^\| {re.escape(one.label)} \| ([\d.]+)(?: \[([\d.]+), ([\d.]+)\])? \|", text, re.M)
            listed = [row["estimate"] for row in board if row["label"] == one.name]
            assert (parent.info.status == "FAILED") == (standing.outcome == "failed") and parent.info.status != "KILLED"
            assert parent.data.tags["choice"].startswith(search.remark_on(standing))
            if not standing.estimates:
                assert not (rows or listed or "estimate/val/acc" in parent.data.metrics)
                assert parent.data.tags["choice"] == standing.outcome
                continue
            estimate = standing.estimates[0]
            assert listed == [estimate.value] == [parent.data.metrics["estimate/val/acc"]]
            assert parent.data.metrics.get("estimate/val/acc_low") == (estimate.interval or [None])[0]
            assert rows or len(search.tried) == 1
            for value, *ends in rows[-1:]:
                assert shows(value, estimate.value) and all(map(shows, filter(None, ends), estimate.interval or ()))


def check_the_table(result, text, tex, seeds):
    """Each mean is that of the store's runs, and is the same in the terminal, the page, the LaTeX and the mirror."""
    terminal = formats.render(result.table)
    for row in result.table.rows:
        metric, arm = row.cell.metric, row.cell.method
        own = [run for run in result.runs if run["label"] == arm]
        assert {run["state"] for run in own} == {"done"}
        mean = statistics.fmean(run["metrics"][metric] for run in own)
        assert shows(re.search(rf"^{re.escape(arm)} +\d+ +([\d.]+)", terminal, re.M)[1], mean)
        assert shows(re.search(rf"^\| {re.escape(arm)} \| \d+ \| \**([\d.]+)", text, re.M)[1], mean)
        assert any(shows(figure, mean) for figure in re.findall(r"(?:& |boldmath )(\d\.\d+)", tex))
        if own[0]["phase"] != "search":
            grouped = [run.data.metrics[metric] for run in seeds if run.data.tags["arm"] == arm]
            assert statistics.fmean(grouped) == pytest.approx(mean)
    assert len(seeds) == sum(len(row.cell.values) for row in result.table.rows) or "test/acc" not in terminal


def check_the_sentences(result, results, everything):
    """What each names must have happened."""
    searched = [one for search in results.searches for one in search.tried]
    fresh = [run for run in result.runs if run["phase"] != "search" and run["state"] == "done"]
    has_chosen = any(one.state == "chosen" for one in searched) or bool(results.final)
    states = {run["state"] for run in result.runs}
    claims = {
        "was tuned over": has_chosen,
        "The search chose": has_chosen,
        "none was chosen": not has_chosen,
        "best estimate was chosen": any(one.state == "chosen" and len(one.runs) > 1 for one in searched),
        "came from [^.]*Gaussian process": any(one.proposer == "model" for one in searched),
        "came from [^.]*random search": any(one.proposer == "random" for one in searched),
        "trained again": any(run["label"].endswith("(tuned)") for run in fresh),
        "was stopped early in": any(one.stopped_share for one in searched),
        r"\d taken up again": any(one.stopped_share and results.runs(one)[0].state != "pruned" for one in searched),
        r"\d runs? failed": "failed" in states,
        "This sweep finished": "is not finished" not in everything,
        "This sweep finished:": result.finished,
        "Figures are the mean": bool(result.table.rows),
        "Each arm is compared": len({run["label"] for run in fresh}) == 2,
        "over 0 seeds": False,
    }
    assert [claim for claim, is_true in claims.items() if re.search(claim, everything) and not is_true] == []
    for count in re.findall(r"(?:tuned over|tried in|has tried) (\d+) configuration", everything):
        assert int(count) == len(searched)
    assert f"{sum(run['state'] == 'done' for run in result.runs)} run" in result.table.state


@pytest.mark.parametrize("repeat", [0, 1, *(pytest.param(one, marks=pytest.mark.slow) for one in range(2, 10))])
def test_every_view_shows_the_same_facts(repeat, sweep, mirrored):
    draw, xs = random.Random(repeat), [0, 1, 2]
    search = {"metric": "val/acc", "seeds": draw.choice([1, 2, 2]), "sampler": draw.choice(["auto", "auto", "grid"])}
    for action in ["go on", *draw.sample(["go on", "widen", "retry"], 3)]:
        xs = [*xs, 3, 4.5] if action == "widen" else xs
        failing = draw.choice([{}, {}, {"seeds": [draw.choice([0, 1, 101])], "from": draw.choice([0, 2])}])
        spec = SPEC | {"space": {"x": xs, "width": [32, 64]}, "search": search}
        result = sweep(spec, failing=failing, runs=draw.choice([None, None, 2, 5, 9]), retry=action == "retry")
        protosweep.sync()
        client, runs = support.mlflow_runs(mirrored.home, "s")
        experiment = client.get_experiment_by_name("s")
        seeds = client.search_runs(
            [experiment.experiment_id], json.loads(experiment.tags[SEEDS_VIEW_TAG])["searchFilter"]
        )
        results, text, tex = facts(mirrored), page(mirrored), latex(mirrored)
        board = protosweep.status("s")["sweeps"][0]["leaderboard"]
        check_the_searches(results, text, board, [run for run in runs if run.data.tags["kind"] == "configuration"])
        check_the_table(result, text, tex, seeds)
        check_the_sentences(result, results, " ".join([formats.render(result.table), text, tex]))


@pytest.mark.parametrize("how", [{"runs": 3}, {"failing": {"seeds": [0]}}], ids=["stopped", "failed"])
def test_the_latex_of_a_search_that_chose_nothing_says_so(how, sweep, store):
    sweep(SPEC, **how)
    text = latex(store)
    assert "none was chosen" in text and "There is no figure to report" in text
    assert not re.search("Gaussian|was tuned|trained again|0 seeds", text)


def test_a_curve_leaves_out_an_arm_that_lost_a_seed_and_a_sealed_metric_says_why_it_has_none(sweep, store):
    sweep(SPEC, failing={"seeds": [101], "from": 1})
    assert "Left out, for lack of a seed: m:train (tuned)." in page(store)
    assert "No curve is drawn for params, loss" in page(store)


def test_a_curve_of_a_test_that_adds_seeds_says_how_many_it_has(sweep, store):
    sweep({"name": "s", "method": "m:train", "compare": {"a": {"x": 0}, "b": {"x": 1}, "seeds": "auto"}}, runs=5)
    assert re.search(r"b has 2 of \d seeds", page(store))


def test_the_choice_is_on_the_front_and_its_cost_and_limit_stand_beside_the_verdict(sweep, store):
    result = sweep(FRONT)
    (search,) = facts(store).searches
    assert search.leader in search.front and result.winner == {"x": 3, "width": 64}
    costs = "The mean of params is 81,920 for m:train (tuned); 1,310,720 for m:train (baseline)."
    limit = "The choice was limited to configurations whose params is at most 300,000."
    top = page(store).partition("The chosen settings")[0]
    assert all(costs in text and limit in text for text in (top, formats.render(result.table), latex(store)))
    assert re.search(r"Method .*& params \\\\", latex(store)) and "e+0" not in page(store).partition("## Cost")[0]
    assert page(store).count(estimate_texts([one.estimates[0] for one in search.scored])[0]) >= 3


def test_a_search_with_nothing_within_its_limit_says_why_it_ended(sweep, store):
    with suppress(protosweep.InputError):
        sweep(FRONT, "confirm.choose.params.max=5000")
    result, text = protosweep.report("s"), page(store)
    assert "This sweep ended with an error" in text and "Change the limits" in text and result.winner is None
    assert "same command again" not in text and "No configuration that was tried lies within" in latex(store)


def test_a_value_at_which_every_run_crashed_and_the_stopped_configurations_are_named(sweep, store):
    space = {"x": [3, 2, 1, 0, 4], "width": [64, 512, 32]}
    sweep(SPEC | {"space": space}, "search.sampler=grid", "search.prune=true", failing={"width": 512})
    text = page(store)
    assert (
        "With width = 512, 5 configurations failed or diverged, and none has a score" in text
        and "What mattered" not in text
    )
    assert re.search(r"\| #9 x=0, width=64 \| stopped early \| 0\.\d+ at step 1 \|", text)
    assert "At step 1 of 9, where runs were first compared, val/acc followed x" in text


def test_scores_of_one_seed_read_differently_and_bold_has_one_meaning(sweep, store):
    result = sweep(
        SPEC | {"space": {"x": [2.9, 2.95, 3, 3.02]}, "confirm": None}, "search.seeds=1", "search.prune=false"
    )
    (grid,) = formats.grids(result.table)
    assert len({row[2] for row in grid.rows}) == 4 and "| **" not in page(store).partition("## The search")[2]


def test_a_range_that_did_not_matter_is_not_to_be_widened(sweep):
    spec = SPEC | {"space": {"x": [0, 1, 2], "idle": [1, 2, 3]}, "confirm": None}
    notes = " ".join(sweep(spec, "search.sampler=grid", "search.seeds=2").table.notes)
    assert "allow x above 2, and" in notes and "idle below" not in notes


def test_configurations_that_are_nearly_alike_keep_the_noise_of_their_seeds_and_show_no_effect(store):
    support.write("alike.py", "def train(p, seed):\n    return {'val/acc': 20 * p['x'] + 0.01 * p['n'] + 3 * seed}")
    spec = {"name": "s", "method": "alike:train", "space": {"x": [0, 1], "n": [1, 2, 3, 4, 5]}}
    protosweep.sweep(spec, "search.race=false", "search.metric=val/acc")
    (search,) = facts(store).searches
    assert search.leader.estimates[0].interval == pytest.approx(stats.summarise([20.05, 23.05, 26.05]).interval)
    assert search.effects.shown == ["x"]
    assert "| x | 100% |" in page(store) and "| n | – | 1 |" in page(store)
