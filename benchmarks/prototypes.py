"""Transport, the bank and the prototype losses: batched against one solve a primitive, and as a share of the step."""

import torch
from torch.nn.functional import normalize

from benchmarks.common import GPU, SHAPES, arguments, default_backbone, random_learner, seconds
from tests import plain

options = arguments(__doc__, backbone=default_backbone(), repeats=20 if GPU else 3)


def measure(shape):
    learner, batch, _ = random_learner(shape, options.backbone)
    bank, labels = learner.bank, torch.cat([batch.attr, batch.obj + SHAPES[shape][0]])
    features = normalize(torch.randn(len(labels), bank.queue.shape[1], device=labels.device), dim=-1).requires_grad_()

    def prototype_work():
        assigned, terms = learner.prototype_losses(bank, features, labels)
        sum(terms.values()).backward()
        bank.update(features.detach(), assigned, 0.99, 0.1)

    alone = seconds(prototype_work, options.repeats, 2)
    if GPU:
        torch.cuda.set_sync_debug_mode("error")  # raises if anything waits for the device
        prototype_work()
        torch.cuda.set_sync_debug_mode("default")
    whole = seconds(lambda: learner.step(batch), options.repeats, 3)
    learner.bank = None
    without = seconds(lambda: learner.step(batch), options.repeats, 1)
    bank.assign = lambda z, own, _, transport: plain.assign(bank, z, own, transport)
    looped = seconds(prototype_work, options.repeats, 1)
    print(
        f"{shape}: {1000 * alone:.1f} ms alone, {1000 * looped:.1f} ms with the loop; adds "
        f"{1 - without / whole:.1%} of the step"
    )


for shape in SHAPES:
    measure(shape)
