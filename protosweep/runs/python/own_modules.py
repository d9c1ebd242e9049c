"""What planning knows of a user's function or class, as a snapshot has it.

A sealed process imports the module first, so an import that would write to the project is stopped. It is imported here
too only where its code is needed outside any run: for typed settings, inputs, predictions or measures.
"""

import atexit
import contextlib
import functools
import importlib
import sys
import uuid
from pathlib import Path
from typing import Any

from protosweep.errors import InputError, RunError
from protosweep.runs.process_group import how_it_ended, process_group
from protosweep.runs.python.imports import attribute_of, last_resorts, module_named, module_of
from protosweep.runs.python.python_run import ending_in, start_sealed
from protosweep.runs.sandbox.private_folder import PrivateFolder, remove
from protosweep.runs.sandbox.seal import Seal
from protosweep.runs.sandbox.snapshot import Snapshot
from protosweep.store import RunFolder

_held: dict[tuple[Path, str], PrivateFolder] = {}  # by home and project. Loaded modules may read or import more


def _place_for(snapshot: Snapshot) -> Path:
    place = snapshot.store.private_folders / f"busy-{uuid.uuid4().hex}"
    place.mkdir(parents=True)
    return place


@functools.lru_cache(16)
def _described(name: str, snapshot: Snapshot) -> dict[str, Any]:
    seal = Seal(snapshot, RunFolder(_place_for(snapshot)))
    try:
        with seal.applied():
            variables = {"OMP_NUM_THREADS": "1"} | seal.variables | {"PYTHONUNBUFFERED": "1"}
            with process_group(functools.partial(start_sealed, name, {}, seal), variables) as process:
                process.stdout.read()
                process.wait()
            found = ending_in(seal) or {
                "error": f"cannot import '{module_of(name)}': its process {how_it_ended(process.returncode)}"
            }
            if "error" in found:
                raise RunError(found["error"])
    except RunError as error:
        raise InputError(str(error)) from None
    finally:
        remove(seal.run.path)
    return found


def for_planning(name: str, snapshot: Snapshot) -> tuple[Any, str]:
    """The function or class, or an empty one with the same declarations. And its version."""
    found = _described(name, snapshot)
    if found["needs_its_code"]:
        return imported(name, snapshot), found["version"]
    stand_in: Any = type("StandIn", (), {}) if found["is_class"] else lambda: None
    for key, value in found["declared"].items():
        setattr(stand_in, key, tuple(value) if isinstance(value, list) else value)
    return stand_in, found["version"]


@atexit.register
def _give_back(key: tuple[Path, str] | None = None) -> None:
    for folder in [_held.pop(one) for one in list(_held) if key in (None, one)]:
        with contextlib.suppress(OSError, TypeError, RunError):  # the home has been cleaned or deleted
            folder.give_back(None)
            Path(folder.root).parent.rmdir()


@functools.lru_cache(16)
def imported(name: str, snapshot: Snapshot) -> Any:
    """The caller's own modules stay as they are, as it may have imported the live ones."""
    _described(name, snapshot)
    project = snapshot.project
    key = snapshot.store.home, project.folder
    if key not in _held or _held[key].snapshot is not snapshot:
        _give_back(key)
        _held[key] = PrivateFolder.taken(snapshot, RunFolder(_place_for(snapshot)).view)
    folder = _held[key]

    def take_out_own() -> dict[str, Any]:
        files = {
            one: str(getattr(module, "__dict__", {}).get("__file__")) for one, module in sys.modules.copy().items()
        }
        own = [one for one, file in files.items() if snapshot.has_file(file) or "/private/busy-" in file]
        return {one: sys.modules.pop(one) for one in own if not one.startswith(("protosweep", "__m"))}

    before, displaced = [place for place in sys.path if place not in last_resorts], take_out_own()
    last_resorts[:] = [str(folder.inside(project.folder))]
    sys.path[:] = [*last_resorts, *(str(folder.inside(place)) if snapshot.covers(place) else place for place in before)]
    importlib.invalidate_caches()
    try:
        with contextlib.chdir(folder.inside(project.working)):
            return attribute_of(module_named(module_of(name)), name)
    finally:
        take_out_own()
        sys.modules.update(
            {one: module for one, module in displaced.items() if "/private/busy-" not in module.__file__}
        )
        sys.path[:] = before + last_resorts
