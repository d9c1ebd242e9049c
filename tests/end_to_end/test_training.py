import math
import shutil
import subprocess
import sys

import pytest
import torch

import protosweep
from protosweep.spec import load_spec
from protosweep.store import Store
from protosweep.sweeps.plan import Plan
from protosweep.system.files import read_arrays
from protosweep.trainables.compositional.learner import Batch
from tests import support
from tests.support import build


def trained(spec, store, *overrides, without_anchors=False):
    trainable = build(spec, store, *overrides)
    if without_anchors:
        trainable.bank.anchors = None
    for epoch in range(2):
        trainable.train_epoch(epoch)
    return trainable.model.state_dict()


def same(one, other):
    return one.keys() == other.keys() and all((one[name] == other[name]).all() for name in one)


@pytest.mark.parametrize("tuning", ["heads", "full"])
def test_gamma_zero_is_no_anchoring_bit_for_bit_and_gamma_above_zero_is_not(tiny, store, tuning):
    tiny["params"]["tuning"] = tuning
    unanchored = trained(tiny, store, without_anchors=True)
    assert same(trained(tiny, store, "gamma=0"), unanchored)
    assert same(trained(tiny, store, "gamma=2", "anchoring=literal"), unanchored)
    assert not same(trained(tiny, store, "gamma=0.1"), unanchored)
    assert not same(trained(tiny, store, "gamma=0.1", "anchoring=feature"), unanchored)


def test_cluspro_is_lgpro_with_its_three_switches_off(tiny, store):
    assert same(trained(tiny, store, "method=cluspro"), trained(tiny, store, "gamma=0", "init=random"))


def test_arms_with_one_seed_share_initialisation_and_order(tiny, store):
    assert same(trained(tiny, store, "prototypes=false"), trained(tiny, store, "alpha=0", "beta=0", "k=adaptive"))


@pytest.mark.parametrize("stream", ["init", "order", "prototypes", "text"])
def test_one_stream_varies_alone(tiny, store, stream):
    one, other = (build(tiny, store, f"vary=[{stream}]", "n=16", seed=seed) for seed in (0, 1))
    assert same(one.model.state_dict(), other.model.state_dict()) == (stream != "init")
    assert torch.equal(next(one.batches.epoch(0)).inputs, next(other.batches.epoch(0)).inputs) == (stream != "order")
    assert torch.equal(one.bank.anchors, other.bank.anchors) == (stream in ("init", "order"))


@pytest.mark.parametrize("name", ["open_clip", "hf_clip", "hf_siglip"])
@pytest.mark.slow
def test_full_tuning_learns_seen_and_unseen_pairs_by_its_last_epoch(tiny, store, backbones, name):
    """The curve is the exact one: the customary curve has no point at which only seen pairs compete."""
    settings = ["tuning=full", "curve=exact", "batch_size=32", "lr=1e-2"]
    trainable = build(tiny, store, *settings, f"backbone={backbones[name]}", f"data={support.coloured_set(8)}")
    start = {key: value.clone() for key, value in trainable.model.state_dict().items()}
    history = [trainable.train_epoch(epoch) for epoch in range(70)]
    assert history[-1]["train/base"] < 0.5 * math.log(3 * 2 * 4)  # half of what guessing gives
    assert history[-1]["val/closed/seen"] == history[-1]["val/closed/unseen"] == 100
    assert not [key for key, value in trainable.model.state_dict().items() if torch.equal(value, start[key])]


@pytest.mark.slow
def test_full_tuning_learns_with_real_siglip(store, one_thread):
    support.coloured_set(1)
    params = {
        "data": "data",
        "backbone": f"hf:{support.real_model(*support.ANY_SIGLIP)}",
        "text_source": "template",
        "augment": False,
    }
    trainable = build({"name": "real", "method": "lgpro", "params": params}, store)
    batch = next(trainable.batches.epoch(0))
    trainable.model.eval()  # no dropout, so that the losses compare
    losses = [float(trainable.learner.step(batch)["base"]) for _ in range(4)]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.slow
