"""Before training, Ray Data shards the images and their views over every node. One worker then does the rest."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from protosweep.backbones.loading import load
from protosweep.platform.ray.cluster import Cluster
from protosweep.platform.ray.pool import over_actors
from protosweep.runs import runner
from protosweep.runs.loading import load_method
from protosweep.runs.sandbox.snapshot import required_snapshot
from protosweep.sweeps.plan import Plan, Stage
from protosweep.system.devices import hide_gpus
from protosweep.system.progress import progress
from protosweep.trainables.core import Inputs, Workspace

if TYPE_CHECKING:
    from protosweep.backbones.image_work import ImageWork

MAX_CORES = 8  # a shard on a CPU has eight batches, and each takes one core
Shard = tuple[int, int, list[str]]  # the numbers of a stage and of its image work, and the images' keys


@dataclass(frozen=True)
class Stages:
    """A plan's stages as plain values, for another node: each has a method, its version and snapshot, and a seed."""

    described: list[tuple[str, str, str, dict[str, Any], int, bool]]
    workspace: Workspace

    def inputs(self, number: int) -> tuple[Inputs, int, bool]:
        name, version, snapshot, params, seed, test = self.described[number]
        method = load_method(
            name, required_snapshot(self.workspace.store, snapshot) if snapshot else None, version=version
        )
        return method.inputs(method.settings(params), self.workspace), seed, test

    def image_work(self, number: int) -> "list[ImageWork]":
        inputs, seed, test = self.inputs(number)
        return inputs.image_work(seed, test)

    def missing_shards(self) -> list[Shard]:
        """Stages often want the same rows, and the first that does has them."""
        found: list[Shard] = []
        claimed: dict[Path, set[str]] = {}
        for stage in range(len(self.described)):
            for number, work in enumerate(self.image_work(stage)):
                taken = claimed.setdefault(work.cache.folder, set())
                wanted = [key for key in work.keys if key not in taken]
                found += [(stage, number, keys) for keys in work.cache.missing_shards(wanted, work.shard_size)]
                taken.update(wanted)
        return found


def _warm_or_list(stages: Stages, can_share: bool) -> list[Shard]:
    """Fill every cache here, unless there are shards to share out, which are then returned."""
    if can_share and len(shards := stages.missing_shards()) > 1:
        return shards
    for number in range(len(stages.described)):
        runner.warm(*stages.inputs(number))
    return []


class ShardWorker:
    def __init__(self, stages: Stages, threads: int) -> None:
        if not stages.workspace.holds_gpu:
            hide_gpus()
        import torch

        torch.set_num_threads(threads)
        self.image_work = functools.lru_cache(1)(stages.image_work)

    def __call__(self, shard: Shard) -> int:
        stage, number, keys = shard
        self.image_work(stage)[number].add_shard(keys)
        return len(keys)


def _for_an_actor(cluster: Cluster, on_gpu: bool) -> dict[str, float]:
    """A whole GPU, or else as many cores as leave none of the smallest node idle."""
    if on_gpu:
        cores = min((node.get("CPU", 0) / node["GPU"] for node in cluster.nodes() if node.get("GPU")), default=1)
        return {"CPU": min(int(cores) or cores, MAX_CORES), "GPU": 1}
    cores = min((node["CPU"] for node in cluster.nodes() if node.get("CPU")), default=1)
    return {"CPU": cores // math.ceil(cores / MAX_CORES), "GPU": 0}


def encode(plan: Plan, wanted: Sequence[Stage], cluster: Cluster, trial: dict[str, float]) -> None:
    """`trial` is what one trial takes. Images are encoded on the kind of device that trials have."""
    described = []
    for stage in wanted:
        method, params = stage.arm.method, stage.arm.settings.active()
        if not method.takes_any_key:
            snapshot = method.snapshot.id if method.snapshot else ""
            described.append((method.name, method.version, snapshot, params, stage.seed, stage.test))
    if not described:
        return
    on_gpu = trial["GPU"] > 0
    stages = Stages(described, Workspace(plan.store, on_gpu, holds_gpu=on_gpu))
    stages.workspace.stop_requested = plan.workspace.stop_requested
    resources = _for_an_actor(cluster, on_gpu)
    actors = cluster.slots(resources)

    def warm_or_list(can_share: bool) -> list[Shard]:
        # The driver never touches a card: its CUDA context would stay beside the trials.
        if on_gpu or not (cluster.private or len(cluster.nodes()) == 1):
            return cluster.call(_warm_or_list, trial, stages, can_share)
        here = plan.workspace.on_the_cpu()
        return _warm_or_list(Stages(described, here), can_share)

    if shards := warm_or_list(actors > 1):
        new_worker = functools.partial(ShardWorker, stages, max(int(resources["CPU"]), 1))
        title = f"Encoding images on {min(actors, len(shards))} workers"
        with progress(title, sum(len(keys) for _, _, keys in shards)) as advance:
            for images in over_actors(cluster, new_worker, shards, resources, actors, "encoding"):
                advance(images)
                plan.workspace.pause_point()
        warm_or_list(False)
    load.cache_clear()  # the driver's memory goes to the trials
