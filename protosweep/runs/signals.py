"""Signals as requests to stop at the next checkpoint."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from protosweep.trainables.core import Workspace

_handled: list[int] = []


@contextmanager
def stop_on_signals(workspace: Workspace, *numbers: int) -> Iterator[None]:
    """Turn a signal into a stop at the next pause point. A further Ctrl-C stops at once.

    A further SIGTERM changes nothing, as `timeout` sends two: one to its command, and one to the process group.
    """
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt  # not `Interrupted`: mid-step, the state is not fit for a checkpoint
        received.append(number)

    asked = workspace.stop_requested
    in_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.signal(number, handle) for number in numbers if in_main}
    workspace.stop_requested = lambda: bool(received) or asked()
    _handled.extend(handlers)
    try:
        yield
    finally:
        del _handled[len(_handled) - len(handlers) :]
        workspace.stop_requested = asked
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _restore_defaults() -> None:
    """A forked helper has no pause points. With our handler it would ignore the SIGTERM that ends its pool."""
    for number in _handled:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


os.register_at_fork(after_in_child=_restore_defaults)
