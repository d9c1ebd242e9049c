"""Sweeps and runs that could give a wrong answer in silence."""

import json
from pathlib import Path

import pytest
import torch

import protosweep
from tests import support

pytestmark = pytest.mark.usefixtures("in_process")


def method(returned):
    """A spec whose method returns this expression of `x` and `seed`."""
    support.write("own.py", f"import os\ndef train(params, seed):\n    x = params.get('x')\n    return {returned}")
    return {"name": "own", "method": "own:train", "search": {"sampler": "grid", "seeds": [0]}}


def notes(result):
    return " ".join(result.table.notes)


@pytest.mark.parametrize(
    ("metric", "overrides", "winner"),
    [
        ("val/loss", [], 1),
        ("val/loss", ["minimize=[val/loss]"], 1),
        ("val/strain", ["minimize=[val/strain]"], 1),
        ("val/strain", ["minimize=[test/strain]"], 1),
    ],
)
def test_a_search_follows_the_metrics_name_and_minimize(metric, overrides, winner):
    spec = method(f"{{{metric!r}: x}}") | {"space": {"x": [5, 1, 9]}}
    assert protosweep.sweep(spec, f"search.metric={metric}", *overrides).winner == {"x": winner}


def test_a_stated_mode_beats_the_name_in_the_search_and_in_the_table():
    spec = method("{'val/cost': 1 + x + seed / 99 * x, 'test/cost': x + seed / 99 * x}") | {"space": {"x": [1, 9]}}
    result = protosweep.sweep(
        spec, "search.metric=val/cost", "search.mode=max", "confirm={seeds: [1, 2, 3], baseline: {x: 1}}"
    )
    assert (result.winner, result.table.rows[0].outcome) == ({"x": 9}, "better")


def test_a_search_is_told_the_direction_of_an_unknown_name():
    arguments = method("{'val/strain': x}"), "space.x=[1, 2]", "search.metric=val/strain"
    with pytest.raises(protosweep.InputError, match="not known which way val/strain is better"):
        protosweep.sweep(*arguments)
    assert protosweep.sweep(*arguments, "minimize=val/strain").winner == {"x": 1}


@pytest.mark.parametrize("name", ["acc/test", "eval/test_acc", "test-acc", "testAcc"])
def test_a_test_metric_under_any_name_is_sealed_from_the_search(name, mirrored):
    result = protosweep.sweep(method(f"{{'val/score': 1, {name!r}: 77.125}}"))
    protosweep.sync()
    seen = [repr(result.runs), repr([run.data.metrics for run in support.mlflow_runs(mirrored.home, "own")[1]])]
    seen += [path.read_text() for path in mirrored.sweep_folder("own").rglob("*") if path.is_file()]
    assert not [text for text in seen if "77.125" in text]


def test_a_sealed_metric_reaches_the_confirmation():
    result = protosweep.sweep(method("{'val/score': 1, 'acc/test': 77, 'latest': 3}"), "confirm.seeds=[1]")
    assert [(row.cell.metric, row.summary.mean) for row in result.table.rows] == [("acc/test", 77)]


@pytest.mark.parametrize("name", ["val_acc", "valid/acc", "acc/val"])
def test_a_validation_metric_under_any_name_can_be_searched(name):
    assert protosweep.sweep(method(f"{{{name!r}: x}}"), "space.x=[1, 2]", f"search.metric={name}").winner == {"x": 2}


def test_a_data_name_in_typed_settings_enters_the_id():
    support.write(
        "typed.py",
        """
        from protosweep.trainables.core.settings import Content, Settings
        from typing import Annotated

        def train(settings, seed):
            return {"val/score": len(settings.data)}

        class Named(Settings):
            data: Annotated[str, Content()]

        train.Settings = Named
        """,
    )
    runs = [protosweep.run({"name": "t", "method": "typed:train"}, f"data={name}") for name in ("mnist", "cifar100")]
    assert [run.metrics["val/score"] for run in runs] == [5, 8]


def test_a_field_added_to_the_classification_settings_is_used(photos, backbones):
    support.write(
        "shifted.py",
        """
        from protosweep.trainables.classification.clip import Clip

        class Shifted(Clip):
            class Settings(Clip.Settings):
                favourite: int = 0

            def logits(self, features):
                scores = super().logits(features)
                scores[:, self.settings.favourite] += 1000
                return scores
        """,
    )
    spec = {"name": "s", "method": "shifted:Shifted", "params": {"data": photos, "backbone": backbones["open_clip"]}}
    runs = [protosweep.run(spec, f"favourite={number}") for number in (1, 2)]
    guesses = [protosweep.predict(run.id, [photos / "frog/0.png"])[0]["predictions"][0]["label"] for run in runs]
    assert guesses == ["jay", "red fox"]


