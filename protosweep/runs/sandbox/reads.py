"""What a run read, in the form that its record keeps, and whether that is still what the project holds.

A record's `reads` give a fingerprint for each of these names, which start from the code's folder:

    model.py                        the content of a file, or of a folder with too many files to list
    the files data/*.jpg            the names and the contents of all such files
    the list of data/*              the names in a folder, or with `*.csv` those of one kind
    the working folder              where it lies, seen from the code's
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from protosweep.runs.sandbox.hooks.sitecustomize import is_under
from protosweep.runs.sandbox.project import SETTINGS_SUFFIXES, SOURCE_SUFFIXES, suffix_of
from protosweep.runs.sandbox.snapshot import CHANGED, Snapshot
from protosweep.system.files import digest, file_digest

FILES, LIST, WORKING = "the files ", "the list of ", "the working folder"
ABSENT, VERSION = "absent", "the whole project"
MANY = 20  # files of one kind in one folder, from which on they are recorded as one
# Where reads cannot be seen, these are taken to be for people.
PROSE_SUFFIXES = {".md", ".rst", ".tex", ".log", ".out", ".err"}


@dataclass
class Seen:
    """The files that were read and the folders that were listed, by their paths in the project.

    `outside` is code that was imported from beside it. What could not be watched may all have been read.
    """

    files: set[str] = field(default_factory=set)
    listed: set[str] = field(default_factory=set)
    outside: set[str] = field(default_factory=set)
    missed_copied: bool = False
    missed_linked: bool = False

    def add(self, other: "Seen") -> None:
        self.files |= other.files
        self.listed |= other.listed
        self.outside |= other.outside
        self.missed_copied |= other.missed_copied
        self.missed_linked |= other.missed_linked


def files_read(seen: Seen, snapshot: Snapshot) -> set[str]:
    contents = snapshot.contents
    unseen = [*(contents.copied if seen.missed_copied else ()), *(contents.linked if seen.missed_linked else ())]
    return {path for path in seen.files if snapshot.has_file(path)} | {
        path for path in unseen if suffix_of(path) not in PROSE_SUFFIXES and path != snapshot.project.spec
    }


def names_of(seen: Seen, snapshot: Snapshot, covered: Iterable[str] = ()) -> list[str]:
    """What is `covered` enters the run's key by its content already, and is left out unless it is code."""
    project, covered = snapshot.project, list(covered)
    kinds = defaultdict(list)
    for path in files_read(seen, snapshot):
        suffix = suffix_of(path)
        if suffix in SOURCE_SUFFIXES or not is_under(path, covered):
            kinds[os.path.dirname(path), suffix].append(path)
    listed = set(snapshot.names) if seen.missed_copied else seen.listed & snapshot.names.keys()
    listed = {folder for folder in listed if is_under(folder, project.roots) and not is_under(folder, covered)}
    # Python lists every folder that it imports from, so a new name in one of these says little.
    with_code = {str(parent) for folder, suffix in kinds if suffix == ".py" for parent in Path(folder, "_").parents}
    with_code |= {project.folder, project.working}
    with_code |= {folder for folder in listed if any(path.endswith(".py") for path in snapshot.names[folder])}

    names = [LIST + snapshot.relative(f"{folder}/*") for folder in listed - with_code]
    for (folder, suffix), paths in kinds.items():
        pattern = snapshot.relative(f"{folder}/*{suffix or '.'}")
        if suffix not in SOURCE_SUFFIXES | SETTINGS_SUFFIXES and len(paths) >= MANY:
            names.append(FILES + pattern)
            continue
        names += map(snapshot.relative, paths)
        may_be_a_glob = suffix not in SOURCE_SUFFIXES and folder in listed and folder in with_code
        if may_be_a_glob and len(paths) == len(_matching(pattern, snapshot)):
            names.append(LIST + pattern)
    if any(suffix != ".py" for _, suffix in kinds):
        names.append(WORKING)
    return sorted([*names, *map(snapshot.relative, seen.outside)])


def _matching(pattern: str, snapshot: Snapshot) -> list[str]:
    """A lone dot after the star stands for files with no suffix."""
    folder, _, suffix = pattern.rpartition("*")
    paths = snapshot.names.get(snapshot.absolute(folder), [])
    if not suffix:
        return sorted(paths)
    return sorted(path for path in paths if (suffix_of(path) or ".") == suffix and snapshot.has_file(path))


def fingerprint(name: str, snapshot: Snapshot) -> str:
    path = snapshot.absolute(name)
    if not is_under(path, snapshot.project.roots) and os.path.isfile(path):
        return file_digest(Path(path))
    if name not in snapshot.fingerprints:
        snapshot.fingerprints[name] = _fingerprint(name, snapshot)
    return snapshot.fingerprints[name]


def _fingerprint(name: str, snapshot: Snapshot) -> str:
    path = snapshot.absolute(name)
    if snapshot.has_file(path):
        return snapshot.hashes([path])[0]
    if name == WORKING:
        return snapshot.relative(snapshot.project.working)
    if name.startswith(LIST):
        return digest(list(map(os.path.basename, _matching(name.removeprefix(LIST), snapshot))))
    if name.startswith(FILES):
        paths = _matching(name.removeprefix(FILES), snapshot)
        hashes = snapshot.hashes(paths)
        return CHANGED if CHANGED in hashes else digest([list(map(os.path.basename, paths)), hashes])
    return ABSENT


def changes_in(reads: Mapping[str, str], snapshot: Snapshot) -> list[str]:
    """The names whose fingerprint is another now."""
    return [name for name, then in reads.items() if then == CHANGED or then != fingerprint(name, snapshot)]


def version_of(snapshot: Snapshot) -> str:
    """Tells apart the runs of one key. It is the same wherever the same project lies, so ids agree between machines."""
    if VERSION not in snapshot.fingerprints:
        copied, linked = snapshot.contents.copied, snapshot.contents.linked
        paths = files_read(Seen(missed_copied=True, missed_linked=True), snapshot)
        states = {
            snapshot.relative(path): copied[path][0] if path in copied else linked[path].partition(":")[0]
            for path in paths
        }
        snapshot.fingerprints[VERSION] = digest([states, fingerprint(WORKING, snapshot)])
    return snapshot.fingerprints[VERSION]


def is_same_in(seen: Seen, then: Snapshot, now: Snapshot) -> bool:
    """For a run that has not ended, and so has no fingerprints yet."""
    return then.id == now.id or not changes_in({name: fingerprint(name, then) for name in names_of(seen, then)}, now)
