"""Starting work."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from protosweep.api.common import Place, SpecSource, SweepResult, as_path, planned_for, result_of
from protosweep.errors import InputError, listing, unknown
from protosweep.platform.slurm import allocation
from protosweep.spec import load_spec
from protosweep.store import Record, Store, SweepRecord, sweep_names
from protosweep.system import slurm_jobs
from protosweep.system.progress import say

if TYPE_CHECKING:
    from protosweep.sweeps.estimate import Forecast
    from protosweep.sweeps.plan import Plan


def sweep(
    spec: SpecSource, *overrides: str, home: Place | None = None, restart: bool = False, keep_runs: bool = False
) -> SweepResult:
    """Run or resume a sweep. Failed runs do not raise: see the result's `failed`."""
    if restart and keep_runs:
        raise InputError("--restart drops a sweep's runs and --keep-runs keeps them: choose one")
    job = allocation.job_and_command(spec, overrides)
    if started := _started_by(job, Store(home)) if slurm_jobs.requeues() else None:
        say(f"The job goes on with the spec and the code that '{started.name}' started with")
        planned, restart = _stored_plan(started, started.manifest.snapshots), False
    else:
        planned = planned_for(spec, overrides, home, restart=restart)
    if restart or planned.spec.name not in sweep_names(planned.store):
        planned.check_search(None)  # before the data is read, which can take long
    planned.check_local()
    from protosweep.platform.driver import driver_for

    return result_of(*driver_for(planned).run(restart, keep_runs, job))


def _started_by(job: str, store: Store) -> SweepRecord | None:
    records = (SweepRecord(store, name) for name in sweep_names(store))
    return next((one for one in records if one.stored_manifest and one.manifest.slurm_job == job), None)


def _stored_plan(record: SweepRecord, snapshots: Mapping[str, str]) -> "Plan":
    """From the sweep's own spec. A method that is not in `snapshots` is taken as the project has it now."""
    from protosweep.runs.loading import Snapshots
    from protosweep.sweeps.plan import Plan
    from protosweep.sweeps.upgrade import with_earlier_runs

    spec = load_spec(record.spec.as_written(), kept=record.spec.kept)
    folders = record.manifest.folders
    spec.folders[:] = folders if folders[-1].is_dir() else folders + spec.folders
    spec.never_active.extend(record.spec.never_active)
    return with_earlier_runs(Plan(spec, record.store, snapshots=Snapshots(spec, record.store, snapshots)))


def slurm(
    spec: Place, *overrides: str, sbatch: Sequence[str] = (), submit: bool = True, home: Place | None = None
) -> str:
    """Check a sweep, submit it with the options in `sbatch`, and give the job's id. Or only give its script."""
    from protosweep.platform.slurm import request, script
    from protosweep.sweeps.estimate import forecast
    from protosweep.sweeps.identity import refusal

    if not isinstance(spec, str | Path):
        raise InputError("a job reads its spec when it starts, so the spec must be a file")
    planned = planned_for(spec, overrides, home, download=False)
    script_with = functools.partial(script.batch_script, planned.spec.name, [str(spec), *overrides], planned.store.home)
    as_asked = script_with(sbatch)
    found = forecast(planned)
    if found.refusal:
        raise InputError(found.refusal)
    if found.changed:
        raise refusal(planned.spec.name, found.changed)
    for missing in found.missing:
        say(f"Note: the job will fetch this, which takes a node that reaches the internet: {missing}")
    need = request.Need.of(planned.spec.resources, planned.main.method.declared("uses_gpu", False), sbatch)
    grant = request.grant_for(as_asked, sbatch) if submit else None
    options = [*sbatch, *need.cores_option(sbatch, grant)]
    if not submit:
        return script_with(options)
    if len(options) > len(sbatch):
        grant = request.grant_for(as_asked, options)
    if grant:
        say(need.in_words(grant))
    return script.submit(script_with(options), options)