def test_text_is_generated_for_a_point_that_only_two_settings_together_make_need_it(tiny, llm):
    tiny["params"] |= {"text_source": "llm", "llm": "openai:mock", "init": "random", "k": 5}
    tiny["space"] = {"prototypes": [False, True], "gamma": [0, 0.1]}
    assert protosweep.plan(tiny).llm_calls == 9


def test_a_layer_whose_name_sounds_like_a_table_of_words_is_copied_whole(tiny, store):
    def model(attrs):
        trainable = support.build(tiny, store)
        made = trainable.new_model(trainable.settings, trainable.workspace, attrs, ["star"])
        made.attr_disentangler = torch.nn.Parameter(torch.rand(64, 4) + len(attrs))
        return made

    old, new = model(["plain", "dotted"]), model(["furry", "plain", "dotted"])
    new.adopt(old.state_dict(), old.attrs, old.objs)
    assert torch.equal(new.attr_disentangler, old.attr_disentangler)


@pytest.fixture
def failed_once():
    """A sweep whose best configuration gave NaN, and will not the next time."""
    Path("broken").touch()
    spec = method(f"{{'val/score': float('nan') if x == 2 and os.path.exists({str(Path.cwd())!r} + '/broken') else x}}")
    assert len(protosweep.sweep(spec, "space.x=[1, 2]").failed) == 1
    Path("broken").unlink()


def test_a_nan_run_can_be_retried(failed_once):
    result = protosweep.retry("own")
    assert (result.trained, result.failed, result.winner) == (1, [], {"x": 2})


def test_a_retried_winner_is_in_the_journal(failed_once, home):
    protosweep.retry("own")
    assert support.study(home, "own").best_params == {"x": 2}


def test_retry_after_an_edit_runs_the_code_that_the_sweep_started_with_and_says_so(failed_once, capsys):
    method("{'val/score': 777}")
    result = protosweep.retry("own")
    assert result.trained and "777" not in str([run["metrics"] for run in result.runs])
    assert "the code that the sweep started with" in capsys.readouterr().err


@pytest.mark.parametrize(
    "override", ["compare={arms: {a: {space: {x: [1, 2]}}}}", "confirm.baseline={space: {x: [1, 2]}}"]
)
def test_a_space_inside_an_arm_is_searched_and_not_passed_on_as_a_setting(override):
    spec = method("{'val/score': x or 0}")
    del spec["search"]
    assert protosweep.sweep(spec, override).runs[-1]["params"] == {"x": 2}


def test_constant_arms_beside_a_noisy_one_differ_exactly():
    spec = method("{'test/acc': x or 50 + (-1) ** seed * seed}")
    del spec["search"]
    table = protosweep.sweep(spec | {"compare": {"base": {"x": 50}, "high": {"x": 90}, "noisy": {"x": 0}}}).table
    assert "high differs from base by exactly +40.00" in table.verdicts()[0]
    assert "within the noise" not in table.headline() and "1 untested, with the same gap" in table.headline()


def test_one_seed_of_a_method_that_varies_with_the_seed_is_untested(photos, backbones):
    concepts = {name: [f"{name} {part}" for part in "abcde"] for name in ("red fox", "frog", "jay")}
    params = {"data": photos, "backbone": backbones["open_clip"], "m": 2}
    params["concepts"] = support.write("concepts.json", json.dumps(concepts))
    arms = {"clip": {"method": "clip"}, "cgbc": {}, "ensemble": {"method": "clip-ensemble"}}
    result = protosweep.sweep({"name": "one", "method": "cgbc", "params": params, "compare": arms | {"seeds": [0]}})
    assert [row.outcome == "untested" for row in result.table.rows] == [False, True, False]


def test_seeds_that_were_dropped_after_their_test_results_were_seen_are_counted():
    spec = method("{'val/score': 1, 'test/score': seed}")
    protosweep.sweep(spec, "confirm.seeds=[1, 2, 3, 4]")
    for _ in range(2):
        result = protosweep.sweep(spec, "confirm.seeds=[3, 4]")
        assert "2 seed(s) were dropped after their results were seen: 1, 2" in notes(result)
