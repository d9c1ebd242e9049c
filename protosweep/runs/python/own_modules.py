"""A user's Python modules, imported from a snapshot and not from the live project.

A process keeps one private folder for each project, so that modules stay loaded from one run to the next. They are in
`sys.modules` only while that code runs, as the caller may have imported the live ones.
"""

import functools
import importlib
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from protosweep.runs import surroundings
from protosweep.runs.attempt import Attempt
from protosweep.runs.python.imports import attribute_of, last_resorts, module_named
from protosweep.runs.sandbox.hooks.sitecustomize import Guard, is_under
from protosweep.runs.sandbox.private_folder import NO_RUN, PrivateFolder
from protosweep.runs.sandbox.reads import Seen, is_same_in
from protosweep.runs.sandbox.seal import Seal
from protosweep.runs.sandbox.snapshot import Snapshot

MAX_PROJECTS = 4
_guards: list[Guard] = []
_projects: dict[tuple[Path, str], "OwnModules"] = {}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _guards:
        _guards[-1](event, arguments)


@functools.cache
def _start_auditing() -> None:
    """A hook can never be taken out again, so there is only one."""
    sys.addaudithook(_audit)


def modules_for(snapshot: Snapshot) -> "OwnModules":
    _start_auditing()
    key = snapshot.store.home, snapshot.project.folder
    if key in _projects and not _projects[key].folder.is_still_ours:
        _projects.pop(key).folder.release()
    if key not in _projects:
        _projects[key] = OwnModules(snapshot)
    if len(_projects) > MAX_PROJECTS:
        _projects.pop(next(other for other in _projects if other != key)).folder.release()
    _projects[key].show(snapshot)
    return _projects[key]


class OwnModules:
    """`seen` is all that was read since they were loaded: a module may keep what it read for later runs."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.folder = snapshot, PrivateFolder.taken_for(snapshot)
        self.made_by_imports = self.folder.place / "imported"
        self._libraries: dict[str, object] = {}  # by name, the loaded modules that are known to come from elsewhere
        self._forget()

    def _forget(self) -> None:
        self.seen = Seen()
        _taken_out([name for name, place in _places(sys.modules.copy()) if is_under(place, [self.folder.root])])
        self.modules: dict[str, ModuleType] = {}
        self.added_to_path: list[str] = []
        shutil.rmtree(self.made_by_imports, ignore_errors=True)

    def show(self, snapshot: Snapshot) -> None:
        before, self.snapshot = self.snapshot, snapshot
        if before.id != snapshot.id or before.project != snapshot.project:
            self._libraries = {}
        is_alike = (
            before.project == snapshot.project and not self.seen.outside and is_same_in(self.seen, before, snapshot)
        )
        if not (before is snapshot or is_alike):
            self._forget()
        self.folder.show(snapshot)

    def imported(self, name: str) -> Any:
        """The function or class that 'module:NAME' names. What its import writes is given to each run."""
        module = name.partition(":")[0]
        # Its settings and inputs are used outside any run, where they may import more.
        sys.path[:] = [entry for entry in sys.path if entry not in last_resorts]
        last_resorts[:] = [str(self.folder.inside(self.snapshot.project.folder))]
        sys.path += last_resorts
        if module not in self.modules:
            journal = self.folder.place / "journal"
            journal.unlink(missing_ok=True)
            seal = Seal(self.folder, self.snapshot, journal)
            try:
                with seal.applied(NO_RUN, self.made_by_imports), self._in_use(seal):
                    found = module_named(module)
            finally:
                self.seen.add(seal.seen)
            return attribute_of(found, name)
        return attribute_of(self.modules[module], name)

    @contextmanager
    def running(self, attempt: Attempt, covered: list[str]) -> Iterator[None]:
        seal = Seal(self.folder, self.snapshot, attempt.folder.journal)
        seal.count_as_read(self.seen)
        try:
            with seal.applied(attempt.job.id, attempt.folder.work, start_with=self.made_by_imports), self._in_use(seal):
                yield
        finally:
            self.seen = seal.seen
        seal.record_in(attempt, covered)

    @contextmanager
    def _in_use(self, seal: Seal) -> Iterator[None]:
        project, guard = self.snapshot.project, Guard(**seal.guard_options())
        displaced = _taken_out(self._loaded())
        displaced |= _taken_out([name for name in self.modules if name in sys.modules])
        sys.modules.update(self.modules)
        path_before = sys.path
        usual = [
            str(self.folder.inside(project.folder)),
            *(guard.in_private_folder(entry) for entry in sys.path if entry not in last_resorts),
        ]
        sys.path = [*self.added_to_path, *usual]
        importlib.invalidate_caches()  # Python remembers where relative entries led, and what each folder held
        try:
            with surroundings.working_in(self.folder.inside(project.working)):
                _guards.append(guard)
                try:
                    yield
                finally:
                    _guards.remove(guard)
        finally:
            self.added_to_path = [entry for entry in sys.path if entry not in usual]
            self.modules = _taken_out(self._loaded())
            sys.path = path_before
            sys.modules.update(displaced)
            importlib.invalidate_caches()

    def _loaded(self) -> list[str]:
        """The modules that come from the project, or from the private folder.

        This is asked twice in every run, and torch alone has thousands of modules, so each is looked at only once.
        """
        new = {name: module for name, module in sys.modules.copy().items() if self._libraries.get(name) is not module}
        own = []
        for name, place in _places(new):
            if place.startswith(self.folder.root) or self.snapshot.covers(place):
                own.append(name)
            elif vars(new[name]).get("__file__") or "-packages/" in place:  # other namespaces may gain folders
                self._libraries[name] = new[name]
        return own


def _places(modules: dict[str, ModuleType]) -> Iterator[tuple[str, str]]:
    """Each module's file, or its folder if it has no file."""
    for name, module in modules.items():
        fields = vars(module) if type(module) is ModuleType else {}
        place = fields.get("__file__")
        if place is None:
            with suppress(KeyError, TypeError):  # a namespace package looks up its parent, which may not be loaded
                place = next(iter(fields["__path__"]), None)
        if (
            isinstance(place, str)
            and name not in ("__main__", "__mp_main__")
            and name.partition(".")[0] != "protosweep"
        ):
            yield name, place


def _taken_out(names: list[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in names}
