"""One stay in a private folder: what is read is noted, what is written is kept, and the user's files are walled off."""

import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from protosweep.errors import RunError, listing
from protosweep.runs.sandbox.hooks import sitecustomize
from protosweep.runs.sandbox.hooks.observer import FILES
from protosweep.runs.sandbox.hooks.write_guard import Walls
from protosweep.runs.sandbox.journal import Notes, add_notes, notes_in
from protosweep.runs.sandbox.named import notes_on_names
from protosweep.runs.sandbox.private_folder import PrivateFolder, remove
from protosweep.runs.sandbox.project import folders_without_data, is_under, suffix_of
from protosweep.runs.sandbox.reads import PROSE_SUFFIXES, files_read, matching
from protosweep.runs.sandbox.snapshot import Snapshot
from protosweep.runs.sandbox.walls import rules_for, tools_folders
from protosweep.runs.sandbox.watch import Watch
from protosweep.runs.stopping import PrunedError
from protosweep.store import RunFolder
from protosweep.system.environment import outer_environment, search_path, variable_digests
from protosweep.system.packages import active_pythons

HOOKS = os.path.dirname(sitecustomize.__file__)
# A shell script often sets PYTHONPATH, which would lose the hooks. These programs are found first, and add them again.
PYTHONS = ("python", "python3", "torchrun", "accelerate", "deepspeed")
STAND_IN = """#!/bin/sh
rest=":$PATH:"; rest="${rest%%:${0%/*}:*}:${rest#*:${0%/*}:}"; rest="${rest#:}"
export PATH="${rest%:}" PYTHONPATH="$PROTOSWEEP_HOOKS${PYTHONPATH:+:$PYTHONPATH}"
exec "${0##*/}" "$@"
"""
DENIED = re.compile(r"permission denied|insufficient permission|cross-device link", re.IGNORECASE)
REMEDY = (
    "A run keeps what it writes at a new relative path. If it makes this anew at one, list it under 'outputs'. "
    "If all runs may change it, list it under 'shared'"
)


