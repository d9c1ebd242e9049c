"""A class's latest checkpoint. Its history is only added to, so a late epoch costs what the first did."""

import json
import os
from collections.abc import Mapping
from typing import Any

from protosweep.store import RunFolder, upgrade
from protosweep.system.files import Arrays, read_arrays, write_arrays, write_text

History = list[dict[str, float]]


class Checkpoint:
    def __init__(self, folder: RunFolder) -> None:
        self.state_file, self.history_file = folder.latest, folder.epochs
        self.written: int | None = None

    def load(self) -> tuple[Arrays, History] | None:
        """None if there is none, or if a part of it is damaged."""
        found = read_arrays(self.state_file)
        if found is None:
            return None
        state, epochs = found
        if (history := upgrade.history_in_checkpoint(epochs)) is not None:
            return state, history
        try:
            history = [json.loads(line) for line in self.history_file.read_bytes().splitlines()[:epochs]]
        except (FileNotFoundError, ValueError):
            return None
        return (state, history) if len(history) == epochs else None

    def save(self, state: Mapping[str, Any], history: History) -> None:
        lines = "".join(f"{json.dumps(row)}\n" for row in history[self.written or 0 :])
        if self.written is None:
            write_text(self.history_file, lines)  # an earlier attempt may have left lines beyond its last state
        else:
            with self.history_file.open("a") as file:
                file.write(lines)
                file.flush()
                os.fsync(file.fileno())
        self.written = len(history)
        write_arrays(self.state_file, state, len(history))

    def remove(self) -> None:
        self.state_file.unlink(missing_ok=True)
        self.history_file.unlink(missing_ok=True)
