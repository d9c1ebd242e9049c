"""The files on which a plan's run ids depend."""

from pathlib import Path

from protosweep.store.snapshot import Snapshot
from protosweep.sweeps.plan import Plan
from protosweep.trainables.core.method import Method
from protosweep.trainables.user.imports import own_sources, source_root
from protosweep.trainables.user.script import Script


def _is_users_python(method: Method) -> bool:
    return ":" in method.name and not isinstance(method.code, Script)


def snapshot_of_inputs(plan: Plan) -> Snapshot | None:
    """Take it once the inputs are checked. None if a user's own settings or inputs may read anything at all."""
    folders, store = plan.spec.folders, plan.store
    paths = store.inputs_read | set(map(Path, plan.content_paths()))
    for method in {stage.arm.method.name: stage.arm.method for stage in plan.stages}.values():
        if not _is_users_python(method):
            continue
        if not method.takes_any_key or hasattr(method.code, "Inputs"):
            return None
        module = method.name.partition(":")[0]
        paths |= set(own_sources(module, source_root(module, folders)).values())
    # In the hub's cache, `refs` says which snapshot a model's name stands for.
    hub = {
        parent for path in paths if "snapshots" in path.parts for parent in path.parents if parent.name == "snapshots"
    }
    # A new name in one of the listed folders may change what a relative path or an import means.
    return Snapshot.of(paths | {folder.with_name("refs") for folder in hub}, [*folders, store.home / "data"])
