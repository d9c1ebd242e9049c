"""The σ table as a paper prints it, and its method as a paragraph. It needs only the booktabs package.

A table fits a column of a two-column page if it can. One that is too wide or too long for a page is split.
"""

import copy
import math
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from protosweep.analysis.numbers import MAX_DECIMALS, scale_of
from protosweep.analysis.sigma import SigmaTable
from protosweep.reports.latex_text import LONGEST_UNBROKEN, ems, latex_text
from protosweep.reports.method_text import method_paragraph
from protosweep.reports.standings import Standings, mark_of, standings_of
from protosweep.statistics.rows import Row

MAX_LINES = 32
# In ems of the small font: a column of the narrowest two-column styles, the narrowest page, and what names need.
COLUMN, PAGE, LEAST_NAME, GAP = 26.5, 40.0, 6.5, 0.75
MARK, WIDEST_WORD = 0.9, 12.0
SD_SCALE = 0.94  # of the smaller font


class _Precision:
    """One for all the figures of a metric: enough decimals for two digits of a typical sd."""

    def __init__(self, rows: list[Row]) -> None:
        summaries = [row.summary for row in rows if row.summary]
        largest = max((abs(summary.mean) for summary in summaries), default=0) or 1.0
        self.exponent = 0 if 1e-3 <= largest < 1e5 else math.floor(math.log10(largest))
        sds = [summary.sd for summary in summaries if summary.sd]
        typical = statistics.median(sds) if sds else scale_of(summary.mean for summary in summaries) or 1.0
        self.decimals = min(max(1 - math.floor(math.log10(typical)) + self.exponent, 2), 5)

    def __call__(self, value: float, sign: str = "") -> str:
        return f"{value / 10.0**self.exponent:{sign}.{self.decimals}f}".replace("-", "−")

    def intervals(self, bounds: dict[str, tuple[float, float]]) -> dict[str, str]:
        """With more decimals if an end would read as 0, so that it shows on which side it lies."""
        finer, ends = copy.copy(self), [abs(end) for own in bounds.values() for end in own if end]
        while finer.decimals < MAX_DECIMALS and any(not float(finer(end)) for end in ends):
            finer.decimals += 1
        return {arm: f"[{finer(low)}, {finer(high)}]" for arm, (low, high) in bounds.items()}

    @property
    def unit(self) -> str:
        return f" (×1e{self.exponent})" if self.exponent else ""


@dataclass
class Column:
    """`cells` holds each arm's LaTeX, and `width` is in ems."""

    title: str
    cells: dict[str, str]
    width: float

    @classmethod
    def of_text(cls, title: str, texts: dict[str, str]) -> "Column":
        cells = {arm: latex_text(text, unbroken=99) for arm, text in texts.items()}
        return cls(title, cells, max(map(ems, [title, *texts.values()])))

    def heading(self) -> str:
        if ems(self.title) <= self.width:
            return latex_text(self.title)
        has_room = max(map(ems, self.title.split())) <= self.width
        text = latex_text(self.title, 99 if has_room else LONGEST_UNBROKEN)
        return rf"\parbox[b]{{{self.width:.1f}em}}{{\centering {text}}}"


def _means(title: str, rows: dict[str, Row], shown: _Precision) -> Column:
    """Every cell has room for a mark, so that the figures line up."""
    cells, widths = {}, [min(ems(title), LEAST_NAME), min(max(map(ems, title.split()), default=0), WIDEST_WORD), 4.0]
    for arm, row in rows.items():
        if row.summary:
            mean, sd = shown(row.summary.mean), "" if row.summary.sd is None else f"±{shown(row.summary.sd)}"
            cells[arm] = latex_text(mean, unbroken=99)
            if row.bold:
                cells[arm] = rf"{{\bfseries\boldmath {cells[arm]}}}"
            if sd:
                cells[arm] += rf"{{\scriptsize\,{latex_text(sd, unbroken=99)}}}"
            cells[arm] += rf"\makebox[{MARK}em][l]{{\tiny{latex_text(mark_of(row))}}}"
            widths.append(ems(mean) + SD_SCALE * ems(sd) + MARK)
    return Column(title, cells, max(widths))


def _differences(rows: dict[str, Row], shown: _Precision) -> Iterator[Column]:
    """A table of one column has room for these."""
    tests = {arm: row.test for arm, row in rows.items() if row.test}
    if not tests:
        return
    yield Column.of_text("Δ", {arm: shown(test.difference.delta, "+") for arm, test in tests.items()})
    bounds = {arm: test.bounds for arm, test in tests.items() if test.bounds}
    if bounds:
        yield Column.of_text("interval", shown.intervals(bounds))
    p_values = {arm: test.p_holm for arm, test in tests.items() if test.p_holm is not None and not test.is_withheld}
    if p_values:
        yield Column.of_text("p", {arm: "<0.001" if p < 0.001 else f"{p:.3f}" for arm, p in p_values.items()})


