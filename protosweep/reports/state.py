"""How far a sweep has come, and why its runs failed."""

import re
from collections.abc import Iterator

from protosweep.analysis.numbers import settings_text
from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.analysis.sweep_state import SweepState
from protosweep.errors import counted, listing
from protosweep.reports.document import Grid
from protosweep.store import Run

MAX_ERRORS, MAX_ERROR_LENGTH = 10, 300


def state_sentence(state: SweepState) -> str:
    counts = state.counts
    words = {"failed": "failed", "pruned": "stopped early", "skipped": "skipped as not worth running"}
    parts = [f"{counted(counts['done'], 'run')} done", *(f"{counts[key]} {words[key]}" for key in words if counts[key])]
    left = f", and up to {state.left} left" if state.left else ""
    saving = f" Early stopping saved the training of {state.saved:.1f} runs." if state.saved > 0 else ""
    return f"This sweep {state.how}: {', '.join(parts)}{left}.{saving}"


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
