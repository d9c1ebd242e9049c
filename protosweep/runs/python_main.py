"""The process of a user's function or class. It does what its order says, and writes how that ended."""

import faulthandler
import gc
import inspect
import json
import os
import random
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from protosweep.errors import InputError, Interrupted
from protosweep.runs.attempt import Attempt, why_failed
from protosweep.runs.job import Job
from protosweep.runs.loading import checked, method_of
from protosweep.runs.python import calls, imports
from protosweep.runs.python.python_method import PythonMethod
from protosweep.runs.sandbox.hooks import sitecustomize
from protosweep.runs.sandbox.hooks.library_hooks import when_imported
from protosweep.runs.sandbox.project_inputs import covered_paths, in_private_folder
from protosweep.runs.sandbox.walls import forbid_writes
from protosweep.runs.signals import stop_on_signals
from protosweep.runs.stopping import PrunedError
from protosweep.store import Record, Store
from protosweep.system.environment import device_use, no_garbage_collection
from protosweep.system.files import typed, write_json
from protosweep.trainables.core import Workspace

DECLARATIONS = ("version", "uses_gpu", "metrics", "headline", "reports", "costs_as", "data_kind")


def _imported(name: str, _snapshot: object = None) -> tuple[Any, str]:
    """The function or class, and its version."""
    module = imports.module_of(name)
    with no_garbage_collection():
        code = imports.attribute_of(imports.module_named(module), name)
    version, root = str(getattr(code, "version", "")), imports.source_root(module, [])
    if imports.is_installed(root):  # no snapshot holds it
        version = f"{version}+{imports.source_hash(module, root)}".lstrip("+")
    return code, version


def _description(name: str) -> dict[str, Any]:
    code, version = _imported(name)
    declared = {
        key: getattr(code, key) for key in DECLARATIONS if isinstance(getattr(code, key, None), str | int | tuple)
    }
    declared["ignores_seed"] = getattr(code, "__dict__", {}).get("ignores_seed") is True
    needs_its_code = any(hasattr(code, key) for key in ("Settings", "Inputs", "predict"))
    return {
        "version": version,
        "is_class": inspect.isclass(code),
        "declared": declared,
        "needs_its_code": needs_its_code,
    }


def _seed_generators(seed: int, threads: int) -> None:
    def prepare(torch: Any) -> None:
        torch.manual_seed(seed)
        torch.set_num_threads(threads)

    random.seed(seed)
    np.random.seed(seed)
    when_imported("torch", prepare)


def _train(attempt: Attempt, observer: Any) -> None:
    job, workspace, record = attempt.job, attempt.workspace, attempt.record
    calls.workspaces_in_use.append(workspace)
    _seed_generators(job.seed, workspace.threads)
    method = method_of(job, workspace.store, _imported)
    assert isinstance(method, PythonMethod) and method.snapshot is not None
    settings = checked(method, attempt)
    for path in covered_paths(settings, job):
        observer.note("covered", path)
    if not hasattr(method.code, "Inputs"):  # those keep caches by path
        settings = in_private_folder(settings, method.snapshot, observer.root)
    _seed_generators(job.seed, workspace.threads)  # again, as its import may have drawn numbers, or set a seed
    workspace.check_held_gpu()
    for _ in method.train(attempt, settings):
        pass
    if record.state != "done":
        record.environment["device"], record.peak_gpu_bytes = device_use()


def _sealed(order: dict[str, Any]) -> Any:
    """Give this process the run's surroundings. Returns the observer of its inputs."""
    os.environ.clear()
    os.environ.update(order["variables"])
    os.chdir(os.environ["PWD"])
    tempfile.tempdir, sys.path[:], sys.argv = None, order["places"], sys.argv[:1]
    faulthandler.enable()
    forbid_writes(order["rules"])
    packages = [module for name, module in sys.modules.copy().items() if "." not in name]
    observer = sitecustomize.start()
    observer.note("function", "")
    for file in (str(getattr(module, "__dict__", {}).get("__file__")) for module in packages):
        if "-packages/" in file:  # imported before the fork
            observer.note_package(file)
    return observer


def _ending_of_a_run(order: dict[str, Any], stop_file: Path) -> dict[str, Any]:
    job, workspace = Job.from_json(order["job"]), Workspace(Store(order["home"]), *order["site"])
    workspace.echo, workspace.shows_epochs, workspace.stop_requested = False, order["shows_epochs"], stop_file.exists
    attempt = Attempt(job, typed(Record, order["record"]), workspace)
    if job.timeout:
        # This ends a hang in C code too, and prints where each thread was.
        faulthandler.dump_traceback_later(job.timeout, exit=True)
    state, error = "done", None
    try:
        with stop_on_signals(workspace, signal.SIGTERM):
            _train(attempt, _sealed(order))
    except PrunedError:
        state = "pruned"
    except Interrupted:
        state = "interrupted"
    except (Exception, SystemExit) as caught:
        state, error = "failed", why_failed(caught, job, workspace.store.home)
    return {"state": state, "error": error, "record": attempt.record.as_json()}


def _ending_of_an_import(order: dict[str, Any]) -> dict[str, Any]:
    _sealed(order)
    try:
        return _description(order["name"])
    except InputError as error:
        return {"error": str(error)}


def main(path: Path) -> None:
    order = json.loads(path.read_text())
    ending = _ending_of_a_run(order, path.with_name("stop")) if "job" in order else _ending_of_an_import(order)
    write_json(path.with_name("ending.json"), ending)
    gc.collect()  # closes the files that the run has left open


if __name__ == "__main__":
    main(Path(sys.argv[1]))
