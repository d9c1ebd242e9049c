"""What a user's method can call while it runs: for its own folder, and to hand over examples."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from protosweep.errors import InputError
from protosweep.runs.surroundings import EXAMPLES_VARIABLE, OUT_VARIABLE
from protosweep.system.columns import lists_of
from protosweep.system.files import replacing
from protosweep.trainables.core import Workspace

workspaces_in_use: list[Workspace] = []


def out_folder() -> Path:
    """The present run's own folder. It is kept, and a run that was interrupted finds it as it left it."""
    if OUT_VARIABLE not in os.environ:
        raise InputError("only a method that protosweep is running has a folder of its own")
    return Path(os.environ[OUT_VARIABLE])


def examples(columns: Mapping[str, Any]) -> None:
    """Hand over the present run's test examples, so that verdicts can count their noise.

    The columns are `id`, an optional `cluster`, and each test metric's scores under its name, or else `label` and
    `prediction`. Outside a run they are only checked, so that the same function can be called by hand.
    """
    lists = lists_of(columns)
    if target := os.environ.get(EXAMPLES_VARIABLE):
        with replacing(Path(target)) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(lists)
            writer.writerows(zip(*lists.values(), strict=True))
