"""A run's inputs, in the form that its record keeps, and whether they are still what they were.

A record's `reads` give a fingerprint for each of these names. A relative path starts from the code's folder.

    model.py                        the content of a file, or of a folder with too many files to list
    the files data/*.jpg            the names and the contents of all such files
    the list of data/*              the names in a folder, or with `*.csv` those of one kind
    the names in src/*              the same for a folder of code, without prose, logs and the spec
    the presence of best.pt         whether it is there, as `the time of` is its size and time
    the working folder              where it lies, seen from the code's

`outside.py` has the fingerprints of what is not in the project.
"""

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from protosweep.runs.sandbox import outside
from protosweep.runs.sandbox.hooks.observer import FILES, LIST, MANY, NAMES, PRESENCE, TIME
from protosweep.runs.sandbox.journal import Notes
from protosweep.runs.sandbox.outside import ABSENT, WRITTEN, parts_of
from protosweep.runs.sandbox.project import SOURCE_SUFFIXES, is_data, is_under, suffix_of
from protosweep.runs.sandbox.snapshot import CHANGED, Snapshot
from protosweep.system.files import digest

WORKING, VERSION = "the working folder", "the whole project"
PROSE_SUFFIXES = {".md", ".rst", ".tex", ".log", ".out", ".err"}


def pattern_of(path: str) -> str:
    """A lone dot after the star stands for files with no suffix."""
    return f"{os.path.dirname(path)}/*{suffix_of(path) or '.'}"


def _is_for_people(path: str, snapshot: Snapshot) -> bool:
    return suffix_of(path) in PROSE_SUFFIXES or path == snapshot.project.spec


def files_read(notes: Notes, snapshot: Snapshot) -> set[str]:
    """What could not be watched may all have been read."""
    unseen = [path for kind in notes["missed"] for path in getattr(snapshot.contents, kind)]
    seen = filter(snapshot.has_file, map(snapshot.absolute, notes["read"] + notes["live"]))
    return {*seen, *(path for path in unseen if not _is_for_people(path, snapshot))} - {snapshot.project.spec}


def _names_in_the_project(notes: Notes, snapshot: Snapshot) -> list[str]:
    """What is covered by the run's key is left out, unless it is code."""
    project, covered = snapshot.project, notes["covered"]
    kinds = defaultdict(list)
    for path in files_read(notes, snapshot):
        if suffix_of(path) in SOURCE_SUFFIXES or not is_under(path, covered):
            kinds[pattern_of(path)].append(path)
    by_its_code = set(map(snapshot.absolute, notes["names"]))
    listed = set(snapshot.names) if notes["missed"] else snapshot.names.keys() & map(snapshot.absolute, notes["list"])
    left_out = [*covered, *project.shared, *snapshot.contents.bulk, *filter(None, [project.spec])]
    listed = {
        folder for folder in listed | by_its_code if snapshot.is_sealed(folder) and not is_under(folder, left_out)
    }
    # Python lists every folder that it imports from, so a new name in one of these says little.
    with_code = {str(parent) for pattern in kinds if pattern.endswith(".py") for parent in Path(pattern).parents}
    with_code |= {project.folder, project.working, *map(snapshot.absolute, notes["searched"])}

    names = [LIST + snapshot.relative(f"{folder}/*") for folder in listed - with_code]
    names += [NAMES + snapshot.relative(f"{folder}/*") for folder in listed & with_code & by_its_code]
    for pattern, paths in kinds.items():
        if is_data(paths[0]) and len(paths) >= MANY:
            names.append(FILES + snapshot.relative(pattern))
            continue
        names += map(snapshot.relative, paths)
        may_be_a_glob = suffix_of(pattern) not in SOURCE_SUFFIXES and os.path.dirname(pattern) in listed & with_code
        if may_be_a_glob and len(paths) == len(matching(pattern, snapshot)):
            names.append(LIST + snapshot.relative(pattern))
    for name in notes["input"] + [name for name in notes["live"] if name.startswith(FILES)]:
        path = snapshot.absolute(parts_of(name)[1])
        is_one_of_many = is_data(path) and len(kinds.get(pattern_of(path), ())) >= MANY
        if not (is_one_of_many or is_under(path, left_out)):
            names.append(name)
    if any(not pattern.endswith(".py") for pattern in kinds):
        names.append(WORKING)
    return names


def inputs_of(notes: Notes, snapshot: Snapshot) -> dict[str, str]:
    """For a run that had this snapshot, whether or not it has ended."""
    found = {name: fingerprint(name, snapshot) for name in _names_in_the_project(notes, snapshot)}
    return dict(sorted((found | outside.inputs_of(notes, snapshot)).items()))


def matching(pattern: str, snapshot: Snapshot) -> list[str]:
    folder, _, suffix = pattern.rpartition("*")
    paths = snapshot.names.get(snapshot.absolute(folder), [])
    if not suffix:
        return sorted(paths)
    return sorted(path for path in paths if (suffix_of(path) or ".") == suffix and snapshot.has_file(path))


def fingerprint(name: str, snapshot: Snapshot) -> str:
    """What is outside the project is looked at once for a plan, and counts as a part of its snapshot from then on."""
    if name not in snapshot.fingerprints:
        is_inside = name == WORKING or outside.is_in_the_project(name, snapshot)
        snapshot.fingerprints[name] = _fingerprint(name, snapshot) if is_inside else outside.state_of(name, snapshot)
    return snapshot.fingerprints[name]


def _fingerprint(name: str, snapshot: Snapshot) -> str:
    kind, text = parts_of(name)
    path, contents = snapshot.absolute(text), snapshot.contents
    if name == WORKING:
        return snapshot.relative(snapshot.project.working)
    if kind in (LIST, NAMES):
        paths = [one for one in matching(text, snapshot) if kind == LIST or not _is_for_people(one, snapshot)]
        return digest(list(map(os.path.basename, paths)))
    if kind == FILES:
        paths = matching(text, snapshot)
        hashes = snapshot.hashes(paths)
        return CHANGED if CHANGED in hashes else digest([list(map(os.path.basename, paths)), hashes])
    if not snapshot.has_file(path):
        return "folder" if path in snapshot.names else ABSENT
    if kind == TIME:
        return digest(contents.copied.get(path) or contents.linked[path].split(":")[:2])
    return "file" if kind == PRESENCE else snapshot.hashes([path])[0]


def changes_in(reads: Mapping[str, str], snapshot: Snapshot) -> list[str]:
    """The names whose fingerprint is another now."""
    counted = {name: then for name, then in reads.items() if then != WRITTEN and not outside.is_shared(name, snapshot)}
    return [name for name, then in counted.items() if then == CHANGED or then != fingerprint(name, snapshot)]


def version_of(snapshot: Snapshot) -> str:
    """Tells apart the runs of one key. It is the same wherever the same project lies, so ids agree between machines."""
    if VERSION not in snapshot.fingerprints:
        copied, linked = snapshot.contents.copied, snapshot.contents.linked
        states = {
            snapshot.relative(path): copied[path][0] if path in copied else linked[path].partition(":")[0]
            for path in (*copied, *linked)
            if not _is_for_people(path, snapshot) and is_under(path, snapshot.project.roots)
        }
        snapshot.fingerprints[VERSION] = digest([states, fingerprint(WORKING, snapshot)])
    return snapshot.fingerprints[VERSION]
