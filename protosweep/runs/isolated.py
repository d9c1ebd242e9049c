"""A function's or a class's run in a new process, whose death can be seen and explained."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress

from protosweep.runs.job import Job
from protosweep.runs.process_group import how_it_ended, process_group
from protosweep.runs.surroundings import output_to
from protosweep.system.environment import python_path
from protosweep.system.progress import duration
from protosweep.system.secrets import hide_in_text
from protosweep.trainables.core import Workspace

STOPPED = 213  # an exit status that no method is likely to choose
TAIL_BYTES = 3000


def run_isolated(job: Job, workspace: Workspace) -> Iterator[None]:
    """The new process keeps the record. Only when it dies is the record written from here."""
    store = workspace.store
    log = store.run_folder(job.id).log
    site = [str(store.home), workspace.gpu, workspace.threads, workspace.download, workspace.holds_gpu]
    command = [sys.executable, "-P", "-u", "-X", "faulthandler", "-m", "protosweep.runs.isolated_main"]
    variables = os.environ | {"PYTHONPATH": python_path()}
    status, started = STOPPED, time.monotonic()
    with output_to(log, workspace.echo), tempfile.TemporaryFile() as order:
        logged_before = log.stat().st_size
        order.write(json.dumps([job.to_json(), *site]).encode())
        while status == STOPPED:  # someone else stopped it, after its checkpoint
            order.seek(0)
            started = time.monotonic()
            with process_group(command, stdin=order, env=variables) as process:
                while process.poll() is None:
                    yield
                    workspace.pause_point()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.1)
            status = process.returncode
    record = store.record(job.id) or job.new_record()
    if job.is_met_by(record) or (status == 0 and job.has_ended(record)):
        return
    why = f"its process {how_it_ended(status)}"
    if job.timeout and time.monotonic() - started > job.timeout:
        why = f"the run was stopped at its timeout of {duration(job.timeout)}"
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, logged_before))
        tail = file.read().decode(errors="replace").partition("\nExtension modules:")[0]
    record.move_to("failed", hide_in_text(f"{tail.strip()}\n{why}".strip()))
    store.save(record)
