"""The Python API: the same operations as the commands. Bad input raises `InputError`.

A spec is a file, a packaged study's name or a mapping, and overrides are `key=value` strings.
Heavy libraries are imported by the operation that needs them.
"""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from protosweep.errors import InputError, WorkError, first_line, listing, unknown
from protosweep.store import Record, Store
from protosweep.store.sweep_record import Run, SweepRecord, sweep_names

if TYPE_CHECKING:
    from protosweep.bundle.verify import Verification
    from protosweep.data.check import Findings
    from protosweep.reports.results import SweepResults
    from protosweep.reports.sigma import SigmaTable
    from protosweep.sweeps.estimate import Forecast
    from protosweep.sweeps.plan import Plan

Place = str | Path
SpecSource = Place | Mapping[str, Any]


@dataclass(frozen=True)
class SweepResult:
    """`winner` holds the best configuration's sampled settings. `trained` counts the runs that this call trained."""

    name: str
    table: "SigmaTable"
    report: Path
    runs: list[dict[str, Any]]
    winner: dict[str, Any] | None
    finished: bool
    trained: int = 0

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if run["state"] == "failed"]


def _path(place: Place) -> Path:
    return Path(place).expanduser().absolute()


def _plan(spec: SpecSource, overrides: Sequence[str], home: Place | None, download: bool = True) -> "Plan":
    from protosweep.spec import load_spec
    from protosweep.sweeps.plan import Plan

    return Plan(load_spec(spec, overrides), Store(home), download)


def _listed(run: Run) -> dict[str, Any]:
    configuration = run.configuration
    return {
        "id": run.id,
        "label": configuration.label,
        "dataset": configuration.dataset,
        "method": configuration.method,
        "params": configuration.values | configuration.params,
        "seed": run.seed,
        "phase": configuration.phase,
        "state": run.state,
        "metrics": run.metrics,
        "epochs": len(run.record.history) if run.record else 0,
        "error": run.error,
    }


def _result(results: "SweepResults", trained: int = 0) -> SweepResult:
    record = results.sweep
    winner = results.ranked[0].values if results.ranked else None
    runs = [_listed(run) for run in results.all_runs]
    return SweepResult(
        record.name, results.table, record.folder / "report" / "report.html", runs, winner, results.finished, trained
    )


def sweep(spec: SpecSource, *overrides: str, home: Place | None = None, restart: bool = False) -> SweepResult:
    """Run or resume a sweep. Failed runs do not raise: see the result's `failed`."""
    planned = _plan(spec, overrides, home)
    planned.check_local()
    from protosweep.platform.driver import driver_for

    return _result(*driver_for(planned).run(restart))


def retry(name: str, *run_ids: str, home: Place | None = None) -> SweepResult:
    """Run a sweep's failed runs again, and nothing else."""
    from protosweep.platform.driver import driver_for
    from protosweep.spec import load_spec
    from protosweep.sweeps.plan import Plan

    record = SweepRecord.existing(Store(home), name)
    spec = load_spec(record.spec.as_written())
    spec.folders[:0] = record.manifest.folders
    return _result(*driver_for(Plan(spec, record.store)).retry(run_ids))


def demo(*overrides: str, home: Place | None = None, restart: bool = False) -> SweepResult:
    """The whole job on a small drawn data set."""
    from protosweep.data.demo import draw_demo_set
    from protosweep.search_spaces import FOLDER

    draw_demo_set(Store(home).home / "data" / "protosweep-demo")
    return sweep(FOLDER / "demo" / "demo.yaml", *overrides, home=home, restart=restart)


