"""Where a run may write. The kernel enforces it where it can. This names the path, and stands in where it cannot."""

from __future__ import annotations

import errno
import os
import sys
from typing import Any

# For each of Python's audit events, the arguments that hold a path, each with the one that holds its folder.
CHANGES_A_NAME = {
    "os.remove": {0: 1},
    "os.rmdir": {0: 1},
    "os.mkdir": {0: 2},
    "os.symlink": {1: 2},
    "os.rename": {0: 2, 1: 3},
    "os.link": {0: 2, 1: 3},
}
CHANGES_A_FILE = ("os.truncate", "os.chmod", "os.chown", "os.utime")
MAY_WRITE = os.O_ACCMODE | os.O_CREAT


class Walls:
    """`rules` say of real paths whether they may be written. The innermost decides, and all else may be."""

    def __init__(self, rules: dict[str, bool]) -> None:
        self.rules = rules
        # Landlock can only allow a folder with all that is in it. So these, above a closed one, cannot gain names.
        self.mixed = {path[:end] or "/" for path in rules if not rules[path] for end in _slashes(path)}

    def allows(self, path: str, changes_its_name: bool = False) -> bool:
        if changes_its_name:
            return os.path.dirname(path) not in self.mixed and self.allows(os.path.dirname(path))
        while path not in self.rules and path != "/":
            path = os.path.dirname(path)
        return self.rules.get(path, True)


def _slashes(path: str) -> list[int]:
    return [place for place, letter in enumerate(path) if letter == "/"]


class WriteGuard:
    def __init__(self, rules: dict[str, bool], observer: Any) -> None:
        self.walls, self.observer = Walls(rules), observer

    def install(self) -> None:
        has_access = os.access

        def access(path: Any, mode: int, **options: Any) -> bool:
            """A library that asks first then does without its cache."""
            is_closed = mode & os.W_OK and not self.walls.allows(os.path.realpath(os.fsdecode(path)))
            return not is_closed and has_access(path, mode, **options)

        def audit(event: str, arguments: tuple) -> None:
            """It is called for every file of a data set. Python calls a plain function faster than a method."""
            if event == "open":
                path, _, flags = arguments
                if flags & MAY_WRITE and not isinstance(path, int):
                    self.check(path, how="update" if flags & (MAY_WRITE | os.O_TRUNC) == os.O_RDWR else "write")
                self.observer.opened(path, flags)
            elif event[:3] == "os.":
                self._check_event(event, arguments)
                self.observer.did(event, arguments)

        os.access = access
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(audit)

    def _check_event(self, event: str, arguments: tuple) -> None:
        for place, folder in CHANGES_A_NAME.get(event, {}).items():
            self._check_name(event, arguments[place], arguments[folder])
        names_a_file = event in CHANGES_A_FILE and not isinstance(arguments[0], int)
        # `copystat` gives a copied link its times, and the event does not say that it leaves the target alone.
        if names_a_file and "copystat" not in self.observer.caller()[1]:
            self.check(arguments[0])

    def check(self, path: Any, how: str = "write") -> None:
        real = os.path.realpath(os.fsdecode(path))
        if not self.walls.allows(real, changes_its_name=not os.path.exists(real)):
            self._refuse(real, how)

    def _check_name(self, event: str, path: Any, folder: int | None) -> None:
        start = "" if folder in (None, -1) else f"/proc/self/fd/{folder}"
        parent, name = os.path.split(os.path.join(start, os.fsdecode(path)).rstrip("/"))
        real = os.path.normpath(os.path.join(os.path.realpath(parent), name))
        exists = os.path.lexists(real)
        fails_anyway = exists if event == "os.mkdir" else event in ("os.remove", "os.rmdir") and not exists
        if not fails_anyway and not self.walls.allows(real, changes_its_name=True):
            self._refuse(real, "write")

    def _refuse(self, path: str, how: str) -> None:
        """A library may well do without. The project's own code would give another result, so its run fails."""
        self.observer.note("refused" if self.observer.caller()[0] == "project" else "denied", f"{how} {path}")
        raise PermissionError(errno.EACCES, "a run may not change this", path)
