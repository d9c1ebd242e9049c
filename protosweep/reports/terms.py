"""Explain each term where a report first uses it."""

import itertools
import re
from collections.abc import Iterable, Iterator

from protosweep.analysis.sigma import SigmaTable
from protosweep.reports.document import Figure, Grid, Part, Term
from protosweep.reports.method_text import what_is_counted


def statistical_terms(table: SigmaTable) -> list[Term]:
    terms = [
        Term("arm", r"\barms?\b", "One of the things that are compared: a method with its settings."),
        Term(
            "seed noise only",
            "seed noise only",
            "The test examples were not counted, so another sample of them might give another verdict.",
        ),
        Term("seed", r"\bseeds?\b", "The number that fixes a run's random choices. Each seed is one more run."),
        Term(
            "val and test",
            r"\b(val|test)[/_]",
            "Settings are chosen on the validation data, val. The test data is used only for the final table.",
        ),
        Term(
            "corrected p",
            r"corrected p",
            "How often noise alone would give so large a difference, after Holm's correction for the number of "
            f"comparisons. A difference counts if this is below 0.05. {what_is_counted(table, table.rows)}",
        ),
        Term(
            "shrinkage",
            r"in the search\b.* on fresh seeds",
            "The search picks the best of many noisy scores, so its choice usually scores less on fresh seeds.",
        ),
        Term("stopped early", "stopped early", "A run that trailed the others, or diverged, and was ended there."),
        Term(
            "estimate",
            r"\bestimate\b|in the search\b",
            "What the search expects of a configuration, with a 95% interval for its mean over all seeds. It allows "
            "for what each seed adds to all, and counts similar configurations too where a Gaussian process gave out "
            "the seeds. "
            "Two are tied if the seeds cannot tell them apart. The luck of a seed that both ran cancels there.",
        ),
        Term(
            "Gaussian process", "Gaussian.process", "A model that predicts scores from the settings, with error bars."
        ),
        Term("TPE", r"\bTPE\b", "Optuna's sampler, which proposes settings like those of the best runs so far."),
        Term("margin", r"\bmargin\b", "The largest difference that you would call no difference."),
        Term(
            "skipped",
            r"skipped as",
            "A configuration of a search gets a further seed only where that is worth a run. The choice gets all.",
        ),
        Term("#0, #1, …", r"#\d", "A configuration's number, in the order in which the search tried them."),
        Term(
            "mean ± sd",
            "±",
            "The mean over the seeds, and their standard deviation. Bold cannot be told from the best.",
        ),
        Term(
            "95% interval",
            r"95% interval",
            "Where the mean over all seeds lies on this test set, in 95% of such experiments. Another test set would "
            "move it further."
            if table.rule.has_splits
            else "Where the mean over all seeds lies, in 95% of such experiments.",
        ),
        Term(
            "Δ interval",
            "Δ interval",
            "The differences that the results leave open, corrected for the number of comparisons.",
        ),
        Term("Δ", "Δ", "The arm's mean minus the baseline's."),
        Term(
            "Δ/σ", "Δ/σ", "Δ in units of the baseline's standard deviation. It is the size of an effect, and no test."
        ),
        Term(
            "P(A > B)",
            r"P\(A > B\)",
            "The chance that a run of this arm has a higher figure than a run of the baseline.",
        ),
        Term(
            f"± {table.unit}s and ± examples",
            "± examples",
            f"The two parts of that interval: what other {table.unit}s, and what other test examples, could change. "
            f"More {table.unit}s shrink only the first.",
        ),
        Term(
            "Pareto front",
            "pareto",
            "The configurations for which no other is as good in every objective and better in one.",
        ),
    ]
    unfitting = {"val and test": not table.rule.has_splits, "mean ± sd": table.is_of_single_runs}
    return [term for term in terms if not unfitting.get(term.name)]


def _text_of(part: Part) -> str:
    if isinstance(part, Grid):
        return "" if part.folded else " ".join([part.title, *part.header, *itertools.chain(*part.rows), part.legend])
    if isinstance(part, Figure):
        return part.caption
    return part if isinstance(part, str) else ""


class Glossary:
    """Remembers which terms have been explained. Give it the parts in the order in which they are read."""

    def __init__(self, terms: Iterable[Term]) -> None:
        self.waiting = list(dict.fromkeys(terms))

    def new_in(self, text: str) -> list[Term]:
        found = [term for term in self.waiting if re.search(term.pattern, text, re.IGNORECASE)]
        self.waiting = [term for term in self.waiting if term not in found]
        return found

    def explained(self, parts: list[Part]) -> Iterator[Part]:
        """Figures stand side by side, so their terms wait for the last of them."""
        held: list[Term] = []
        for part, following in itertools.zip_longest(parts, parts[1:]):
            yield part
            held += self.new_in(_text_of(part))
            if not (isinstance(part, Figure) and isinstance(following, Figure)):
                yield from held
                held = []
