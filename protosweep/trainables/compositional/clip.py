"""Zero-shot CLIP: the frozen backbone, with a prompt for each pair."""

from protosweep.trainables.compositional.method import CompositionalMethod


class ZeroShot(CompositionalMethod):
    """It learns nothing, so the plain model and the evaluation are all of it."""

    ignores_seed = True
