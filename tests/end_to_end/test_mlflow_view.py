"""What MLflow holds for a reader: the choice, the columns, the times and the descriptions."""

import json
import socket

import pytest

import protosweep
from protosweep.platform.mlflow.view import SEEDS_VIEW_TAG, VIEW_TAG
from tests import support
from tests.support import sweeps_to_read


@pytest.fixture
def result(in_process, mirrored):
    result = sweeps_to_read.searched()
    protosweep.sync()
    return result


def parents(home):
    client, runs = support.mlflow_runs(home, "searched")
    return client, [run for run in runs if run.data.tags["kind"] == "configuration"]


def test_the_saved_view_sorts_the_choice_first_and_states_its_tie(result, home):
    client, _ = parents(home)
    experiment = client.get_experiment_by_name("searched")
    view = json.loads(experiment.tags[VIEW_TAG])
    assert view["orderByAsc"]
    runs = client.search_runs([experiment.experiment_id], view["searchFilter"], order_by=[f"{view['orderByKey']} ASC"])
    choices = ["chosen, on fresh seeds", "baseline", "chosen, tied with 1", "tied with the best"]
    assert [run.data.tags["choice"] for run in runs[:4]] == choices
    for run in runs[0], runs[2]:
        assert all(run.data.params[key] == str(value) for key, value in result.winner.items())
    raced = [run.data.tags for run in runs if run.data.tags["state"] == "raced"]
    assert len(raced) == 7 and all("little chance to win" in tags["reason"] for tags in raced)
    confirmed = [run for run in runs if run.data.tags["phase"] == "confirm"]
    assert {run.data.tags["choice"] for run in confirmed} == {"baseline", "chosen, on fresh seeds"}
    for run in confirmed:
        assert {"confirm/val/accuracy_mean", "test/accuracy_mean"} <= run.data.metrics.keys()
        assert "val/accuracy_mean" not in run.data.metrics
    logged = {
        f"{kind}.`{key}`" for run in runs for kind in ("tags", "metrics", "params") for key in getattr(run.data, kind)
    }
    assert set(view["selectedColumns"]) <= logged
    assert {run.data.params["k_label"] for run in runs if "k" in run.data.params} == {"k=3", "k=adaptive"}


def test_a_configuration_lasts_from_its_first_seed_to_its_last(result, home):
    _, runs = support.mlflow_runs(home, "searched")
    for parent in parents(home)[1]:
        seeds = [run.info for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
        assert parent.info.start_time == min(seed.start_time for seed in seeds)
        assert parent.info.end_time == pytest.approx(max(seed.end_time for seed in seeds), abs=2)


def test_a_description_is_short_and_the_users_own_is_kept(result, home):
    client, (edited, *others) = parents(home)
    for run in others:
        description = run.data.tags["mlflow.note.content"]
        assert len(description) < 300 and description.endswith("/artifacts/report/report.html)")
    client.set_tag(edited.info.run_id, "mlflow.note.content", "my own words")
    protosweep.sync()
    assert client.get_run(edited.info.run_id).data.tags["mlflow.note.content"] == "my own words"


def test_among_equal_scores_the_choice_is_first(in_process, mirrored, home):
    support.write("flat.py", "def train(params, seed):\n    return {'val/score': 1}")
    spec = {"name": "searched", "method": "flat:train", "space": {"x": [1, 2, 3, 4]}, "search": {"seeds": 1}}
    winner = protosweep.sweep(spec).winner
    protosweep.sync()
    client, (one, *_) = parents(home)
    first, *_ = client.search_runs([one.info.experiment_id], "tags.kind = 'configuration'", order_by=["tags.place"])
    assert (first.data.params["x"], first.data.tags["choice"]) == (str(winner["x"]), "chosen, tied with 3")


def test_on_a_busy_port_the_ui_takes_a_free_one_and_says_how_to_keep_a_view(result, monkeypatch):
    started = []
    monkeypatch.setattr("os.execv", lambda _program, arguments: started.extend(arguments))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = str(taken.getsockname()[1])
        done = support.cli_here("ui", "--port", busy)
    port = started[started.index("--port") + 1]
    assert port != busy and f"127.0.0.1:{port}/#" in done.stdout and "reload" in done.stderr


def test_the_seeds_in_view_give_the_reports_means_after_a_search_is_widened(in_process, mirrored, home):
    support.write(
        "m.py", "def train(params, seed):\n    return {'val/score': params['x'], 'test/score': 2 * params['x'] + seed}"
    )
    spec = {"name": "searched", "method": "m:train", "search": {"seeds": 1}, "compare": {"one": {}, "seeds": [1, 3]}}
    for values in [1, 2], [1, 2, 9]:
        table = protosweep.sweep(spec | {"space": {"x": values}}).table
        protosweep.sync()
    client, (one, *_) = parents(home)
    view = json.loads(client.get_experiment(one.info.experiment_id).tags[SEEDS_VIEW_TAG])
    for shown in view["searchFilter"], "tags.kind = 'seed' and tags.phase = 'compare'":
        runs = client.search_runs([one.info.experiment_id], shown)
        assert sum(run.data.metrics["test/score"] for run in runs) / len(runs) == table.rows[0].summary.mean == 20
