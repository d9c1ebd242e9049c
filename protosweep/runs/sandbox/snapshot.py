"""A project as it was at one moment. Small files are copied into the home, and the state of the others is noted."""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from protosweep.errors import InputError
from protosweep.runs.sandbox.project import Listing, Project, bulk_stamp, is_under, stamp_of, suffix_of
from protosweep.store import Store, upgrade
from protosweep.store.home import JOB_COPY
from protosweep.system.files import digest, file_digest, read_json, write_text

CHANGED = "changed since the snapshot"


@dataclass
class Contents:
    """What is stored of a snapshot. `Listing` explains `passed`, `bulk`, `beside` and `targets`.

    A `copied` file has its hash, its time and its mode. A `linked` one has a stamp that changes whenever it does, and
    is in `links` too if it is a link itself. `git` has the copies and links of a repository's own folder.
    """

    folders: list[str]
    copied: dict[str, tuple[str, int, int]]
    linked: dict[str, str]
    links: list[str]
    bulk: dict[str, list[str]]
    passed: list[str]
    commit: str
    beside: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    git: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Snapshot:
    store: Store
    id: str
    project: Project
    contents: Contents
    fingerprints: dict[str, str] = field(default_factory=dict)  # those that `reads.py` has worked out
    _hashes: dict[str, str] = field(default_factory=dict)  # of linked files
    _of_folders: dict[str, str] = field(default_factory=dict)

    @property
    def needs_the_project(self) -> bool:
        return JOB_COPY not in Path(self.project.folder).parts and bool(self.contents.linked or self.project.shared)

    @property
    def versions(self) -> dict[str, str]:
        return {"commit": self.contents.commit} if self.contents.commit else {}

    @property
    def sealed(self) -> list[str]:
        return self.project.roots + self.contents.beside

    @functools.cached_property
    def passed_inside(self) -> list[str]:
        return [path for path in self.contents.passed if is_under(path, self.sealed)]

    def is_sealed(self, path: str) -> bool:
        return is_under(path, self.sealed) and not is_under(path, self.passed_inside)

    def has_file(self, path: str | Path) -> bool:
        return str(path) in self.contents.copied or str(path) in self.contents.linked

    def covers(self, path: str | Path) -> bool:
        """Whether it is one of the project's files or folders."""
        return self.has_file(path) or (str(path) in self.names and is_under(str(path), self.sealed))

    def source_of(self, path: str | Path) -> Path:
        """Where a file's content is read from."""
        copy = self.contents.copied.get(str(path))
        return self.store.snapshot_file(copy[0]) if copy else Path(path)

    def relative(self, path: str) -> str:
        """Records name files from the code's folder, so that a project keeps its runs when it moves."""
        folder = self.project.folder
        return path[len(folder) + 1 :] if path.startswith(folder + "/") else os.path.relpath(path, folder)

    def absolute(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.project.folder, name))

    @functools.cached_property
    def names(self) -> dict[str, list[str]]:
        """The paths in each folder."""
        contents = self.contents
        found: dict[str, list[str]] = {folder: [] for folder in contents.folders}
        for path in (*contents.folders, *contents.copied, *contents.linked):
            if path != "/":
                found[path.rpartition("/")[0] or "/"].append(path)
        return found

    @functools.cached_property
    def linked_in(self) -> dict[str, set[str]]:
        """The suffixes of the linked files in each folder."""
        found = defaultdict(set)
        for path in self.contents.linked.keys() - self.contents.bulk.keys():
            found[path.rpartition("/")[0] or "/"].add(suffix_of(path) or ".")
        return dict(found)

    def is_unchanged(self, path: str) -> bool:
        """Whether the project's own file is still what the snapshot says."""
        try:
            if path in self.contents.copied:
                return file_digest(Path(path)) == self.contents.copied[path][0]
            if path in self.contents.bulk:
                return bulk_stamp(path) == self.contents.linked[path]
            return upgrade.is_same_stamp(self.contents.linked[path], stamp_of(os.stat(path)))
        except OSError:
            return False

    def hashes(self, paths: Sequence[str]) -> list[str]:
        """Of these files. A linked one is read only now, and only once in a home."""
        copied, linked = self.contents.copied, self.contents.linked
        wanted = [path for path in paths if path in linked and path not in self._hashes]
        self._hashes |= {path: linked[path] for path in wanted if path in self.contents.bulk}
        self._hashes |= {path: CHANGED for path in wanted if path not in self._hashes and not self.is_unchanged(path)}
        unread = [Path(path) for path in wanted if path not in self._hashes]
        self._hashes.update(zip(map(str, unread), self.store.file_digests(unread), strict=True))
        return [copied[path][0] if path in copied else self._hashes[path] for path in paths]

    def content_digest(self, path: str | Path) -> str:
        """What `Store.content_digest` would have given for this file or folder."""
        root = str(path)
        if root not in self._of_folders:
            files = [one for one in (*self.contents.copied, *self.contents.linked) if is_under(one, [root])]
            names = [one[len(root) + 1 :] or "." for one in files]
            self._of_folders[root] = digest(dict(zip(names, self.hashes(files), strict=True)))
        return self._of_folders[root]