def plan(spec: SpecSource, *overrides: str, home: Place | None = None) -> "Forecast":
    """Validate, and count runs, cache hits and LLM calls. Nothing is trained or downloaded."""
    from protosweep.sweeps.estimate import forecast

    return forecast(_plan(spec, overrides, home, download=False))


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

    planned = _plan(spec, overrides, home)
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

    planned = _plan(spec, overrides, home)
    store, options = planned.store, planned.spec.describe
    jobs = planned.text_jobs()
    banks = {job.path(store): job for job in sorted(jobs, key=lambda job: job.count)}
    if not banks:
        raise InputError("this spec asks no LLM for text, so it has no text bank to fill")
    if (import_from or export_to) and len(banks) > 1:
        raise InputError(f"this spec has {len(banks)} text banks: choose one with an override, such as temperature=0.8")
    if export_to and _path(export_to).exists():
        try:
            TextBank.read(_path(export_to))
        except InputError:
            raise InputError(f"{export_to} exists and is not a text bank: choose another name") from None
    if import_from:
        next(iter(banks.values())).adopt(_path(import_from), store)
    with closing(Cluster(store)) as cluster:
        describe_on(jobs, options, cluster, planned.spec.folders)
    found = []
    for path, job in banks.items():
        bank = job.bank(store)
        if export_to:
            path = _path(export_to)
            bank.write(path)
        found.append({"path": str(path), **job.source(), **bank.usage(), "cost": bank.cost(options.prices)})
    return found


def status(name: str | None = None, *, home: Place | None = None) -> dict[str, Any]:
    """The runs of one sweep, or of all."""
    store = Store(home)
    sweeps, runs = [], []
    for record in (
        [SweepRecord.existing(store, name)] if name else [SweepRecord(store, one) for one in sweep_names(store)]
    ):
        own = [_listed(one) | {"sweep": record.name} for one in record.all_runs()] if record.stored_manifest else []
        counts = Counter(one["state"] for one in own)
        entered = sum(len(configuration.runs) for configuration in record.phase("search", "confirm", "compare"))
        states = {state: counts[state] for state in ("done", "running", "failed", "pruned")}
        sweeps.append(
            {"name": record.name, "driver_running": record.is_running, **states, "waiting": entered - len(own)}
        )
        runs += own
    return {"sweeps": sweeps, "runs": runs}


def report(name: str, *, home: Place | None = None) -> SweepResult:
    """Write a sweep's report again from the store."""
    from protosweep.reports.write import write_report
    from protosweep.sweeps.results import results_of

    results = results_of(SweepRecord.existing(Store(home), name))
    write_report(results)
    return _result(results)


def sync(name: str | None = None, *, home: Place | None = None) -> list[str]:
    """Bring MLflow up to date with the store. Sweeps that are running keep their own mirror, and are left alone."""
    from protosweep.platform.mlflow.client import without_secrets
    from protosweep.platform.mlflow.mirror import Mirror

    store = Store(home)
    records = [SweepRecord.existing(store, one) for one in ([name] if name else sweep_names(store))]
    idle = [record for record in records if not record.is_running]
    for record in idle:
        try:
            Mirror(record).sync_all(live=False)
        except Exception as error:  # of MLflow, its database or the network
            raise WorkError(f"cannot write to MLflow: {without_secrets(first_line(error))}") from None
    return [record.name for record in idle]


def sigma(
    results: Place,
    baseline: str,
    *,
    metrics: Sequence[str] = (),
    minimize: Sequence[str] = (),
    maximize: Sequence[str] = (),
    method_key: str = "method",
    seed_key: str = "seed",
    home: Place | None = None,
) -> "SigmaTable":
    """The σ table of a results file, or of the MLflow experiment `mlflow:NAME`."""
    from protosweep.reports.cells import results_table
    from protosweep.reports.results_file import read_results

    if str(results).startswith("mlflow:"):
        from protosweep.platform.mlflow.client import tracking_uri
        from protosweep.platform.mlflow.experiments import read_experiment

        found = read_experiment(tracking_uri(Store(home)), str(results)[7:], metrics, method_key, seed_key)
    else:
        found = read_results(_path(results), metrics, method_key, seed_key)
    return results_table(found, baseline, minimize, maximize)


def score(
    data: Place,
    scores: Place,
    *,
    split: Literal["val", "test"] = "test",
    world: Literal["closed", "open"] = "closed",
    exact: bool = False,
) -> dict[str, float]:
    """Seen, unseen, HM and AUC, in percent, of a .npy array shaped [image, attribute, object]."""
    from protosweep.trainables.compositional.score_file import score_file

    return score_file(_path(data), _path(scores), split, world, exact)