class Seal:
    """`drivers` are the digests of the driver's environment variables. One that differs on this node is no input."""

    def __init__(self, snapshot: Snapshot, run: RunFolder, drivers: Mapping[str, str] | None = None) -> None:
        self.snapshot, self.run, self.drivers = snapshot, run, drivers
        self.kept: dict[str, Path] = {}  # afterwards, where each path is that the run wrote
        self._denied: list[str] = []

    @contextmanager
    def applied(self, hook_options: Mapping[str, Any] = {}, named: Iterable[str] = ()) -> Iterator[None]:
        """`named` is the text of the run's command and settings."""
        run, snapshot = self.run, self.snapshot
        try:
            with ExitStack() as exits:
                self.folder = PrivateFolder.taken(snapshot, run.view, run.work)
                exits.callback(lambda: self.kept.update(self.folder.give_back(run.work)))
                self.scratch = Path(tempfile.mkdtemp(prefix="ps-run-"))
                exits.callback(remove, self.scratch)
                self._earlier = run.journal.stat().st_size if run.journal.exists() else 0
                add_notes(run.journal, "start", [str(time.time())])
                add_notes(run.journal, "active", map("\n".join, active_pythons().items()))
                self._prepare(hook_options)
                own = [path for top in (run.out, *self.folder.brought) for path in (top, *top.rglob("*"))]
                carried = [path for path in own if path.is_file() and not path.is_symlink()]
                self.watch = exits.enter_context(Watch(self.folder.root, snapshot, run.journal, carried))
                yield
        except PrunedError:  # its curve stands for as long as its inputs do
            self._note_the_rest(named)
            self._refuse_changes()
            raise
        except BaseException as error:
            self._excuse_expected_changes()  # or it could not go on from its checkpoint
            if isinstance(error, RunError):
                self._refuse_writing(str(error))  # the run's own error is only a symptom
            raise
        self._refuse_writing()
        self._note_the_rest(named)
        self._refuse_changes()

    def _prepare(self, hook_options: Mapping[str, Any]) -> None:
        snapshot, scratch, home = self.snapshot, self.scratch, self.snapshot.store.home
        # Compiled kernels would otherwise go to the run's own temporary folder, and be lost.
        variables = {"TORCHINDUCTOR_CACHE_DIR": f"{tempfile.gettempdir()}/torchinductor_{os.getuid()}"}
        variables |= outer_environment()
        caches = tools_folders(snapshot, variables)
        self.rules = rules_for(snapshot, caches) | {os.path.realpath(path): True for path in (self.run.path, scratch)}
        if hook_options.get("settings_seen"):
            del self.rules[str(home)]  # that of `init` is thrown away, and would keep new names out of /tmp
        digests, starts = variable_digests(), list(map(float, notes_in(self.run.journal)["start"]))
        drivers = digests if self.drivers is None else self.drivers
        self._digests = {
            name: digests[name] if digests.get(name) == drivers.get(name) else "" for name in {*digests, *drivers}
        }
        self._ignored = [*folders_without_data(), str(scratch), *map(str, snapshot.store.own_folders())]
        options = {
            "root": self.folder.root,
            "folder": snapshot.project.folder,
            "journal": str(self.run.journal),
            "sealed": snapshot.sealed,
            "passed": snapshot.passed_inside,
            "ignored": self._ignored,
            "caches": caches,
            "walls": self.rules,
            "variables": self._digests,
            "first_start": starts[0],
            "start": starts[-1],
            "bytecode": str(home / "cache/bytecode"),
        }
        (scratch / "seal.json").write_text(json.dumps(options | dict(hook_options)))
        for name in ("bin", "tmp"):
            (scratch / name).mkdir()
        for name in filter(lambda name: shutil.which(name, path=search_path()), PYTHONS):
            (scratch / "bin" / name).write_text(STAND_IN)
            (scratch / "bin" / name).chmod(0o755)
        programs = map(self.in_private_folder, search_path().split(os.pathsep))
        modules = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))
        self.variables = variables | {
            "PATH": os.pathsep.join([str(scratch / "bin"), *programs]),
            "PYTHONPATH": os.pathsep.join([HOOKS, *map(self.in_private_folder, modules)]),
            "PWD": str(self.folder.inside(snapshot.project.working)),
            "TMPDIR": str(scratch / "tmp"),
            "PROTOSWEEP_HOOKS": HOOKS,
            "PROTOSWEEP_SCRATCH": str(scratch),
            sitecustomize.VARIABLE: str(scratch / "seal.json"),
        }

    def in_private_folder(self, path: str) -> str:
        own = os.path.normpath(path)
        return self.folder.root + own if self.snapshot.covers(own) else path

    def notes(self) -> Notes:
        """Of this stay."""
        return notes_in(self.run.journal, self._earlier)

    def printed(self, line: str) -> None:
        """The kernel tells only the program of a refusal, so one outside Python is known by what that prints."""
        if DENIED.search(line):
            quoted = re.findall(r"""['"‘]([^'"‘’]+)['"’]""", line)
            words = [word for word in [*quoted, *re.findall(r"[^\s:]+", line)[1:]] if re.search(r"[./]\w", word)]
            paths = [os.path.realpath(os.path.join(self.variables["PWD"], word)) for word in words + quoted]
            walls = Walls(self.rules)
            closed = [path for path in paths if not walls.allows(path, changes_its_name=not os.path.exists(path))]
            # It may have been a read that the file's own mode refused.
            self._denied += [
                f"write {path}" for path in closed if os.access(path, os.R_OK) or not os.path.exists(path)
            ][-1:]

    def _refuse_writing(self, error: str = "") -> None:
        notes = self.notes()
        fatal = notes["denied"][-1:] if "a run may not change this" in error or DENIED.search(error) else []
        if refused := notes["refused"] or fatal or self._denied:
            how, _, path = refused[0].partition(" ")
            name = self.snapshot.relative(path) if self.snapshot.is_sealed(path) else path
            if how == "update":
                raise RunError(
                    f"the run opens {name} for update, and may only read it: open it with mode 'r'. {REMEDY}"
                )
            raise RunError(f"the run writes to {name}, which is your own and not the run's. {REMEDY}") from None

    def _note_the_rest(self, named: Iterable[str]) -> None:
        """What the run may have read, though neither the watch nor a hook could say so."""
        snapshot, journal = self.snapshot, self.run.journal
        notes = notes_in(journal)
        hard_linked = {
            path for path, kept in self.kept.items() if snapshot.has_file(path) and kept.lstat().st_nlink > 1
        }
        read = map(snapshot.relative, self.watch.read_after_writing | hard_linked)
        add_notes(journal, "input", set(read).difference(notes["wrote"]))
        spelled = notes_on_names(named, files_read(notes, snapshot), snapshot, self._ignored, self._digests)
        for kind, text in set(spelled):
            add_notes(journal, kind, [text])

    def _excuse_expected_changes(self) -> set[str]:
        """Returns the other files that the run read, and that have changed since the snapshot."""
        snapshot, notes = self.snapshot, notes_in(self.run.journal)
        linked = snapshot.contents.linked

        def paths_in(names: list[str]) -> set[str]:
            of_a_kind = [matching(name.removeprefix(FILES), snapshot) for name in names if name.startswith(FILES)]
            return {*filter(snapshot.has_file, map(snapshot.absolute, names))}.union(*of_a_kind)

        live = (files_read(notes, snapshot) | paths_in(notes["input"])) & linked.keys() | paths_in(notes["live"])
        changed = {path for path in live - {snapshot.project.spec} if not snapshot.is_unchanged(path)}
        # A large log that grows, and that the run's Python did not open, is another job's. The watch saw its reader.
        logs = {path for path in changed - paths_in(notes["live"]) if suffix_of(path) in PROSE_SUFFIXES}
        expected = logs | {path for path in changed if is_under(path, snapshot.project.shared)}
        add_notes(self.run.journal, "covered", expected)
        return changed - expected

    def _refuse_changes(self) -> None:
        """The run may have had another content than the snapshot says."""
        if names := sorted(map(self.snapshot.relative, self._excuse_expected_changes())):
            raise RunError(
                f"{listing(names)} changed after the sweep had started, and the run reads your own file and no copy"
            )
