"""The test examples of a bundle's tested runs: their spreads, for the verdicts, and their tables, for the reader."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from protosweep.errors import InputError
from protosweep.reports.document import csv_text
from protosweep.reports.results import SweepResults
from protosweep.store.spreads import write_spreads
from protosweep.sweeps.example_keeper import examples_of, options_of
from protosweep.system.columns import Columns


def spreads_name(run_id: str) -> str:
    return f"examples/{run_id}.safetensors"


def example_files(results: SweepResults, scrub: Callable[[str], str]) -> dict[str, bytes]:
    """A table has only the columns that were used, as the others may hold the data itself."""
    files = {}
    for run in results.all_runs:
        if not (run.record and (spreads := results.spreads(run))):
            continue
        with tempfile.TemporaryDirectory() as folder:
            write_spreads(Path(folder, "spreads"), spreads, scrub)
            files[spreads_name(run.id)] = Path(folder, "spreads").read_bytes()
        if results.sweep.manifest.is_imported:
            continue
        with suppress(InputError):  # the user may have deleted it since
            if table := examples_of(run.record, results.sweep.store, options_of(run.configuration.examples)):
                names = table[0].table.column_names
                columns = [_cells(table[0], name) for name in names]
                text = csv_text([names, *zip(*columns, strict=True)])
                files[f"examples/{run.id}.csv"] = scrub(text).encode()
    return files


def _cells(columns: Columns, name: str) -> list[Any]:
    """A negative number is no formula."""
    texts = columns.texts(name)
    numbers = columns.numbers(name) if any(text.startswith("-") for text in texts) else None
    return texts if numbers is None else numbers.tolist()
