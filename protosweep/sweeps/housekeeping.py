"""What the home holds, and what can be freed.

A home may be a folder that also holds its user's own files. So a file is deleted only if it has a name that
protosweep gives, in a place where protosweep puts it.
"""

import re
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import Timeout

from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.errors import InputError
from protosweep.runs.sandbox.private_folder import PrivateFolder, remove
from protosweep.store import SweepRecord, sweep_names, upgrade
from protosweep.store.home import RUN_ID, Store
from protosweep.store.locks import is_held, lock_at
from protosweep.system.files import read_json

CACHE_FILE = re.compile(r"cache/[^/]+/([0-9a-f]{20}/)?([0-9a-f]{20}\.(safetensors|json|png)|[0-9a-f]{16}\.pyc)")
LEFT_BY_A_CRASH = re.compile(r"\.[0-9a-f]{32}\.tmp|\.(progress|witness|starts)-[0-9a-f]{32}")


def bytes_in(path: Path) -> int:
    """Links count for nothing."""
    paths = [path] if path.is_file() else path.rglob("*")
    return sum(one.lstat().st_size for one in paths if one.is_file() and not one.is_symlink())


def _cache_files(store: Store) -> list[Path]:
    found = [*store.home.glob("cache/*/*"), *store.home.glob("cache/*/*/*")]
    return [path for path in found if CACHE_FILE.fullmatch(path.relative_to(store.home).as_posix())]


def usage(store: Store) -> dict[str, Any]:
    sizes: Counter[str] = Counter()
    for path in sorted(store.home.glob("[!.]*")):
        if path.name not in ("cache", "locks", "format.json"):
            sizes[path.name] = bytes_in(path)
    for path in sorted(_cache_files(store)):
        stage = path.relative_to(store.home).parts[1]
        sizes[f"cache/{stage}"] += bytes_in(path)
    return {"home": str(store.home), "sweeps": sweep_names(store), "runs": len(store.run_ids()), "bytes": dict(sizes)}


def clean(store: Store, checkpoints: bool, dry_run: bool, unchosen: bool = False) -> int:
    """Free what can be computed again. Records, logs, the weights of results, text banks and data always stay."""
    held = [lock.stem for lock in sorted(store.home.glob("locks/*.lock")) if is_held(lock_at(lock))]
    if work := held or _running_sweeps(store):
        raise InputError(f"work is under way in this home ({work[0]}): clean it when that has ended")
    if not dry_run:
        upgrade.free_private_folders(store.home)
        for run in map(store.run_folder, store.run_ids()):
            if killed_in := PrivateFolder.at(run.view, store):
                killed_in.give_back(run.work)
    hidden = list(store.home.glob(".*"))
    hidden += store.home.glob("runs/*/.*")  # what lies deeper is the method's own
    for name in ("sweeps", "banks", "cache", "choices", "snapshots"):
        hidden += (store.home / name).rglob(".*")
    cached = _cache_files(store)
    files = cached + [path for path in hidden if LEFT_BY_A_CRASH.fullmatch(path.name)]
    if checkpoints:
        for run_id in store.run_ids():
            record = store.record(run_id)
            if record is None or record.state != "done":
                own = store.run_folder(run_id)
                files += [own.latest, own.best, own.epochs]
    files = [path for path in files if path.is_file()] + _unused_snapshots(store) + _idle_private_folders(store)
    if unchosen:
        files += [path for run_id in _unchosen_runs(store) for path in store.run_folder(run_id).products()]
    files = list(dict.fromkeys(files))
    freed = sum(map(bytes_in, files))
    if dry_run:
        return freed
    for path in files:
        if path.is_dir():
            remove(path)
        else:
            path.unlink()
    emptied = {folder for path in cached for folder in path.parents if store.home / "cache" in folder.parents}
    for folder in sorted(emptied, reverse=True):
        with suppress(OSError):  # it holds something else
            folder.rmdir()
    return freed


def _idle_private_folders(store: Store) -> list[Path]:
    """A busy one belongs to a process that has imported a method, or to one that was killed while it did."""
    places = [*store.private_folders.glob("*/idle-*"), *store.private_folders.glob("busy-*")]
    return [place for place in places if re.fullmatch(r"(idle|busy)-[0-9a-f]{32}", place.name)]


def _unused_snapshots(store: Store) -> list[Path]:
    """With the files that no other snapshot has."""
    records = list(filter(None, map(store.record, store.run_ids())))
    manifests = filter(None, (SweepRecord(store, name).stored_manifest for name in sweep_names(store)))
    used = {record.snapshot for record in records} | {name for one in manifests for name in one.snapshots.values()}
    wanted = {content for record in records for content in (record.reads or {}).values()}
    unused = []
    for path in store.snapshot_listing("").parent.glob("*.json"):
        if path.stem in used and (fields := read_json(path)):
            wanted.update(copy[0] for copy in fields["contents"]["copied"].values())
            wanted.update(copy[0] for copy in fields["contents"].get("git", {}).values())
        elif RUN_ID.fullmatch(path.stem):
            unused.append(path)
    copies = [path for path in store.snapshot_file("").glob("*") if re.fullmatch(r"[0-9a-f]{64}", path.name)]
    return unused + [path for path in copies if path.name not in wanted]


def _unchosen_runs(store: Store) -> set[str]:
    """The finished and the pruned runs of searches, but for those that any sweep has tested or ranks first."""
    searched: set[str] = set()
    needed: set[str] = set()
    for name in sweep_names(store):
        sweep = SweepRecord(store, name)
        for configuration in sweep.configurations.values():
            (searched if configuration.phase == "search" else needed).update(configuration.runs.values())
        for search in SweepRuns(sweep).searches if sweep.stored_manifest else ():
            for best in filter(None, [search.leader, *search.scored[:1]]):
                needed.update(best.configuration.runs.values())
    records = filter(None, map(store.record, searched - needed))
    return {record.id for record in records if record.state in ("done", "pruned")}


def check_no_other_sweep_runs(sweep: SweepRecord) -> None:
    """A sweep's record does not yet list the runs that it is still to reach."""
    if others := [name for name in _running_sweeps(sweep.store) if name != sweep.name]:
        raise InputError(f"the sweep '{others[0]}' is running, and may need these runs: remove them when it has ended")


def _running_sweeps(store: Store) -> list[str]:
    """One that has only just started has a lock, and no record yet."""
    locked = {lock.stem.removeprefix("sweep-") for lock in store.home.glob("locks/sweep-*.lock")}
    return [name for name in sorted(locked.union(sweep_names(store))) if SweepRecord(store, name).is_running]


def remove_sweep(sweep: SweepRecord, with_runs: bool) -> list[str]:
    """Returns the ids of the runs that went with it."""
    store, removed = sweep.store, []
    others = [SweepRecord(store, name) for name in sweep_names(store) if name != sweep.name]
    own = sweep.run_ids().difference(*(other.run_ids() for other in others)) if with_runs else set()
    for run_id in sorted(own.intersection(store.run_ids())):
        with suppress(Timeout), store.lock(f"run-{run_id}").acquire(timeout=0):  # someone is running it
            remove(store.run_folder(run_id).path)
            removed.append(run_id)
    shutil.rmtree(sweep.folder)
    return removed