def retry(name: str, *run_ids: str, home: Place | None = None) -> SweepResult:
    """Run a sweep's failed runs again, and nothing else.

    They get the project as it is now, unless a file has changed that a finished run read.
    """
    from protosweep.platform.driver import driver_for
    from protosweep.sweeps.identity import Differences

    record = SweepRecord.existing(Store(home), name)
    manifest = record.manifest
    if manifest.is_imported:
        raise InputError(f"'{name}' was imported from a bundle, and a bundle never picks code to run")
    try:
        planned = _stored_plan(record, {})
        changed = Differences(record, planned, manifest.objective).listed() if manifest.snapshots else []
    except InputError as error:
        if not manifest.snapshots:
            raise
        changed = [str(error)]
    if changed:
        say(f"Note: the runs get the code that the sweep started with, and not the project's: {listing(changed, 3)}")
        planned = _stored_plan(record, manifest.snapshots)
    return result_of(*driver_for(planned).retry(run_ids))


def demo(
    *overrides: str, home: Place | None = None, restart: bool = False, recipe: Literal["paper", "quiet"] = "quiet"
) -> SweepResult:
    """The whole job on a small drawn data set."""
    from protosweep.data.demo import draw_demo_set
    from protosweep.search_spaces import FOLDER

    if recipe not in ("paper", "quiet"):
        raise InputError(unknown("recipe", recipe, ["paper", "quiet"]))
    as_the_paper = ["name=demo-paper", "schedule=constant", "keep=best"] if recipe == "paper" else []
    draw_demo_set(Store(home).home / "data" / "protosweep-demo")
    return sweep(FOLDER / "demo" / "demo.yaml", *as_the_paper, *overrides, home=home, restart=restart)


def plan(spec: SpecSource, *overrides: str, home: Place | None = None) -> "Forecast":
    """Validate, and count runs, cache hits and LLM calls. Nothing is trained or downloaded."""
    from protosweep.sweeps.estimate import forecast

    return forecast(planned_for(spec, overrides, home, download=False))


def run(
    spec: SpecSource,
    *overrides: str,
    seed: int = 0,
    test: bool = False,
    arm: str | None = None,
    home: Place | None = None,
) -> Record:
    """One run in this process, without Ray. With `test`, its `metrics` hold the test figures too."""
    from protosweep.sweeps.single_run import run_one

    planned = planned_for(spec, overrides, home)
    with redirect_stdout(sys.stderr):
        return run_one(planned, arm, seed, test)


def describe(
    spec: SpecSource,
    *overrides: str,
    home: Place | None = None,
    export_to: Place | None = None,
    import_from: Place | None = None,
) -> list[dict[str, Any]]:
    """Fill the spec's text banks, and give each one's path, token counts and cost."""
    from protosweep.language.bank import TextBank
    from protosweep.platform.ray.cluster import Cluster
    from protosweep.platform.ray.describe import describe as describe_on

    planned = planned_for(spec, overrides, home)
    store, options = planned.store, planned.spec.describe
    jobs = planned.text_jobs()
    banks = {job.path(store): job for job in sorted(jobs, key=lambda job: job.count)}
    if not banks:
        raise InputError("this spec asks no LLM for text, so it has no text bank to fill")
    if (import_from or export_to) and len(banks) > 1:
        raise InputError(f"this spec has {len(banks)} text banks: choose one with an override, such as temperature=0.8")
    if export_to and as_path(export_to).exists():
        try:
            TextBank.read(as_path(export_to))
        except InputError:
            raise InputError(f"{export_to} exists and is not a text bank: choose another name") from None
    if import_from:
        next(iter(banks.values())).adopt(as_path(import_from), store)
    with closing(Cluster(store)) as cluster:
        describe_on(jobs, options, cluster, planned.spec.folders)
    found = []
    for path, job in banks.items():
        bank = job.bank(store)
        if export_to:
            path = as_path(export_to)
            bank.write(path)
        found.append({"path": str(path), **job.source(), **bank.usage(), "cost": bank.cost(options.prices)})
    return found


def init(
    source: Place | None = None,
    *arguments: str,
    out: Place = "spec.yaml",
    yes: bool | Callable[[str], bool] = False,
    seconds: float = 120,
) -> Path:
    """Write a commented spec: a template, or a draft for a script or from a W&B sweep file.

    With `yes`, the script is run once with these `arguments`, sealed and for at most `seconds`, to see what it takes
    and gives. `yes` may be a function, which is asked about the command.
    """
    from protosweep.drafts import write_draft

    if seconds <= 0:
        raise InputError(f"the seconds must be above 0, not {seconds:g}")
    may_run = yes if callable(yes) else lambda _command: bool(yes)
    return write_draft(as_path(source) if source else None, as_path(out), arguments, may_run, seconds)
