"""Who wins where: a row for each arm, and a column for each data set or metric. The page and the LaTeX share it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from protosweep.analysis.numbers import mean_and_sd
from protosweep.analysis.sigma import SigmaTable
from protosweep.errors import listing
from protosweep.reports.document import Grid
from protosweep.statistics.rows import Row

TUNED, CAVEAT = "†", "‡"
VERDICTS = {"better": "△", "worse": "▽"}


@dataclass
class Standings:
    """Each column has its rows by arm. `metric` is empty where the columns are metrics. `costs` follow those."""

    metric: str
    columns: dict[str, dict[str, Row]]
    arms: list[str]
    has_splits: bool
    costs: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def rows(self) -> list[Row]:
        return [row for column in self.columns.values() for row in column.values()]

    def own_caveats(self, arm: str) -> list[str]:
        """Those that some other arm in the same column does not have."""
        found = []
        for column in self.columns.values():
            for caveat in column[arm].cell.caveats if arm in column else ():
                if caveat not in found and any(caveat not in row.cell.caveats for row in column.values()):
                    found.append(caveat)
        return found

    def marks(self, arm: str) -> str:
        is_tuned = any(row.cell.is_tuned for row in self.rows if row.cell.method == arm)
        return (TUNED if is_tuned else "") + (CAVEAT if self.own_caveats(arm) else "")

    def legend(self, baseline: str) -> str:
        marks, sentences = "".join(map(self.marks, self.arms)), []
        if any(row.bold for row in self.rows):
            sentences.append("Bold cannot be told from the best.")
        if used := [f"{mark} {outcome}" for outcome, mark in VERDICTS.items() if mark in map(mark_of, self.rows)]:
            sentences.append(f"{', '.join(used)} than {baseline} (corrected p < 0.05).")
        if TUNED in marks:
            sentences.append(f"{TUNED} tuned on {'validation data' if self.has_splits else 'other seeds'}.")
        if CAVEAT in marks:
            sentences.append(f"{CAVEAT} has a caveat of its own.")
        return " ".join(sentences)


def mark_of(row: Row) -> str:
    return VERDICTS.get(row.outcome or "", "")


def with_arrow(row: Row) -> str:
    return f"{row.cell.metric} {'↑' if row.sign > 0 else '↓'}" if row.has_direction else row.cell.metric


def standings_of(table: SigmaTable) -> list[Standings]:
    """With several data sets, one for each metric. The baseline comes first, and what has no result keeps its place."""
    named = [(row.cell.dataset, row.cell.method) for row in table.rows if not row.cell.parts] + list(table.lacking)
    arms = sorted(dict.fromkeys(arm for _, arm in named), key=lambda arm: arm != table.baseline)
    datasets = dict.fromkeys([*(dataset for dataset, _ in named), *(row.cell.dataset for row in table.rows)])
    blocks = {key: {row.cell.method: row for row in rows} for key, rows in table.blocks().items()}
    has_splits = table.rule.has_splits
    if len(datasets) > 1:
        return [
            Standings(metric, {dataset: blocks.get((dataset, metric), {}) for dataset in datasets}, arms, has_splits)
            for metric in table.metrics
        ]
    columns = {with_arrow(next(iter(block.values()))): block for block in blocks.values()}
    return [Standings("", columns, arms, has_splits, table.cost_texts(*datasets))] if columns else []


def grids(table: SigmaTable) -> Iterator[Grid]:
    for standings in standings_of(table):
        rows, bold = [], set()
        for place, arm in enumerate(standings.arms):
            rows.append([f"{arm} {standings.marks(arm)}".strip()])
            for column in standings.columns.values():
                row = column.get(arm)
                if row and row.bold:
                    bold.add((place, len(rows[-1])))
                beside = [one.summary for one in column.values()]
                rows[-1].append(f"{mean_and_sd(row.summary, beside)} {mark_of(row)}".strip() if row else "no result")
            rows[-1] += [texts.get(arm, "") for texts in standings.costs.values()]
        title = with_arrow(standings.rows[0]) if standings.metric else ""
        yield Grid(
            title,
            ["arm", *standings.columns, *standings.costs],
            rows,
            bold,
            legend=standings.legend(str(table.baseline)),
        )


def best_arms(table: SigmaTable) -> Iterator[str]:
    """A sentence for each data set, by the first metric."""
    metric = (table.headlines or table.metrics or [""])[0]
    for (dataset, own), rows in table.blocks().items():
        leaders = [row for row in rows if row.bold and row.summary]
        if own != metric or not leaders:
            continue
        best = max(leaders, key=lambda row: row.sign * row.summary.mean if row.summary else 0)
        rivals = [row.cell.method for row in leaders if row is not best]
        where = "Over all the data sets, " if best.cell.parts else f"On {dataset}, " if dataset else ""
        lacks_one = any(place == dataset or best.cell.parts for place, _ in table.lacking)
        among = " of the arms with a result" if lacks_one else ""
        noise = "the noise" if all(row.test.examples for row in rows if row.test) else "the noise between seeds"
        rest = f", but cannot be told from {listing(rivals)}" if rivals else f", by more than {noise}"
        yield f"{where}{best.cell.method} has the best {metric}{among}{rest}."
