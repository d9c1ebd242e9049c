"""Notes in a run's journal what its Python reads, looks for and imports. `../journal.py` explains the notes."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

FILES, LIST, NAMES = "the files ", "the list of ", "the names in "
PRESENCE, TIME = "the presence of ", "the time of "
MANY = 20  # files of one kind in one folder, from which on they are recorded as one
HOOKS = os.path.dirname(__file__)
PROTOSWEEP = os.path.abspath(HOOKS + "/../../..") + "/"
STANDARD_LIBRARY = ("<frozen", os.path.dirname(os.__file__) + "/", HOOKS + "/")
ONLY_ASK_IF_IT_IS_THERE = {"exists", "isfile", "isdir", "is_file", "is_dir"}
TELL_NOTHING = {"makedirs", "mkdir", "realpath", "resolve", "checkcache", "updatecache", "getsourcefile"}
TELL_NOTHING |= {"copyfile", "copymode", "copystat", "copy", "copy2", "move", "rmtree"}
OUR_OWN = {"_stat", "audit", "opened", "check", "access", "as_the_users_own", "set_bytecode"}
REPLACES = os.O_TRUNC | os.O_EXCL
MARK = "PROTOSWEEP_PYTHON_ABOVE"


def _prefixes(folders: list[str]) -> tuple[str, ...]:
    return tuple(folder.rstrip("/") + "/" for folder in folders)


class Observer:
    """The private folder's own files are watched from outside, so here they matter only where that cannot see."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options, self.root = options, options["root"]
        self.sealed, self.passed, self.caches = (_prefixes(options[key]) for key in ("sealed", "passed", "caches"))
        self.ignored = _prefixes([*options["ignored"], sys.prefix, sys.base_prefix, PROTOSWEEP])
        self.has_a_python_above = MARK in os.environ and "RANK" not in os.environ
        os.environ[MARK] = "1"
        self._noted: set[str] = set()
        self._kinds: dict[tuple[str, str], set[str]] = {}
        self._crowded: set[str] = set()  # outside folders in which a listing found many names
        self._done_with: dict[str, tuple[str, ...]] = {}  # the endings in each folder, as the run spells them
        self._copying: set[str] = set()

    def note(self, kind: str, text: str) -> None:
        line = f"{kind} {text}\0"
        if line not in self._noted:
            self._noted.add(line)
            with open(self.options["journal"], "ab") as file:
                file.write(os.fsencode(line))

    def caller(self, depth: int = 1) -> tuple[str, set[str]]:
        """Whether an import, a library or the project is asking, and the standard library's functions on the way."""
        frame: Any = sys._getframe(depth)
        through: set[str] = set()
        while frame:
            file = frame.f_code.co_filename
            if "-packages/" in file and not file.startswith(HOOKS):
                break
            if not file.startswith(STANDARD_LIBRARY):
                return "library" if file.startswith(PROTOSWEEP) else "project", through
            if "importlib" in file:
                return "import", through
            through.add(frame.f_code.co_name)
            frame = frame.f_back
        return "library", through

    def is_sealed(self, path: str) -> bool:
        return (path + "/").startswith(self.sealed) and not (path + "/").startswith(self.passed)

    def in_private_folder(self, path: str) -> str:
        own = os.path.normpath(path)
        return self.root + own if self.is_sealed(own) and os.path.lexists(self.root + own) else path

    def as_the_users_own(self, given: str) -> str:
        """The path in the project itself, for a file that is the same there."""
        path = given[len(self.root) :] if given.startswith(self.root + "/") else given
        is_same = os.path.isfile(path) and os.path.getmtime(path) == os.path.getmtime(given)
        self.opened(path if is_same else given, os.O_RDONLY)
        return path if is_same else given

    def _located(self, given: Any) -> tuple[str, str, bool]:
        """The path in the user's own tree, its name in a record, and whether it was reached through the private folder.

        The name is empty if the path is no input.
        """
        try:
            path = os.path.abspath(os.fsdecode(given))
        except (OSError, TypeError):  # it is a descriptor, or the working folder has gone
            return "", "", False
        is_private = path.startswith(self.root + "/")
        path = path[len(self.root) :] if is_private else path
        if "-packages/" in path:
            self.note_package(path)
            return path, "", is_private
        if "/__pycache__" in path or "/.git/" in path or not (self.is_sealed(path) or self._counts_outside(path)):
            return path, "", is_private
        name = os.path.relpath(path, self.options["folder"]) if is_private or self.is_sealed(path) else path
        return path, name, is_private

    def _counts_outside(self, path: str) -> bool:
        if (path + "/").startswith(self.ignored):
            return False
        return not (path.startswith(self.caches) or ".cache/" in path + "/") or self.caller()[0] == "project"

    def note_package(self, path: str) -> None:
        site, _, inner = path.replace("/__pycache__/", "/").partition("-packages/")
        self.note("package", f"{sys.executable}\n{site}-packages/{inner.partition('/')[0].partition('.cpython')[0]}")

    def _is_one_of_many(self, what: str, name: str) -> str:
        """The pattern that stands for its kind, if there have been many of them."""
        folder, suffix = os.path.dirname(name), os.path.splitext(name)[1].lower()
        pattern = os.path.join(folder, "*" + (suffix or "."))
        names = self._kinds.setdefault((what, pattern), set())
        if len(names) < MANY:
            names.add(name)
        return pattern if len(names) >= MANY or (what == "read" and folder in self._crowded) else ""

    def opened(self, given: Any, flags: int) -> None:
        """Once all files of a kind count as read, opening another costs next to nothing."""
        spelled = str(given)
        folder = spelled[: spelled.rfind("/") + 1]
        if spelled.endswith(self._done_with.get(folder, ())) and not flags & REPLACES:
            return
        path, name, is_private = self._located(given) if spelled != self.options["journal"] else ("", "", False)
        if not name:
            return
        if flags & REPLACES:
            pattern = self._is_one_of_many("wrote", name)
            self.note("wrote", FILES + pattern if pattern else name)
        elif flags & os.O_ACCMODE == os.O_WRONLY:
            self.note("appended", os.path.basename(name))
        elif not os.path.lexists(self.root + path if is_private else path):
            self._looked(PRESENCE, path, name)
        elif self._read(path, name, is_private, flags) and os.path.splitext(spelled)[1]:
            self._done_with[folder] = (*self._done_with.get(folder, ()), os.path.splitext(spelled)[1])

    def _read(self, path: str, name: str, is_private: bool, flags: int) -> bool:
        """Whether all files of its kind now count as read."""
        pattern = "" if name.endswith(".py") else self._is_one_of_many("read", name)
        if self.is_sealed(path):
            is_the_users_own = not is_private or os.path.islink(self.root + path)
            if is_the_users_own or (flags & os.O_RDWR and f"wrote {name}\0" not in self._noted):
                self.note("live" if is_the_users_own else "read", name)
            if pattern:
                self.note("input" if is_private else "live", FILES + pattern)
        elif pattern:
            self.note("outside", FILES + pattern)
        elif os.path.isfile(path):
            changed = os.path.getctime(path)
            self.note("outside" if changed < self.options["first_start"] else "made", name)
            if self.options["first_start"] <= changed < self.options["start"]:
                self.note("resumed", "")
        return bool(pattern)

    def did(self, event: str, arguments: tuple) -> None:
        if event == "os.chdir":
            self._done_with.clear()
        elif event == "os.rename":
            self.opened(arguments[1], os.O_TRUNC)
        elif event in ("os.listdir", "os.scandir"):
            path, name, _ = self._located(arguments[0] or ".")
            who = self.caller()[0] if name else ""
            if name and self.is_sealed(path):
                self.note({"import": "searched", "project": "names"}.get(who, "list"), name)
            elif name and who != "import" and f"outside {LIST}{name}/*\0" not in self._noted:
                self.note("outside", f"{LIST}{name}/*")
                if os.path.isdir(path) and len(os.listdir(path)) >= 5 * MANY:
                    self._crowded.add(name)

    def _looked(self, what: str, path: str, name: str) -> None:
        pattern = self._is_one_of_many(f"looked for {what}", name)
        name = (LIST if what == PRESENCE else FILES) + pattern if pattern else what + name
        self.note("input" if self.is_sealed(path) else "outside" if os.path.lexists(path) else "absent", name)

    def _stat(self, stat: Any, path: Any, *arguments: Any, **options: Any) -> Any:
        who, through = self.caller(depth=2)
        only_presence = through & ONLY_ASK_IF_IT_IS_THERE
        is_telling = not through & TELL_NOTHING and not through & OUR_OWN and options.get("dir_fd") is None
        if is_telling and (who == "project" or (who == "library" and not only_presence)):
            own, name, _ = self._located(path)
            if name and who == "project":
                self._looked(PRESENCE if only_presence else "" if "getsize" in through else TIME, own, name)
            elif name and self.is_sealed(own) and os.path.isfile(own):
                self._looked("", own, name)  # the library may find the content in its cache, by size and time
        return stat(path, *arguments, **options)

    def install(self) -> None:
        self.note("python", f"{sys.executable}\n{sys.version.split()[0]}")
        stat: Any = functools.update_wrapper(functools.partial(self._stat, os.stat), os.stat)
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            able.add(stat)
        os.stat = stat
        mapping: Any = type(os.environ)
        get_item, iterate = mapping.__getitem__, mapping.__iter__

        def get_variable(own: Any, name: Any) -> Any:
            if name in self._copying:
                self._copying.discard(name)
            elif isinstance(name, str) and self.caller()[0] == "project":
                self.note("variable", f"{name}={self.options['variables'].get(name, 'absent')}")
            return get_item(own, name)

        def iterate_variables(own: Any) -> Any:
            """To copy them all, as for a child process, is not to read them."""
            self._copying = set(iterate(own))
            return iterate(own)

        mapping.__getitem__, mapping.__iter__ = get_variable, iterate_variables
