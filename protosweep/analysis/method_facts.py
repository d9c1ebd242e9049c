"""What a method knows of its own results. Analysis itself knows no method."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from protosweep.statistics.examples import Spread
from protosweep.store import Configuration
from protosweep.system.files import Arrays


@dataclass(frozen=True, kw_only=True)
class MethodFacts:
    """`signs` gives +1 or -1 for metrics whose names do not say which way is better.

    `diagnostics` are the starts of metrics' names that can move while the model does not.
    `examples` gives each test metric's `Spread`, from a run's test outputs and its params.
    `ignores_seed` says whether a configuration gives the same result with every seed.
    `notes` gives lines for under the σ table, from `SweepResults`.
    """

    signs: Mapping[str, int] = field(default_factory=dict)
    diagnostics: Sequence[str] = ()
    examples: Callable[[Arrays, Mapping[str, Any]], dict[str, Spread]] = lambda _outputs, _params: {}
    ignores_seed: Callable[[Configuration], bool] = lambda _configuration: False
    notes: Callable[[Any], Iterable[str]] = lambda _results: ()
