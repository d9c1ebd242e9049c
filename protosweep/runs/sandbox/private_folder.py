"""A folder that looks like the project, and that one run at a time has to itself.

It holds a copy of each small file, and a link to each other one. Making it takes time for every file, so it is kept
in the home and used again: after a run, only what that run wrote is moved out and put right.
"""

import errno
import glob
import hashlib
import itertools
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from protosweep.errors import RunError
from protosweep.runs.sandbox.hooks.sitecustomize import is_under
from protosweep.runs.sandbox.snapshot import Snapshot, stored_snapshot
from protosweep.store import Store
from protosweep.store.locks import lock_at, no_locks
from protosweep.store.run_folder import ABOVE
from protosweep.system.files import digest, file_digest, read_json, write_json

FOLDER, LINK = "folder", "link"
BYTECODE = "__pycache__"
NO_RUN = "0"  # stands for a run's id while modules are imported
Layout = dict[str, str | tuple[str, int, int]]


def layout_of(snapshot: Snapshot) -> Layout:
    """What stands at each path: a folder, a link or a copy. The folders come first, the outer ones leading."""
    contents, shared = snapshot.contents, snapshot.project.shared
    for_bytecode = {os.path.join(os.path.dirname(path), BYTECODE) for path in contents.copied if path.endswith(".py")}
    layout: Layout = dict.fromkeys([*contents.folders, *for_bytecode], FOLDER)
    layout |= dict.fromkeys([*contents.linked, *contents.passed], LINK)
    layout.update(contents.copied)
    if shared:
        layout = {path: what for path, what in layout.items() if not is_under(path, shared)}
        layout |= {path: LINK for path in shared if layout.get(os.path.dirname(path)) == FOLDER}
    return layout


