"""Hyperparameter search and seed-checked results for language-guided vision research."""

import importlib
from typing import TYPE_CHECKING, Any

from protosweep.errors import InputError, Interrupted, WorkError

if TYPE_CHECKING:
    from protosweep.api import *  # noqa: F403
    from protosweep.selftests.report import selftest

__all__ = [
    "InputError",
    "Interrupted",
    "SweepResult",
    "WorkError",
    "data_check",
    "data_get",
    "data_split",
    "demo",
    "describe",
    "diff",
    "examples",
    "export",
    "image_features",
    "import_bundle",
    "init",
    "logs",
    "out_folder",
    "plan",
    "predict",
    "report",
    "retry",
    "rm",
    "run",
    "score",
    "selftest",
    "show",
    "sigma",
    "slurm",
    "status",
    "stop",
    "sweep",
    "sync",
    "text_features",
    "verify",
]


def __getattr__(name: str) -> Any:
    """The API is imported when it is first used, so that the command can answer Ctrl-C from its very start."""
    if name not in __all__:
        raise AttributeError(f"module 'protosweep' has no attribute '{name}'")
    module = "protosweep.selftests.report" if name == "selftest" else "protosweep.api"
    return getattr(importlib.import_module(module), name)


def __dir__() -> list[str]:
    return __all__
