"""What `sitecustomize.py` adds to the libraries that a script imports. It, too, must run in any Python.

W&B's calls are noted, as its own files have no public reader.
Accelerate's launcher is given the run's own port and cards, and only the first rank of a distributed run is read.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

STEP_KEYS = ("trainer/global_step", "train/global_step", "global_step", "step", "epoch")
RANK = "PROTOSWEEP_RANK"  # set in every rank but the first


class AfterImport:
    """Hands a module to `change` once it has been imported."""

    def __init__(self, name: str, change: Callable[[Any], None]) -> None:
        self.name, self.change, self.is_finding = name, change, False

    def find_spec(self, name: str, _path: Any = None, _target: Any = None) -> Any:
        if name != self.name or self.is_finding:
            return None
        self.is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_finding = False
        if spec is not None and spec.origin and spec.origin.endswith(".py"):  # and not W&B's folder of logs
            execute = spec.loader.exec_module

            def execute_and_change(module: Any) -> None:
                execute(module)
                self.change(module)

            spec.loader.exec_module = execute_and_change
        return spec


def when_imported(name: str, change: Callable[[Any], None]) -> None:
    if name in sys.modules:
        change(sys.modules[name])
    else:
        sys.meta_path.insert(0, AfterImport(name, change))


def _append(path: str, row: dict) -> None:
    with open(os.devnull if RANK in os.environ else path, "a") as file:
        file.write(json.dumps(row, default=str) + "\n")


def _numbers(data: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in data.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif hasattr(type(value), "__float__"):
            try:
                yield f"{prefix}{key}", float(value.item() if hasattr(value, "item") else value)
            except (TypeError, ValueError, RuntimeError):  # an array of several
                continue


def _with_an_account(wandb: Any, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """None if there is no account. Nobody could answer W&B's question for one."""
    try:
        return call(*arguments, **options)
    except wandb.errors.UsageError as error:
        if "api key" not in str(error).lower().replace("_", " "):
            raise
        print("There is no W&B account here, so this run logs offline.", file=sys.stderr)
        return None


class WandbBridge:
    """The real library still does its work. If it `is_offline`, protosweep also stands in for the sweep's server."""

    def __init__(self, calls: str, is_offline: bool, seen: str) -> None:
        self.calls, self.is_offline, self.seen, self.step = calls, is_offline, seen, 0
        self.run = ""  # the id of the latest

    def __call__(self, wandb: Any) -> None:
        if not hasattr(wandb, "init"):
            return
        real_init = wandb.init

        @functools.wraps(real_init)
        def init(*arguments: Any, **options: Any) -> Any:
            if self.is_offline and options.get("mode") != "disabled":
                options["mode"] = "offline"
            run = _with_an_account(wandb, real_init, *arguments, **options)
            run = run or real_init(*arguments, **dict(options, mode="offline"))
            if self.seen and isinstance(options.get("config"), dict):
                _append(self.seen, {"wandb_config": options["config"]})
            self._follow(run)
            if wandb.run is run:
                wandb.log, wandb.define_metric = run.log, run.define_metric
            return run

        wandb.init, wandb.login = init, functools.partial(_with_an_account, wandb, wandb.login)
        if self.is_offline:
            wandb.login = lambda *_arguments, **_options: True
            wandb.sweep = lambda *_arguments, **_options: "protosweep"
            wandb.agent = lambda sweep_id=None, function=None, *_arguments, **_options: function and function()

    def _follow(self, run: Any) -> None:
        if hasattr(run.log, "is_followed"):
            return
        real_log, real_define, summary = run.log, run.define_metric, type(run.summary)
        self.run = str(run.id)

        def log(data: Any, step: int | None = None, commit: bool | None = None, **options: Any) -> None:
            real_log(data, step, commit, **options)
            row: dict = dict(_numbers(data), _run=str(run.id))
            own = next((row[key] for key in STEP_KEYS if key in row), None) if step is None else step
            _append(self.calls, dict(row, _step=own) if own is not None else dict(row, _step=self.step, _counted=1))
            self.step += commit is not False

        def define_metric(name: str, *arguments: Any, **options: Any) -> Any:
            if self.seen and options.get("summary"):
                _append(self.seen, {"wandb_summary": {name: options["summary"]}})
            return real_define(name, *arguments, **options)

        log.is_followed = True  # type: ignore[attr-defined]
        run.log, run.define_metric = log, define_metric
        if not issubclass(summary, dict) and not hasattr(summary.update, "__wrapped__"):
            real_update = summary.update

            @functools.wraps(real_update)
            def update(own: Any, data: Any) -> None:
                real_update(own, data)
                _append(self.calls, dict(_numbers(data), _step=self.step, _counted=1, _run=self.run))

            summary.update = update


