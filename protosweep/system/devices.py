"""What this process can compute on, and why not where it cannot."""

import functools
import importlib.util
import os
import shutil
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from protosweep.errors import WorkError, first_line
from protosweep.system.progress import say

Precision = Literal["auto", "fp32", "bf16"]

# Set to 1 on a node whose GPUs are only numbers given to Ray, as in a rehearsal on a machine with no card.
LOGICAL_GPUS = "PROTOSWEEP_LOGICAL_GPUS"


def hide_gpus() -> None:
    """For a worker that asked for no GPU. Ray would leave every card visible to it."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def cap_gpu_memory(fraction: float) -> None:
    """To Ray a fraction is only bookkeeping. This binds torch's allocator, without importing torch."""
    if 0 < fraction < 1:
        name = "PYTORCH_ALLOC_CONF" if "PYTORCH_ALLOC_CONF" in os.environ else "PYTORCH_CUDA_ALLOC_CONF"
        os.environ[name] = ",".join(filter(None, [os.environ.get(name), f"per_process_memory_fraction:{fraction:g}"]))


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def gpu_problem() -> str | None:
    """Why torch cannot compute on a GPU here, or None if it can."""
    if not has_torch():
        return "torch is not installed"
    import torch

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if available:
        try:
            # A card that is too old for this build of torch is available, and has no kernel.
            torch.ones(1, device="cuda").add_(1).item()
        except RuntimeError as error:
            return f"its first kernel failed: {first_line(error)}"
        return None
    if torch.version.cuda is None and torch.version.hip is None:
        return f"torch {torch.__version__} is a build for CPUs"
    if caught:
        return str(caught[0].message).split("(Triggered internally")[0].strip()
    return f"torch {torch.__version__} finds no card, or no NVIDIA driver for CUDA {torch.version.cuda}"


def device_for_held_gpu() -> str:
    """The device of work that was given a GPU. Falling back to the CPU would hold the card and take days."""
    problem = gpu_problem()
    if problem is None:
        return "cuda"
    if os.environ.get(LOGICAL_GPUS) == "1":
        return "cpu"
    raise WorkError(
        f"this work holds a GPU that torch cannot use: {problem}. Update the driver or install a torch that fits it, "
        f"or ask for no GPU ('gpu: 0'). If this node's GPUs are only logical, start Ray there with {LOGICAL_GPUS}=1"
    )


def missing_for_compile(device: str) -> list[str]:
    """What `torch.compile` needs for this device and does not have."""
    if not has_torch():
        return ["torch"]
    import torch

    missing = []
    if device == "cuda":
        # Triton builds a small C extension for Python before its first kernel.
        if not _has_program("CC", "gcc", "clang"):
            missing.append("a C compiler")
        if importlib.util.find_spec("triton") is None:
            missing.append("Triton")
        if torch.cuda.get_device_capability() < (7, 0):
            missing.append("a card of compute capability 7 or more")
    elif not _has_program("CXX", "g++", "clang++"):
        missing.append("a C++ compiler")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        missing.append("Python's headers")
    return missing


def _has_program(variable: str, *names: str) -> bool:
    chosen = os.environ.get(variable)
    return any(shutil.which(name) for name in ([chosen] if chosen else names))


@functools.cache
def can_compile(device: str) -> bool:
    """Says, once in a process, when it cannot."""
    missing = missing_for_compile(device)
    if missing:
        say(f"Note: training runs eagerly, which is slower, because compiling needs {' and '.join(missing)}")
    return not missing


@contextmanager
def tensor_float32(allowed: bool) -> Iterator[None]:
    """Let a GPU round the inputs of fp32 products and convolutions to TF32, or forbid it."""
    import torch

    backends = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "tf32" if allowed else "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