def take_snapshot(project: Project, store: Store, given: str = "") -> Snapshot:
    for path in project.shared:
        if not os.path.lexists(path):
            os.makedirs(path)
    store.snapshot_file("").mkdir(parents=True, exist_ok=True)  # so that a new home is known for one
    listing, copied = _listed_and_copied(project, store, given)
    linked = {path: stamp_of(status) for path, status in listing.files if path not in copied} | listing.stamps
    links = sorted(listing.links & linked.keys())
    contents = Contents(sorted(listing.folders), copied, linked, links, listing.bulk, listing.passed, _commit(project))
    contents.beside, contents.targets = listing.beside, sorted(listing.targets)
    for root in project.roots:
        contents.git |= _own_git_folder(root, store)
    fields = {"project": asdict(project), "contents": vars(contents)}
    name = digest(fields)
    store.raise_format()
    write_text(store.snapshot_listing(name), json.dumps(fields))
    return _remembered(Snapshot(store, name, project, contents))


_recent: dict[tuple[Path, str], Snapshot] = {}


def _remembered(snapshot: Snapshot) -> Snapshot:
    """A worker does many runs on one snapshot, and reads it once."""
    if len(_recent) > 3:
        del _recent[next(iter(_recent))]
    _recent[snapshot.store.home, snapshot.id] = snapshot
    return snapshot


def stored_snapshot(store: Store, name: str) -> Snapshot | None:
    if known := _recent.get((store.home, name)):
        return known
    fields = read_json(store.snapshot_listing(name)) if name else None
    if fields is None:
        return None
    contents = Contents(**fields["contents"])
    contents.copied = {path: tuple(copy) for path, copy in fields["contents"]["copied"].items()}
    contents.git = {path: what if isinstance(what, str) else tuple(what) for path, what in contents.git.items()}
    return _remembered(Snapshot(store, name, Project(**fields["project"]), contents))


def required_snapshot(store: Store, name: str) -> Snapshot:
    snapshot = stored_snapshot(store, name)
    if snapshot is None:
        raise InputError(
            f"{store.snapshot_listing(name)} is missing or damaged: the sweep's own command takes a new one"
        )
    return snapshot


def _listed_and_copied(
    project: Project, store: Store, given: str, tries: int = 5
) -> tuple[Listing, dict[str, tuple[str, int, int]]]:
    try:
        listing = Listing(project, given)
        return listing, _copy(listing.to_copy(), store)
    except FileNotFoundError:  # an editor's or another job's temporary file has gone since it was listed
        if tries == 1:
            raise
        return _listed_and_copied(project, store, given, tries - 1)


def _kept(path: Path, store: Store) -> str:
    """The hash is of the very bytes that are kept, even if the file is being edited. A private file stays private."""
    content = path.read_bytes()
    target = store.snapshot_file(name := hashlib.sha256(content).hexdigest())
    is_public = path.stat().st_mode & 0o044 and all(folder.stat().st_mode & 0o011 for folder in path.parents)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    temporary.touch(0o666 if is_public else 0o600)
    temporary.write_bytes(content)
    temporary.replace(target)
    return name


def _copy(files: list[tuple[str, os.stat_result]], store: Store) -> dict[str, tuple[str, int, int]]:
    keep = functools.partial(_kept, store=store)
    copied = {}
    readable = [(path, status) for path, status in files if os.access(path, os.R_OK)]
    known = store.remembered("copies", [Path(path) for path, _ in readable], lambda new: list(map(keep, new)))
    for (path, status), name in zip(readable, known, strict=True):
        size = -1
        with suppress(FileNotFoundError):
            size = store.snapshot_file(name).stat().st_size
        copied[path] = name if size == status.st_size else keep(Path(path)), status.st_mtime_ns, status.st_mode & 0o777
    return copied


def _git(folder: str, *arguments: str, **options: Any) -> bytes:
    command = ["git", "--no-optional-locks", "-C", folder, *arguments]
    return subprocess.run(command, capture_output=True, check=True, **options).stdout


def _commit(project: Project) -> str:
    """Of the user's repository. `git describe --dirty` would write to its index."""
    with suppress(OSError, subprocess.CalledProcessError):
        if any(os.path.exists(os.path.join(root, ".git")) for root in project.roots):
            is_dirty = _git(project.folder, "status", "--porcelain", "-uno")
            return _git(project.folder, "describe", "--always").decode().strip() + ("-dirty" if is_dirty else "")
    return ""


def _own_git_folder(root: str, store: Store) -> dict[str, Any]:
    """Links, and an index in which git trusts every unedited file. It would otherwise read them all, and find links."""
    folder = Path(root, ".git")
    with suppress(OSError, subprocess.CalledProcessError), tempfile.TemporaryDirectory() as scratch:
        index = Path(shutil.copy2(folder / "index", scratch))
        git = functools.partial(_git, root, env=os.environ | {"GIT_INDEX_FILE": str(index)})
        unedited = set(git("ls-files", "-z").split(b"\0")) - set(git("ls-files", "-z", "--modified").split(b"\0"))
        git("update-index", "--no-split-index", "--assume-unchanged", "-z", "--stdin", input=b"\0".join(unedited))
        links = {str(path): "link" for path in sorted(folder.iterdir()) if path.suffix != ".lock"}
        return links | {str(folder / one.name): (_kept(one, store), 0, 0o644) for one in (index, folder / "HEAD")}
    return {}
