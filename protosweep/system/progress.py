"""Progress on standard error: a bar at a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LINE_EVERY_SECONDS = 15


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds > 100 * 3600:
        return f"{seconds / 86400:.0f} days"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    if count < 1e5:
        return f"{count / 1e3:.1f} kB"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


@contextmanager
def progress(title: str, total: int, before: int = 0, is_even: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield `advance(amount)`. So much was done `before`. Work that ends within a few seconds prints nothing.

    Only work that `is_even`, with parts that take about as long as each other, is given a time left.
    """
    started = printed = time.monotonic()
    done = before
    terminal = sys.stderr.isatty()
    bar = None

    def advance(amount: int) -> None:
        nonlocal done, printed, bar
        done += amount
        now = time.monotonic()
        if now - printed < (0.5 if terminal else LINE_EVERY_SECONDS) or done == before:
            return
        printed = now
        left = (now - started) / (done - before) * max(total - done, 0)
        timing = f"about {duration(left)} left" if is_even else f"after {duration(now - started)}"
        if not terminal:
            say(f"{title}: {done}/{total}, {timing}")
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

            columns = TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), "{task.description}"
            bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task(timing, total=total)
            bar.start()
        bar.update(bar.task_ids[0], completed=done, description=timing)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()
        if printed > started:
            say(f"{title}: {done}/{total} in {duration(time.monotonic() - started)}")
