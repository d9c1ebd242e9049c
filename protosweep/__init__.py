"""Hyperparameter search and seed-checked results for language-guided vision research."""

from protosweep.api import (
    SweepResult,
    data_check,
    data_get,
    data_split,
    demo,
    describe,
    export,
    plan,
    predict,
    report,
    retry,
    run,
    score,
    sigma,
    status,
    sweep,
    sync,
    verify,
)
from protosweep.errors import InputError, Interrupted, WorkError
from protosweep.released import forward_moved_modules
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
    "export",
    "plan",
    "predict",
    "report",
    "retry",
    "run",
    "score",
    "selftest",
    "sigma",
    "status",
    "sweep",
    "sync",
    "verify",
]

forward_moved_modules()
