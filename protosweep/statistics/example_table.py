"""From one run's table of test examples to the spread of each of its metrics. It must give the reported figures."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from protosweep.errors import InputError, first_line, listing, unknown
from protosweep.spec.examples import BY_ORDER, COLUMNS, Examples
from protosweep.spec.metric_names import is_test
from protosweep.statistics import resamples
from protosweep.statistics.examples import PERCENT, Sample, Spread
from protosweep.statistics.stats import rounding_of
from protosweep.system.columns import Columns
from protosweep.system.files import digest

Functions = Mapping[str, Callable[[np.ndarray, np.ndarray], Any]]
# A figure that the table may stand for, and the way to its spread.
Reading = tuple[float, Callable[[], Spread]]


def wanted_columns(options: Examples, metrics: Sequence[str]) -> list[str]:
    return [*(getattr(options, role) for role in COLUMNS), *metrics]


def required_columns(options: Examples) -> list[str]:
    """Each column that was named, and that is not found in another way."""
    roles = {"id", *options.model_fields_set}
    if options.id == BY_ORDER:
        roles.remove("id")
    if options.labels:
        roles = roles - {"label"} | {"prediction"}
    return [getattr(options, role) for role in COLUMNS if role in roles] + list(options.scores.values())


def sample_of(ids: Sequence[str], clusters: np.ndarray | None = None, labels: str = "") -> Sample:
    """`ids` are sorted."""
    if clusters is None:
        return Sample(len(ids), len(ids), digest("\n".join(ids)), "", labels, ids[0])
    return Sample(len(ids), int(clusters.max()) + 1, digest("\n".join(ids)), digest(clusters.tolist()), labels, ids[0])


def sample_in_order(truth: np.ndarray) -> Sample:
    """For examples that are known by their places in a data set, which arms share."""
    return Sample(len(truth), len(truth), labels=digest(truth.tolist()))


class ExampleTable:
    """`functions` are the user's own measures, by name. A message about a run that `is_sealed` shows no figure."""

    def __init__(self, columns: Columns, options: Examples, functions: Functions, is_sealed: bool = False) -> None:
        self.columns, self.source = columns.sorted_by(options.id), columns.source
        self.options, self.functions, self.is_sealed = options, functions, is_sealed
        self.ids = self.columns.texts(options.id)
        if "" in self.ids[:1]:
            raise InputError(f"{self.source}: an example has no id")
        if twice := next((one for one, other in itertools.pairwise(self.ids) if one == other), None):
            raise InputError(f"{self.source}: the id '{twice}' is there twice")
        self.clusters = self._clusters()
        if len(self.ids) < 2 or (self.clusters is not None and not self.clusters.any()):
            raise InputError(f"{self.source}: it takes at least two examples, or clusters, to measure their noise")
        labels = digest(self._values(options.label).tolist()) if options.label in columns else ""
        self.sample = sample_of(self.ids, self.clusters, labels)

    def _clusters(self) -> np.ndarray | None:
        """Numbered in the order of the ids, so that their own names do not matter."""
        if self.options.cluster not in self.columns:
            return None
        codes, names = self.columns.codes(self.options.cluster)
        if "" in names:
            example = self.ids[codes.tolist().index(names.index(""))]
            raise InputError(f"{self.source}: the example '{example}' has no cluster")
        return codes if len(names) < len(self.ids) else None

    def spreads(self, reported: Mapping[str, float]) -> dict[str, Spread]:
        """Of the metrics that the table speaks to. One that is not finite has none."""
        if strangers := sorted(self.options.metrics.keys() - reported.keys()):
            raise InputError(unknown("metric in examples.metrics", strangers[0], reported))
        has_answers = self.options.label in self.columns and self.options.prediction in self.columns
        tested = [metric for metric in reported if is_test(metric)] or list(reported)
        measured = [metric for metric in tested if has_answers and self.options.measure_of(metric)]
        metrics = [name for name in reported if name in self.columns or name in [*measured, *self.options.metrics]]
        if not metrics:
            raise InputError(
                f"{self.source} has no column that is named like a metric: {listing(tested)}. With "
                f"'{self.options.label}' and '{self.options.prediction}', examples.metrics says how one follows"
            )
        return {name: self._spread(name, reported[name]) for name in metrics if math.isfinite(reported[name])}

    def figure(self, metric: str) -> float:
        """For a metric that the run did not report. A rate is a share, and of 0 and 1 the positive class is 1."""
        if self.options.measure_of(metric) in ("f1", "roc_auc") and self._values(self.options.label).dtype.kind == "O":
            raise InputError(f"{self.source}: {metric} does not say which class is the positive one. Use macro_f1")
        return next(self._readings(metric))[0]

    def _spread(self, metric: str, reported: float) -> Spread:
        figures = []
        for figure, spread in self._readings(metric):
            if abs(figure - reported) <= rounding_of(reported) + 1e-4 * abs(reported):
                return spread()
            figures.append(figure)
        measure = self.options.measure_of(metric)
        how = "the mean of its column" if metric in self.columns else f"the {measure} of its rows"
        nearest = min(figures, key=lambda figure: abs(figure - reported))
        shown = "" if self.is_sealed else f": that is {nearest:.6g}, and the run reported {reported:.6g}"
        raise InputError(f"{self.source}: {metric} is not {how}{shown}")

    def _readings(self, metric: str) -> Iterator[Reading]:
        """A share may be reported in percent, and either of two classes may be the positive one."""
        measure = self.options.measure_of(metric)
        if metric in self.columns:
            yield self._as_a_mean(self._numbers(metric))
        elif measure in ("accuracy", "error"):
            labels, predictions = self._classes
            counts = (labels == predictions) if measure == "accuracy" else (labels != predictions)
            yield from (self._as_a_mean(scale * counts) for scale in (1.0, PERCENT))
        else:
            for function, scale in itertools.product(self._measures(str(measure)), (1.0, PERCENT)):
                largest = 0.0 if measure in self.functions else scale
                figure = scale * function(np.ones(len(self.ids), np.uint8))
                yield figure, functools.partial(self._resampled, function, scale, largest)

    def _as_a_mean(self, scores: np.ndarray) -> Reading:
        return float(scores.mean()), functools.partial(Spread.of_scores, self.sample, scores, self.clusters)

    def _resampled(self, measure: resamples.Measure, scale: float, largest: float) -> Spread:
        figures = scale * np.array([measure(weight) for weight in resamples.weights(len(self.ids), self.clusters)])
        if np.isfinite(figures).sum() < resamples.LEAST_RESAMPLES:
            raise InputError(f"{self.source}: the examples are too few to resample, as most resamples give no figure")
        return Spread.of_resamples(self.sample, figures, largest)

    def _measures(self, name: str) -> list[resamples.Measure]:
        if name in self.functions:
            return [self._own_measure(name)]
        if name == "macro_f1":
            return [resamples.f1(*self._classes)]
        labels = self._classes[0] if name == "f1" else self._values(self.options.label)
        classes = np.unique(labels)[::-1].tolist()
        if len(classes) != 2:
            raise InputError(f"{self.source}: {name} is for two classes, and there are {len(classes)}")
        if name == "f1":
            return [resamples.f1(*self._classes, positive) for positive in classes]
        scores = self._numbers(self.options.score if self.options.score in self.columns else self.options.prediction)
        return [resamples.roc_auc(labels == positive, scores) for positive in classes]

    def _own_measure(self, name: str) -> resamples.Measure:
        labels, predictions = self._values(self.options.label), self._values(self.options.prediction)

        def measure(weight: np.ndarray) -> float:
            rows = resamples.drawn(weight)
            try:
                return float(self.functions[name](labels[rows], predictions[rows]))
            except Exception as error:  # the user's code
                if isinstance(error, ArithmeticError | ValueError) and weight.min() == 0:
                    return math.nan  # a resample may lack a class
                raise InputError(f"{name}(labels, predictions) failed on {self.source}: {first_line(error)}") from None

        return measure

    @functools.cached_property
    def _classes(self) -> tuple[np.ndarray, np.ndarray]:
        """Labels and predictions, numbered in the order of their values."""
        names = self.options.label, self.options.prediction
        both = [self._values(name) for name in names]
        if len({values.dtype.kind == "O" for values in both}) > 1:
            both = [np.array(self.columns.texts(name), object) for name in names]
        labels, predictions = np.unique(np.concatenate(both), return_inverse=True)[1].reshape(2, -1)
        return labels, predictions

    def _values(self, name: str) -> np.ndarray:
        """Numbers where all are, so that 1 and 1.0 are one class."""
        if name not in self.columns:
            raise InputError(f"{self.source} has no column '{name}'")
        numbers = self.columns.numbers(name)
        if numbers is None or not np.isfinite(numbers).all():
            return np.array(self.columns.texts(name), object)
        return numbers.astype(int) if (numbers == numbers.round()).all() else numbers

    def _numbers(self, name: str) -> np.ndarray:
        values = self._values(name)
        if values.dtype.kind != "O":
            return values.astype(float)
        for text in dict.fromkeys(values):
            one = Columns.of("", {name: [text]}).numbers(name)
            if one is None or not np.isfinite(one).all():
                break
        example = self.ids[values.tolist().index(text)]
        raise InputError(f"{self.source}: '{text}' in the column '{name}' of '{example}' is not a finite number")
