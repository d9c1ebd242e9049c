"""The gap statistic for 360 primitives, against a scikit-learn loop on the same cores.

The loop is timed on a few primitives and scaled. With --spec, it instead measures how well K* agrees
between seeds on that spec's descriptions, as B grows.
"""

import itertools

import numpy as np
import torch
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
from torch.nn.functional import normalize

from protosweep.numerics import gap
from protosweep.numerics.kmeans import squared_distances
from protosweep.selftests.benchmarks.common import arguments, seconds
from protosweep.spec import load_spec
from protosweep.store import Store
from protosweep.sweeps.plan import Plan
from protosweep.trainables.compositional.lgpro.anchors import embed_descriptions
from protosweep.trainables.compositional.lgpro.report import agreement
from protosweep.trainables.vision.inputs import encoder_in

options = arguments(__doc__, looped=4, spec="", references="10,30,100,300,1000", box="axis", seeds=3)


def budgets(points, references, seed):
    found = gap.gap_statistic(points, 2, 10, references, 10, options.box == "pca", torch.Generator().manual_seed(seed))
    return np.array([choice.k for choice in found])


def speed():
    torch.manual_seed(0)
    points = normalize(
        torch.randn(360, 1, 768) + 0.4 * torch.randn(360, 32, 6) @ torch.randn(360, 6, 768) + torch.randn(360, 32, 768),
        dim=-1,
    )
    ours, theirs = seconds(lambda: budgets(points, 10, 0)), []

    def loop():
        theirs.clear()
        for own in points[: options.looped].numpy():
            sets = [own, *np.random.default_rng(0).uniform(own.min(0), own.max(0), (10, *own.shape)).astype(np.float32)]
            theirs.extend(
                (one, [KMeans(k, n_init=10, random_state=0).fit(one).inertia_ for k in range(2, 12)]) for one in sets
            )

    # scikit-learn's threads do not help on 32 points, so it is credited with a perfect process a core.
    with threadpool_limits(1):
        each = seconds(loop) / options.looped
    looped = 360 * each / torch.get_num_threads()
    sets, expected = (np.array(part) for part in zip(*theirs, strict=True))
    ratio = (
        gap.inertias(squared_distances(torch.from_numpy(sets)), range(2, 12), 10, torch.Generator()).numpy() / expected
    )
    print(f"batched {ours:.1f} s; loop {each:.2f} s a primitive, so {looped:.0f} s: {looped / ours:.0f} times")
    print(f"inertia, ours over theirs: mean {ratio.mean():.4f}, from {ratio.min():.3f} to {ratio.max():.3f}")


def stability():
    plan = Plan(load_spec(options.spec), Store())
    settings = plan.main.settings
    points = torch.stack(embed_descriptions(plan.main.inputs.texts(0), encoder_in(plan.workspace, settings.backbone)))
    for references in map(int, options.references.split(",")):
        found = [budgets(points, references, seed) for seed in range(options.seeds)]
        tau, _, equal, near = agreement(list(itertools.combinations(found, 2)))
        print(
            f"B = {references}: Kendall τ {tau}, equal {equal}, within one {near}, mean K* {np.mean(found):.1f}",
            flush=True,
        )


stability() if options.spec else speed()
