"""The state of the process around a run, so that a method behaves the same alone and as a worker's hundredth."""

import codecs
import json
import os
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from protosweep.runs.sandbox.hooks.library_hooks import AfterImport
from protosweep.store import RunFolder
from protosweep.system.background import repeating
from protosweep.system.environment import outer_values
from protosweep.system.files import sqlite_uri

OUT_VARIABLE, EXAMPLES_VARIABLE = "PROTOSWEEP_OUT", "PROTOSWEEP_EXAMPLES"


def run_variables(folder: RunFolder, seed: int) -> dict[str, str | None]:
    """The environment of every kind of method. `folder` is the run's, in a home."""
    return {
        **{name: value for name, value in outer_values().items() if name.startswith("MLFLOW_")},
        OUT_VARIABLE: str(folder.out),
        EXAMPLES_VARIABLE: str(folder.handed_examples),
        "PROTOSWEEP_SEED": str(seed),
        "PROTOSWEEP_HOME": str(folder.path.parents[1]),
        # What a method logs to MLflow by itself gets a database of its own: the mirror's has one writer.
        "MLFLOW_TRACKING_URI": os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(folder.own_mlflow),
        "MLFLOW_RUN_CONTEXT": json.dumps({"protosweep.run_id": folder.path.name}),
    }


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()


@contextmanager
def output_to(log: Path, echo: bool) -> Iterator[None]:
    """Point descriptors 1 and 2 at the log, so that it also gets what children and C code print."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as exits:
        file = exits.enter_context(log.open("ab"))
        if echo:
            exits.enter_context(_echoed(log))
        if threading.current_thread() is threading.main_thread():  # descriptors are shared with other threads
            _flush()
            for descriptor in (1, 2):
                kept = os.dup(descriptor)
                exits.callback(os.close, kept)
                exits.callback(os.dup2, kept, descriptor)
                os.dup2(file.fileno(), descriptor)
            exits.callback(_flush)
        yield


@contextmanager
def _echoed(log: Path) -> Iterator[None]:
    """Show on standard error whatever is added to the log."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with log.open("rb") as file, open(os.dup(2), "w", encoding="utf-8") as terminal:
        file.seek(0, os.SEEK_END)
        shown = terminal if sys.stderr is sys.__stderr__ else _other_stream(terminal)

        def show_more() -> None:
            print(decoder.decode(file.read()), end="", file=shown, flush=True)

        try:
            with repeating(show_more, 0.05):
                yield
        finally:
            with suppress(OSError):
                show_more()


def _other_stream(terminal: Any) -> Any:
    """A notebook's standard error is no descriptor. One that wraps descriptor 2 would write back into the log."""
    try:
        return terminal if sys.stderr.fileno() == 2 else sys.stderr
    except (OSError, ValueError, AttributeError):
        return sys.stderr


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """With no arguments in `sys.argv`. The folder that is left may be gone by the end."""
    before, arguments = os.open(".", os.O_RDONLY), sys.argv
    os.chdir(folder)
    sys.argv = arguments[:1]
    try:
        yield
    finally:
        sys.argv = arguments
        os.fchdir(before)
        os.close(before)


@contextmanager
def repeatable(seed: int, threads: int) -> Iterator[None]:
    """Start the global generators from the seed, and fix the threads. The caller gets its own back afterwards."""
    from threadpoolctl import threadpool_limits

    def prepare(torch: Any) -> None:
        torch.manual_seed(seed)
        torch.set_num_threads(threads)

    with ExitStack() as exits:
        exits.callback(random.setstate, random.getstate())
        exits.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if os.environ.get("OMP_NUM_THREADS") != str(threads):  # Ray has set it for a worker
            exits.enter_context(threadpool_limits(threads))
        if torch := sys.modules.get("torch"):
            exits.callback(torch.set_rng_state, torch.get_rng_state())
            prepare(torch)
        else:
            sys.meta_path.insert(0, hook := AfterImport("torch", prepare))
            exits.callback(sys.meta_path.remove, hook)
        yield


@contextmanager
def own_mlflow_run_ended() -> Iterator[None]:
    """A run that the method left open would take the next method's values. One that was open before is the caller's."""

    def active() -> Any:
        fluent = sys.modules.get("mlflow.tracking.fluent")
        return fluent.active_run() if fluent else None

    before = active()
    try:
        yield
    finally:
        while active() is not before and active() is not None:
            sys.modules["mlflow"].end_run()


@contextmanager
def thread_count_restored() -> Iterator[None]:
    """A trainable may pin torch's threads. The next one, and the caller, must not inherit that."""
    torch = sys.modules.get("torch")
    before = torch.get_num_threads() if torch else 0
    try:
        yield
    finally:
        if torch:
            torch.set_num_threads(before)
