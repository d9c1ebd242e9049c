"""The branches that only a GPU takes, under pretend CUDA."""

import warnings

import pytest
import torch
from torch._dynamo.utils import counters

import protosweep
from protosweep.runs import runner
from protosweep.selftests import checks
from protosweep.selftests.benchmarks.common import random_learner
from protosweep.spec import load_spec
from protosweep.store.sweep_record import SweepRecord
from protosweep.sweeps.plan import Plan
from protosweep.system import devices
from protosweep.trainables.core.workspace import Workspace
from tests import support
from tests.support import build
from tests.support.pretend_cuda import pretend_cuda

OLD_DRIVER = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020)."


pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:CUDA initialization", "ignore:This DataLoader will create"),
]


@pytest.fixture
def old_driver(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(warnings.warn(OLD_DRIVER, stacklevel=1)))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda card: card + torch.ones(2),
        lambda card: card[:1].numpy(),
        lambda card: torch.ones(2)[card.long()],
        lambda card: card.__setitem__([0, 1], torch.ones(2)),
        lambda card: torch.rand(2, device=card.device, generator=torch.Generator()),
    ],
)
def test_pretend_cuda_refuses_what_cuda_refuses(mistake):
    with pretend_cuda():
        card = torch.ones(2).to("cuda")
        assert (card * torch.tensor(2))[torch.tensor([1])].cpu().numpy() == 2
        with pytest.raises((RuntimeError, TypeError), match=r"device"):
            mistake(card)


@pytest.mark.parametrize("check", ["training", "resume", "transformers"])
def test_the_other_device_checks(samples, check):
    with pretend_cuda() as card:
        assert checks.CHECKS[check](samples)
    assert "bfloat16" in card.products


def test_a_check_fails_when_the_device_gives_other_numbers(samples, monkeypatch):
    from protosweep.backbones.base import Backbone

    encode = Backbone.encode_pixels
    monkeypatch.setattr(
        Backbone, "encode_pixels", lambda self, pixels: encode(self, pixels.flip(1) if self.mean.is_cuda else pixels)
    )
    for check in (checks.methods, checks.training):
        with pretend_cuda(), pytest.raises(checks.MismatchError, match="differs by"):
            check(samples)


@pytest.mark.parametrize("name", ["clip", "coop", "csp", "lgpro with heads", "clip on classes", "tpt on classes"])
def test_bf16_reaches_a_method_on_a_cpu_too_and_leaves_the_fp32_caches_alone(samples, name, tmp_path):
    spec = checks.method_specs(samples)[name]
    half, whole = protosweep.run(spec, "precision=bf16"), protosweep.run(spec)
    assert half.id != whole.id
    image = next(samples.classes().rglob("*.png"))
    assert protosweep.predict(half.id, [image]) != protosweep.predict(whole.id, [image])
    alone = protosweep.run(spec, home=tmp_path / "alone")
    assert (alone.history, alone.metrics) == (whole.history, whole.metrics)


def test_a_run_of_format_1_that_ignored_precision_keeps_its_id(tiny, store):
    record = store.record(protosweep.run(tiny).id)
    assert protosweep.run(tiny, "precision=fp32", home="other").id != record.id
    del record.params["precision"]
    store.save(record)
    support.write(store.home / "format.json", '{"format": 1}')
    assert protosweep.run(tiny, "precision=fp32").id == record.id
    assert protosweep.run(tiny, "precision=bf16").id != record.id


def test_a_stored_sweep_whose_identity_lacks_its_precision_goes_on(tiny, store, in_process):
    spec = tiny | {"params": tiny["params"] | {"precision": "fp32"}, "compare": {"arms": {"one": {}}, "seeds": [0]}}
    protosweep.sweep(spec)
    identity = SweepRecord(store, "tiny").manifest.identity
    del identity["[one] params.precision"]
    support.as_if_of_format_1(store.home, "tiny", identity=identity)
    assert protosweep.sweep(spec).trained == 0


