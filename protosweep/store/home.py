"""The home folder."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from protosweep.errors import InputError
from protosweep.store.locks import is_held, lock_at
from protosweep.store.records import Record, read_record
from protosweep.store.run_folder import RunFolder
from protosweep.store.upgrade import FORMAT
from protosweep.system.files import (
    FOLDER_NAME,
    Arrays,
    digest,
    exists_now,
    file_digest,
    files_under,
    read_arrays,
    read_json,
    stamp,
    write_arrays,
    write_json,
)

JOB_COPY = "working_dir_files"  # the folder under which Ray unpacks a job
RUN_ID = re.compile(r"[0-9a-f]{20}")
PARTS = (
    "banks cache candidates choices format.json locks logs mlartifacts mlflow.db private reports runs snapshots sweeps"
)


def names_of_a_home(names: Collection[str]) -> set[str]:
    """If a folder with these names in it is a home, those that are protosweep's. It may hold the user's files too."""
    is_a_home = "format.json" in names and any(name in names for name in ("cache", "locks", "runs", "snapshots"))
    return {*PARTS.split(), "mlflow.db-journal"} if is_a_home else set()


def default_home() -> Path:
    return Path(os.environ.get("PROTOSWEEP_HOME") or platformdirs.user_data_dir("protosweep"))


class Store:
    """One home: where its parts lie, its locks, its run records and its caches."""

    def __init__(self, home: str | Path | None = None) -> None:
        chosen = home or default_home()
        self.home = Path(chosen).expanduser().resolve()
        if JOB_COPY in self.home.parts:
            raise InputError(
                f"the home {chosen} is inside a Ray job's temporary copy, and would be lost: give an absolute path"
            )
        marker = self.home / "format.json"
        try:
            found = read_json(marker)
            if not marker.exists():
                write_json(marker, {"format": FORMAT})
        except OSError as error:
            raise InputError(f"cannot use {self.home} as the home: {error.strerror}") from None
        self._format = self.first_format = FORMAT
        if found is None:
            return
        if not isinstance(found, dict) or not isinstance(found.get("format"), int):
            raise InputError(f"cannot use {self.home} as the home: its format.json is not protosweep's")
        if found["format"] > FORMAT:
            raise InputError(f"{self.home} has store format {found['format']}: upgrade protosweep to open it")
        self._format = found["format"]
        self.first_format = found.get("first_format") or self._format

    def raise_format(self) -> None:
        """Call before storing anything, so that an earlier release refuses the home and does not misread it."""
        if self._format < FORMAT:
            write_json(self.home / "format.json", {"format": FORMAT, "first_format": self.first_format})
            self._format = FORMAT

    def run_folder(self, run_id: str) -> RunFolder:
        if not re.fullmatch(r"[0-9a-f]+", run_id):
            raise InputError(f"'{run_id}' is not a run id")
        return RunFolder(self.home / "runs" / run_id)

    def sweep_folder(self, name: str) -> Path:
        if not re.fullmatch(FOLDER_NAME, name):
            raise InputError(f"'{name}' cannot name a sweep: use letters, digits and . _ + -")
        return self.home / "sweeps" / name

    def cache_folder(self, stage: str) -> Path:
        return self.home / "cache" / stage

    def snapshot_listing(self, name: str) -> Path:
        return self.home / "snapshots" / f"{name}.json"

    def snapshot_file(self, content_hash: str) -> Path:
        """Snapshots share the files that they have in common."""
        return self.home / "snapshots" / "files" / content_hash

    @property
    def private_folders(self) -> Path:
        return self.home / "private"

    def own_folders(self) -> list[Path]:
        """Those that only protosweep writes to. Downloaded data is not among them."""
        return [self.home / name for name in PARTS.split()]

    def candidates(self, key: str) -> list[str]:
        """The runs that have had this key. They differ in the files that they read."""
        return sorted(path.name for path in (self.home / "candidates" / key).glob("*"))

    def add_candidate(self, key: str, run_id: str) -> None:
        (self.home / "candidates" / key).mkdir(parents=True, exist_ok=True)
        (self.home / "candidates" / key / run_id).touch()

    def lock(self, name: str) -> FileLock:
        return lock_at(self.home / "locks" / f"{name}.lock")

    def save(self, record: Record) -> None:
        self.raise_format()
        folder = self.run_folder(record.id)
        if record.state == "done":
            write_json(folder.record_copy, record.as_json())
        write_json(folder.record, record.as_json())

    def record(self, run_id: str) -> Record | None:
        folder = self.run_folder(run_id)
        record = read_record(folder)
        if record and record.state == "running" and not is_held(self.lock(f"run-{run_id}")):
            if exists_now(folder.record_copy):  # it finished between the two looks
                return read_record(folder)
            record.move_to("interrupted")
        return record

    def run_ids(self, prefix: str = "") -> list[str]:
        names = (path.name for path in (self.home / "runs").glob("*/"))
        return sorted(name for name in names if RUN_ID.fullmatch(name) and name.startswith(prefix))

    def reopen(self, run_id: str, why: str) -> None:
        """Let a finished run be trained again. What it gave is kept in its folder, under `before-retry-N/`."""
        with self.lock(f"run-{run_id}"):
            record, folder = self.record(run_id), self.run_folder(run_id)
            if record is None or record.state != "done":
                return
            before = folder.for_an_earlier_result()
            write_json(before.record, record.as_json())
            for path in filter(Path.exists, [folder.record_copy, *folder.products()]):
                path.replace(before.path / path.name)
            record = replace(record, state="running", reads=None, starts=[])
            record.move_to("failed", why)
            self.save(record)

    def cached(self, stage: str, key: object, compute: Callable[[], Arrays]) -> Arrays:
        """The arrays that `key` names, computed by only one process."""
        name = digest(key)
        path = self.cache_folder(stage) / f"{name}.safetensors"
        found = read_arrays(path)
        if found is None:
            # Entries share 16 locks per stage, so lock files do not pile up.
            with self.lock(f"{stage}-{name[0]}"):
                found = read_arrays(path)
                if found is None:
                    found = compute(), None
                    write_arrays(path, found[0])
        return found[0]

    def chosen(self, key: object, choose: Callable[[], Any]) -> Any:
        """A JSON value that is worked out once for this home, and that `clean` leaves.

        It is for choices that enter run ids, and that another node or another day might make differently.
        """
        name = digest(key)
        path = self.home / "choices" / f"{name}.json"
        if (found := read_json(path)) is not None:
            return found
        fresh = choose()
        with self.lock("choices"):
            if read_json(path) is None:
                write_json(path, fresh)
        return read_json(path)

    def remembered(self, stage: str, paths: Sequence[Path], inspect: Callable[[list[Path]], list[Any]]) -> list[Any]:
        """`inspect`'s answer for each file, asked again only when the file changes."""
        if not paths:
            return []
        memo_path = self.cache_folder(stage) / f"{digest(os.path.commonpath(paths))}.json"
        memo = read_json(memo_path) or {}
        stamps = {str(path): stamp(path) for path in paths}
        stale = [name for name, now in stamps.items() if now is None or name not in memo or memo[name][0] != now]
        if stale:
            answers = inspect([Path(name) for name in stale])
            memo.update({name: [stamps[name], answer] for name, answer in zip(stale, answers, strict=True)})
            write_json(memo_path, memo)
        return [memo[str(path)][1] for path in paths]

    def file_digests(self, paths: Sequence[Path]) -> list[str]:
        return self.remembered("digests", paths, lambda stale: [file_digest(path) for path in stale])

    def content_digest(self, root: Path, paths: Sequence[Path] | None = None) -> str:
        """A hash of a file, or of the files under a folder, that does not depend on where it lies."""
        paths = files_under(root) if paths is None else paths
        names = [path.relative_to(root).as_posix() for path in paths]
        return digest(dict(zip(names, self.file_digests(paths), strict=True)))
