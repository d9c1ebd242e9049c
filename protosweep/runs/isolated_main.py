"""The new process of `isolated.py`. It reads its job from standard input."""

import faulthandler
import json
import signal
import sys

from protosweep.errors import Interrupted
from protosweep.runs import runner
from protosweep.runs.isolated import STOPPED
from protosweep.runs.job import Job
from protosweep.runs.signals import stop_on_signals
from protosweep.store import Store
from protosweep.trainables.core import Workspace


def main() -> None:
    text, home, *site = json.load(sys.stdin)
    job, workspace = Job.from_json(text), Workspace(Store(home), *site)
    workspace.echo = False
    if job.timeout:
        # This ends a hang in C code too, and prints where each thread was.
        faulthandler.dump_traceback_later(job.timeout, exit=True)
    try:
        with stop_on_signals(workspace, signal.SIGTERM):
            for _ in runner.run_epochs(job, workspace, is_isolated=True):
                pass
    except Interrupted:
        sys.exit(STOPPED)


if __name__ == "__main__":
    main()
