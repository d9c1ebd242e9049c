"""The distributions that are installed for a Python, which need not be this one."""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from protosweep.system.environment import outer_environment, search_path


class Installed(NamedTuple):
    name: str
    version: str
    installed_at: float


def _installed(info: Path) -> Installed:
    name, _, version = info.stem.partition("-")
    return Installed(name.lower().replace("_", "-").replace(".", "-"), version, info.stat().st_ctime)


@functools.lru_cache(8)
def _owners_in(site: str, _changed_at: int) -> dict[str, set[Installed]]:
    owners = defaultdict(set)
    for info in Path(site).glob("*.dist-info"):
        with suppress(OSError):
            files = (line.partition(",")[0] for line in (info / "RECORD").read_text(errors="replace").splitlines())
            for module in {path.partition("/")[0].partition(".")[0] for path in files}:
                owners[module].add(_installed(info))
    return dict(owners)


def owners_of(module: str) -> set[Installed]:
    """`module` is a file or a folder directly in site-packages."""
    site, name = os.path.split(module)
    if name.endswith("-info") or not os.path.isdir(site):
        return set()
    return _owners_in(site, os.stat(site).st_mtime_ns).get(name.partition(".")[0], set())


@functools.lru_cache(8)
def _asked(program: str, _changed_at: int, _pythonpath: str | None) -> tuple[str, list[str]]:
    """Its own path, as `program` may be a wrapper, and where it finds modules."""
    code = "import json, sys; print(json.dumps([sys.executable, sys.path]))"
    with suppress(OSError, ValueError, IndexError):
        printed = subprocess.run([program, "-c", code], capture_output=True, env=outer_environment(), cwd="/").stdout
        executable, places = json.loads(printed.splitlines()[-1])
        return executable, places
    return "", []


def _about(python: str) -> tuple[str, list[str]]:
    program = shutil.which(python, path=search_path())
    return _asked(program, os.lstat(program).st_ctime_ns, os.environ.get("PYTHONPATH")) if program else ("", [])


def active_pythons() -> dict[str, str]:
    """The folder of each Python that a bare name starts, and that name."""
    return {os.path.dirname(_about(name)[0]): name for name in ("python3", "python")}


@functools.lru_cache(32)
def _versions_in(site: str, _changed_at: int) -> dict[str, str]:
    return {one.name: one.version for one in map(_installed, Path(site).glob("*.dist-info"))}


def version_for(python: str, package: str) -> str | None:
    """`python` may also be a folder of packages. If it is empty, this Python is meant."""
    places = [python] if os.path.isdir(python) else _about(python)[1] if python else sys.path
    sites = filter(os.path.isdir, places)
    return next(filter(None, (_versions_in(site, os.stat(site).st_mtime_ns).get(package) for site in sites)), None)
