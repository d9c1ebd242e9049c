"""Whole sweeps through real Ray, Tune, Optuna and MLflow."""

import csv
import json
import statistics
import textwrap
from pathlib import Path

import pytest

import protosweep
from protosweep import InputError
from tests import support
from tests.support import toy
from tests.support.toy import calls


@pytest.fixture
def spec(ray_home):
    return toy.spec()


def test_search_confirmation_report_and_mirror(spec, home, request):
    result = protosweep.sweep(spec, "confirm={seeds: [7, 8, 9], baseline: {x: 0}}")
    assert (result.winner, result.finished, result.trained, len(calls())) == ({"x": 2}, True, 15, 15)
    assert result.table.rows[0].outcome == "better"
    assert all(line.endswith("False") for line in calls()), "a method without torch must not import it"
    report = home / "sweeps/toy/report"
    assert {"report.html", "report.md", "sigma.tex", "sigma.csv", "runs.csv", "figures"} == {
        path.name for path in report.iterdir()
    }

    client, runs = support.mlflow_runs(home, "toy")
    parents = {run.info.run_id: run for run in runs if "mlflow.parentRunId" not in run.data.tags}
    assert (len(parents), len(runs), {run.info.status for run in runs}) == (5, 20, {"FINISHED"})
    for parent_id, parent in parents.items():
        children = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent_id]
        scores = [child.data.metrics["val/score"] for child in children]
        name = "val/score" if parent.data.tags["phase"] == "search" else "confirm/val/score"
        assert [parent.data.metrics[key] for key in ("seeds", f"{name}_mean", f"{name}_sd")] == pytest.approx(
            [3, statistics.mean(scores), statistics.stdev(scores)]
        )
    child = children[0]
    assert [point.step for point in client.get_metric_history(child.info.run_id, "epoch/val/score")] == [1, 2, 3]
    assert {"environment.python", "environment.source", "method_version"} <= child.data.tags.keys()
    assert "val/top_at_1" in child.data.metrics
    assert (
        sum("report/sigma.tex" in [file.path for file in client.list_artifacts(one, "report")] for one in parents) == 1
    )

    table = protosweep.sigma("mlflow:toy", "toy:train (baseline)")
    assert {row.cell.method: row.summary for row in table.rows} == {
        row.cell.method: row.summary for row in result.table.rows
    }

    request.getfixturevalue("in_process")
    assert protosweep.sweep(spec, "confirm={seeds: [7, 8, 9], baseline: {x: 0}}").trained == 0
    assert (
        protosweep.sweep(spec, "confirm={seeds: [7, 8, 9, 10], baseline: {x: 0}}", "search.seeds=[0, 1, 2, 3]").trained
        == 5
    )
    protosweep.sync()
    assert len(calls()) == 20 and len(support.mlflow_runs(home, "toy")[1]) == 25
    (home / "mlflow.db").rename(home / "old.db")
    support.cli("sync")
    assert len(support.mlflow_runs(f"sqlite:///{home}/../home/mlflow.db", "toy")[1]) == 25


def test_search_never_sees_a_test_metric_even_when_the_store_has_one(spec, home):
    assert "test/score" in protosweep.run(spec, "x=1", test=True).metrics
    result = protosweep.sweep(spec, support.ONE_WORKER)
    assert result.trained == 8
    seen = [json.dumps(protosweep.status()), repr([run.data.metrics for run in support.mlflow_runs(home, "toy")[1]])]
    seen += [path.read_text(errors="replace") for path in (home / "sweeps/toy").rglob("*") if path.is_file()]
    assert not [text for text in seen if "test/score" in text]


def test_a_failed_run_is_not_scored_and_can_be_retried_alone(spec, home, request):
    Path("notes/calls.broken").touch()
    result = protosweep.sweep(spec, "fails=2", support.ONE_WORKER)
    assert result.winner == {"x": 1}
    errors = [run["error"] for run in result.failed]
    assert 'raise MemoryError("CUDA out of memory")' in errors[0] and errors[1] == "val/score is not finite"
    assert [trial.state.name for trial in support.study(home, "toy").trials] == ["COMPLETE", "COMPLETE", "FAIL"]
    assert "7 runs done, 2 failed" in result.table.state
    (parent,) = [run for run in support.mlflow_runs(home, "toy")[1] if run.info.run_name == "#2 x=2"]
    assert (parent.info.status, parent.data.metrics) == ("FAILED", {})
    assert "MemoryError" in support.cli_here("status", "toy").stdout
    Path("notes/calls.broken").unlink()
    request.getfixturevalue("in_process")
    assert protosweep.retry("toy", result.failed[0]["id"][:8]).trained == 1
    assert [line.split()[:2] for line in calls()[9:]] == [["2", "0"]]


