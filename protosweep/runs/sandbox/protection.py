"""Keep a run from writing over a file that was too large to copy.

The kernel holds back whoever opens a leased file for writing, and tells the lease's owner first. That also stops
C code such as `torch.save`, which Python's audit hook does not see. Network file systems seldom grant leases.
"""

import fcntl
import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress

import psutil

from protosweep.errors import RunError
from protosweep.runs.sandbox.private_folder import LINK, PrivateFolder
from protosweep.runs.sandbox.snapshot import Snapshot
from protosweep.system.background import repeating

MAX_LEASES = 200
LOOK_EVERY_SECONDS = 0.2
FEW = 100  # a folder with more linked files than this holds a data set, and not checkpoints


def refusal_to_write(name: str) -> RunError:
    return RunError(
        f"the run writes to {name}, which was too large to copy for it. If the run makes that file anew, list it "
        "under 'outputs'. If all runs may change it, list it under 'shared'"
    )


class Protection(ExitStack):
    """`attempted` names a file that the run tried to write to. With `raises`, that also raises in the main thread."""

    def __init__(self, folder: PrivateFolder, snapshot: Snapshot, raises: bool) -> None:
        super().__init__()
        self.folder, self.snapshot, self.raises = folder, snapshot, raises
        self.attempted: str | None = None
        self._leases: dict[str, int] = {}
        few = sorted((paths for paths in snapshot.linked_in.values() if len(paths) <= FEW), key=len)
        self.guarded = [path for paths in few for path in paths if folder.layout.get(path) == LINK][:MAX_LEASES]
        self._shows_use = bool(self.guarded) and self._forget_use()

    def _forget_use(self) -> bool:
        """Following a link sets its time of access, on most file systems. That tells this run's opens from others'."""
        probe = self.folder.place / "probe"
        probe.unlink(missing_ok=True)
        probe.symlink_to(".")
        for link in (probe, *map(self.folder.inside, self.guarded)):
            os.utime(link, (0, 0), follow_symlinks=False)
        probe.stat()
        return probe.lstat().st_atime > 0

    def is_unused(self, path: str) -> bool:
        """Whether the run is known not to have followed its link to this file."""
        with suppress(OSError):
            return self._shows_use and path in self.guarded and self.folder.inside(path).lstat().st_atime == 0
        return False

    def __enter__(self) -> "Protection":
        if self.guarded and sys.platform == "linux" and threading.current_thread() is threading.main_thread():
            self._others = set(psutil.Process().children(recursive=True)) if self.raises else set()
            self.callback(signal.signal, signal.SIGURG, signal.signal(signal.SIGURG, self._on_open) or signal.SIG_DFL)
            for path in self.guarded:
                with suppress(OSError):  # it is someone else's, or it is open for writing already
                    self._lease(path)
            if self.raises:
                # A signal's handler waits through a long call such as `os.system`, and a lease ends by itself.
                self.enter_context(repeating(self._answer_writers, LOOK_EVERY_SECONDS))
        return self

    def _lease(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.callback(os.close, descriptor)
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # unlike SIGIO, it is harmless if it comes late
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        self._leases[path] = descriptor
        self.callback(self._let_go, path)

    def _let_go(self, path: str) -> None:
        with suppress(KeyError, OSError):
            fcntl.fcntl(self._leases.pop(path), fcntl.F_SETLEASE, fcntl.F_UNLCK)

    def _on_open(self, _number: int, _frame: object) -> None:
        self._answer_writers()
        if self.raises:
            self.check()

    def _answer_writers(self) -> None:
        for path, descriptor in list(self._leases.items()):
            if fcntl.fcntl(descriptor, fcntl.F_GETLEASE) == fcntl.F_RDLCK:
                continue
            if self.is_unused(path):
                self._let_go(path)
            else:
                self.attempted = self.snapshot.relative(path)
        if self.raises and self.attempted:
            # It may be a child that is held back, and that would go on once the lease is let go.
            for child in set(psutil.Process().children(recursive=True)) - self._others:
                with suppress(psutil.Error):
                    child.kill()

    def check(self) -> None:
        if self.attempted:
            raise refusal_to_write(self.attempted)
