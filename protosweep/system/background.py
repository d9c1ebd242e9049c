"""Small chores beside the main work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def repeating(chore: Callable[[], object], seconds: float) -> Iterator[None]:
    """Do it on another thread at these intervals. If a disk fails it, it is simply done again next time."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            with suppress(OSError):
                chore()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