def test_work_that_holds_a_gpu_which_torch_cannot_use_fails_and_says_why(tiny, store, old_driver, monkeypatch):
    support.write("late.py", "def train(params, seed):\n    import torch\n    return {'val/score': 1}")
    for spec in (tiny, {"name": "late", "method": "late:train"}):
        plan = Plan(load_spec(spec, ["resources.gpu=0"]), store)
        job = plan.job(plan.main, 0, False)
        record = runner.run(job, Workspace(store, holds_gpu=True))
        cause = OLD_DRIVER if spec is tiny else ""  # a function's own process has this machine's real driver
        assert record.state == "failed" and f"holds a GPU that torch cannot use: {cause}" in record.error
        with monkeypatch.context() as node:
            node.setenv(devices.LOGICAL_GPUS, "1")
            assert runner.run(job, Workspace(store, holds_gpu=True)).state == "done"


def test_a_single_run_says_that_it_cannot_have_the_gpu_of_its_spec(tiny, old_driver, capsys):
    assert protosweep.run(tiny, "resources.gpu=1").environment["device"] == "cpu"
    assert f"this run uses the CPU: {OLD_DRIVER}" in capsys.readouterr().err


def test_without_a_compiler_training_is_eager_and_says_so_once(tiny, monkeypatch, capsys):
    monkeypatch.setenv("CC", "/no/such/compiler")
    devices.can_compile.cache_clear()
    graphs = counters["stats"]["unique_graphs"]
    with pretend_cuda():
        assert [protosweep.run(tiny, "tuning=full", seed=seed).state for seed in (0, 1)] == ["done", "done"]
    devices.can_compile.cache_clear()
    assert capsys.readouterr().err.count("compiling needs a C compiler") == 1
    assert counters["stats"]["unique_graphs"] == graphs


@pytest.fixture
def count_graphs(monkeypatch):
    """Traces as the product does, and skips only the generation of kernels, which takes a quarter of a minute."""
    from protosweep.backbones import adapters

    graphs, compile_ = [], torch.compile

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function, **options: compile_(function, backend=backend, **options))
    adapters._compiled_block.cache_clear()
    torch._dynamo.reset()
    yield graphs
    adapters._compiled_block.cache_clear()
    torch._dynamo.reset()


@pytest.mark.parametrize("name", ["open_clip", "open_clip_timm", "hf_clip", "hf_siglip"])
def test_one_graph_serves_every_block_every_batch_and_the_benchmark(tiny, backbones, count_graphs, name):
    overrides = ["tuning=full", "compile=true", f"backbone={backbones[name]}", "batch_size=20"]  # of 48 images
    protosweep.run(tiny, *overrides, test=True)
    protosweep.run(tiny, *overrides, "gamma=1", "augment=false", "epochs=1")
    learner, batch, _ = random_learner("ut-zappos", backbones[name], compile=True, batch_size=20)
    learner.step(batch)
    assert len(count_graphs) == 1


def test_a_padded_last_batch_gives_the_eager_loss_and_gradients(tiny, store, count_graphs):
    found = []
    for compiled in ("true", "false"):
        trainable = build(tiny, store, "tuning=full", f"compile={compiled}", "batch_size=20")
        trainable.model.eval()
        losses = [trainable.learner.step(batch)["base"] for batch in trainable.batches.epoch(0)]
        found.append((losses, [parameter.grad for parameter in trainable.learner.parameters]))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)
    assert len(count_graphs) == 1


def test_a_worker_compiles_more_adapter_widths_than_torchs_limit(tiny, store, count_graphs):
    for width in range(2, 12):
        trainable = build(tiny, store, "tuning=full", "compile=true", f"adapter_width={width}")
        trainable.learner.step(next(trainable.batches.epoch(0)))
    assert len(count_graphs) == 10
