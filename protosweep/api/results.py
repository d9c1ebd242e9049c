"""From finished runs to tables, predictions and bundles."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from protosweep.api.common import Place, SweepResult, as_path, find_run, listed, result_of
from protosweep.errors import InputError, WorkError, first_line, listing, unknown
from protosweep.spec import Examples
from protosweep.spec.messages import explain
from protosweep.store import Store, SweepRecord, sweep_names
from protosweep.system.files import digest

if TYPE_CHECKING:
    from protosweep.analysis.sigma import SigmaTable
    from protosweep.bundle.verify import Verification


def report(name: str, *others: str, baseline: str | None = None, home: Place | None = None) -> SweepResult:
    """Write a sweep's report again from the store, or one table and page over several sweeps."""
    from protosweep.platform.optuna.importance import REPORTINGS
    from protosweep.reports.joined import joined_files, joined_table
    from protosweep.reports.results import results_of
    from protosweep.reports.write import write_files, write_report

    store, names = Store(home), list(dict.fromkeys([name, *others]))
    if len(names) == 1 and baseline is None:
        return result_of(write_report(SweepRecord.existing(store, name), REPORTINGS))
    sweeps = [results_of(SweepRecord.existing(store, one), REPORTINGS) for one in names]
    table, joined = joined_table(sweeps, baseline), "+".join(names)
    folder = store.home / "reports" / (joined if len(joined) < 100 else digest(names))
    write_files(folder, joined_files(sweeps, table))
    runs = [listed(run) | {"sweep": one.sweep.name} for one in sweeps for run in one.all_runs]
    return SweepResult(joined, table, folder / "report.html", runs, None, all(one.finished for one in sweeps))


def sync(name: str | None = None, *, home: Place | None = None) -> list[str]:
    """Bring MLflow up to date with the store. Sweeps that are running keep their own mirror, and are left alone."""
    from protosweep.platform.mlflow.mirror import Mirror
    from protosweep.platform.mlflow.places import without_secrets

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
    sequential: bool = False,
    margin: float | None = None,
    overall: bool = False,
    examples: Place | int | Mapping[str, Any] | None = None,
    measures: Mapping[str, str] | None = None,
    home: Place | None = None,
) -> "SigmaTable":
    """The σ table of a results file, or of the MLflow experiment `mlflow:NAME`.

    `examples` are the runs' test examples, as a file or as columns, or else their number. `measures` says how each
    metric follows from their labels and predictions, as `examples.metrics` does in a spec.
    """
    from protosweep.analysis.cells import results_table
    from protosweep.analysis.examples_file import with_examples
    from protosweep.analysis.results_file import read_results
    from protosweep.analysis.sweep_runs import MAX_HEADLINES
    from protosweep.runs.python.imports import import_from_folders
    from protosweep.statistics.comparison import Rule

    if margin is not None and not 0 < margin < float("inf"):
        raise InputError(f"the margin must be above 0, not {margin}")
    if str(results).startswith("mlflow:"):
        from protosweep.platform.mlflow.experiments import read_experiment
        from protosweep.platform.mlflow.places import tracking_uri

        found = read_experiment(tracking_uri(Store(home)), str(results)[7:], metrics, method_key, seed_key)
    else:
        found = read_results(as_path(results), metrics, method_key, seed_key, [*minimize, *maximize])
    options = _example_options(examples, measures or {}, found.metrics)
    if examples is not None and not isinstance(examples, int):
        functions = {name: import_from_folders(name, [Path.cwd()]) for name in options.own_functions}
        source = as_path(examples) if isinstance(examples, str | Path) else examples
        found = with_examples(found, source, (method_key, seed_key), options, functions)
    table = results_table(found, baseline, minimize, maximize, Rule(sequential, margin), overall, options)
    table.headlines = table.metrics if metrics else table.metrics[:MAX_HEADLINES]
    return table


def _example_options(examples: object, measures: Mapping[str, str], metrics: Mapping[str, str]) -> Examples:
    """`metrics` maps each name to how the results spell it."""
    if measures and examples is None:
        raise InputError("a measure says how a metric follows from examples: give those too")
    names = {spelling.lower(): name for name, spelled in metrics.items() for spelling in (spelled, name)}
    if strangers := [name for name in measures if name.lower() not in names]:
        raise InputError(unknown("metric", strangers[0], metrics))
    given: dict[str, Any] = {"metrics": {names[name.lower()]: measure for name, measure in measures.items()}}
    try:
        return Examples.model_validate(given | ({"count": examples} if isinstance(examples, int) else {}))
    except ValidationError as error:
        raise InputError(explain(error, Examples, "examples")) from None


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

    return score_file(as_path(data), as_path(scores), split, world, exact)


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
    from protosweep.data.pictures import images_under
    from protosweep.runs.saved_model import load_model
    from protosweep.trainables.core import Workspace

    store = Store(home)
    paths = images_under(map(as_path, images))
    if not paths:
        raise InputError(f"there is no image in {listing(images)}")
    run_id, folders = find_run(store, run)
    saved = load_model(store.run_folder(run_id), store, folders, {"backbone": backbone})
    guesses = saved.predict(paths, Workspace(store), top=top, attrs=attrs, objs=objs, explain=explain)
    return [{"image": str(path), "predictions": own} for path, own in zip(paths, guesses, strict=True)]


def export(name: str, to: Place | None = None, *, force: bool = False, home: Place | None = None) -> Path:
    """Write a sweep's bundle, by default to NAME.zip. Only with `force` does it replace a file that is no bundle."""
    from protosweep.bundle.export import export as write_bundle
    from protosweep.platform.optuna.importance import REPORTINGS

    return write_bundle(SweepRecord.existing(Store(home), name), as_path(to or f"{name}.zip"), force, REPORTINGS)


def import_bundle(bundle: Place, *, name: str | None = None, home: Place | None = None) -> SweepResult:
    """Add a bundle's sweep to the home, for `report`, `status` and MLflow. None of its code is run."""
    from protosweep.bundle.importing import import_bundle as add

    sweep = add(as_path(bundle), Store(home), name)
    result = report(sweep.name, home=home)
    sync(sweep.name, home=home)
    return result


def verify(
    bundle: Place,
    run: str | None = None,
    *,
    data: Place | None = None,
    test_data: Place | None = None,
    backbone: str | None = None,
    method: str | None = None,
    command: str | None = None,
    test_command: str | None = None,
    home: Place | None = None,
) -> "Verification":
    """Train one of a bundle's runs again, by default the first confirmed one, and compare.

    A bundle never picks code to run: a user's `method` or a script's commands must be given here.
    """
    from protosweep.bundle.verify import verify as verify_bundle

    given = {"data": data and as_path(data), "test_data": test_data and as_path(test_data), "backbone": backbone}
    places = {key: str(place) for key, place in given.items() if place}
    named = {"method": method, "command": command, "test_command": test_command}
    allowed = {key: code for key, code in named.items() if code}
    if method and len(allowed) > 1:
        raise InputError("a run has a method or a command, and not both")
    with redirect_stdout(sys.stderr):
        return verify_bundle(as_path(bundle), Store(home), run, places, allowed)
