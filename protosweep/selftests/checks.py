"""The checks. Each takes the samples, returns what it found, and raises `MismatchError` if that is wrong.

On a machine with no GPU the device is the CPU, and a check then shows only that its path runs.
"""

import itertools
import os
import statistics
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from protosweep import api
from protosweep.data.pictures import images_under
from protosweep.errors import Interrupted
from protosweep.language.engines import EngineChoice, has_vllm
from protosweep.language.requests import VLLM_PYTHON, Request
from protosweep.runs import runner
from protosweep.runs.python.python_method import PythonMethod
from protosweep.runs.saved_model import load_model
from protosweep.selftests.samples import Samples
from protosweep.selftests.tiny_models import BUILDERS, LLM_WORDS
from protosweep.spec import load_spec
from protosweep.store import Store
from protosweep.sweeps.plan import Plan
from protosweep.system.devices import cap_gpu_memory, gpu_problem, missing_for_compile
from protosweep.system.environment import usable_cores
from protosweep.trainables.core import Workspace
from protosweep.trainables.core.registry import built_in_names

# The largest difference from the CPU's fp32, as a share of the values' size. bf16 has 8 bits.
TOLERANCE = {"fp32": 0.002, "auto": 0.05}
ON_THE_CPU = "resources.gpu=0"


class MismatchError(Exception):
    """A device path ran, and gave another result than it should."""


class NotPossibleError(Exception):
    """This machine lacks what a check needs."""


def _within(tolerance: float, difference: float, what: str) -> float:
    if not difference <= tolerance:  # so that NaN fails
        raise MismatchError(f"{what} differs by {difference:.2%}, and {tolerance:.2%} is allowed")
    return difference


def _new_store(samples: Samples) -> Store:
    return Store(tempfile.mkdtemp(dir=samples.folder, prefix="home-"))


def _build(samples: Samples, spec: dict[str, Any], *overrides: str) -> Any:
    plan = Plan(load_spec(spec, overrides), _new_store(samples))
    assert isinstance(plan.main.method, PythonMethod)
    return plan.main.method.build(plan.main.settings, 0, plan.workspace)


def method_specs(samples: Samples) -> dict[str, dict[str, Any]]:
    specs = {name: samples.compositional(name) for name in built_in_names("compositional")}
    specs["lgpro with heads"] = samples.compositional("lgpro", tuning="heads", k="adaptive", feasibility=True)
    specs["plid with its last block"] = samples.compositional("plid", last_block=True)
    return specs | {f"{name} on classes": samples.classification(name) for name in built_in_names("classes")}


def method_difference(samples: Samples, spec: dict[str, Any], precision: str) -> float:
    """Encode, train and test on the device. Then compare the model's scores there with its scores on the CPU.

    The median is compared, because a method that picks views can pick another after any rounding.
    """
    store = _new_store(samples)
    record = api.run(spec, f"precision={precision}", test=True, home=store.home)
    if record.not_finite:
        raise MismatchError(f"{record.not_finite[0]} of {spec['method']} is not finite")
    saved = load_model(store.run_folder(record.id))
    images = images_under([Path(spec["params"]["data"])])[::2][:7]

    def scores(workspace: Workspace) -> list[float]:
        guesses = saved.predict(images, workspace, top=1000)
        return [guess["score"] for own in guesses for guess in sorted(own, key=lambda guess: guess["label"])]

    found, expected = scores(Workspace(store)), scores(Workspace(_new_store(samples), gpu=False))
    differences = [abs(one - other) for one, other in zip(found, expected, strict=True)]
    return statistics.median(differences) / max(map(abs, expected))


def methods(samples: Samples) -> str:
    largest = dict.fromkeys(TOLERANCE, 0.0)
    specs = method_specs(samples)
    for (name, spec), precision in itertools.product(specs.items(), TOLERANCE):
        difference = method_difference(samples, spec, precision)
        _within(TOLERANCE[precision], difference, f"the scores of {name} in {precision}")
        largest[precision] = max(largest[precision], difference)
    return f"{len(specs)} methods; scores differ by {largest['fp32']:.3%} in fp32 and {largest['auto']:.2%} in auto"


def _losses(samples: Samples, spec: dict[str, Any], *overrides: str) -> list[float]:
    """Two epochs without dropout, which draws other numbers on each device."""
    trainable = _build(samples, spec, *overrides)
    trainable.model.eval()
    batches = [batch for epoch in range(2) for batch in trainable.batches.epoch(epoch)]
    return [float(trainable.learner.step(batch)["base"]) for batch in batches]


def _largest_difference(found: list[float], expected: list[float]) -> float:
    return float((torch.tensor(found) / torch.tensor(expected) - 1).abs().max())


