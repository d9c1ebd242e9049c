"""Assemble a sweep's report and write it in every format."""

import base64
import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import jinja2
import yaml

from protosweep.reports import document, figures, formats, search_view
from protosweep.reports.document import PRIVATE, Download, Figure, Grid, Listing, Part, Section
from protosweep.reports.numbers import number
from protosweep.reports.results import SweepResults
from protosweep.reports.sigma import SigmaTable
from protosweep.system.files import write_text

MAX_DOT_PLOTS = 16
TABLE_SECTION = "The σ table"


def table_parts(table: SigmaTable) -> Iterator[Part]:
    yield from formats.grids(table)
    yield formats.legend(table)
    for index, rows in enumerate(list(table.blocks().values())[:MAX_DOT_PLOTS]):
        caption = f"{formats.block_title(rows[0])} Each dot is a seed. Under them are the mean and its 95% interval."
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
        for cell in (row.cell for row in results.table.rows)
        for (seed, value), run_id in zip(cell.values.items(), cell.run_ids, strict=False)  # a mean has no run
    ]
    yield Grid("The runs behind each cell", ["data set", "metric", "arm", "seed", "value", "run id"], rows, folded=True)


def sections(results: SweepResults) -> list[Section]:
    parts: dict[str, list[Part]] = {
        TABLE_SECTION: [*table_parts(results.table), *search_view.arm_curves(results)],
        search_view.SEARCH_SECTION: list(search_view.search_parts(results)),
    }
    for reporting in results.reportings:
        for title, parts_of in reporting.sections.items():
            parts.setdefault(title, []).extend(parts_of(results))
    parts["Cost"] = list(search_view.cost_parts(results))
    parts["To rerun this"] = list(_rerun_parts(results))
    return [Section(title, own) for title, own in parts.items() if own]


def html_page(name: str, about: str, table: SigmaTable, body: list[Section]) -> str:
    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    pages.filters["base64"] = lambda data: base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
    pages.filters["by_kind"] = lambda parts: [
        (kind, list(group)) for kind, group in itertools.groupby(parts, key=lambda part: type(part).__name__)
    ]
    return pages.get_template("page.html").render(name=name, about=about, table=table, sections=body)


def table_page(name: str, table: SigmaTable) -> str:
    return html_page(name, "", table, [Section(TABLE_SECTION, list(table_parts(table)))])


def _markdown(name: str, table: SigmaTable, body: list[Section]) -> str:
    text = document.markdown_text
    blocks = [f"# {text(name)}", f"**{text(table.headline())}**"]
    blocks.append("\n".join(f"- {text(line)}" for line in table.verdicts() + table.notes))
    for section in body:
        blocks += [f"## {section.title}", *map(document.markdown_part, section.parts)]
    return "\n\n".join(blocks) + "\n"


def _runs_csv(results: SweepResults) -> str:
    runs = results.all_runs
    settings = list(dict.fromkeys(key for run in runs for key in run.configuration.settings))
    metrics = sorted({name for run in runs for name in run.metrics})
    header = [
        "run_id",
        "phase",
        "dataset",
        "arm",
        "method",
        "seed",
        "state",
        "seconds",
        *(f"params.{key}" for key in settings),
        *metrics,
    ]
    rows: list[list[object]] = [list(header)]
    for run in runs:
        configuration, seconds = run.configuration, run.record and round(run.record.seconds, 3)
        params = [
            json.dumps(value) if isinstance(value, list | dict) else value
            for value in map(configuration.settings.get, settings)
        ]
        rows.append(
            [
                run.id,
                configuration.phase,
                configuration.dataset,
                configuration.label,
                configuration.method,
                run.seed,
                run.state,
                seconds,
                *params,
                *map(run.metrics.get, metrics),
            ]
        )
    return document.csv_text(rows)


def table_files(name: str, about: str, table: SigmaTable, body: list[Section]) -> dict[str, str]:
    """Each file's text, by its path in the report's folder."""
    files = {
        "report.html": html_page(name, about, table, body),
        "report.md": _markdown(name, table, body),
        "sigma.tex": formats.as_latex(table),
        "sigma.csv": formats.as_csv(table),
    }
    parts = [part for section in body for part in section.parts]
    files |= {f"figures/{part.name}.svg": part.svg for part in parts if isinstance(part, Figure)}
    return files | {part.name: part.text for part in parts if isinstance(part, Download)}


def report_files(results: SweepResults, with_images: bool = True) -> dict[str, str]:
    sweep, body = results.sweep, sections(results)
    if not with_images:
        body = [Section(one.title, [part for part in one.parts if not isinstance(part, PRIVATE)]) for one in body]
    return table_files(sweep.name, sweep.spec.about, results.table, body) | {"runs.csv": _runs_csv(results)}


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        write_text(folder / name, text)
    for stale in {*folder.glob("figures/*.svg"), *folder.glob("predictions*.csv")} - {folder / name for name in files}:
        stale.unlink(missing_ok=True)


def write_report(results: SweepResults) -> None:
    write_files(results.sweep.folder / "report", report_files(results))


def write_brief_report(results: SweepResults) -> None:
    """The tables alone, for when there may be no time to draw."""
    sweep, table = results.sweep, results.table
    body = [Section(TABLE_SECTION, [*formats.grids(table), formats.legend(table)])]
    files = table_files(sweep.name, sweep.spec.about, table, body) | {"runs.csv": _runs_csv(results)}
    write_files(sweep.folder / "report", files)
