"""The options of sbatch, as a user gives them."""

import os
import re
from collections.abc import Sequence

from protosweep.errors import InputError

VARIABLES = {"time": "TIMELIMIT", "array": "ARRAY_INX"}  # those that are not named as their options are


class Options:
    """`lines` holds each option with the values that follow it."""

    def __init__(self, words: Sequence[str]) -> None:
        self.lines: list[list[str]] = []
        for word in words:
            if "\n" in word or "\r" in word:
                raise InputError(f"an option for sbatch cannot hold a line break: {word!r}")
            if word.startswith("-"):
                self.lines.append([word])
            elif self.lines:
                self.lines[-1].append(word)
            else:
                raise InputError(f"'{word}' is not an option of sbatch")

    def value(self, long: str, short: str | None = None) -> str | None:
        """As in sbatch, the last one given, or else its SBATCH_ variable."""
        pattern = f"(?:--{long}(?:[= ]|$)|{short} ?)(.*)" if short else f"--{long}(?:[= ]|$)(.*)"
        found = [match[1] for line in self.lines if (match := re.fullmatch(pattern, " ".join(line)))]
        return found[-1] if found else os.environ.get(f"SBATCH_{VARIABLES.get(long, long.upper().replace('-', '_'))}")

    def count(self, long: str, short: str | None = None) -> int:
        """0 where it is not given. GPUs may have types, as in `a100:2,v100:1`."""
        return sum(_count(part) for part in (self.value(long, short) or "").split(","))

    def gpus(self, nodes: int) -> int:
        """Those that are asked for in all, if the job gets this many nodes."""
        resources = (self.value("gres") or "").split(",")
        generic = sum(_count(one) or 1 for one in resources if re.match(r"(gres[:/])?gpu\b", one))
        tasks = self.count("ntasks", "-n") or nodes * (self.count("ntasks-per-node") or 1)
        tasks_per_gpu = self.count("ntasks-per-gpu")
        return (
            self.count("gpus", "-G")
            or nodes * (generic or self.count("gpus-per-node"))
            or tasks * self.count("gpus-per-task")
            or (tasks // tasks_per_gpu if tasks_per_gpu else 0)
        )


def _count(text: str) -> int:
    last = text.rpartition(":")[2]
    return int(last) if last.isdecimal() else 0
