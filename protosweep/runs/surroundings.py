"""What surrounds a run: its environment variables, its output and its threads."""

import codecs
import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from protosweep.store import RunFolder
from protosweep.system.background import repeating
from protosweep.system.files import sqlite_uri

OUT_VARIABLE, EXAMPLES_VARIABLE = "PROTOSWEEP_OUT", "PROTOSWEEP_EXAMPLES"


def run_variables(folder: RunFolder, seed: int) -> dict[str, str]:
    """What a user's method is told. `folder` is the run's, in a home."""
    return {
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
def output_to(log: Path) -> Iterator[None]:
    """Point descriptors 1 and 2 at the log, so that it also gets what children and C code print."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as exits:
        file = exits.enter_context(log.open("ab"))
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
def echoed(log: Path) -> Iterator[None]:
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
def thread_count_restored() -> Iterator[None]:
    """A trainable may pin torch's threads. The next one, and the caller, must not inherit that."""
    torch = sys.modules.get("torch")
    before = torch.get_num_threads() if torch else 0
    try:
        yield
    finally:
        if torch:
            torch.set_num_threads(before)
