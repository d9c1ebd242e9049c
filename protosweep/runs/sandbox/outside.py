"""A run's inputs that no snapshot holds: files and folders outside the project, packages and environment variables.

A small file counts by its content, and anything larger by its stamps. `the folder /data` is all the files under it.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from protosweep.runs.sandbox.hooks.observer import FILES, LIST, NAMES, PRESENCE, TIME
from protosweep.runs.sandbox.journal import Notes
from protosweep.runs.sandbox.project import MAX_COPIED_FILE_BYTES, is_under, stamp_of, suffix_of
from protosweep.runs.sandbox.snapshot import CHANGED, Snapshot
from protosweep.store.run_folder import VIEW
from protosweep.system import packages
from protosweep.system.environment import variable_digests
from protosweep.system.files import digest, file_digest, files_under
from protosweep.system.secrets import is_secret_file

FOLDER, PACKAGE, VARIABLE = "the folder ", "the package ", "the variable "
KINDS = (FILES, LIST, NAMES, PRESENCE, TIME, FOLDER, PACKAGE, VARIABLE)
ABSENT, WRITTEN = "absent", "written by the run"
FOR = " for "  # between a package and the Python that has it, unless that is protosweep's own


def parts_of(name: str) -> tuple[str, str]:
    kind = next((kind for kind in KINDS if name.startswith(kind)), "")
    return kind, name.removeprefix(kind)


def is_in_the_project(name: str, snapshot: Snapshot) -> bool:
    kind, text = parts_of(name)
    is_relative = kind not in (FOLDER, PACKAGE, VARIABLE) and not os.path.isabs(text)
    return is_relative and snapshot.is_sealed(snapshot.absolute(text))


def is_shared(name: str, snapshot: Snapshot) -> bool:
    """What all runs may change outside the project is no input."""
    kind, text = parts_of(name)
    is_a_path = kind not in (PACKAGE, VARIABLE) and not is_in_the_project(name, snapshot)
    return is_a_path and is_under(snapshot.absolute(text), snapshot.project.shared)


def _statuses(kind: str, path: str) -> dict[str, os.stat_result]:
    """Of all that a name stands for, apart from libraries' caches."""
    paths, (folder, _, suffix) = [path], path.rpartition("*")
    if kind == FOLDER:
        paths = list(map(str, files_under(Path(path))))
    elif kind in (FILES, LIST):
        names = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
        paths = [folder + name for name in names if suffix in ("", suffix_of(name) or ".")]
    found = {}
    for one in sorted(paths):
        with suppress(OSError):
            if one == path or not re.search(r"\.cache(/|$)|/__pycache__|/\.git/", one.removeprefix(folder or path)):
                found[one] = os.stat(one)
    return found


def _state(kind: str, statuses: dict[str, os.stat_result]) -> str:
    if not statuses or kind == PRESENCE:
        return "there" if statuses else ABSENT
    if kind == LIST:
        return digest(list(map(os.path.basename, statuses)))
    path, status = next(iter(statuses.items()))
    if not kind and status.st_size <= MAX_COPIED_FILE_BYTES and os.path.isfile(path) and os.access(path, os.R_OK):
        return file_digest(Path(path))
    return digest([[os.path.basename(path), stamp_of(status)] for path, status in statuses.items()])


def state_of(name: str, snapshot: Snapshot) -> str:
    kind, text = parts_of(name)
    if kind == VARIABLE:
        return variable_digests().get(text, ABSENT)
    if kind == PACKAGE:
        package, _, python = text.partition(FOR)
        return packages.version_for(snapshot.absolute(python) if "/" in python else python, package) or ABSENT
    return _state(kind, _statuses(kind, snapshot.absolute(text)))


def _files(notes: Notes, snapshot: Snapshot, since: float) -> Iterator[tuple[str, str]]:
    """What has changed `since` the run began is its own work, unless it had read that before."""
    left_out, read = [*notes["covered"], *snapshot.project.shared], set(notes["outside"])
    yield from ((name, WRITTEN) for name in notes["wrote"] if not is_in_the_project(name, snapshot))
    for name in dict.fromkeys(notes["named"] + notes["absent"] + notes["made"] + notes["outside"]):
        kind, text = parts_of(name)
        if is_under(path := snapshot.absolute(text), left_out) or is_secret_file(path):
            continue
        statuses = _statuses(kind, path)
        are_new = [status.st_ctime >= since for status in statuses.values()]
        if kind in ("", FILES) and name in read and (any(are_new) or not statuses):
            yield name, _state(kind, statuses) if kind == FILES and all(are_new) else CHANGED
        elif not any(are_new) or name in notes["made"]:
            yield name, _state(kind, statuses)
            left_out += [path] if kind == FOLDER else []
        elif name in notes["absent"] and os.path.isfile(path):
            yield text, WRITTEN


def _path_of_python(executable: str, snapshot: Snapshot) -> str:
    in_the_project = executable.rpartition(f"/{VIEW}")[2]
    if is_under(in_the_project, snapshot.project.roots):
        return os.path.join(".", snapshot.relative(in_the_project))
    return executable


def _packages(notes: Notes, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """A Python that was active goes by its bare name, so activating another counts as a change of its packages."""
    active = dict(note.rsplit("\n", 1) for note in notes["active"])
    for since, executable, module in (note.split("\n", 2) for note in notes["package"]):
        program = _path_of_python(executable, snapshot)
        python = "" if "function" in notes else FOR + active.get(os.path.dirname(program), program)
        owners = packages.owners_of(module)
        for owner in (one for one in owners if not one.name.startswith("protosweep")):
            package = PACKAGE + owner.name
            name = package + python
            if state_of(package + FOR + program, snapshot) != owner.version:  # the run added that folder to its path
                name = package + FOR + os.path.dirname(module)
            yield name, owner.version if owner.installed_at < float(since) else CHANGED
        path = f"{module}/__init__.py" if os.path.isdir(module) else f"{module.removesuffix('.py')}.py"
        if not owners and os.path.isfile(path):  # no installer has given it a version
            yield path, state_of(path, snapshot)


def inputs_of(notes: Notes, snapshot: Snapshot) -> dict[str, str]:
    since = min(map(float, notes["start"]), default=0)
    variables = dict(note.rsplit("=", 1) for note in notes["variable"])
    counted = variable_digests(dict.fromkeys(variables, ""))
    found = {VARIABLE + name: state for name, state in variables.items() if state and name in counted}
    return found | dict(_packages(notes, snapshot)) | dict(_files(notes, snapshot, since))
