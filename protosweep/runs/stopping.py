"""Early stopping, as a run sees it. It judges itself at each stage, against all that its search knows by then."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from protosweep.statistics.stages import Stages
from protosweep.store import Record, Store
from protosweep.system.files import read_json, typed, write_json

LOOK_FOR_STAGES_SECONDS = 1.0
NEARLY_WHOLE = 0.9  # a run that has come so far, between two looks, is left to end


class PrunedError(Exception):
    """The run trails the others, and is not taken further."""


@dataclass(frozen=True)
class Stoppable:
    """A job's word that it may be stopped by this metric. The search's driver keeps its `Board` in that file."""

    metric: str
    sign: int
    board: str


@dataclass(frozen=True)
class Board:
    """By run, the `values` at the stages. Those that are `running` keep their own, in their folders."""

    stages: Stages | None = None
    values: dict[str, list[float]] = field(default_factory=dict)
    running: list[str] = field(default_factory=list)


class Judge:
    def __init__(self, stoppable: Stoppable, record: Record, store: Store) -> None:
        self.stoppable, self.record, self.store = stoppable, record, store
        self._board, self._next_look = Board(), 0.0
        self._judged_up_to, self._points = -math.inf, 0

    def _read_the_board(self) -> None:
        self._board = typed(Board, read_json(Path(self.stoppable.board)) or {})
        self._next_look = time.monotonic() + LOOK_FOR_STAGES_SECONDS

    def check(self, latest: float | None) -> None:
        """Raises `PrunedError`, with the stop in the record. The history lacks a `latest` value that is not finite."""
        record, (metric, sign) = self.record, (self.stoppable.metric, self.stoppable.sign)
        has_diverged = latest is not None and math.isnan(latest)
        if has_diverged or time.monotonic() >= self._next_look:
            self._read_the_board()
        elif len(record.history) == self._points:
            return
        self._points, curve, stages = len(record.history), record.curve_of(metric, sign), self._board.stages
        if has_diverged:
            record.has_diverged = True
            record.stopped_share = stages.share_at(curve[-1][0] if curve else stages.steps[0]) if stages else 1.0
            raise PrunedError
        if not stages or not curve or not any(self._judged_up_to < step <= curve[-1][0] for step in stages.steps):
            return
        self._read_the_board()
        stages = self._board.stages or stages
        values, others = stages.values_of(curve), self._others(stages)
        write_json(self.store.run_folder(record.id).stage_values, {"steps": stages.steps, "values": values})
        new = [stage for stage in range(len(values)) if stages.steps[stage] > self._judged_up_to]
        self._judged_up_to, share = curve[-1][0], stages.share_at(curve[-1][0])
        if share < NEARLY_WHOLE and not all(stages.goes_on(stage, values[stage], others) for stage in new):
            record.stopped_share = share
            raise PrunedError

    def _others(self, stages: Stages) -> list[list[float]]:
        found = dict(self._board.values)
        for run_id in self._board.running:
            own = read_json(self.store.run_folder(run_id).stage_values)
            if own and tuple(own["steps"]) == stages.steps:
                found[run_id] = own["values"]
        return [values for run_id, values in found.items() if run_id != self.record.id]
