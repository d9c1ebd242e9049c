"""A whole `full` step: the default path, the deterministic one, and a plain one.

Plain is eager, with the library's padded text pass in chunks and one transport solve a primitive.
All are bf16 on a GPU.
"""

import functools
import os

import torch

from protosweep.selftests.benchmarks.common import (
    GPU,
    SHAPES,
    arguments,
    default_backbone,
    random_learner,
    seconds,
    use_plain_transport,
)
from protosweep.trainables.compositional.lgpro.models import FullModel


def measure(shape: str, path: str, backbone: str, repeats: int) -> list[torch.Tensor]:
    """Prints the time of a step, and returns the weights that the steps led to."""
    torch.use_deterministic_algorithms(path == "deterministic")
    learner, batch, seen = random_learner(shape, backbone, compile=GPU and path != "plain")
    assert isinstance(learner.model, FullModel) and learner.bank is not None
    if path == "plain":
        learner.text = learner.model.text(seen, shared=False)
        use_plain_transport(learner.bank)
    step = functools.partial(learner.step, batch)
    seconds(step, 3 if GPU else 1)
    if GPU:
        torch.cuda.reset_peak_memory_stats()
    # On a large vocabulary the plain step takes seconds, and its time varies little.
    took = seconds(step, min(repeats, 3) if path == "plain" else repeats)
    memory = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if GPU else ""
    print(f"{shape}, {path}: {1000 * took:.0f} ms{memory}", flush=True)
    return [parameter.detach().cpu() for parameter in learner.parameters]


def main() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    options = arguments(__doc__, backbone=default_backbone(), repeats=20 if GPU else 1, shapes=",".join(SHAPES))
    shapes = options.shapes.split(",")
    # The default path comes first, so that its figures are there even if time runs out.
    for path in ("default", "plain"):
        for shape in shapes:
            measure(shape, path, options.backbone, options.repeats)
    for shape in shapes:
        first, second = (measure(shape, "deterministic", options.backbone, options.repeats) for _ in range(2))
        same = all(map(torch.equal, first, second))
        print(f"{shape}: two deterministic runs are {'identical' if same else 'DIFFERENT'}")


if __name__ == "__main__":
    main()
