"""The code version and the environment that a run records."""

import functools
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from protosweep.system.files import digest, file_digest

PACKAGES = "protosweep torch torchvision transformers open-clip-torch ray optuna mlflow vllm numpy scipy scikit-learn"
CHANGED_FOR_RAY = "PROTOSWEEP_OUTER_ENVIRONMENT"


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"}
    for name in PACKAGES.split():
        try:
            found[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    package = Path(__file__).parents[1]
    # A job's working directory has no git history, so the source's hash is what always identifies the code.
    found["source"] = digest([file_digest(path) for path in sorted(package.rglob("*.py"))])
    if (package.parent / ".git").exists():
        command = ["git", "-C", str(package), "describe", "--always", "--dirty"]
        try:
            found["commit"] = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            found["commit"] = "unknown"
    return found


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def device_use() -> tuple[str, int]:
    """The device's name and its peak memory, without importing torch for a method that does not."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.get_device_name(), torch.cuda.max_memory_allocated()
    return "cpu", 0


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def outer_environment() -> dict[str, str]:
    """For a user's script, which may have another Python: the environment without what a private Ray added."""
    found = dict(os.environ)
    outer = json.loads(found.pop(CHANGED_FOR_RAY, "{}"))
    return {name: value for name, value in (found | outer).items() if value is not None}
