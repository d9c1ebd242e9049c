"""Act on a request to stop from a thread. The driver may be waiting for a Ray that got the same signal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from protosweep.store.sweep_record import SweepRecord

POLL_SECONDS = 0.1


@contextmanager
def noticing_a_stop(
    record: SweepRecord, is_requested: Callable[[], bool], write_table: Callable[[SweepRecord], None]
) -> Iterator[None]:
    """Tell the other nodes, and write the table of what has finished: `ray job stop` kills after three seconds."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(POLL_SECONDS):
            if is_requested():
                with suppress(OSError):
                    record.request_stop()
                    current = SweepRecord(record.store, record.name)
                    if current.stored_manifest:
                        write_table(current)
                return

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