def _columns(standings: Standings) -> list[Column]:
    columns = []
    for title, rows in standings.columns.items():
        shown = _Precision(standings.rows if standings.metric else list(rows.values()))
        columns.append(_means(title + shown.unit, rows, shown))
        if len(standings.columns) == 1:
            columns += _differences(rows, shown)
    return columns + [Column.of_text(metric, texts) for metric, texts in standings.costs.items()]


def _caption(table: SigmaTable, standings: Standings) -> str:
    first, seeds = standings.rows[0], SigmaTable(standings.rows, None, rule=table.rule).seed_counts()
    is_of_one = table.is_of_single_runs or all(len(row.cell.values) == 1 for row in standings.rows)
    text = "Each figure is from one run." if is_of_one else f"Mean ± standard deviation over {seeds}."
    if standings.metric:
        way = f" ({'higher' if first.sign > 0 else 'lower'} is better)" if first.has_direction else ""
        text = f"{standings.metric}{way}. {text}"
    tests = [row.test for row in standings.rows if row.test]
    if tests and len(standings.columns) == 1:
        text += " Δ is against the first row, with its corrected interval and p."
    if any(test.examples is None for test in tests) and table.rule.has_splits and not table.is_of_single_runs:
        text += f" {'Some tests' if any(test.examples for test in tests) else 'Tests'} count seed noise only."
    return f"{text} {standings.legend('the first row')}".strip()


def _float(standings: Standings, arms: list[str], columns: list[Column], caption: str, label: str) -> Iterator[str]:
    names = {arm: arm + standings.marks(arm) for arm in arms}
    taken = sum(GAP + column.width for column in columns) + GAP
    longest = max(map(ems, ["Method", *names.values()]))
    kind, room = ("table", COLUMN - taken) if COLUMN - taken >= min(longest, LEAST_NAME) else ("table*", PAGE - taken)
    fits = longest <= max(room, LEAST_NAME)
    first = "l" if fits else rf"p{{\dimexpr\linewidth-{taken:.1f}em}}"
    yield from (rf"\begin{{{kind}}}[tp]", r"\centering\sloppy", rf"\caption{{{caption}}}", rf"\label{{{label}}}")
    yield r"\smallskip\footnotesize\setlength{\tabcolsep}{3pt}"
    yield from (rf"\begin{{tabular}}{{@{{}}{first}{'r' * len(columns)}}}", r"\toprule")
    yield from (" & ".join(["Method", *(column.heading() for column in columns)]) + r" \\", r"\midrule")
    for arm, name in names.items():
        shown = latex_text(name) if fits else rf"\raggedright {latex_text(name, LONGEST_UNBROKEN)}"
        yield " & ".join([shown, *(column.cells.get(arm, "--") for column in columns)]) + r" \\"
    yield from (r"\bottomrule", r"\end{tabular}", rf"\end{{{kind}}}", "")


def _in_parts(sizes: list[float], limit: float) -> Iterator[slice]:
    start = 0
    for end in range(1, len(sizes)):
        if sum(sizes[start : end + 1]) > limit:
            yield slice(start, end)
            start = end
    yield slice(start, None)


def as_latex(table: SigmaTable, name: str = "sigma") -> str:
    lines, labels = [r"% Needs \usepackage{booktabs}"], list[str]()
    for standings in standings_of(table):
        columns, caption = _columns(standings), latex_text(_caption(table, standings))
        first, *others = standings.arms
        heights = [float(math.ceil(ems(arm) / LEAST_NAME / 1.5)) for arm in others]
        metric = standings.metric or (standings.rows[0].cell.metric if len(standings.columns) == 1 else "")
        label = "tab:" + re.sub(r"[^a-z0-9]+", "-", f"{name} {metric}".lower()).strip("-")
        for_names = min(
            max(ems(name) for name in ["Method", *(arm + standings.marks(arm) for arm in standings.arms)]), LEAST_NAME
        )
        for across in _in_parts([GAP + column.width for column in columns], PAGE - for_names - GAP):
            for down in _in_parts(heights, MAX_LINES):
                labels.append(f"{label}-{len(labels) + 1}" if label in labels else label)
                lines += _float(standings, [first, *others[down]], columns[across], caption, labels[-1])
    paragraph = latex_text(method_paragraph(table))
    return "\n".join(
        [*lines, "% The method, for your text", rf"{{\sloppy\paragraph{{Protocol.}} {paragraph}\par}}", ""]
    )
