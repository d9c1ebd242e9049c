"""End a private Ray's processes when its driver ends, however that happens.

Ray's agents can outlive a killed driver. This runs as a process of its own, which waits for the
driver's end of a pipe to close and then kills whatever carries the driver's mark.
"""

import contextlib
import shutil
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
    sys.stdin.read()
    reap(sys.argv[1])