def test_compiled_blocks_match_eager_and_serve_later_trials(tiny, store):
    from torch._dynamo.utils import counters

    def steps(*overrides):
        trainable = build(tiny, store, "tuning=full", *overrides)
        trainable.model.eval()  # compiled dropout draws other numbers
        batch = next(trainable.batches.epoch(0))
        losses = [sum(trainable.learner.step(batch).values()) for _ in range(6)]
        return torch.stack(losses), [parameter.grad for parameter in trainable.learner.parameters]

    torch.testing.assert_close(
        steps("compile=true", "lr=1e-4"), steps("compile=false", "lr=1e-4"), atol=1e-4, rtol=1e-3
    )
    graphs = counters["stats"]["unique_graphs"]
    steps("compile=true", "gamma=1.5", "k=5")
    assert counters["stats"]["unique_graphs"] == graphs > 0


@pytest.mark.parametrize("name", ["open_clip", "hf_clip", "hf_siglip"])
def test_bf16_converges_like_fp32(tiny, store, backbones, name):
    curves = []
    for precision in ("fp32", "bf16"):
        trainable = build(
            tiny, store, "tuning=full", f"backbone={backbones[name]}", f"precision={precision}", "lr=1e-3"
        )
        curves.append([trainable.train_epoch(epoch)["train/base"] for epoch in range(3)])
    assert curves[1] == pytest.approx(curves[0], rel=0.03)
    assert curves[0] != curves[1]


def test_a_short_run_with_shared_prefixes_converges_like_the_plain_text_pass(tiny, store):
    curves = []
    for shared in (True, False):
        trainable = build(tiny, store, "tuning=full", "lr=1e-3")
        trainable.learner.text = trainable.model.text(trainable.seen, shared=shared)
        curves.append([trainable.train_epoch(epoch)["train/loss"] for epoch in range(3)])
    assert curves[0] == pytest.approx(curves[1], rel=1e-3)


def test_no_state_leaks_between_runs_in_one_process(tiny, tmp_path):
    first = protosweep.run(tiny, "tuning=full", home=tmp_path / "a")
    protosweep.run(tiny, "tuning=full", "lr=0.05", "k=2", seed=7, home=tmp_path / "b")
    again = protosweep.run(tiny, "tuning=full", home=tmp_path / "b")
    assert (again.id, again.history, again.metrics) == (first.id, first.history, first.metrics)


@pytest.mark.parametrize(("tuning", "pauses"), [("heads", 3), ("full", 7), ("full", 5)])
def test_a_stopped_and_resumed_run_is_bit_identical(tiny, store, tmp_path, tuning, pauses):
    overrides = [f"tuning={tuning}", "epochs=3"]
    unbroken = protosweep.run(tiny, *overrides, test=True, home=tmp_path / "unbroken")
    support.stop_after_pauses(tiny, store, pauses, *overrides)
    state, _ = read_arrays(store.run_folder(unbroken.id).latest)
    assert {"bank.queue", "bank.prototypes", "random/cpu", "optimiser/0/exp_avg"} <= state.keys()
    assert sum(array.size for array in state.values()) < 200_000  # the frozen token table alone has 1.5 million
    resumed = protosweep.run(tiny, *overrides, test=True)
    assert (resumed.history, resumed.metrics) == (unbroken.history, unbroken.metrics)
    assert same(*(read_arrays(one.run_folder(unbroken.id).best)[0] for one in (store, Store(tmp_path / "unbroken"))))
    assert not (store.run_folder(unbroken.id).latest).exists()


