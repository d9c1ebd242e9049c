"""A command and all that it starts, which end when we do, however that happens."""

import os
import select
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

Process = Any  # a `Popen`, or a `Forked`
# Through a pipe, because a shell script that prints to a full disk goes on, and exits with 0.
PIPED: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
GUARD_SECONDS = 10.0
MARK = "PROTOSWEEP_PROCESS_GROUP"
# The group's first member waits for our end of a pipe to close, which a `kill -9` also does. It then kills whatever
# has the mark in its environment, as `timeout`, `setsid` and torchrun start groups of their own. It leaves its parent,
# because Ray kills the children of a worker that it ends. Starting Python for this would cost more than the shell.
# If we have died, it also removes the run's temporary folder.
GUARD = """
trap '' TERM INT HUP
exec 3<&0
(
  read _ <&3 || orphaned=1
  for _ in 1 2 3 4 5; do
    marked=$(grep -lsF -- "$0" /proc/[0-9]*/environ | cut -d/ -f3)
    [ -z "$marked" ] && break
    kill -KILL $marked
  done
  [ -n "$orphaned" ] && [ -n "$1" ] && rm -rf "$1"
  kill -KILL 0
) &
"""


@contextmanager
def process_group(
    start: Callable[[dict[str, str], int], Process],
    variables: dict[str, str],
    grace: float = 0,
    last_output: Callable[[bytes], object] = len,
) -> Iterator[Process]:
    """On leaving, a command that still runs gets SIGTERM and `grace` seconds. Then whatever is left is killed.

    `start` is given the variables and the group's id. What is printed in those seconds goes to `last_output`.
    """
    mark, pipe = uuid.uuid4().hex, subprocess.PIPE
    command = ["/bin/sh", "-c", GUARD, f"{MARK}={mark}", variables.get("PROTOSWEEP_SCRATCH", "")]
    guard = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, process_group=0)
    guard.wait()
    try:
        process = start(variables | {MARK: mark}, guard.pid)
        try:
            yield process
        finally:
            _end(process, guard.pid, grace, last_output)
    finally:
        with suppress(subprocess.TimeoutExpired, BrokenPipeError):
            guard.communicate(b"\n", GUARD_SECONDS)  # its output closes once it has killed them all


def _end(process: Process, group: int, grace: float, last_output: Callable[[bytes], object]) -> None:
    descendants = []
    try:
        if process.poll() is None:
            # A launcher such as torchrun puts its workers in groups of their own.
            descendants = psutil.Process(process.pid).children(recursive=True)
            os.killpg(group, signal.SIGTERM)
            os.killpg(group, signal.SIGCONT)  # a stopped process would not hear of it
            deadline, has_ended = time.monotonic() + grace, False
            while not has_ended and time.monotonic() < deadline:
                has_ended = process.poll() is not None
                is_ready = select.select([process.stdout], [], [], 0.02)[0]
                if not last_output(os.read(process.stdout.fileno(), 2**20) if is_ready else b""):
                    time.sleep(0.005)
    finally:
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        process.kill()
        process.wait()
        process.stdout.close()


def how_it_ended(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = next((one.name for one in signal.Signals if one == -status), f"signal {-status}")
    return f"was killed by {name}" + (", as happens when memory runs out" if status == -signal.SIGKILL else "")
