"""A whole `heads` run on cached features, with prototypes and without, and where the difference goes."""

import statistics
import tempfile
from pathlib import Path

import torch

import protosweep
from protosweep.selftests.benchmarks.common import arguments
from protosweep.spec import load_spec
from protosweep.store import Store
from protosweep.sweeps.plan import Plan

options = arguments(__doc__, spec="spec.yaml", seeds=3)
with tempfile.TemporaryDirectory() as scratch:
    Path(scratch, "cache").symlink_to(Store().home / "cache")  # the same features, and no finished run to reuse
    times = {}
    for name in ("prototypes=false", "prototypes=true"):
        runs = [protosweep.run(options.spec, name, seed=seed, home=scratch) for seed in range(options.seeds + 1)]
        times[name] = statistics.median(run.seconds for run in runs[1:])
        plan = Plan(load_spec(options.spec, [name]), Store(scratch))
        trainable = plan.main.method.build(plan.main.settings, 0, plan.workspace)
        trainable.train_epoch(0)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            trainable.train_epoch(1)
        events = [event for event in profile.key_averages() if event.key.startswith("aten::")]
        products = sum(event.self_cpu_time_total for event in events if "mm" in event.key) / 1000
        rest = sum(event.self_cpu_time_total for event in events) / 1000 - products
        print(
            f"{name}: {times[name]:.1f} s a run; an epoch has {products:.0f} ms of matrix products, "
            f"{rest:.0f} ms of other kernels"
        )
print(f"ratio: {times['prototypes=true'] / times['prototypes=false']:.2f}")
