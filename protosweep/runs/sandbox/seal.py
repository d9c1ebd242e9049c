"""One stay in a private folder: what is read there is noted, and what is written there is taken away afterwards."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from protosweep.errors import RunError, listing
from protosweep.runs.attempt import Attempt
from protosweep.runs.sandbox.hooks.sitecustomize import is_under
from protosweep.runs.sandbox.private_folder import PrivateFolder
from protosweep.runs.sandbox.protection import Protection, refusal_to_write
from protosweep.runs.sandbox.reads import Seen, files_read, fingerprint, names_of
from protosweep.runs.sandbox.snapshot import Snapshot
from protosweep.runs.sandbox.watch import Watch, add_to_journal, as_source, notes_in, seen_in


class Seal:
    """After `applied`, `seen` holds what was read, with what the `journal` says of earlier attempts."""

    def __init__(self, folder: PrivateFolder, snapshot: Snapshot, journal: Path) -> None:
        self.folder, self.snapshot, self.journal = folder, snapshot, journal
        self.seen = Seen()
        self.rewritten: set[str] = set()  # the project's files that were read, and then written

    def count_as_read(self, seen: Seen) -> None:
        self.seen.add(seen)
        add_to_journal(self.journal, seen, self.snapshot)

    def guard_options(self) -> dict[str, Any]:
        """For `hooks.sitecustomize.Guard`."""
        project = self.snapshot.project
        passed = [path for path in self.snapshot.contents.passed if is_under(path, project.roots)]
        places = {"root": self.folder.root, "roots": project.roots, "passed": passed, "shared": project.shared}
        return places | {"notes": str(self.journal)}

    def noted(self, kind: str) -> list[str]:
        """By the audit hook, in this stay."""
        return [rest for own, rest in list(notes_in(self.journal))[self._earlier_notes :] if own == kind]

    @contextmanager
    def applied(
        self, run_id: str, keep_in: Path, moved: bool = False, start_with: Path | None = None
    ) -> Iterator[None]:
        """The folder starts with a copy of `start_with`, and with what is in `keep_in`, where it all goes again.

        A script's folder is `moved`. It is another process, so its writing is not refused by an error in this one.
        """
        folder, snapshot = self.folder, self.snapshot
        self._earlier_notes = sum(1 for _ in notes_in(self.journal))
        self.seen.add(seen_in(self.journal, snapshot))
        with folder.lent_to(run_id, keep_in, moved) as written:
            if start_with:
                written.update(folder.bring_back(start_with, copy=True))
            written.update(folder.bring_back(keep_in))
            watch = Watch(folder, snapshot, self.journal, written)
            self.protection = Protection(folder, snapshot, raises=not moved)
            try:
                with self.protection, watch:
                    yield
            except Exception:
                self._refuse_writing()  # the run's own error is only a symptom
                raise
            finally:
                self._gather(watch)
        self._refuse_writing()
        self._refuse_changes(watch)

    def _gather(self, watch: Watch) -> None:
        read_before = set(self.seen.files)
        self.seen.add(watch.seen)
        self.seen.add(seen_in(self.journal, self.snapshot))
        self.by_absolute_path = {as_source(path) for path in self.noted("read") if os.path.isabs(path)}
        self._unused = set(filter(self.protection.is_unused, self.protection.guarded))
        self.seen.files -= self._unused - read_before
        self.seen.files |= {path for path in watch.read_after_writing if self._was_added_to(path)}
        self.rewritten = watch.seen.files & watch.written

    def _was_added_to(self, path: str) -> bool:
        own = self.folder.inside(path)
        if path not in self.snapshot.contents.copied or not own.is_file():
            return False
        before = self.snapshot.source_of(path).read_bytes()
        with own.open("rb") as file:
            return file.read(len(before)) == before

    def _refuse_writing(self) -> None:
        self.protection.check()
        if written := self.noted("write"):
            raise refusal_to_write(self.snapshot.relative(written[0])) from None

    def _refuse_changes(self, watch: Watch) -> None:
        """The run may have had another content than the snapshot says, or may have changed the user's own file."""
        snapshot, shared = self.snapshot, self.snapshot.project.shared
        live = files_read(self.seen, snapshot) & snapshot.contents.linked.keys()
        live |= {path for path in self.by_absolute_path if snapshot.has_file(path)}
        changed = {path for path in live if not snapshot.is_unchanged(path)} | watch.changed_bulk
        changed |= {path for path in self.seen.outside if os.stat(path).st_ctime > snapshot.taken_at}
        changed -= self._unused - self.seen.files  # where reads could not be seen, it may be another job's log
        self.seen.files -= {path for path in changed if is_under(path, shared)}
        if names := sorted(snapshot.relative(path) for path in changed if not is_under(path, shared)):
            raise RunError(
                f"{listing(names)} changed after the sweep had started, and the run uses the project's own file and "
                "not a copy. If runs write there, list it under 'outputs' or 'shared'"
            )

    def record_in(self, attempt: Attempt, covered: Iterable[str]) -> None:
        """`covered` are the paths whose content is in the run's key."""
        snapshot, record = self.snapshot, attempt.record
        now = {name: fingerprint(name, snapshot) for name in names_of(self.seen, snapshot, covered)}
        record.reads = now | (record.reads or {})  # a run that is tested later has read some of them before
        if self.rewritten:
            names = listing(sorted(map(snapshot.relative, self.rewritten)), 3)
            record.marks.append(
                f"the runs read the project's own {names} and then wrote over their copy: if they went on from an "
                "old checkpoint, list it under 'outputs'"
            )
