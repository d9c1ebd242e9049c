"""The home folder: run records, checkpoints and caches. Everything else is derived from it."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import platformdirs
from filelock import FileLock, Timeout

from protosweep.errors import InputError
from protosweep.files import Arrays, digest, file_digest, read_arrays, read_json, write_arrays, write_json

FORMAT = 1
JOB_COPY = "working_dir_files"  # the folder under which Ray unpacks a job
NAME_PATTERN = r"\w[\w.+-]{0,99}"
State = Literal["done", "running", "failed", "pruned"]
INTERRUPTED = "interrupted: the same command resumes it"


@dataclass
class Record:
    """One run. `metrics` never holds a test figure: those stay apart, in `test_metrics`."""

    id: str
    method: str
    version: str
    params: dict[str, Any]
    seed: int
    inputs: dict[str, str]
    state: State = "running"
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    test_metrics: dict[str, float] | None = None
    not_finite: list[str] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    error: str | None = None
    started: float = 0.0
    seconds: float = 0.0
    peak_gpu_bytes: int = 0
    environment: dict[str, str] = field(default_factory=dict)


def is_test_metric(name: str) -> bool:
    return name.lower() == "test" or name.lower().startswith(("test/", "test_"))


def is_held(lock: FileLock) -> bool:
    try:
        with lock.acquire(timeout=0):
            return False
    except Timeout:
        return True


class Store:
    def __init__(self, home: str | Path | None = None) -> None:
        chosen = home or os.environ.get("PROTOSWEEP_HOME") or platformdirs.user_data_dir("protosweep")
        self.home = Path(chosen).expanduser().resolve()
        if JOB_COPY in self.home.parts:
            raise InputError(
                f"the home {chosen} is inside a Ray job's temporary copy, and would be lost: give an absolute path"
            )
        marker = self.home / "format.json"
        try:
            found = read_json(marker)
            if found is None:
                write_json(marker, {"format": FORMAT})
        except OSError as error:
            raise InputError(f"cannot use {self.home} as the home: {error.strerror}") from None
        if found is not None and found["format"] > FORMAT:
            raise InputError(f"{self.home} has store format {found['format']}: upgrade protosweep to open it")

    def run_folder(self, run_id: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]+", run_id):
            raise InputError(f"'{run_id}' is not a run id")
        return self.home / "runs" / run_id

    def sweep_folder(self, name: str) -> Path:
        if not re.fullmatch(NAME_PATTERN, name):
            raise InputError(f"'{name}' cannot name a sweep: use letters, digits and . _ + -")
        return self.home / "sweeps" / name

    def cache_folder(self, stage: str) -> Path:
        return self.home / "cache" / stage

    def lock(self, name: str) -> FileLock:
        """A lock that the operating system frees when its holder dies."""
        return FileLock(self.home / "locks" / f"{name}.lock", thread_local=False)

    def save(self, record: Record) -> None:
        folder = self.run_folder(record.id)
        if record.state == "done":
            # A finished run may have cost days, so one damaged file must not lose it.
            write_json(folder / "record.copy.json", asdict(record))
        write_json(folder / "record.json", asdict(record))

    def record(self, run_id: str) -> Record | None:
        folder = self.run_folder(run_id)
        fields = read_json(folder / "record.json")
        if fields is None or fields["state"] != "done":
            fields = read_json(folder / "record.copy.json") or fields
        if fields is None:
            return None
        record = Record(**fields)
        if record.state == "running" and not is_held(self.lock(f"run-{run_id}")):
            if (folder / "record.copy.json").exists():  # it finished between the two looks
                return Record(**(read_json(folder / "record.copy.json") or fields))
            record.state, record.error = "failed", INTERRUPTED
        return record

    def run_ids(self, prefix: str = "") -> list[str]:
        return sorted(path.name for path in (self.home / "runs").glob("*") if path.name.startswith(prefix))

    def cached(self, stage: str, key: object, compute: Callable[[], Arrays]) -> Arrays:
        """The arrays that `key` names, computed by only one process."""
        name = digest(key)
        path = self.cache_folder(stage) / f"{name}.safetensors"
        found = read_arrays(path)
        if found is None:
            # A few locks a stage, not one an entry, so that lock files do not pile up.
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
        stamps = {}
        for path in paths:
            status = path.stat()
            stamps[str(path)] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        stale = [name for name, stamp in stamps.items() if name not in memo or memo[name][0] != stamp]
        if stale:
            answers = inspect([Path(name) for name in stale])
            memo.update({name: [stamps[name], answer] for name, answer in zip(stale, answers, strict=True)})
            write_json(memo_path, memo)
        return [memo[str(path)][1] for path in paths]

    def content_digest(self, root: Path, paths: Sequence[Path] | None = None) -> str:
        """A hash of a file, or of the files under a folder, that does not depend on where it lies."""
        if paths is None:
            paths = sorted(path for path in root.rglob("*") if path.is_file()) if root.is_dir() else [root]
        hashes = self.remembered("digests", paths, lambda stale: [file_digest(path) for path in stale])
        return digest({path.relative_to(root).as_posix(): one for path, one in zip(paths, hashes, strict=True)})
