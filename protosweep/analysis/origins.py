"""Where each of a script's results came from, so that the user can check it against the log."""

from collections.abc import Iterator, Mapping

from protosweep.spec.metric_names import is_sealed
from protosweep.spec.sources import stored_sources
from protosweep.store import Record
from protosweep.store.records import Found
from protosweep.store.sealed_text import MASK, Masker

MAX_SHOWN = 160


def masker_for(record: Record) -> Masker:
    """It hides the run's sealed figures."""
    sources = stored_sources(record.own_code)
    figures = record.visible_metrics(test=True)
    hidden = {metric for metric in [*sources, *figures] if is_sealed(metric)}
    hidden -= record.visible_metrics(test=False).keys()
    patterns = [source.pattern for metric, source in sources.items() if source.pattern and metric in hidden]
    return Masker(patterns, [value for metric, value in figures.items() if metric in hidden])


def visible_found(record: Record, test: bool) -> dict[str, Found]:
    """Without `test`, the lines have no sealed figure."""
    if test:
        return record.found
    return {
        name: Found(one.step, one.points, one.kept, masker_for(record)(one.line)) for name, one in record.found.items()
    }


def origin_lines(metrics: Mapping[str, float], found: Mapping[str, Found]) -> Iterator[str]:
    """A metric that was found, and is not among `metrics`, is sealed."""
    for name, one in found.items():
        value = f"{metrics[name]:.6g}" if name in metrics else MASK if is_sealed(name) else "nan"
        which = f"{one.kept} of {one.points:,} points" if one.points > 1 else "the only point"
        step = "" if one.step is None else f", step {one.step:.10g}"
        yield f"{name} = {value}: {which}{step}, from {one.line.strip()[:MAX_SHOWN]}"
