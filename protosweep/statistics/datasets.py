"""Several data sets: each arm's mean over them, its wins and losses, and a test of what they say about others."""

import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from protosweep.statistics import stats
from protosweep.statistics.cells import Cell, shared_seeds
from protosweep.statistics.rows import Row

# With fewer, the smallest p that a two-sided Wilcoxon test can give is above 0.05.
LEAST_FOR_A_TEST = 6
LARGEST_RATIO = 10
Scales = Mapping[str, tuple[float, float]]  # by data set, the values that count as 0 and 1


@dataclass
class Tally:
    """An arm against the baseline on each data set. `gains` are better when higher.

    `wins` and `losses` count verdicts. `p_holm` is from an exact Wilcoxon test of the gains, where there are enough.
    """

    gains: list[float]
    wins: int
    losses: int
    p_holm: float | None = None

    @property
    def favours_the_arm(self) -> bool:
        import scipy.stats

        ranks = scipy.stats.rankdata([abs(gain) for gain in self.gains if gain])
        return bool(ranks[[gain > 0 for gain in self.gains if gain]].sum() > ranks.sum() / 2)


def mean_cells(rows: Sequence[Row], datasets: Collection[str], name: str, scales: Scales) -> list[Cell]:
    """For each metric and arm that has a result on every one of the data sets."""
    by_arm: dict[tuple[str, str], list[Cell]] = {}
    for row in sorted(rows, key=lambda row: list(datasets).index(row.cell.dataset)):
        if row.summary:
            cell = row.cell.on_the_scale(*scales[row.cell.dataset]) if scales else row.cell
            by_arm.setdefault((cell.metric, cell.method), []).append(cell)
    found = []
    for (metric, method), cells in by_arm.items():
        if len(cells) == len(datasets) > 1 and (seeds := shared_seeds(cells)):
            values = {seed: statistics.fmean(cell.at(seed) for cell in cells) for seed in seeds}
            mean = Cell(name, metric, method, values, parts=cells, is_tuned=any(cell.is_tuned for cell in cells))
            mean.ignores_seed = all(cell.is_constant for cell in cells)
            found.append(mean)
    return found


def have_one_scale(cells: Sequence[Cell]) -> bool:
    """If not, a mean over them says little but what the largest does."""
    sizes = [abs(statistics.fmean(cell.values.values())) for cell in cells]
    return max(sizes) <= LARGEST_RATIO * min(sizes)


def tallies(rows: Sequence[Row], means: Sequence[Row], scales: Scales) -> dict[tuple[str, str], Tally]:
    """By metric and arm, for those of the `means` that are tested. Their Wilcoxon tests are one family."""
    import scipy.stats

    found = {}
    for key in [(mean.cell.metric, mean.cell.method) for mean in means if mean.test]:
        own = [row for row in rows if (row.cell.metric, row.cell.method) == key]
        widths = {dataset: high - low for dataset, (low, high) in scales.items()}
        gains = [row.sign * row.test.difference.delta / widths.get(row.cell.dataset, 1) for row in own if row.test]
        outcomes = [row.outcome for row in own]
        found[key] = Tally(gains, outcomes.count("better"), outcomes.count("worse"))
    p_values = {}
    for key, tally in found.items():
        if len(tally.gains) >= LEAST_FOR_A_TEST:
            moved = [gain for gain in tally.gains if gain]
            p_values[key] = float(scipy.stats.wilcoxon(moved, method="exact").pvalue) if moved else 1.0
    adjusted = stats.holm(p_values)
    for key, tally in found.items():
        tally.p_holm = adjusted.get(key)
    return found
