"""What the home holds, what can be freed, and what this machine can run."""

import platform
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock

from protosweep.devices import gpu_problem, missing_for_compile
from protosweep.environment import usable_cores, versions
from protosweep.errors import InputError
from protosweep.language.engines import has_vllm
from protosweep.ledger import sweep_names
from protosweep.store import Store, is_held


def _bytes(path: Path) -> int:
    return sum(one.stat().st_size for one in ([path] if path.is_file() else path.rglob("*")) if one.is_file())


def usage(store: Store) -> dict[str, Any]:
    places = [path for path in sorted(store.home.iterdir()) if path.name not in ("cache", "locks", "format.json")]
    places += sorted(store.home.glob("cache/*"))
    sizes = {path.relative_to(store.home).as_posix(): _bytes(path) for path in places if path.name[0] != "."}
    return {"home": str(store.home), "sweeps": sweep_names(store), "runs": len(store.run_ids()), "bytes": sizes}


def clean(store: Store, checkpoints: bool, dry_run: bool) -> int:
    """Free what can be computed again. Records, finished weights, text banks and data always stay."""
    for lock in sorted(store.home.glob("locks/*.lock")):
        if is_held(FileLock(lock)):
            raise InputError(f"work is under way in this home ({lock.stem}): clean it when that has ended")
    doomed = [path for folder in ("runs", "sweeps", "banks") for path in (store.home / folder).rglob(".*.tmp")]
    doomed += [
        *store.home.glob("cache/*"),
        *(path for kind in ("progress", "witness", "starts") for path in store.home.glob(f".{kind}-*")),
    ]
    for run_id in store.run_ids() if checkpoints else ():
        record = store.record(run_id)
        if record is None or record.state != "done":
            doomed += store.run_folder(run_id).glob("*.safetensors")
    freed = sum(map(_bytes, doomed))
    for path in () if dry_run else doomed:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    return freed


def doctor() -> dict[str, Any]:
    import torch

    problem = gpu_problem()
    cards = [] if problem else [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    needs = {
        "the package: install protosweep's 'vllm' extra": has_vllm(),
        "a CUDA GPU that torch can use": bool(cards),
        "Linux": platform.system() == "Linux",
    }
    return {
        "versions": versions(),
        "cores": usable_cores(),
        "gpus": [f"{card.name}, {card.total_memory / 2**30:.0f} GiB" for card in cards],
        "gpu_problem": [problem] if problem else [],
        "missing_for_vllm": [need for need, met in needs.items() if not met],
        "missing_for_compile": missing_for_compile("cuda" if cards else "cpu"),
    }
