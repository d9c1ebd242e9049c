"""What a run may not change: the project, all that its private folder links to, and the home."""

import functools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import py_landlock as landlock
from py_landlock.prctl import set_no_new_privs

from protosweep.runs.sandbox.hooks.write_guard import Walls
from protosweep.runs.sandbox.project import SYSTEM_FOLDERS, is_under
from protosweep.runs.sandbox.snapshot import Snapshot

SWITCH = "PROTOSWEEP_LANDLOCK"
# A run cannot add a name to a folder above the project, so these are made in the user's home before it starts.
FIRST_USED_BY_TOOLS = (".cache", ".config", ".keras", ".nv", ".triton")
NAMES_A_TOOLS_FOLDER = re.compile(r"CACHE|CONFIG_?DIR|^WANDB_\w*DIR$|^(HF|TORCH|KERAS|TRITON|XDG_[A-Z]+)_HOME$")
OPEN_IN_THE_HOME = ("cache", "choices", "locks")


@functools.cache
def _abi() -> int:
    try:
        return landlock.get_abi_version()
    except landlock.LandlockError:
        return 0


def landlock_abi() -> int:
    """0 if Landlock is not used. Its first version would forbid every rename between folders."""
    return _abi() if _abi() >= 2 and os.environ.get(SWITCH) != "0" else 0


def tools_folders(snapshot: Snapshot, variables: dict[str, str]) -> list[str]:
    """Where libraries keep their caches and settings. They stay writable."""
    named = [path for name, path in variables.items() if NAMES_A_TOOLS_FOLDER.search(name) and os.path.isabs(path)]
    named = [path for path in named if not is_under(path, snapshot.project.roots)]
    for folder in (*named, *(str(Path.home() / name) for name in FIRST_USED_BY_TOOLS)):
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
    return [*named, *map(str, Path.home().glob(".*"))]


def rules_for(snapshot: Snapshot, writable: list[str]) -> dict[str, bool]:
    home, contents = snapshot.store.home, snapshot.contents
    around = {os.path.dirname(path) for path in contents.passed if not is_under(path, snapshot.sealed)}
    for name in OPEN_IN_THE_HOME:
        (home / name).mkdir(exist_ok=True)
    rules: dict[str, bool] = {}
    for paths, is_open in [
        (SYSTEM_FOLDERS, True),
        ([*around, *contents.targets], False),
        (writable, True),
        ([*snapshot.sealed, str(home)], False),
        ([*snapshot.project.shared, *(str(home / name) for name in OPEN_IN_THE_HOME)], True),
    ]:
        rules |= dict.fromkeys(map(os.path.realpath, paths), is_open)
    return rules


def _open_places(walls: Walls, folder: str = "/") -> Iterator[str]:
    """Landlock has only rules that allow, so these are the siblings of each closed folder's ancestors."""
    if folder not in walls.mixed:
        yield folder
        return
    with suppress(OSError), os.scandir(folder) as entries:
        for path in [entry.path for entry in entries if not entry.is_symlink()]:
            if walls.allows(path):
                yield from _open_places(walls, path)


def forbid_writes(rules: dict[str, bool]) -> None:
    """For this thread, and for every process that it starts. It cannot be undone."""
    if not landlock_abi():
        return
    access, walls = landlock.AccessFs, Walls(rules)
    of_files = access.WRITE_FILE | (access.TRUNCATE if landlock_abi() >= 3 else 0)
    of_folders = of_files | sum(one for one in access if str(one.name).startswith(("REMOVE", "MAKE", "REFER")))
    ruleset = landlock.create_ruleset(landlock.RulesetAttr(of_folders))
    try:
        starts = [path for path in {"/", *rules} if walls.allows(path)]
        for path in {place for start in starts for place in _open_places(walls, start)}:
            with suppress(OSError, landlock.RulesetError):  # it has gone, or is on a file system that takes no rule
                descriptor = os.open(path, os.O_PATH)
                try:
                    rights = of_folders if stat.S_ISDIR(os.fstat(descriptor).st_mode) else of_files
                    landlock.add_rule(ruleset, landlock.PathBeneathAttr(rights, descriptor))
                finally:
                    os.close(descriptor)
        set_no_new_privs()
        landlock.restrict_self(ruleset, None)
    finally:
        os.close(ruleset)
