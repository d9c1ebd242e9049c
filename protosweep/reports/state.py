"""How far a sweep has come, and why its runs failed."""

import re
from collections import Counter
from collections.abc import Iterator

from protosweep.analysis.numbers import settings_text
from protosweep.analysis.standing import runs_saved, runs_to_start
from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.errors import counted, listing
from protosweep.reports.document import Grid
from protosweep.store import Run

MAX_ERRORS, MAX_ERROR_LENGTH = 10, 300


def runs_left(results: SweepRuns) -> int:
    """At most. A failed run is not among them, and nor is a test for which every configuration has failed."""
    if results.finished:
        return 0
    running = sum(run.state == "running" for run in results.all_runs)
    is_searching = any(map(results.is_searching, results.sweep.manifest.searches))
    has_nothing_to_test = bool(results.searched) and not results.final and not results.complete(results.searched)
    if not running and not is_searching and has_nothing_to_test:
        return 0
    is_waiting = any(len(results.runs(one)) < len(one.runs) for one in results.searched + results.final)
    has_failures = any(run.state == "failed" for run in results.all_runs)
    may_add_seeds = is_waiting or bool(running) or not has_failures
    return running + runs_to_start(results.sweep, results.all_runs, may_add_seeds)


def state_sentence(results: SweepRuns, is_running: bool) -> str:
    counts, left = Counter(str(run.state) for run in results.all_runs), runs_left(results)
    if is_running:
        state = "is running"
    elif counts["failed"] and not (counts["done"] if left else results.complete(results.final or results.searched)):
        state = "failed"
    elif left:
        state = "was stopped before its end"
    else:
        state = "finished, with failures" if counts["failed"] else "finished"
    words = {"failed": "failed", "pruned": "pruned early", "skipped": "skipped as not worth running"}
    parts = [f"{counted(counts['done'], 'run')} done", *(f"{counts[key]} {words[key]}" for key in words if counts[key])]
    saved = runs_saved(results.searched, results.all_runs)
    saving = f" Early stopping saved the training of {saved:.1f} runs." if saved > 0 else ""
    return f"This sweep {state}: {', '.join(parts)}{f', and up to {left} left' if left else ''}.{saving}"


def _shared_settings(results: SweepRuns, runs: list[Run]) -> str:
    """Those that all these runs had, and that some other configuration lacks."""
    others = [one.settings for one in results.searched + results.final]
    shared = {}
    for key, value in runs[0].configuration.settings.items():
        in_all = all(run.configuration.settings.get(key) == value for run in runs)
        if in_all and any(other.get(key, value) != value for other in others):
            shared[key] = value
    return settings_text(shared) or "–"


def failures(results: SweepRuns) -> Iterator[Grid]:
    """Errors that differ only in their figures, such as the bytes that were asked for, count as one."""
    by_error: dict[str, list[Run]] = {}
    for run in results.all_runs:
        if run.state == "failed":
            by_error.setdefault(re.sub(r"\d+", "0", run.reason), []).append(run)
    rows = []
    for runs in sorted(by_error.values(), key=len, reverse=True)[:MAX_ERRORS]:
        names = dict.fromkeys(run.configuration.name for run in runs)
        error = results.sweep.as_shown(runs[0].reason)[:MAX_ERROR_LENGTH]
        rows.append([error, str(len(runs)), _shared_settings(results, runs), listing(names, 4), runs[0].id[:10]])
    if rows:
        title = "Why runs failed" + (f": {len(rows)} of {len(by_error)} errors" if len(by_error) > len(rows) else "")
        yield Grid(title, ["error", "runs", "they all had", "configurations", "a run"], rows)