class PrivateFolder:
    """`root` stands for `/`, so the project's `/a/b` is `root/a/b`. Its state says what it shows, and to which run."""

    def __init__(self, store: Store, place: Path) -> None:
        self.store, self.place = store, place
        self.lock = lock_at(place / "lock")
        self.root = str(place / "tree")
        self.snapshot: Snapshot | None = None
        self.layout: Layout = {}
        self._idle_state, self._is_tidy = "", False

    @classmethod
    def taken_for(cls, snapshot: Snapshot) -> "PrivateFolder":
        """The first of the project's that is free, or a new one. It is the caller's until `release`."""
        for number in itertools.count():
            folder = cls(snapshot.store, _pool(snapshot) / str(number))
            if folder._try_lock():
                break
        try:
            folder.show(snapshot)
        except BaseException:
            folder.release()
            raise
        return folder

    def _try_lock(self) -> bool:
        try:
            self.lock.acquire(timeout=0)
        except Timeout:
            return False
        except OSError as error:
            raise error if error.errno in (errno.ENOSPC, errno.EDQUOT) else no_locks(self.store.home, error) from None
        self._lock_file = os.stat(self.lock.lock_file)
        return True

    @property
    def is_still_ours(self) -> bool:
        """It is not if the home has been deleted or moved since it was taken."""
        with suppress(FileNotFoundError):
            return os.path.samestat(self._lock_file, os.stat(self.lock.lock_file)) and os.path.isdir(self.root)
        return False

    def release(self) -> None:
        self.lock.release()

    def inside(self, path: str | Path) -> Path:
        return Path(self.root + str(path))

    @property
    def folders(self) -> Iterable[str]:
        return itertools.takewhile(lambda path: self.layout[path] == FOLDER, self.layout)

    def state(self) -> dict[str, str]:
        return read_json(self.place / "state.json") or {}

    def _set_state(self, run_id: str = "") -> None:
        assert self.snapshot is not None
        self._is_tidy = False
        write_json(self.place / "state.json", {"snapshot": self.snapshot.id, "run": run_id or self._idle_state})
        self._is_tidy = not run_id

    def expect_unwatched_writes(self) -> None:
        """Whoever takes it next then looks at every file."""
        if self._idle_state != NO_RUN:
            self._idle_state = NO_RUN
            self._set_state()

    def show(self, snapshot: Snapshot) -> None:
        """Change only what differs from the snapshot that it showed last."""
        if not self._is_tidy:
            self._take_up()
        if self.snapshot and self.snapshot.id == snapshot.id:
            self.snapshot = snapshot
            return
        self._is_tidy = False
        (self.place / "state.json").unlink(missing_ok=True)  # a crash from here on leaves it to be made anew
        if self.snapshot is None:
            _remove(self.root)
        old, self.snapshot, self.layout = self.layout, snapshot, _layout(snapshot)
        for path in reversed([path for path, what in old.items() if self.layout.get(path) != what]):
            self._clear(path)
        self._lay_out(path for path, what in self.layout.items() if old.get(path) != what)
        self._set_state()

    def _take_up(self) -> None:
        """Learn what it shows. If a run died in it, that run's files are saved first."""
        state = self.state()
        self.snapshot = stored_snapshot(self.store, state.get("snapshot", ""))
        self.layout = _layout(self.snapshot) if self.snapshot else {}
        run = self.store.run_folder(state["run"]) if state.get("run") else None
        if run and run.view.exists():
            _remove(self.root)
            shutil.move(run.view, self.root)
        if self.snapshot is None or not os.path.isdir(self.root):
            self.snapshot, self.layout = None, {}
        elif state["run"]:
            self.tidy({"/"}, run.work if run and run.path.exists() else None)
            self._set_state()

    def _clear(self, path: str) -> None:
        _remove(self.root + path)
        if path.endswith(".py"):  # Python checks bytecode by size and whole seconds, so it can outlive an edit
            source = self.inside(path)
            for compiled in (source.parent / BYTECODE).glob(f"{glob.escape(source.stem)}.*"):
                _remove(str(compiled))

    def _lay_out(self, paths: Iterable[str]) -> None:
        assert self.snapshot is not None
        for path in paths:
            what, target = self.layout[path], self.root + path
            if what != FOLDER and os.path.lexists(target):
                _remove(target)
            if what == FOLDER:
                os.makedirs(target, exist_ok=True)
            elif isinstance(what, str):
                os.symlink(path, target)
            else:
                source = self.snapshot.source_of(path)
                content = source.read_bytes() if source.exists() else b""
                if hashlib.sha256(content).hexdigest() != what[0]:
                    source.unlink(missing_ok=True)
                    raise RunError(f"the home's copy of {path} is missing or damaged: the same command makes a new one")
                Path(target).write_bytes(content)
                os.chmod(target, what[2])
                os.utime(target, ns=(what[1], what[1]))

    def _is_as_laid_out(self, path: str) -> bool:
        what, target = self.layout.get(path), self.root + path
        if os.path.islink(target):
            return what == LINK and os.readlink(target) == path
        if isinstance(what, tuple):
            is_untouched = os.path.isfile(target) and os.stat(target).st_mtime_ns <= what[1]
            return is_untouched and file_digest(Path(target)) == what[0]
        return what == FOLDER and os.path.isdir(target)

    def tidy(self, written: set[str], keep_in: Path | None) -> None:
        """Move what a run left at these paths to `keep_in`, and put the project's own files back."""
        for path in sorted(written):
            self._collect(path, keep_in)
        folders = [path for path in written if self.layout.get(path) == FOLDER]
        touched = [path for path in self.layout if is_under(path, folders)] if folders else []
        for path in [*touched, *sorted(written & self.layout.keys())]:
            if not os.path.lexists(self.root + path):
                self._clear(path)
                self._lay_out([path])

    def _collect(self, path: str, keep_in: Path | None) -> None:
        if not os.path.lexists(self.root + path):
            return
        if not self._is_as_laid_out(path):
            if keep_in is None:
                _remove(self.root + path)
            else:
                _merge(self.inside(path), self._kept_as(path, keep_in))
        elif self.layout[path] == FOLDER and os.path.basename(path) != BYTECODE:
            for name in os.listdir(self.root + path):
                self._collect(os.path.join(path, name), keep_in)

    def _kept_as(self, path: str, keep_in: Path) -> Path:
        assert self.snapshot is not None
        steps = os.path.relpath(path, self.snapshot.project.working).split("/")
        return keep_in.joinpath(*(ABOVE if step == ".." else step for step in steps))

    def bring_back(self, kept: Path, path: str = "", copy: bool = False) -> list[str]:
        """The reverse of `tidy`. Returns the paths that it wrote."""
        assert self.snapshot is not None
        path, written = path or self.snapshot.project.working, []
        for entry in sorted(kept.iterdir()) if kept.is_dir() else ():
            own = os.path.dirname(path) if entry.name == ABOVE else os.path.join(path, entry.name)
            if self.layout.get(own) == FOLDER and entry.is_dir() and not entry.is_symlink():
                written += self.bring_back(entry, own, copy)
                continue
            _remove(self.root + own)
            if not copy:
                shutil.move(entry, self.root + own)
            elif entry.is_dir() and not entry.is_symlink():
                shutil.copytree(entry, self.root + own, symlinks=True)
            else:
                shutil.copy2(entry, self.root + own, follow_symlinks=False)
            written.append(own)
        return written

    @contextmanager
    def lent_to(self, run_id: str, keep_in: Path, moved: bool) -> Iterator[set[str]]:
        """The caller adds each path that is written to the set, and afterwards those files go to `keep_in`.

        If the folder is `moved` into the run's own, every attempt finds it at the same path.
        """
        if run_id != NO_RUN:
            self._recover(run_id)
        self._set_state(run_id)
        home = self.root
        if moved:
            view = str(self.store.run_folder(run_id).view)
            _remove(view)
            self.root = shutil.move(home, view)
        written: set[str] = set()
        try:
            yield written
        finally:
            self.tidy(written, keep_in)
            if moved:
                self.root = shutil.move(self.root, home)
            self._set_state()

    def _recover(self, run_id: str) -> None:
        """An attempt that was killed has left its files in the folder that it had."""
        for place in self.place.parent.iterdir():
            other = PrivateFolder(self.store, place)
            while place != self.place and other.state().get("run") == run_id:
                if other._try_lock():
                    try:
                        other._take_up()
                        if other.snapshot is None:
                            (place / "state.json").unlink(missing_ok=True)
                    finally:
                        other.release()
                else:
                    time.sleep(0.1)  # whoever has taken it is saving them now


_layouts: dict[str, Layout] = {}


def _layout(snapshot: Snapshot) -> Layout:
    if snapshot.id not in _layouts:
        if len(_layouts) > 1:
            del _layouts[next(iter(_layouts))]
        _layouts[snapshot.id] = layout_of(snapshot)
    return _layouts[snapshot.id]


def _pool(snapshot: Snapshot) -> Path:
    return snapshot.store.private_folders / digest(snapshot.project.folder)


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def _merge(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove(str(target))
    shutil.move(source, target)
