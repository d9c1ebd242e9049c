"""CGBC's scoring at ImageNet's size on random features, against a loop over classes."""

import resource

import torch
from torch.nn.functional import normalize

from protosweep.numerics.aggregators import class_scores
from protosweep.selftests import plain
from protosweep.selftests.benchmarks.common import GPU, arguments, seconds


def main() -> None:
    options = arguments(__doc__, images=50_000, classes=1000, looped=1000 if GPU else 100)
    device = "cuda" if GPU else "cpu"
    images = normalize(torch.randn(options.images, 512, device=device), dim=-1)
    prompts = normalize(torch.randn(options.classes, 50, 512, device=device), dim=-1)
    took = seconds(lambda: class_scores(images, prompts, 100, "upper"), 1, GPU)
    peak = torch.cuda.max_memory_allocated() if GPU else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"streamed: {took:.1f} s, peak {peak / 1e9:.1f} GB; all scores at once would take "
        f"{len(images) * prompts[..., 0].numel() * 4 / 1e9:.0f} GB"
    )
    looped = seconds(lambda: plain.upper_class_scores(images, prompts[: options.looped], 100), 1, GPU)
    print(f"a class at a time: {looped * options.classes / options.looped:.1f} s, scaled from {options.looped} classes")


if __name__ == "__main__":
    main()
