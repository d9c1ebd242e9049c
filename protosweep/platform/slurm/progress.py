"""Whether a job that has reached its time limit got anywhere. The batch script runs this before it requeues."""

import math
import sys
from collections.abc import Iterable
from pathlib import Path

from protosweep.errors import listing
from protosweep.store import Record, Store, SweepRecord

NONE = 3  # the exit status. A crash has another, and the job is then requeued


def _any_written(paths: Iterable[Path], since: float) -> bool:
    return any(path.is_file() and path.stat().st_mtime >= since for path in paths)


def _is_unfinished(record: Record) -> bool:
    return record.state in ("running", "interrupted")


def _got_further(store: Store, record: Record, since: float) -> bool:
    folder = store.run_folder(record.id)
    if not _is_unfinished(record):
        return record.error is None or record.attempts == 1  # every job tries a failed run again
    return _any_written([folder.latest, *([] if record.started_over else folder.own_files())], since)


def why_none(sweep: SweepRecord, since: float) -> str | None:
    """None if, from that time on, a run ended or saved its state, or text or features were added."""
    store = sweep.store
    runs = [run for configuration in sweep.configurations.values() for run in sweep.runs(configuration, True)]
    recent = [run for run in runs if _any_written([store.run_folder(run.id).record], since)]
    if any(run.record and _got_further(store, run.record, since) for run in recent):
        return None
    if _any_written([*store.home.glob("banks/**/*"), *store.home.glob("cache/**/*.safetensors")], since):
        return None
    # A run that was next in line starts, and stops at once, when another makes way for it.
    stopped = sweep.stop_request.stat().st_mtime if sweep.stop_request.exists() else math.inf
    stuck = [run for run in recent if run.record and _is_unfinished(run.record) and run.record.started < stopped]
    if not stuck:
        return "The job made no progress: its time was up before a run had started."
    names = listing(f"{run.id} ({run.configuration.label}, seed {run.seed})" for run in stuck)
    return f"The job made no progress. Longer than its time limit, and with no checkpoint to go on from: run {names}."


if __name__ == "__main__":
    reason = why_none(SweepRecord(Store(), sys.argv[1]), float(sys.argv[2]))
    if reason:
        print(reason, file=sys.stderr)
        sys.exit(NONE)