def test_a_mistyped_metric_stops_the_sweep_and_does_not_block_the_name(spec, unmirrored, request):
    with pytest.raises(InputError, match="did you mean 'val/score'"):
        protosweep.sweep(spec, "search.metric=val/scor", "search.mode=max", support.ONE_WORKER)
    request.getfixturevalue("in_process")
    assert protosweep.sweep(spec).finished


def test_a_workers_run_is_pruned_by_what_the_driver_and_the_other_workers_know(spec, unmirrored):
    result = protosweep.sweep(
        spec, "space.x=[0, 1, 2, 3, 4, 1.5, 2.5, 3.5, 50]", "search.race=true", "search.prune=true", "epochs=9"
    )
    assert min(run["epochs"] for run in result.runs if run["epochs"]) == 1 and result.finished


def test_a_gpu_that_cannot_come_is_refused(spec, unmirrored):
    with pytest.raises(InputError, match="needs 1 CPU and 64 GPU, and no node has that or can come"):
        protosweep.sweep(spec, "resources={cpu: 1, gpu: 64}")


@pytest.mark.slow
def test_lgpro_from_text_to_model(tiny, llm, mirrored, in_process, tmp_path, shapes, light_open_clip):
    """test_nodes.py takes the same steps on Ray."""
    tiny["params"] |= {"text_source": "llm", "llm": "openai:mock"}
    tiny |= {
        "space": {
            "gamma": {"low": 0.01, "high": 2, "log": True},
            "n": [8, 40],
            "temperature": [0.7, 1.0],
            "k": [2, "adaptive"],
        },
        "search": {"trials": 3, "seeds": [0, 1], "race": False},
        "confirm": {"seeds": [5, 6], "baseline": {"method": "cluspro"}},
    }
    assert protosweep.plan(tiny).llm_calls == 9 * 2 * 2
    result = protosweep.sweep(tiny)
    asked = len(llm.calls)
    assert (result.finished, result.trained, asked) == (True, 10, 36)
    assert (protosweep.sweep(tiny).trained, len(llm.calls), protosweep.plan(tiny).cached) == (0, asked, 10)
    with open(result.report.parent / "sigma.csv") as file:
        assert [row["metric"] for row in csv.DictReader(file)] == ["test/closed/auc"] * 2 + ["test/open/auc"] * 2

    inside = next(run for run in result.runs if run["phase"] == "confirm")
    alone = protosweep.run(
        tiny, *(f"{key}={value}" for key, value in result.winner.items()), seed=5, test=True, home=tmp_path / "alone"
    )
    assert (alone.id, alone.metrics) == (inside["id"], inside["metrics"])

    image = next(shapes.glob("images/*"))
    expected = protosweep.predict("tiny", [image])[0]["predictions"]
    protosweep.sync()
    (winner,) = [run for run in support.mlflow_runs(mirrored.home, "tiny")[1] if "model_run_id" in run.data.tags]
    snippet = textwrap.dedent(winner.data.tags["mlflow.note.content"].partition("To load its model:")[2])
    code = f"{snippet}\nimport json\nprint(json.dumps(model.predict([{str(image)!r}])))"
    assert json.loads(support.python(code, PROTOSWEEP_HOME=str(tmp_path / "fresh")))[0] == [
        guess | {"score": pytest.approx(guess["score"], abs=1e-4)} for guess in expected
    ]
    assert not list(mirrored.home.rglob("*.pkl"))

    bank = next((mirrored.home / "banks").iterdir())
    for path in bank.parent.iterdir():
        path.write_text(path.read_text().replace("shiny", "glossy"))
    with pytest.raises(InputError, match="the text, data or code behind"):
        protosweep.sweep(tiny)


def test_the_scikit_learn_example(in_process):
    result = protosweep.sweep(support.REPOSITORY / "examples/sklearn/spec.yaml", "search.trials=4")
    assert result.finished and result.table.rows[0].summary.mean > 0.85
    assert isinstance(result.winner["max_depth"], int)


def test_the_extra_loss_example(in_process, tiny):
    overrides = [f"{key}={value}" for key, value in tiny["params"].items()]
    result = protosweep.sweep(
        support.REPOSITORY / "examples/extra_loss/spec.yaml",
        *overrides,
        "search.seeds=[0]",
        "confirm.seeds=[1]",
    )
    assert result.finished
    assert ["train/overlap" in run["metrics"] for run in result.runs] == [True, True, True, False]