def training(samples: Samples) -> str:
    """Soft prompts, adapters, transport and Adam, with each kind of backbone."""
    largest = dict.fromkeys(TOLERANCE, 0.0)
    for backbone in BUILDERS:
        # With no weight on the prototypes' losses, an assignment that rounding tips cannot move the curve.
        spec = samples.compositional("lgpro", backbone, alpha=0, beta=0)
        expected = _losses(samples, spec, ON_THE_CPU)
        for precision, tolerance in TOLERANCE.items():
            difference = _largest_difference(_losses(samples, spec, f"precision={precision}"), expected)
            _within(tolerance, difference, f"the loss with {backbone} in {precision}")
            largest[precision] = max(largest[precision], difference)
    return f"losses differ by {largest['fp32']:.3%} in fp32 and {largest['auto']:.2%} in auto"


def compiled(samples: Samples) -> str:
    from torch._dynamo.utils import counters

    if missing := missing_for_compile("cpu" if gpu_problem() else "cuda"):
        raise NotPossibleError(f"compiling needs {' and '.join(missing)}")
    spec, before = samples.compositional("lgpro", alpha=0, beta=0), counters["stats"]["unique_graphs"]
    difference = _largest_difference(_losses(samples, spec, "compile=true"), _losses(samples, spec, ON_THE_CPU))
    _within(TOLERANCE["auto"], difference, "the compiled loss")
    if (graphs := counters["stats"]["unique_graphs"] - before) != 1:
        raise MismatchError(f"training compiled {graphs} graphs, and one should serve")
    return f"one graph; losses differ by {difference:.3%}"


def resume(samples: Samples) -> str:
    spec = samples.compositional("lgpro", epochs=2, deterministic=True)
    store, pauses = _new_store(samples), itertools.count(1)
    unbroken = api.run(spec, home=_new_store(samples).home)
    plan = Plan(load_spec(spec), store)
    runner.warm(plan.main.inputs, 0, False)
    plan.workspace.stop_requested = lambda: next(pauses) >= 7  # inside the second epoch
    try:
        runner.run(plan.job(plan.main, 0, False), plan.workspace)
    except Interrupted:
        resumed = api.run(spec, home=store.home)
    else:
        raise MismatchError("the run did not stop when it was asked to")
    if (resumed.history, resumed.metrics) != (unbroken.history, unbroken.metrics):
        raise MismatchError("a resumed run with 'deterministic: true' differs from an unbroken one")
    return "a resumed run is identical to an unbroken one"


def memory_cap(_samples: Samples) -> str:
    cap_gpu_memory(0.1)
    if gpu_problem():
        raise NotPossibleError("it needs a GPU")
    total = torch.cuda.get_device_properties(0).total_memory
    torch.empty(total // 20, dtype=torch.uint8, device="cuda")
    try:
        torch.empty(total // 5, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        return "a tenth of the card holds a twentieth, and refuses a fifth"
    raise MismatchError("a trial with a tenth of the card could take a fifth")


def _llm(samples: Samples, engine: str, gpu: float) -> str:
    """Prompts of different lengths, in one batch. The model's answer to each is known."""
    starts = range(len(LLM_WORDS) - 1)
    requests = [Request("count " * (1 + start), LLM_WORDS[start], 0.02, start, 20, True) for start in starts]
    with closing(EngineChoice(engine, samples.model("llm"), gpu=gpu).start(_new_store(samples))) as started:
        replies = started.generate(requests)
    for start, reply in zip(starts, replies, strict=True):
        if reply.text.split() != LLM_WORDS[start + 1 :]:
            raise MismatchError(f"{engine} wrote '{reply.text}', and not '{' '.join(LLM_WORDS[start + 1 :])}'")
    return f"{len(replies)} replies are as expected"


def transformers(samples: Samples) -> str:
    return _llm(samples, "transformers", 0 if gpu_problem() else 1)


def vllm(samples: Samples) -> str:
    if not has_vllm():
        raise NotPossibleError("vLLM is not installed")
    if gpu_problem() and VLLM_PYTHON not in os.environ:
        raise NotPossibleError("it needs a GPU")
    return _llm(samples, "vllm", 0.5)


def sweep(samples: Samples) -> str:
    """Describe, encode, search and confirm on a private Ray, with two trials to a card."""
    gpu = 0 if gpu_problem() else 0.5
    llm: dict[str, Any] = {"llm": f"transformers:{samples.model('llm')}", "style": "sample", "temperature": 2}
    spec = samples.compositional("lgpro", tuning="heads", n=3, text_source="llm", **llm) | {
        "space": {"gamma": [0.1, 1]},
        "search": {"seeds": [0]},
        "confirm": {"seeds": [1, 2]},
        "resources": {"gpu": gpu} if gpu else {"gpu": 0, "cpu": usable_cores()},
        "describe": {"gpu": gpu},
    }
    store = _new_store(samples)
    result = api.sweep(spec, home=store.home)
    if result.failed:
        raise MismatchError(f"a run failed: {result.failed[0]['error']}")
    records = filter(None, (store.record(run["id"]) for run in result.runs))
    devices = {record.environment["device"] for record in records}
    if gpu and "cpu" in devices:
        raise MismatchError("a trial that held a GPU trained on the CPU")
    return f"{len(result.runs)} runs on {', '.join(sorted(devices))}"


CHECKS: dict[str, Callable[[Samples], str]] = {
    check.__name__: check for check in (methods, training, compiled, resume, memory_cap, transformers, vllm, sweep)
}
