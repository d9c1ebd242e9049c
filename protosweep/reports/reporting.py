"""What a method adds to reports. Reports themselves know no method."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from protosweep.analysis.method_facts import MethodFacts
from protosweep.reports.document import Part, Term


@dataclass(frozen=True)
class Reporting(MethodFacts):
    """A method names one of these in its `reports`, as 'module:NAME'. Every part is optional.

    `sections` maps a title to a function from `SweepResults` to that section's parts.
    `terms` are explained where a report first uses them.
    """

    sections: Mapping[str, Callable[[Any], Iterable[Part]]] = field(default_factory=dict)
    terms: Sequence[Term] = ()