def predict(
    run: str,
    images: Sequence[Place],
    *,
    top: int = 3,
    attrs: Sequence[str] = (),
    objs: Sequence[str] = (),
    explain: bool = False,
    backbone: str | None = None,
    home: Place | None = None,
) -> list[dict[str, Any]]:
    """The best guesses for files and folders. `run` is a run id or its start, or a sweep's name for its winner."""
    from protosweep.data.images import images_under
    from protosweep.trainables.core.saved import Query, Saved
    from protosweep.trainables.core.workspace import Workspace

    store, folders = Store(home), [Path.cwd()]
    paths = images_under(map(_path, images))
    if not paths:
        raise InputError(f"there is no image in {listing(images)}")
    if run in sweep_names(store):
        from protosweep.reports.results import SweepResults

        results = SweepResults(SweepRecord.existing(store, run))
        if results.sweep.phase("compare"):
            firsts = listing(
                f"{next(iter(configuration.runs.values()))} ({configuration.label})" for configuration in results.final
            )
            raise InputError(f"'{run}' is a comparison, which picks no winner: name a run, such as {firsts}")
        configurations = [
            configuration for configuration in results.complete(results.final) if not configuration.baseline
        ] or results.ranked
        found = [next(iter(configuration.runs.values())) for configuration in configurations[:1]]
        folders += results.sweep.manifest.folders
    else:
        found = store.run_ids(run)
    if len(found) != 1:
        raise InputError(
            f"'{run}' fits {len(found)} runs"
            if found
            else unknown("run, or sweep with a result,", run, sweep_names(store) or ["(none)"])
        )
    saved = Saved.load(store.run_folder(found[0]), folders, {"backbone": backbone})
    guesses = saved.predict(paths, Query(top, attrs, objs, explain), Workspace(store))
    return [{"image": str(path), "predictions": own} for path, own in zip(paths, guesses, strict=True)]


def export(name: str, to: Place | None = None, *, force: bool = False, home: Place | None = None) -> Path:
    """Write a sweep's bundle, by default to NAME.zip. Only with `force` does it replace a file that is no bundle."""
    from protosweep.bundle.export import export as write_bundle

    return write_bundle(SweepRecord.existing(Store(home), name), _path(to or f"{name}.zip"), force)


def verify(
    bundle: Place,
    run: str | None = None,
    *,
    data: Place | None = None,
    test_data: Place | None = None,
    backbone: str | None = None,
    method: str | None = None,
    home: Place | None = None,
) -> "Verification":
    """Train one of a bundle's runs again, by default the first confirmed one, and compare."""
    from protosweep.bundle.verify import verify as verify_bundle

    given = {"data": data and _path(data), "test_data": test_data and _path(test_data), "backbone": backbone}
    with redirect_stdout(sys.stderr):
        return verify_bundle(
            _path(bundle), Store(home), run, {key: str(one) for key, one in given.items() if one}, method
        )


def data_check(root: Place, *, labels_only: bool = False, home: Place | None = None) -> "Findings":
    """Counts, and every problem at once."""
    from protosweep.data.check import check
    from protosweep.data.readers import read_dataset

    return check(read_dataset(_path(root)), Store(home), labels_only)


def data_split(
    root: Place,
    *,
    seed: int = 0,
    group: str | None = None,
    unseen: float = 0.3,
    held_out: float = 0.3,
    out: Place | None = None,
    force: bool = False,
    home: Place | None = None,
) -> tuple[Path, "Findings"]:
    """Add a `set` column. `unseen` is a share of the pairs, and `held_out` of each seen pair's images."""
    from protosweep.data.split import split_dataset

    return split_dataset(_path(root), Store(home), seed, group, unseen, held_out, _path(out) if out else None, force)


def data_get(
    name: str,
    *,
    to: Place | None = None,
    archives: Sequence[Place] = (),
    mirror: str | None = None,
    any_size: bool = False,
    home: Place | None = None,
) -> tuple[Path, "Findings"]:
    """Download and lay out a benchmark, by default in the home, where specs can name it."""
    from protosweep.data.get import get_dataset

    return get_dataset(name, Store(home), _path(to) if to else None, list(map(_path, archives)), mirror, any_size)
