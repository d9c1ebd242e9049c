"""A stored sweep's results, with what its methods add to reports."""

from protosweep.errors import InputError
from protosweep.reports.results import SweepResults
from protosweep.store.sweep_record import SweepRecord
from protosweep.system.progress import say
from protosweep.trainables.core.registry import COMMON_REPORTS, FORMAT_1_REPORTS, imported


def results_of(sweep: SweepRecord) -> SweepResults:
    manifest, reportings = sweep.manifest, []
    for name in COMMON_REPORTS + (FORMAT_1_REPORTS if manifest.reports is None else manifest.reports):
        try:
            reportings.append(imported(name, manifest.folders))
        except InputError as error:
            say(f"Note: the report lacks what {name} adds: {error}")
    return SweepResults(sweep.without_secrets(), reportings)
