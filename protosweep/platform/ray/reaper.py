"""End a private Ray's processes when its driver ends, however that happens.

Ray's agents can outlive a killed driver. This runs as a process of its own, which waits for the
driver's end of a pipe to close and then kills whatever carries the driver's mark.
"""

import contextlib
import shutil
import signal
import sys

import psutil

MARK = "PROTOSWEEP_PRIVATE_RAY"


def reap(folder: str) -> None:
    for _ in range(20):
        marked = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(MARK) == folder:
                    process.kill()
                    marked.append(process)
        if not marked:
            break
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it to every process of a job
    sys.stdin.read()
    for marked_folder in sys.argv[1:]:
        reap(marked_folder)
