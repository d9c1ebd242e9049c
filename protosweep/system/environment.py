"""The code version and the environment that a run records."""

import functools
import gc
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from protosweep.system.files import digest, file_digest

PACKAGES = (
    "protosweep protosweep-skinny torch torchvision transformers open-clip-torch ray optuna mlflow vllm numpy scipy "
    "scikit-learn lightning tensorflow jax"
)
# By name, as JSON, what the user's own environment had in the variables that protosweep sets for its libraries.
OUTER = "PROTOSWEEP_OUTER_ENVIRONMENT"
# Secrets, and variables that differ by node, job or terminal.
NO_INPUT = re.compile(
    r"(TOKEN|KEY|KEY_ID|_PROXY|_proxy|RANK|WORLD_SIZE|_VISIBLE_DEVICES|_NUM_THREADS|ALLOC_CONF)$|SECRET|PASSW|CREDENTIAL"
    r"|^(PROTOSWEEP|SLURMD?|SBATCH|SRUN|PBS|LSB|RAY|PET|MASTER|TORCHELASTIC|OMPI|PMIX?|NCCL|MLFLOW|WANDB|SSH|XDG|LC)_"
    r"|^(PYTHON|BASH|TERM|TMUX|CONDA|LANG)|^(LD_LIBRARY_)?PATH$"
    r"|^(_|HOME|HOST|HOSTNAME|USER|LOGNAME|PWD|OLDPWD|SHELL|SHLVL|TMPDIR|DISPLAY|COLUMNS|LINES|VIRTUAL_ENV)$"
)


@functools.cache
def source_hash() -> str:
    """A job's working directory has no git history, so this is what always identifies the code."""
    return digest([file_digest(path) for path in sorted(Path(__file__).parents[1].rglob("*.py"))])


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "system": f"{platform.system()} {platform.machine()}"}
    for name in PACKAGES.split():
        try:
            found[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    package = Path(__file__).parents[1]
    found["source"] = source_hash()
    if (package.parent / ".git").exists():
        command = ["git", "-C", str(package), "describe", "--always", "--dirty"]
        try:
            found["commit"] = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            found["commit"] = "unknown"
    return found


def usable_cores() -> int:
    """Not every Slurm site binds a job to the cores that it was given."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE", cores)))


def device_use() -> tuple[str, int]:
    """The device's name and its peak memory, without importing torch for a method that does not."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.get_device_name(), torch.cuda.max_memory_allocated()
    return "cpu", 0


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """None removes a variable."""
    before = {name: os.environ.get(name) for name in values}
    _set_variables(values)
    try:
        yield
    finally:
        _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Importing torch or a model library makes millions of objects, and a third of its time goes on looking at them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def python_path() -> str:
    """A PYTHONPATH with which a new Python finds what this one does."""
    return os.pathsep.join(map(os.path.abspath, sys.path))


def outer_values(values: Mapping[str, str | None] = {}) -> dict[str, str | None]:
    """What `OUTER` holds, with these for the names that it lacks."""
    return {**values, **json.loads(os.environ.get(OUTER, "{}"))}


def set_defaults(values: Mapping[str, str]) -> None:
    """For protosweep's own use of a library. A user's code does not get them."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added | {OUTER: json.dumps(outer_values(dict.fromkeys(added)))})


def outer_environment() -> dict[str, str]:
    """For a user's script, which may have another Python: the environment without what protosweep added."""
    found = {**os.environ, **outer_values(), OUTER: None}
    return {name: value for name, value in found.items() if value is not None}


def search_path() -> str:
    """Programs are found as in the user's shell, and else beside the Python that runs protosweep."""
    return os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])


def variable_digests(variables: Mapping[str, str] | None = None) -> dict[str, str]:
    """Of those that can be a run's inputs, by default in the user's own environment."""
    variables = outer_environment() if variables is None else variables
    return {name: digest(value) for name, value in variables.items() if not NO_INPUT.search(name)}
