"""Assemble a sweep's report and write it in every format."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from protosweep.analysis.numbers import number
from protosweep.analysis.sigma import SigmaTable
from protosweep.reports import curves, document, figures, formats, overview, search_view
from protosweep.reports.document import PRIVATE, Grid, Listing, Part, Section
from protosweep.reports.page import Files, Report
from protosweep.reports.reporting import Reporting
from protosweep.reports.results import SweepResults, results_of
from protosweep.store import SweepRecord
from protosweep.system.files import replacing

MAX_DOT_PLOTS = 16
TABLE_SECTION = "The σ table"


def table_parts(table: SigmaTable) -> Iterator[Part]:
    yield from formats.grids(table)
    if table.is_of_single_runs:
        return
    for index, rows in enumerate(list(table.in_brief().blocks().values())[:MAX_DOT_PLOTS]):
        caption = f"{formats.block_title(rows[0])} Each dot is a {table.unit}, above the mean and its 95% interval."
        yield figures.draw(
            f"seeds-{index}", caption, functools.partial(figures.seed_dots, rows=rows), 0.9 + 0.42 * len(rows)
        )


def _rerun_parts(results: SweepResults) -> Iterator[Part]:
    sweep = results.sweep
    yield "Save this as spec.yaml, and run: protosweep sweep spec.yaml"
    yield Listing(
        yaml.safe_dump(
            sweep.spec.as_written(), sort_keys=False, allow_unicode=True, default_flow_style=None, width=10_000
        )
    )
    facts: dict[str, dict[str, None]] = {}
    for record in (run.record for run in results.all_runs if run.record and run.state == "done"):
        own = {f"{key} fingerprint": value for key, value in record.inputs.items()} | record.environment
        for key, value in (own | {f"{record.method} version": record.version}).items():
            facts.setdefault(key, {})[value] = None
    yield Grid(
        "Inputs and environment",
        ["", "value"],
        [[key, ", ".join(list(values)[:6])] for key, values in facts.items()],
        folded=True,
    )
    rows = [
        [cell.dataset, cell.metric, cell.method, seed, number(value, 0.001), run_id]
        for cell in (row.cell for row in results.table.in_brief().rows)
        for (seed, value), run_id in zip(cell.values.items(), cell.run_ids, strict=False)  # a mean has no run
    ]
    yield Grid("The runs behind each cell", ["data set", "metric", "arm", "seed", "value", "run id"], rows, folded=True)


def sections(results: SweepResults) -> list[Section]:
    parts: dict[str, list[Part]] = {
        search_view.MATTERED_SECTION: [],
        curves.CURVES_SECTION: list(curves.curve_parts(results)),
        TABLE_SECTION: [*table_parts(results.table), *search_view.arm_curves(results)],
        search_view.SEARCH_SECTION: list(search_view.search_parts(results)),
    }
    for reporting in results.reportings:
        for title, parts_of in reporting.sections.items():
            parts.setdefault(title, []).extend(parts_of(results))
    parts["Cost"] = list(search_view.cost_parts(results))
    parts["To rerun this"] = list(_rerun_parts(results))
    return [Section(title, own) for title, own in parts.items() if own]


def table_page(name: str, table: SigmaTable) -> str:
    return Report(name, table, overview.of_table(table), [Section(TABLE_SECTION, list(table_parts(table)))]).html()


def _runs_csv(results: SweepResults) -> str:
    runs = results.all_runs
    settings = list(dict.fromkeys(key for run in runs for key in run.configuration.settings))
    metrics = sorted({name for run in runs for name in run.metrics})
    header = ["run_id", "phase", "dataset", "arm", "method", "seed", "state", "seconds"]
    rows: list[list[object]] = [[*header, *(f"params.{key}" for key in settings), *metrics]]
    for run in runs:
        own, seconds = run.configuration, run.record and round(run.record.seconds, 3)
        about = [run.id, own.phase, own.dataset, own.label, own.method, run.seed, run.state, seconds]
        values = map(own.settings.get, settings)
        params = [json.dumps(value) if isinstance(value, list | dict) else value for value in values]
        rows.append([*about, *params, *map(run.metrics.get, metrics)])
    return document.csv_text(rows)


def _files(results: SweepResults, body: list[Section]) -> Files:
    sweep, terms = results.sweep, [term for reporting in results.reportings for term in reporting.terms]
    return Report(sweep.name, results.table, overview.of_sweep(results), body, terms, _runs_csv(results)).files()


def report_files(results: SweepResults, with_images: bool = True) -> Files:
    body = sections(results)
    if not with_images:
        body = [Section(one.title, [part for part in one.parts if not isinstance(part, PRIVATE)]) for one in body]
    return _files(results, body)


def write_files(folder: Path, files: Files) -> None:
    for name, content in files.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content.encode() if isinstance(content, str) else content)
    ours = {path for pattern in ("figures/*.svg", "figures/*.pdf", "predictions*.csv") for path in folder.glob(pattern)}
    for stale in ours - {folder / name for name in files}:
        stale.unlink(missing_ok=True)


def write_report(sweep: SweepRecord, reportings: Sequence[Reporting]) -> SweepResults:
    """`reportings` are added to those of its methods."""
    results = results_of(sweep, reportings)
    write_files(sweep.folder / "report", report_files(results))
    return results


def write_brief_report(sweep: SweepRecord) -> None:
    """The tables alone, for when there may be no time to draw."""
    results = results_of(sweep)
    write_files(sweep.folder / "report", _files(results, [Section(TABLE_SECTION, [*formats.grids(results.table)])]))
