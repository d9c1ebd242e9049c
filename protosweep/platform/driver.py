"""A sweep with the product's own parts: Tune places the work, Optuna proposes it, and MLflow mirrors it."""

import functools

from protosweep.platform.mlflow.background import MirrorProcess
from protosweep.platform.optuna.importance import REPORTINGS
from protosweep.platform.optuna.journal import Journal
from protosweep.platform.optuna.sampler import OptunaSampler
from protosweep.platform.ray.executor import RayExecutor
from protosweep.reports.results import SweepResults
from protosweep.reports.write import write_brief_report, write_report
from protosweep.sweeps.plan import Plan
from protosweep.sweeps.sweep import Sweep


def driver_for(plan: Plan) -> Sweep[SweepResults]:
    report = functools.partial(write_report, reportings=REPORTINGS)
    return Sweep(plan, RayExecutor(plan), OptunaSampler, [MirrorProcess, Journal], report, write_brief_report)
