"""How a table was made, as a paragraph for a paper."""

from collections.abc import Iterator

from protosweep.analysis.sigma import Advice, SigmaTable
from protosweep.errors import listing
from protosweep.statistics.rows import Row

ONE_RUN = "Each figure is from one run, as the evaluation is taken to give the same with any seed."


def what_is_counted(table: SigmaTable, rows: list[Row]) -> str:
    tests = [row.test for row in rows if row.test]
    counted = sum(test.examples is not None for test in tests)
    text = f"p is from {table.test_name()}"
    if table.is_of_single_runs:
        return f"{text}." if counted else "With one run of each arm and no examples, nothing is tested."
    if not table.rule.has_splits:
        return f"{text} over the {table.unit}s."
    if not counted:
        return f"{text}, and speaks of this test set alone (seed noise only)."
    rest = "" if counted == len(tests) else ", where those are known. Elsewhere it speaks of this test set alone"
    return f"{text}, with the noise of the test examples added to that of the {table.unit}s{rest}."


def _tests(table: SigmaTable) -> Iterator[str]:
    tested = [row for row in table.rows if row.test]
    if not tested:
        return
    yield f"Each arm is compared with {table.baseline}."
    if table.is_of_single_runs or any(row.test.p is not None for row in tested if row.test):
        yield what_is_counted(table, tested)
    own = [(row.cell.dataset, row.test) for row in tested if row.test and not row.cell.parts]
    sizes = {dataset: test.examples.count for dataset, test in own if test.examples}
    if sizes:
        counts = (f"{count:,}{f' for {dataset}' if dataset else ''}" for dataset, count in sizes.items())
        yield f"The test examples number {listing(counts, 20)}."
    comparisons = sum(test.p is not None for _, test in own)
    means = sum(row.test.p is not None for row in tested if row.test) - comparisons
    if comparisons > 1:
        apart = f", and separately over the {means} of the overall figures" if means > 1 else ""
        yield f"Holm's rule corrects p, and Bonferroni's the intervals, over {comparisons} comparisons{apart}."
        if any(row.test.is_narrow for row in tested if row.test):
            yield "Where only Holm's rule shows a difference, the interval has the level at which that rule tested it."
    if comparisons:
        yield "A difference counts where the corrected p is below 0.05."
    for row in tested:
        if row.test and row.outcome == "equivalent":
            where = f"{row.cell.metric} of {row.cell.dataset}" if row.cell.dataset else row.cell.metric
            yield f"On {where}, {row.cell.method} is equivalent to {table.baseline} within ±{row.test.margin:g}."
    if any(map(table.is_about_settings, tested)):
        yield "A tuned arm was searched once, so its tests are of the chosen settings."


def method_paragraph(table: SigmaTable) -> str:
    figures = f"Figures are the mean and standard deviation over {table.seed_counts()}."
    if table.is_of_single_runs:
        figures = ONE_RUN
    elif not any(row.summary for row in table.rows):
        figures = "There is no figure to report."
    elif all(len(row.cell.values) == 1 for row in table.rows):
        figures = f"Each figure is from one {table.unit}."
    notes = [note for note in table.notes if not isinstance(note, Advice)]
    return " ".join([*table.searches, *table.beside_the_verdict(), figures, *_tests(table), *notes])
