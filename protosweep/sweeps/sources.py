"""A script's `read` as its runs get it. Each is read by its own record, so that must say all that the spec implies."""

from protosweep.errors import InputError
from protosweep.runs.readers.one_row import FOLLOWING
from protosweep.spec import Spec
from protosweep.spec.metric_names import HIGHER, how_to_give_a_direction, is_test, split_of
from protosweep.spec.sections import OwnCode
from protosweep.spec.sources import Source


def settled_read(own: OwnCode, spec: Spec) -> dict[str, str | Source]:
    """With `keep: best` as `min` or `max`, the metric that leads marked, and the metrics that examples give added."""
    read, sources = dict(own.read), own.sources
    takes_lines = any(source.kind is None for source in sources.values())
    leaders = _leaders(sources, spec)
    for metric, source in sources.items():
        if source.keep == "best":
            # The best checkpoint is the leader's, also for the other metrics.
            keep = None if leaders and metric not in leaders else _direction(metric, spec)
            read[metric] = source = source.model_copy(update={"keep": keep})
        followers = [other for other in sources if other != metric and split_of(other) in FOLLOWING]
        if metric in leaders and (followers or takes_lines):
            read[metric] = source.model_copy(update={"leads": True})
    if examples := own.examples if own.command else None:
        # Where the script reports test figures, a measure that it does not report is a misspelling.
        is_unreported = (
            examples.labels or examples.scores or (sources and not takes_lines and not any(map(is_test, sources)))
        )
        measured = [name for name, measure in examples.metrics.items() if measure not in examples.own_functions]
        for metric in [*examples.scores, *(measured if is_unreported and not examples.count else ())]:
            read.setdefault(metric, Source(examples=examples))
    return read


def _leaders(sources: dict[str, Source], spec: Spec) -> list[str]:
    """The search's metric, if its result is not simply its last value. Where none is named, each that may be meant."""
    if settled := [metric for metric, source in sources.items() if source.leads]:
        return settled
    candidates = [metric for metric in sources if split_of(metric) == "val"]
    if (searched := spec.search.first_metric or "val/score") in candidates:
        candidates = [searched]
    return [metric for metric in candidates if sources[metric].keep not in (None, "last")]


def _direction(metric: str, spec: Spec) -> str:
    sign = spec.directions(spec.search.first_metric or metric).known(metric)
    if sign is None:
        raise InputError(how_to_give_a_direction(metric))
    return "max" if sign == HIGHER else "min"
