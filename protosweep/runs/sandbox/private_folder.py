"""A folder that looks like the project, and that one run at a time has to itself.

It holds a copy of each small file, and a link to each other one. Making it takes time for every file, so idle ones
wait in the home. A run takes one by moving it, and afterwards only what that run changed is put right.
"""

import functools
import hashlib
import os
import shutil
import stat
import uuid
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from protosweep.errors import RunError
from protosweep.runs.sandbox.project import is_under
from protosweep.runs.sandbox.snapshot import Snapshot, stored_snapshot
from protosweep.store import Store
from protosweep.store.run_folder import ABOVE, VIEW_STATE
from protosweep.system.files import digest, file_digest, read_json, write_json

FOLDER, LINK = "folder", "link"
Layout = dict[str, str | tuple[str, int, int]]


@functools.lru_cache(2)
def layout_of(snapshot: Snapshot) -> tuple[Layout, dict[str, list[str]]]:
    """What stands at each path: a folder, a link or a copy. And the paths in each folder, the outer ones leading."""
    contents, shared = snapshot.contents, snapshot.project.shared
    layout: Layout = dict.fromkeys(contents.folders, FOLDER)
    layout |= dict.fromkeys([*contents.linked, *contents.passed], LINK)
    layout |= dict.fromkeys(map(os.path.dirname, contents.git), FOLDER)
    layout.update(contents.copied | contents.git)
    if shared:
        layout = {path: what for path, what in layout.items() if not is_under(path, shared)}
        layout |= {path: LINK for path in shared if layout.get(os.path.dirname(path)) == FOLDER}
    inner = defaultdict(list)
    for path in layout:
        inner[path.rpartition("/")[0] or "/"].append(path)
    return layout, {path: inner[path] for path in sorted(path for path in layout if layout[path] == FOLDER)}


