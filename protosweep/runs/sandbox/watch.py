"""See which of the project's files a run reads and writes, whichever of its processes does so."""

import importlib.util
import os
import select
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from inotify_simple import Event, INotify, flags

from protosweep.runs.sandbox.private_folder import BYTECODE, PrivateFolder
from protosweep.runs.sandbox.reads import Seen
from protosweep.runs.sandbox.snapshot import Snapshot

READ = flags.ACCESS | flags.CLOSE_NOWRITE
WRITE = (
    flags.MODIFY | flags.CLOSE_WRITE | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO | flags.ATTRIB
)
CHANGE = flags.MODIFY | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
# The lines of a journal, besides those that name a file or a folder.
MISSED_COPIED, MISSED_LINKED = "missed copied", "missed linked"


def as_source(path: str) -> str:
    """Python opens a module's bytecode in place of its source."""
    if f"/{BYTECODE}/" in path:
        with suppress(ValueError):
            return importlib.util.source_from_cache(path)
    return path


def new_inotify(exits: ExitStack) -> INotify:
    if sys.platform != "linux":
        raise OSError("only Linux has inotify")
    inotify = INotify(nonblocking=True)
    # The kernel takes some milliseconds to free its watches, which the run need not wait for.
    exits.callback(lambda: threading.Thread(target=inotify.close, daemon=True).start())
    return inotify


class Watch(ExitStack):
    """Copies are watched in the private folder, where only the run opens them. Linked files are watched where they
    really lie, so another process's reading may be counted too. That can cost a run, but never gives a stale one.

    What is seen is added to the `journal` at once, so that it is known of a run that is killed.
    """

    def __init__(self, folder: PrivateFolder, snapshot: Snapshot, journal: Path, written: set[str]) -> None:
        super().__init__()
        self.folder, self.snapshot, self.journal = folder, snapshot, journal
        self.seen = Seen()
        self.written = written
        self.read_after_writing: set[str] = set()
        self.changed_bulk: set[str] = set()
        self._new = Seen()  # not in the journal yet
        self._own: dict[int, str] = {}
        self._real: dict[int, list[str]] = defaultdict(list)  # two paths may lead to one folder
        self._bulk_of = {inner: top for top, inners in snapshot.contents.bulk.items() for inner in inners}

    def __enter__(self) -> "Watch":
        self._private, self._project = self._watch_private_folder(), self._watch_project()
        wake, waker = os.pipe()
        self.callback(os.close, wake)
        thread = threading.Thread(target=self._follow, args=[wake], daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(os.close, waker)
        self.callback(os.write, waker, b"!")  # closing is not enough: a child of the run may hold it too
        return self

    def _watch_private_folder(self) -> INotify | None:
        with suppress(OSError):  # the kernel's limits are reached
            inotify = new_inotify(self)
            for path in self.folder.folders:
                self._own[inotify.add_watch(self.folder.root + path, READ | WRITE)] = path
            os.listdir(self.folder.root)
            if inotify.read(0):  # some file systems take watches, and report nothing
                return inotify
        self._missed(MISSED_COPIED, MISSED_LINKED)
        return None

    def _watch_project(self) -> INotify | None:
        snapshot = self.snapshot
        if not snapshot.contents.linked or self._new.missed_linked:
            return None
        with suppress(OSError):
            inotify = new_inotify(self)
            for path in (*snapshot.linked_in, *snapshot.contents.links, *self._bulk_of):
                with suppress(FileNotFoundError):
                    events = flags.OPEN | flags.MASK_ADD | (CHANGE if path in self._bulk_of else 0)
                    self._real[inotify.add_watch(path, events)].append(path)
            return inotify
        self._missed(MISSED_LINKED)
        return None

    def _missed(self, *what: str) -> None:
        self._new.missed_copied |= MISSED_COPIED in what
        self._new.missed_linked |= MISSED_LINKED in what
        if MISSED_COPIED in what:
            self.written.add("/")

    def _follow(self, wake: int) -> None:
        poll = select.poll()
        for source in filter(None, [wake, self._private, self._project]):
            poll.register(source, select.POLLIN)
        self._write_journal()
        is_last = False
        while not is_last:
            is_last = any(descriptor == wake for descriptor, _ in poll.poll())
            for event in self._private.read(0) if self._private else ():
                self._in_private_folder(event)
            for event in self._project.read(0) if self._project else ():
                self._in_project(event)
            self._write_journal()
        self.seen.add(self._new)

    def _in_private_folder(self, event: Event) -> None:
        if event.mask & flags.Q_OVERFLOW:
            self._missed(MISSED_COPIED)
            return
        folder = self._own[event.wd]
        path = os.path.join(folder, event.name)
        if not event.name:
            if event.mask & flags.ACCESS and folder not in self.seen.listed:
                self._new.listed.add(folder)
        elif folder.endswith(BYTECODE):
            if event.mask & READ and as_source(path) not in self.written:
                self._read(as_source(path))
        elif path in self.written:
            if event.mask & READ:
                self.read_after_writing.add(path)
        else:
            if event.mask & (READ | flags.MOVED_FROM):  # once it has another name, its reading cannot be seen
                self._read(path)
            if event.mask & WRITE:
                self.written.add(path)

    def _in_project(self, event: Event) -> None:
        if event.mask & flags.Q_OVERFLOW:
            self._missed(MISSED_LINKED)
        for watched in self._real.get(event.wd, ()):
            if watched in self._bulk_of:
                self._read(self._bulk_of[watched])
                if event.mask & CHANGE:
                    self.changed_bulk.add(self._bulk_of[watched])
            elif (path := f"{watched}/{event.name}" if event.name else watched) in self.snapshot.contents.linked:
                self._read(path)

    def _read(self, path: str) -> None:
        if path not in self.seen.files and self.snapshot.has_file(path):
            self._new.files.add(path)

    def _write_journal(self) -> None:
        with suppress(OSError):  # on a full disk it is tried again
            add_to_journal(self.journal, self._new, self.snapshot)
            self.seen.add(self._new)
            self._new = Seen()


def notes_in(path: Path) -> Iterator[tuple[str, str]]:
    """The kind and the rest of each line in a journal, which `hooks/sitecustomize.py` also writes to."""
    with suppress(FileNotFoundError):
        for line in os.fsdecode(path.read_bytes()).split("\0")[:-1]:
            kind, _, rest = line.partition(" ")
            yield kind, rest


def add_to_journal(journal: Path, seen: Seen, snapshot: Snapshot) -> None:
    kinds = {"read": seen.files, "list": seen.listed, "outside": seen.outside}
    lines = [f"{kind} {snapshot.relative(path)}" for kind, paths in kinds.items() for path in paths]
    if seen.missed_copied:
        lines.append(MISSED_COPIED)
    if seen.missed_linked:
        lines.append(MISSED_LINKED)
    if lines:
        with journal.open("ab") as file:
            file.write(os.fsencode("".join(f"{line}\0" for line in lines)))


def seen_in(journal: Path, snapshot: Snapshot) -> Seen:
    seen = Seen()
    for kind, name in notes_in(journal):
        seen.missed_copied |= f"{kind} {name}" == MISSED_COPIED
        seen.missed_linked |= f"{kind} {name}" == MISSED_LINKED
        path = as_source(snapshot.absolute(name))
        if kind == "read":
            seen.files.add(path)
        elif kind == "list":
            seen.listed.add(path)
        elif kind == "outside" and os.path.isfile(path):
            seen.outside.add(path)
    return seen
