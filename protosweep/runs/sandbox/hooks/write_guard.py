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

        os.access = access
        if hasattr(sys, "addaudithook"):
            sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple) -> None:
        """One hook serves the observer too, as it is called for every file of a data set."""
        if event == "open" and not isinstance(arguments[0], int):
            if arguments[2] & (os.O_ACCMODE | os.O_CREAT):
                only_opens = arguments[2] & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC) == os.O_RDWR
                self.check(arguments[0], how="update" if only_opens else "write")
            self.observer.opened(arguments[0], arguments[2])
        elif event.startswith("os."):
            for place, folder in CHANGES_A_NAME.get(event, {}).items():
                self._check_name(event, arguments[place], arguments[folder])
            # `copystat` gives a copied link its times, and the event does not say that it leaves the target alone.
            if (
                event in CHANGES_A_FILE
                and not isinstance(arguments[0], int)
                and "copystat" not in self.observer.caller()[1]
            ):
                self.check(arguments[0])
            self.observer.did(event, arguments)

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
