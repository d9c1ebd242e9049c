"""See which of the project's files a run reads, whichever of its processes does so."""

import os
import select
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from inotify_simple import Event, INotify, flags

from protosweep.runs.sandbox.hooks.observer import FILES, MANY
from protosweep.runs.sandbox.journal import add_notes
from protosweep.runs.sandbox.project import is_data
from protosweep.runs.sandbox.reads import pattern_of
from protosweep.runs.sandbox.snapshot import Snapshot

READ = flags.ACCESS | flags.CLOSE_NOWRITE
MAX_CARRIED_FILES = 1000


class Watch(ExitStack):
    """Copies are watched in the private folder at `root`, where only the run opens them. Linked files are watched where
    they really lie, so another process's reading may be counted too. That can cost a run, but never gives a stale one.

    `carried` are the files that earlier attempts left. The run `went_on` if it read one before it changed it.
    """

    def __init__(self, root: str, snapshot: Snapshot, journal: Path, carried: Sequence[Path]) -> None:
        super().__init__()
        self.root, self.snapshot, self.journal, self.carried = root, snapshot, journal, carried
        self.went_on = len(carried) > MAX_CARRIED_FILES
        self.modified: set[str] = set()
        self.read_after_writing: set[str] = set()
        self._seen: set[tuple[str, str]] = set()
        self._new: dict[str, list[str]] = defaultdict(list)  # not in the journal yet
        self._own: dict[int, str] = {}
        self._real: dict[int, list[str]] = defaultdict(list)  # two paths may lead to one folder
        self._carried: set[int] = set()
        self._counts: Counter[str] = Counter()
        self._bulk_of = {inner: top for top, inners in snapshot.contents.bulk.items() for inner in inners}

    def __enter__(self) -> "Watch":
        try:
            self._add_watches()
        except OSError:  # the kernel's limits are reached
            add_notes(self.journal, "missed", ["copied", "linked"])
            self.went_on = bool(self.carried)
            return self
        wake, waker = os.pipe()
        self.callback(os.close, wake)
        thread = threading.Thread(target=self._follow, args=[wake], daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(os.close, waker)
        self.callback(os.write, waker, b"!")  # closing is not enough: a child of ours may hold it too
        return self

    def _add_watches(self) -> None:
        if sys.platform != "linux":
            raise OSError("only Linux has inotify")
        snapshot, self._inotify = self.snapshot, INotify(nonblocking=True)
        # The kernel takes some milliseconds to free its watches, which the run need not wait for.
        self.callback(lambda: threading.Thread(target=self._inotify.close, daemon=True).start())
        add = self._inotify.add_watch
        for path in snapshot.contents.folders:
            self._own[
                add(self.root + path, READ | flags.MODIFY | flags.CLOSE_WRITE | flags.MOVED_FROM | flags.MOVED_TO)
            ] = path
        os.listdir(self.root)
        if not self._inotify.read(0):
            raise OSError("this file system takes watches, and reports nothing")
        for path in (*snapshot.linked_in, *snapshot.contents.links, *self._bulk_of):
            with suppress(FileNotFoundError):
                self._real[add(path, READ)].append(path)
        self._carried = {add(path, READ | flags.MODIFY) for path in self.carried[:MAX_CARRIED_FILES]}

    def _follow(self, wake: int) -> None:
        is_last = False
        while not is_last:
            is_last = wake in select.select([wake, self._inotify], [], [])[0]
            for event in self._inotify.read(0):
                if event.mask & flags.Q_OVERFLOW:
                    self._new["missed"] += ["copied", "linked"]
                elif event.wd in self._carried:
                    self.went_on |= bool(event.mask & READ)
                    self._carried.discard(event.wd)
                elif event.wd in self._own:
                    self._in_private_folder(event, self._own[event.wd])
                elif event.mask & READ:
                    self._in_project(event)
            with suppress(OSError):  # on a full disk it is tried again
                for kind in list(self._new):
                    add_notes(self.journal, kind, self._new[kind])
                    del self._new[kind]
            select.select([wake], [], [], 0.005)  # so that a data set's events come in batches

    def _in_private_folder(self, event: Event, folder: str) -> None:
        path = os.path.join(folder, event.name)
        if not event.name:
            if event.mask & flags.ACCESS:
                self._note("list", folder)
        elif not self.snapshot.has_file(path):
            return
        elif event.mask & (flags.MODIFY | flags.MOVED_TO):
            self.modified.add(path)
        elif path not in self.modified:  # also if it was only mapped, or got another name, under which it is not seen
            self._note("read", path)
        elif not event.mask & flags.CLOSE_WRITE:
            self.read_after_writing.add(path)

    def _in_project(self, event: Event) -> None:
        """A folder's watch ends as soon as all of it counts as read, so that it does not slow an epoch."""
        is_all_read = []
        for watched in self._real.get(event.wd, ()):
            path = self._bulk_of.get(watched) or (f"{watched}/{event.name}" if event.name else watched)
            if path in self.snapshot.contents.linked and self._note("read", path) and is_data(path):
                self._counts[pattern_of(path)] += 1
                if self._counts[pattern_of(path)] == MANY:
                    self._new["input"].append(FILES + self.snapshot.relative(pattern_of(path)))
            kinds = self.snapshot.linked_in.get(watched, ())
            is_all_read.append(
                watched in self._bulk_of or all(self._counts[f"{watched}/*{one}"] >= MANY for one in kinds)
            )
        if is_all_read and all(is_all_read):
            del self._real[event.wd]
            with suppress(OSError):
                self._inotify.rm_watch(event.wd)

    def _note(self, kind: str, path: str) -> bool:
        """Whether it is new."""
        if (kind, path) in self._seen:
            return False
        self._seen.add((kind, path))
        self._new[kind].append(self.snapshot.relative(path))
        return True
