"""Total throughput of `heads` training in 1, 2, 4 and 8 processes on one device. One process is the baseline."""

import multiprocessing
import time
from multiprocessing.synchronize import Barrier

import torch

from protosweep.selftests.benchmarks.common import GPU, arguments, default_backbone, random_learner


def train(backbone: str, duration: float, start: Barrier, counts: "multiprocessing.Queue[int]") -> None:
    torch.set_num_threads(1)
    learner, batch, _ = random_learner("mit-states" if GPU else "ut-zappos", backbone, tuning="heads")
    for _ in range(5):
        learner.step(batch)
    start.wait(timeout=600)  # so that one process which fails does not hold the others for ever
    steps, until = 0, time.monotonic() + duration
    while time.monotonic() < until:
        learner.step(batch)
        steps += 1
    counts.put(steps)


def main() -> None:
    options = arguments(__doc__, backbone=default_backbone(), seconds=10.0, most=8)
    context = multiprocessing.get_context("spawn")
    for count in (n for n in (1, 2, 4, 8) if n <= options.most):
        start, counts = context.Barrier(count), context.Queue()
        workers = [
            context.Process(target=train, args=(options.backbone, options.seconds, start, counts)) for _ in range(count)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        print(
            f"{count} to a device: {sum(counts.get(timeout=5) for _ in workers) / options.seconds:.0f} steps/s in all"
        )


if __name__ == "__main__":
    main()
