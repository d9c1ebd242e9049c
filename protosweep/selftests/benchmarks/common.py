"""What the benchmarks share: timing, and random models and data of the papers' shapes."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.numerics.bank import PrototypeBank, Transport
from protosweep.selftests import plain, tiny_models
from protosweep.store import Store
from protosweep.trainables.compositional.learner import Batch
from protosweep.trainables.compositional.lgpro.learner import PrototypeLearner
from protosweep.trainables.compositional.lgpro.method import LGPro
from protosweep.trainables.compositional.lgpro.models import FullModel
from protosweep.trainables.compositional.lgpro.settings import LGProSettings
from protosweep.trainables.core import Workspace

SHAPES = {"ut-zappos": (16, 12, 83), "mit-states": (115, 245, 1262), "cgqa": (413, 674, 5592)}
GPU = torch.cuda.is_available()
SCRATCH = tempfile.TemporaryDirectory(prefix="protosweep-benchmark-")


def arguments(description: str | None, **defaults: Any) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name, default in defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    print(f"device: {torch.cuda.get_device_name() if GPU else 'CPU'}, {torch.get_num_threads()} threads")
    return parser.parse_args()


def default_backbone() -> str:
    """Random weights: the papers' ViT-L/14 on a GPU, and on a CPU a tiny model that only shows the code runs."""
    if GPU:
        return "open_clip:ViT-L-14-quickgelu/random"
    return tiny_models.open_clip_model(Path(tempfile.mkdtemp(dir=SCRATCH.name), "tiny"))


def seconds(work: Callable[[], object], repeats: int = 1, warm_up: int = 0) -> float:
    """The median of `repeats` calls, each waited for."""
    times = []
    for _ in range(warm_up + repeats):
        started = time.perf_counter()
        work()
        if GPU:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[warm_up:])


def workspace() -> Workspace:
    return Workspace(Store(SCRATCH.name), threads=torch.get_num_threads())


def random_learner(shape: str, backbone: str, **params: Any) -> tuple[PrototypeLearner, Batch, np.ndarray]:
    """A learner in mid-training, with full queues, and one batch on its device."""
    attrs, objs, pairs = SHAPES[shape]
    torch.manual_seed(0)
    settings, place = LGProSettings(data="", backbone=backbone, **params), workspace()
    model = LGPro.new_model(settings, place, [f"a{n}" for n in range(attrs)], [f"o{n}" for n in range(objs)])
    seen = np.sort(np.random.default_rng(0).choice(attrs * objs, pairs, replace=False))
    dim = model.get_parameter("heads.up").shape[-1]
    anchors = normalize(torch.randn(attrs + objs, 10, dim), dim=-1)
    bank = PrototypeBank(anchors, torch.randint(2, 11, (attrs + objs,)), anchors, settings.queue)
    bank.queue[:-1], bank.pushed[:] = normalize(torch.randn_like(bank.queue[:-1]), dim=-1), settings.queue
    chosen = torch.randint(pairs, (settings.batch_size,))
    labels = torch.from_numpy(seen)[chosen]
    if isinstance(model, FullModel):
        side = model.get_backbone().framing.side
        inputs = torch.randint(256, (len(chosen), 3, side, side), dtype=torch.uint8)
    else:
        inputs = normalize(torch.randn(len(chosen), dim), dim=-1)
    parts = inputs, labels // objs, labels % objs, chosen
    return (
        PrototypeLearner(settings, model, bank.to(place.device), seen),
        Batch(*(part.to(place.device) for part in parts)),
        seen,
    )


def use_plain_transport(bank: PrototypeBank) -> None:
    """One solve a primitive, in place of the batched one."""

    def assign(features: Tensor, labels: Tensor, _logits: Tensor, transport: Transport) -> Tensor:
        return plain.assign(bank, features, labels, transport)

    bank.assign = assign  # type: ignore[method-assign, assignment]
