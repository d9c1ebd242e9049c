"""Reads each finished run's test examples once, checks them, and keeps their spreads beside the run."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from protosweep.analysis.counts import refuse_a_count_without_a_rate
from protosweep.analysis.sweep_cells import spreads_of_outputs
from protosweep.runs.loading import reporting_named
from protosweep.runs.method import Method
from protosweep.runs.python.own_modules import imported
from protosweep.runs.readers.run_files import RunFiles
from protosweep.runs.sandbox.reads import version_of
from protosweep.spec import Examples
from protosweep.spec.metric_names import is_test
from protosweep.statistics.cells import refuse_other_examples
from protosweep.statistics.example_table import ExampleTable, Functions
from protosweep.statistics.examples import Sample, Spread
from protosweep.store import Configuration, Record, Store
from protosweep.store.spreads import read_spreads, spreads_file, write_spreads
from protosweep.system.columns import Columns

OWN_CODE = "code"


def way_of(method: Method) -> dict[str, Any]:
    """How a method's examples are read: the spec's word, and the version of any code of the user's that measures."""
    way = dict(method.own_code.get("examples", {}))
    if method.snapshot and options_of(way).own_functions:
        way[OWN_CODE] = version_of(method.snapshot)
    return way


def options_of(way: Mapping[str, Any]) -> Examples:
    return Examples.model_validate({key: value for key, value in way.items() if key != OWN_CODE})


def own_measures(method: Method) -> Functions:
    names = options_of(way_of(method)).own_functions
    return {name: imported(name, method.snapshot) for name in names} if method.snapshot else {}


def examples_of(record: Record, store: Store, options: Examples) -> tuple[Columns, Examples] | None:
    metrics = [*record.visible_metrics(test=True), *record.not_finite]
    return RunFiles(record, store.run_folder(record.id), store).examples(options, metrics)


class ExampleKeeper:
    """A fault in the examples is bad input, which stops the sweep. Its finished runs are kept."""

    def __init__(self, store: Store, folders: list[Path]) -> None:
        self.store, self.folders = store, folders
        self._tried: set[str] = set()  # the searches of which one run has been checked
        self._samples: dict[tuple[str, str], dict[str, list[Sample]]] = {}  # by data set and metric, then by arm

    def spreads(self, method: Method, record: Record) -> dict[str, Spread]:
        path = spreads_file(self.store.run_folder(record.id), way_of(method))
        if stored := read_spreads(path):
            return stored
        if found := self._read(method, record, is_sealed_run=False):
            write_spreads(path, found)
        return found

    def _read(self, method: Method, record: Record, is_sealed_run: bool) -> dict[str, Spread]:
        options, folder = options_of(way_of(method)), self.store.run_folder(record.id)
        if options.ignore:
            return {}
        reported = dict.fromkeys(record.not_finite, math.nan) | record.visible_metrics(test=True)
        refuse_a_count_without_a_rate(options, list(filter(is_test, reported)) or list(reported))
        if table := examples_of(record, self.store, options):
            return ExampleTable(*table, own_measures(method), is_sealed_run).spreads(reported)
        reportings = [reporting_named(name, self.folders) for name in method.declared("reports", ())]
        return spreads_of_outputs(folder, record.params, reportings)

    def wants(self, configuration: Configuration) -> bool:
        """One run of a search is enough to show a fault before the long work."""
        return configuration.phase != "search" or configuration.search not in self._tried

    def take(self, method: Method, record: Record, configuration: Configuration) -> None:
        if configuration.phase == "search":
            self._tried.add(configuration.search)
            if record.test_metrics and not method.is_built_in and self.store.run_folder(record.id).products():
                self._read(method, record, is_sealed_run=True)
            return
        for metric, spread in self.spreads(method, record).items():
            arms = self._samples.setdefault((configuration.dataset, metric), {})
            arms.setdefault(configuration.arm, []).append(spread.sample)
            # It takes two seeds to know that an arm's examples do not change with the seed.
            steady = {arm: own[0] for arm, own in arms.items() if len(own) > 1 and len(set(own)) == 1 and own[0].ids}
            first = next(iter(steady), configuration.arm)
            if configuration.arm in steady and first != configuration.arm:
                refuse_other_examples(configuration.dataset, {arm: steady[arm] for arm in (first, configuration.arm)})