def test_the_epoch_is_chosen_on_validation_and_the_test_comes_later_without_training(tiny, store, monkeypatch):
    record = protosweep.run(tiny, "epochs=6")
    curve = [row["val/closed/auc"] for row in record.history]
    assert (record.best_epoch, record.metrics["val/closed/auc"]) == (curve.index(max(curve)), max(curve))
    assert store.record(record.id).test_metrics is None
    monkeypatch.delattr("protosweep.trainables.compositional.trainer.TrainedMethod.train_epoch")
    assert "test/open/auc" in protosweep.run(tiny, "epochs=6", test=True).metrics
    assert not [name for name in protosweep.run(tiny, "epochs=6").metrics if name.startswith("test")]


def test_a_run_id_follows_content_and_active_settings(tiny, store, shapes, tmp_path):
    def run_id(*overrides):
        plan = Plan(load_spec(tiny, overrides), store)
        return plan.job(plan.main, 0, False).id

    moved = shutil.copytree(shapes, tmp_path / "moved")
    assert (
        run_id()
        == run_id(f"data={moved}")
        == run_id("temperature=1.5", "gap_references=50", "resources.cpu=2", "lr=0.003")
    )
    assert run_id("method=cluspro") == run_id("method=cluspro", "gamma=2", "n=64")
    support.picture(next((moved / "images").iterdir()))
    assert len({run_id(), run_id(f"data={moved}"), run_id("gamma=0.2"), run_id("n=9")}) == 4


@pytest.mark.parametrize(("method", "learned"), [("coop", {"contexts"}), ("csp", {"attr_tokens", "obj_tokens"})])
def test_prompt_baselines_learn_their_own_part(tiny, store, method, learned):
    start, end = build(tiny, store, f"method={method}").model.state_dict(), trained(tiny, store, f"method={method}")
    assert {name for name in start if not torch.equal(start[name], end[name])} == learned


def test_k_is_clamped_to_the_distinct_descriptions_and_recorded(tiny):
    metrics = protosweep.run(tiny, "n=2", "k=5").metrics
    assert (metrics["val/prototypes/k_budget"], metrics["val/prototypes/k_clamped"]) == (2, 1)


@pytest.mark.parametrize(
    "overrides",
    [
        ["k=visual"],
        ["k=silhouette"],
        ["k=adaptive", "gap_box=pca"],
        ["anchor_shift=true"],
        ["queue=0", "batch_size=47"],
    ],
)
def test_options_change_the_run_and_stay_finite(tiny, overrides):
    record = protosweep.run(tiny, *overrides)
    assert not record.not_finite
    assert record.history != protosweep.run(tiny).history


def test_a_primitive_without_training_images_gives_no_nan(tiny, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    support.picture(data / "new.png")
    (data / "labels.csv").write_text((data / "labels.csv").read_text() + "new.png,furry,star,test\n")
    assert not protosweep.run(tiny, f"data={data}", "k=visual", test=True).not_finite


def test_new_words_start_from_their_word_pieces_and_known_ones_keep_what_they_learned(tiny, store):
    trainable = build(tiny, store, "tuning=full")
    trainable.train_epoch(0)
    old = trainable.model
    new = trainable.new_model(trainable.settings, trainable.workspace, ["furry", "plain"], ["star"])
    fresh = new.attr_tokens[0].clone()
    new.adopt(old.state_dict(), old.attrs, old.objs)
    assert torch.equal(new.attr_tokens, torch.stack([fresh, old.attr_tokens[old.attrs.index("plain")]]))
    assert torch.equal(new.contexts, old.contexts)


def test_a_diverging_run_fails_with_its_cause(tiny, store):
    trainable = build(tiny, store)
    batch = next(trainable.batches.epoch(0))
    trainable.learner.step(Batch(batch.inputs * torch.nan, batch.attr, batch.obj, batch.seen_pair))
    with pytest.raises(FloatingPointError, match="nan in epoch 1"):
        trainable.train_epoch(0)


@pytest.mark.slow
def test_training_needs_no_ray_optuna_mlflow_or_typer(tiny, light_open_clip):
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["ray", "optuna", "mlflow", "vllm", "typer"]))
import protosweep
print(protosweep.run({tiny!r}, "tuning=full").state)"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "done\n"