class PrivateFolder:
    """`root` stands for `/`, so the project's `/a/b` is `root/a/b`."""

    def __init__(self, snapshot: Snapshot, place: Path) -> None:
        self.snapshot, self.root, self._state = snapshot, str(place), place / VIEW_STATE
        self.layout, self._inner = layout_of(snapshot)
        self.brought: list[Path] = []  # what earlier attempts wrote

    @classmethod
    def at(cls, place: Path, store: Store) -> "PrivateFolder | None":
        snapshot = stored_snapshot(store, (read_json(place / VIEW_STATE) or {}).get("snapshot", ""))
        return cls(snapshot, place) if snapshot else None

    @classmethod
    def taken(cls, snapshot: Snapshot, place: Path, keep_in: Path | None = None) -> "PrivateFolder":
        """Moved to `place`, with the files in `keep_in`. If a run was killed there, its files are saved first."""
        if left := cls.at(place, snapshot.store):
            left.give_back(keep_in)
        remove(place)
        place.parent.mkdir(parents=True, exist_ok=True)
        for idle in _pool(snapshot).glob("idle-*"):
            with suppress(FileNotFoundError):  # another run was quicker
                idle.rename(place)
                break
        folder = cls(snapshot, place)
        folder._show(cls.at(place, snapshot.store))
        if keep_in:
            folder._bring_back(keep_in, snapshot.project.working)
        return folder

    def inside(self, path: str | Path) -> Path:
        return Path(self.root + str(path))

    def _show(self, before: "PrivateFolder | None") -> None:
        """Change only what differs from the snapshot that it showed last."""
        self._state.unlink(missing_ok=True)  # a crash from here on leaves it to be made anew
        if before is None:
            remove(self.root)
        if before is None or before.snapshot.id != self.snapshot.id:
            old = before.layout if before else {}
            for path in sorted((path for path, what in old.items() if self.layout.get(path) != what), reverse=True):
                remove(self.root + path)
            self._lay_out(path for path, what in self.layout.items() if old.get(path) != what)
        inodes = {path: os.stat(self.root + path).st_ino for path in self._inner}
        write_json(self._state, {"snapshot": self.snapshot.id, "inodes": inodes})

    def _lay_out(self, paths: Iterable[str]) -> None:
        for path in sorted(paths):
            what, target = self.layout[path], self.root + path
            if what == FOLDER:
                os.makedirs(target, exist_ok=True)
            elif isinstance(what, str):
                os.symlink(path, target)
            else:
                source = self.snapshot.store.snapshot_file(what[0])
                content = source.read_bytes() if source.exists() else b""
                if hashlib.sha256(content).hexdigest() != what[0]:
                    source.unlink(missing_ok=True)
                    raise RunError(f"the home's copy of {path} is missing or damaged: the same command makes a new one")
                Path(target).write_bytes(content)
                os.chmod(target, what[2])
                os.utime(target, ns=(what[1], what[1]))

    def _is_as_laid_out(self, path: str, since: int) -> bool:
        """A file's change time moves whenever its content, mode or names do, and nobody can set it back."""
        what, target = self.layout.get(path), self.root + path
        with suppress(OSError):
            status = os.lstat(target)
            if what is None or status.st_ctime_ns < since:
                return what is not None
            if isinstance(what, str):
                return os.readlink(target) == path
            is_alike = (status.st_mode, status.st_nlink, status.st_mtime_ns) == (stat.S_IFREG | what[2], 1, what[1])
            return is_alike and file_digest(Path(target)) == what[0]
        return False

    def changed(self) -> list[str]:
        """The outermost paths at which it differs from the snapshot."""
        inodes, root = read_json(self._state)["inodes"], os.stat(self.root)
        since = self._state.stat().st_ctime_ns
        if inodes.get("/") != root.st_ino:  # the home has been copied, so all is looked at
            inodes, since = {}, 0
        found: list[str] = []
        replaced: set[str] = set()
        for folder, paths in self._inner.items():
            if os.path.dirname(folder) in replaced:
                replaced.add(folder)
                continue
            status = os.lstat(self.root + folder) if os.path.lexists(self.root + folder) else None
            if not status or not stat.S_ISDIR(status.st_mode) or status.st_ino != inodes.get(folder, status.st_ino):
                replaced.add(folder)
                found.append(folder)
                continue
            if status.st_ctime_ns < since:  # no name has come or gone, and a link cannot change in place
                paths = [path for path in paths if self.layout[path] != LINK]
            else:
                os.chmod(self.root + folder, stat.S_IMODE(root.st_mode))
                paths = list({*paths, *(os.path.join(folder, name) for name in os.listdir(self.root + folder))})
            files = [path for path in paths if self.layout.get(path) != FOLDER and path != f"/{VIEW_STATE}"]
            found += [path for path in files if not self._is_as_laid_out(path, since)]
        return found

    def give_back(self, keep_in: Path | None) -> dict[str, Path]:
        """Move what the run wrote to `keep_in`, and put the project's own files back. Returns where each path went."""
        changed, kept = self.changed(), {}
        for path in changed:
            is_litter = "/.git/" in path or path.endswith("/__pycache__")
            if keep_in and os.path.lexists(self.root + path) and not is_litter:
                steps = os.path.relpath(path, self.snapshot.project.working).split("/")
                kept[path] = keep_in.joinpath(*(ABOVE if step == ".." else step for step in steps))
                kept[path].parent.mkdir(parents=True, exist_ok=True)
                remove(kept[path])
                _open_up(self.root + path)
                shutil.move(self.root + path, kept[path])
            remove(self.root + path)
        folders = [path for path in changed if self.layout.get(path) == FOLDER]
        lost = [path for path in self.layout if is_under(path, folders)] if folders else []
        self._lay_out({*lost, *(path for path in changed if path in self.layout)})
        _pool(self.snapshot).mkdir(mode=0o700, parents=True, exist_ok=True)
        os.rename(self.root, _pool(self.snapshot) / f"idle-{uuid.uuid4().hex}")
        return kept

    def _bring_back(self, kept: Path, path: str) -> None:
        for entry in sorted(kept.iterdir()) if kept.is_dir() else ():
            own = os.path.dirname(path) if entry.name == ABOVE else os.path.join(path, entry.name)
            if self.layout.get(own) == FOLDER and entry.is_dir() and not entry.is_symlink():
                self._bring_back(entry, own)
            else:
                remove(self.root + own)
                shutil.move(entry, self.root + own)
                self.brought.append(self.inside(own))


def _pool(snapshot: Snapshot) -> Path:
    return snapshot.store.private_folders / digest(snapshot.project.folder)


def _open_up(path: str | Path) -> None:
    """A folder that is read-only can be neither moved nor emptied."""
    if os.path.isdir(path) and not os.path.islink(path):
        if os.stat(path).st_mode & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(path, os.stat(path).st_mode | stat.S_IRWXU)
        for entry in list(os.scandir(path)):
            if entry.is_dir(follow_symlinks=False):
                _open_up(entry.path)


def remove(path: str | Path) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        _open_up(path)
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)