def keep_accelerate_to_the_run(launch: Any) -> None:
    """Its launcher takes port 29500, and the cards in its user's config. Two runs on a node would share both."""

    def with_the_runs_own(prepare: Callable[[Any], Any], arguments: Any) -> Any:
        if int(arguments.num_machines or 1) == 1:
            arguments.main_process_port, arguments.gpu_ids = int(os.environ["MASTER_PORT"]), "all"
        return prepare(arguments)

    for name in ("prepare_simple_launcher_cmd_env", "prepare_multi_gpu_env", "prepare_deepspeed_cmd_env"):
        setattr(launch, name, functools.partial(with_the_runs_own, getattr(launch, name)))


def keep_other_ranks_apart(folder: str, rank: Any) -> None:
    """Or each would add its own point to the curve."""
    if str(rank).isdigit() and int(rank) and RANK not in os.environ:
        with open(os.path.join(folder, f"rank-{rank}.log"), "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        os.environ[RANK] = str(rank)  # its children have the log already, or a pipe of their own
        if "PROTOSWEEP_METRICS" in os.environ:
            os.environ["PROTOSWEEP_METRICS"] = os.devnull


def _follow_ranks(folder: str) -> None:
    """A launcher sets the rank before Python starts. A process that the script has spawned sets its own."""
    keep_other_ranks_apart(folder, os.environ.get("RANK") or os.environ.get("LOCAL_RANK"))
    mapping: Any = type(os.environ)
    set_item = mapping.__setitem__

    def set_variable(own: Any, name: Any, value: Any) -> None:
        set_item(own, name, value)
        processes = sys.modules.get("multiprocessing")
        if name in ("RANK", "LOCAL_RANK") and processes and processes.current_process().name != "MainProcess":
            keep_other_ranks_apart(folder, value)

    mapping.__setitem__ = set_variable


def follow_torch(folder: str, guard: Any, torch: Any) -> None:
    """`save` writes from C, and does not say which file it could not open."""
    if not hasattr(torch, "distributed"):
        return
    real_save, real_join = torch.save, getattr(torch.distributed, "init_process_group", print)

    @functools.wraps(real_save)
    def save(obj: Any, f: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(f, (str, os.PathLike)):
            guard.check(f)
            guard.observer.opened(f, os.O_TRUNC)
        return real_save(obj, f, *arguments, **options)

    @functools.wraps(real_join)
    def join(*arguments: Any, **options: Any) -> None:
        real_join(*arguments, **options)
        keep_other_ranks_apart(folder, torch.distributed.get_rank())

    torch.save, torch.distributed.init_process_group = save, join


def share_the_cache_of_datasets(observer: Any, data_files: Any) -> None:
    """Hugging Face's `datasets` knows a file by its path, which is another in each run's private folder."""
    real_resolve: Any = getattr(data_files, "resolve_pattern", None)
    if real_resolve:
        data_files.resolve_pattern = lambda *given, **more: list(
            map(observer.as_the_users_own, real_resolve(*given, **more))
        )


def install(options: dict[str, Any], observer: Any, guard: Any, option_hooks: Any) -> None:
    """`settings_seen` is the file for the script's options, if they are wanted."""
    folder, seen = os.path.dirname(options["journal"]), options.get("settings_seen", "")
    _follow_ranks(folder)
    when_imported("torch", functools.partial(follow_torch, folder, guard))
    when_imported("accelerate.utils.launch", keep_accelerate_to_the_run)
    when_imported("datasets.data_files", functools.partial(share_the_cache_of_datasets, observer))
    if "wandb_calls" in options:
        when_imported("wandb", WandbBridge(options["wandb_calls"], options["is_offline"], seen))
    if seen:
        for library, follow in option_hooks.BY_LIBRARY.items():
            when_imported(library, functools.partial(follow, functools.partial(_append, seen)))
        sys.addaudithook(functools.partial(option_hooks.note_a_best_checkpoint, functools.partial(_append, seen)))
