"""Transport, the bank and the prototype losses: batched against one solve a primitive, and as a share of the step."""

import torch
from torch.nn.functional import normalize

from protosweep.selftests.benchmarks.common import (
    GPU,
    SHAPES,
    arguments,
    default_backbone,
    random_learner,
    seconds,
    use_plain_transport,
)


def measure(shape: str, backbone: str, repeats: int) -> None:
    learner, batch, _ = random_learner(shape, backbone)
    assert learner.bank is not None
    bank, labels = learner.bank, torch.cat([batch.attr, batch.obj + SHAPES[shape][0]])
    features = normalize(torch.randn(len(labels), bank.queue.shape[1], device=labels.device), dim=-1).requires_grad_()

    def prototype_work() -> None:
        assigned, terms = learner.prototype_losses(bank, features, labels)
        torch.stack(list(terms.values())).sum().backward()
        bank.update(features.detach(), assigned, 0.99, 0.1)

    alone = seconds(prototype_work, repeats, 2)
    if GPU:
        torch.cuda.set_sync_debug_mode("error")  # raises if anything waits for the device
        prototype_work()
        torch.cuda.set_sync_debug_mode("default")
    whole = seconds(lambda: learner.step(batch), repeats, 3)
    learner.bank = None
    without = seconds(lambda: learner.step(batch), repeats, 1)
    use_plain_transport(bank)
    looped = seconds(prototype_work, repeats, 1)
    print(
        f"{shape}: {1000 * alone:.1f} ms alone, {1000 * looped:.1f} ms with the loop; adds "
        f"{1 - without / whole:.1%} of the step"
    )


def main() -> None:
    options = arguments(__doc__, backbone=default_backbone(), repeats=20 if GPU else 3, shapes=",".join(SHAPES))
    for shape in options.shapes.split(","):
        measure(shape, options.backbone, options.repeats)


if __name__ == "__main__":
    main()
