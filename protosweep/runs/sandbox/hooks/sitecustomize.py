"""Runs first in every Python that a script starts. That may be an old one, with no protosweep or other package.

It covers what a private folder cannot: paths that lead straight into the user's live project.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable

VARIABLE, HOOKS_VARIABLE = "PROTOSWEEP_SEAL", "PROTOSWEEP_HOOKS"
PACKAGES = ("torch", "torchvision", "transformers", "lightning", "tensorflow", "jax", "numpy", "scipy", "sklearn")


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


class Guard:
    """An audit hook. It notes what is read past the private folder at `root`, and refuses to write through a link.

    `passed` are the parts of `roots` that are not sealed, and `shared` those that may be written.
    """

    def __init__(self, root: str, roots: list[str], passed: list[str], shared: list[str], notes: str) -> None:
        self.root, self.roots, self.passed, self.shared, self.notes = root, roots, passed, shared, notes
        self.noted: set[str] = set()

    def is_sealed(self, path: str) -> bool:
        return is_under(path, self.roots) and not is_under(path, self.passed) and not is_under(path, [self.root])

    def in_private_folder(self, path: str) -> str:
        """For an entry of `sys.path`, such as that of an editable install."""
        own = os.path.normpath(path)
        return self.root + own if self.is_sealed(own) and os.path.exists(self.root + own) else path

    def note(self, kind: str, path: str) -> None:
        line = f"{kind} {path}\0"
        if line not in self.noted:
            self.noted.add(line)
            with open(self.notes, "ab") as file:
                file.write(os.fsencode(line))

    def __call__(self, event: str, arguments: tuple) -> None:
        if event not in ("open", "os.listdir", "os.scandir") or isinstance(arguments[0], int):
            return
        try:
            path = os.path.abspath(os.fsdecode(arguments[0] or "."))
        except (OSError, TypeError):  # the working folder has gone, or the call itself will fail
            return
        access = arguments[2] & os.O_ACCMODE if event == "open" else os.O_RDONLY
        if path.startswith(self.root + "/"):
            if access == os.O_RDONLY:
                self._reading(path[len(self.root) :])
            else:
                self._writing(path[len(self.root) :])
        elif access != os.O_WRONLY and self.is_sealed(path):
            # A linked file is watched where it lies, and following its link shows that it was this run that read it.
            own = os.path.realpath(self.root + path)
            if is_under(own, [self.root]) and (os.path.exists(own) or own.endswith(".pyc")):
                self.note("read" if event == "open" else "list", path)

    def _reading(self, path: str) -> None:
        is_installed = "-packages/" in path or "/lib/python" in path
        if path.endswith((".py", ".pyc")) and not is_installed and not is_under(path, self.roots):
            self.note("outside", path)

    def _writing(self, path: str) -> None:
        is_protected = self.is_sealed(path) and not is_under(path, self.shared)
        if is_protected and os.path.realpath(self.root + path) == os.path.realpath(path):
            self.note("write", path)
            raise PermissionError(f"a run may not write to {path}")


def _note_versions(guard: Guard) -> None:
    guard.note("version", "python " + sys.version.split()[0])
    for name in PACKAGES:
        if isinstance(version := getattr(sys.modules.get(name), "__version__", None), str):
            guard.note("version", f"{name} {version}")


def _keep_other_ranks_apart(folder: str) -> None:
    """Only the first process of a distributed run is read, or each would add its own point to the curve."""
    rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK", "0")
    if rank.isdigit() and int(rank) and not os.environ.get("PROTOSWEEP_RANK"):
        with open(os.path.join(folder, f"rank-{rank}.log"), "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        os.environ["PROTOSWEEP_RANK"] = rank  # its children have the log already, or a pipe of their own
        if "PROTOSWEEP_METRICS" in os.environ:
            os.environ["PROTOSWEEP_METRICS"] = os.devnull


def _start() -> None:
    import atexit
    import json

    guard = Guard(**json.loads(os.environ[VARIABLE]))
    here, hooks = os.path.dirname(__file__), __import__("library_hooks")
    del sys.modules["library_hooks"]  # the script may have a module of that name
    sys.path[:] = [guard.in_private_folder(entry) for entry in sys.path if entry != here]
    _keep_other_ranks_apart(os.path.dirname(guard.notes))
    calls, is_offline, seen = json.loads(os.environ[HOOKS_VARIABLE])
    hooks.install(os.devnull if os.environ.get("PROTOSWEEP_RANK") else calls, is_offline, seen)
    atexit.register(_note_versions, guard)
    if hasattr(sys, "addaudithook"):
        sys.addaudithook(guard)
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the environment's own, which this one hides
    except ImportError:
        sys.modules[__name__] = ours


if __name__ == "sitecustomize" and VARIABLE in os.environ:
    _start()
