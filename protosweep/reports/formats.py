"""The σ table for the terminal, Markdown, CSV and JSON."""

import json
import math
from typing import Any

from protosweep.analysis.numbers import interval_text, mean_and_sd, number, p_value
from protosweep.analysis.sigma import Row, SigmaTable
from protosweep.errors import counted
from protosweep.reports import document
from protosweep.reports.document import Grid, Part
from protosweep.reports.latex import as_latex
from protosweep.reports.method_text import what_is_counted
from protosweep.reports.standings import with_arrow
from protosweep.statistics.comparison import Test

ONLY_IN_FULL = ("P(A > B)",)
NEED_SEEDS = ("± seeds", "± examples", "Δ/σ", "P(A > B)")


def legend(table: SigmaTable) -> str:
    effect = "" if table.is_of_single_runs else ", and Δ/σ is Δ over the baseline's sd: an effect size, not a test"
    return (
        f"Δ is the arm minus the baseline{effect}. "
        f"{what_is_counted(table, table.rows)} p and the interval of Δ are corrected over the table. "
        "Bold marks the arms that cannot be told from the best."
    )


def _texts(row: Row, block: list[Row], table: SigmaTable) -> dict[str, str]:
    test, summary = row.test, row.summary
    texts = {
        "method": row.cell.method,
        f"{table.unit}s": str(len(row.cell.values)),
        "mean ± sd": mean_and_sd(summary, [one.summary for one in block]),
    }
    texts |= {metric: own.get(row.cell.method, "") for metric, own in table.cost_texts(row.cell.dataset).items()}
    if row.is_baseline:
        texts["Δ"] = "baseline"
    if test:
        found = test.difference
        texts |= {"Δ": number(found.delta, signed=True), "Δ interval": interval_text(test.bounds)}
        if test.examples:
            parts = [number(part) if math.isfinite(part) else "–" for part in test.parts]
            texts |= {f"± {table.unit}s": parts[0], "± examples": parts[1]}
        texts |= {
            "Δ/σ": "–" if found.delta_sigma is None else f"{found.delta_sigma:+.1f}",
            "corrected p": p_value(None if test.is_withheld else test.p_holm),
            "P(A > B)": f"{found.superiority:.2f}",
        }
    if table.is_of_single_runs:
        names = {"seeds": "runs", "mean ± sd": "value"}
        return {names.get(name, name): text for name, text in texts.items() if name not in NEED_SEEDS}
    return texts


def block_title(row: Row) -> str:
    return f"{row.cell.dataset}: {with_arrow(row)}" if row.cell.dataset else with_arrow(row)


def grids(table: SigmaTable, brief: bool = False) -> list[Grid]:
    texts = {id(row): _texts(row, rows, table) for rows in table.blocks().values() for row in rows}
    columns = [column for column in max(texts.values(), key=len, default={}) if not (brief and column in ONLY_IN_FULL)]
    found = []
    for rows in table.blocks().values():
        cells = [[texts[id(row)].get(column, "") for column in columns] for row in rows]
        found.append(Grid(block_title(rows[0]), columns, cells, {(at, 2) for at, row in enumerate(rows) if row.bold}))
    return found


def _kind_of(test: Test) -> str:
    if test.differences is not None:
        return "anytime-valid t"
    return "paired t" if test.difference.paired else "Welch"


def records(table: SigmaTable) -> list[dict[str, Any]]:
    found = []
    for row in table.rows:
        cell, summary, test = row.cell, row.summary, row.test
        change = test.difference if test else None
        record = {"dataset": cell.dataset, "metric": cell.metric, "method": cell.method, "n": len(cell.values)}
        record |= {name: getattr(summary, name, None) for name in ("mean", "sd")}
        record |= {name: getattr(change, name, None) for name in ("delta", "delta_sigma")}
        record |= {"p": test and test.p, "p_holm": test and test.p_holm, "test": test and _kind_of(test)}
        for name, interval in {"mean": summary and summary.interval, "delta": test and test.bounds}.items():
            record |= zip((f"{name}_low", f"{name}_high"), interval or (None, None), strict=True)
        examples, tally = test.examples if test else None, table.tally_of(row)
        record |= {
            "half_seeds": test.parts[0] if test and test.bounds else None,
            "half_examples": test.parts[1] if test and examples else None,
            "examples": examples and examples.count,
            "wins": tally and tally.wins,
            "losses": tally and tally.losses,
            "p_wilcoxon": tally and tally.p_holm,
            "superiority": change and change.superiority,
            "seeds_needed": change.seeds_needed if change and not examples else None,
            "verdict": row.outcome or ("baseline" if row.is_baseline else None) if summary else "incomplete",
            "bold": row.bold,
            "seeds": list(cell.values),
            "values": [value if math.isfinite(value) else None for value in cell.values.values()],
            "run_ids": cell.run_ids,
        }
        found.append(
            record | {f"mean {name}": own.get((cell.dataset, cell.method)) for name, own in table.costs.items()}
        )
    return found


def as_csv(table: SigmaTable) -> str:
    rows = [record | {"notes": " ".join(table.notes)} for record in records(table)]
    header = list(rows[0]) if rows else ["dataset", "metric", "method", "n", "mean", "sd", "delta", "delta_sigma", "p"]
    return document.csv_text(
        [header, *([json.dumps(v) if isinstance(v, list) else v for v in row.values()] for row in rows)]
    )


def render(table: SigmaTable, form: str = "text") -> str:
    """`form` is text, markdown, latex, csv or json."""
    if form == "json":
        return json.dumps({"rows": records(table), "verdicts": table.verdicts(), "notes": table.notes}, indent=1)
    if form in ("csv", "latex"):
        return (as_csv if form == "csv" else as_latex)(table).rstrip("\n")
    shown = table.in_brief() if form == "text" else table
    parts: list[Part] = [*filter(None, [table.opening()]), *grids(shown, brief=form == "text")]
    parts += [*(shown.verdicts() or [table.headline()]), *table.beside_the_verdict()]
    if others := len(table.metrics) - len(shown.metrics):
        parts.append(f"The CSV and the page have {counted(others, 'more metric')}, which the correction counts too.")
    parts += [f"Note: {note}" for note in table.notes]
    if form == "markdown":
        return "\n\n".join(map(document.markdown_part, [*parts, legend(table)]))
    return document.terminal_text(parts)
