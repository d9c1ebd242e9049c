"""Join the cluster in RAY_ADDRESS, or start a private Ray on loopback, and check that it can do the work."""

import json
import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

from protosweep.errors import InputError, Interrupted, WorkError, first_line
from protosweep.platform.ray import reaper
from protosweep.platform.ray.internals import autoscaled_groups, override_constants
from protosweep.spec.yaml_reader import parse_yaml
from protosweep.store.home import JOB_COPY, Store
from protosweep.system.devices import hide_gpus
from protosweep.system.environment import CHANGED_FOR_RAY, environment, usable_cores
from protosweep.system.progress import say

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, workers would rebuild the environment
    "RAY_BACKEND_LOG_LEVEL": "fatal",  # the driver's C++ core writes to standard error
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "5",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # by default actors would start one by one; the searcher sets the limit
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # Tune's own snapshot grows with every trial, and is never read
}
AUTOSCALER_BACKLOG = 8
STOPPED = "stopped on request"
# Ray keeps the first token that a process sees.
_TOKEN = secrets.token_hex(32)


@contextmanager
def _core_silenced() -> Iterator[None]:
    """Ray's C++ core announces its log level on standard error, past Python."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


class Cluster:
    """Ray is imported and started by the first `connect`, so a sweep with nothing left to do never pays for it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.private = False
        self.connected = False
        self.scratch = Path()
        self._exits = ExitStack()

    def close(self) -> None:
        self._exits.close()
        self.connected = False

    def connect(self) -> None:
        if self.connected:
            return
        self._exits.enter_context(environment(QUIET))
        # Ray puts sockets here, and a socket's whole path must be under 108 bytes.
        parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 20 else "/tmp"
        scratch = tempfile.TemporaryDirectory(prefix="ps-", dir=parent, ignore_cleanup_errors=True)
        self.scratch = Path(self._exits.enter_context(scratch))
        address = os.environ.get("RAY_ADDRESS", "local") or "local"
        self.private = address == "local" and not ("ray" in sys.modules and sys.modules["ray"].is_initialized())
        if self.private:
            say("Starting a private Ray")
        with _core_silenced():
            if not self.private:
                self._join(address)
            else:
                try:
                    self._start_private()
                except Exception as error:  # Ray raises a bare Exception when its 30 s for starting run out
                    raise WorkError(f"Ray did not start ({first_line(error)}): run the command again") from None
        logging.getLogger("ray").setLevel(logging.CRITICAL)
        self.connected = True

    def _join(self, address: str) -> None:
        import ray

        if ray.is_initialized():
            return
        if address.startswith(("http", "ray://")):
            raise InputError(
                "RAY_ADDRESS is a job or client address: start the sweep with 'ray job submit', or unset it"
            )
        if JOB_COPY in Path.cwd().parts:
            # Once Ray is joined, another node on this machine may replace the copy. Every path is absolute by now.
            os.chdir(self.store.home)
        override_constants(RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)
        try:
            with warnings.catch_warnings(action="ignore"):
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot join the Ray cluster in RAY_ADDRESS: {first_line(error)}") from None
        self._exits.callback(ray.shutdown)

    def _start_private(self) -> None:
        command = [sys.executable, "-P", reaper.__file__, str(self.scratch)]
        watcher = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        self._exits.callback(watcher.communicate)
        local = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": _TOKEN}
        self._exits.enter_context(environment(local))
        import ray

        override_constants(RAY_ENABLE_UV_RUN_RUNTIME_ENV=False, ENABLE_RAY_CLUSTER=False)
        # Ray probes cloud metadata addresses unless this file is in HOME, so its daemons get a HOME of their own.
        (self.scratch / "ray_bootstrap_config.yaml").write_text("{}")
        package_root = str(Path(__file__).parents[3])
        daemons = {
            "HOME": str(self.scratch),
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package_root])),
            "SPT_NOENV": "1",  # or a new process title would erase the mark
            "RAY_enable_worker_prestart": "0",  # ours need their own environment, so early ones would go unused
            "RAY_prestart_worker_first_driver": "0",
            reaper.MARK: str(self.scratch),
        }
        outer = {name: os.environ.get(name) for name in daemons if name != reaper.MARK}
        outer |= dict.fromkeys([*QUIET, *local])
        workers = {"env_vars": {"HOME": str(Path.home()), CHANGED_FOR_RAY: json.dumps(outer)}}
        self._exits.callback(ray.shutdown)
        with environment(daemons), warnings.catch_warnings(action="ignore"):
            ray.init(
                "local",
                num_cpus=usable_cores(),
                include_dashboard=False,
                object_store_memory=256 * 2**20,
                logging_level=logging.ERROR,
                log_to_driver=False,
                runtime_env=workers,
                _temp_dir=str(self.scratch),
            )

    def nodes(self) -> list[dict[str, float]]:
        import ray

        self.connect()
        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def coming_nodes(self) -> list[dict[str, float]]:
        """The kinds of node that an autoscaler can add. A resource that it does not declare may be there."""
        if self.private:
            return []
        launched_with = Path.home() / "ray_bootstrap_config.yaml"
        config = parse_yaml(launched_with.read_text(), launched_with) if launched_with.exists() else None
        kinds = config.get("available_node_types", {}) if isinstance(config, dict) else {}
        return autoscaled_groups() + [kind.get("resources", {}) for kind in kinds.values() if kind.get("max_workers")]

    def has_gpu(self) -> bool:
        return any(node.get("GPU") for node in self.nodes() + self.coming_nodes())

    def fit(self, cpu: float, gpu: float, what: str) -> dict[str, float]:
        """The resources to ask for. An error if no node has them or can come, and a message if one must."""

        def fits(node: Mapping[str, float]) -> bool:
            return node.get("CPU", 0) >= cpu and node.get("GPU", 0) >= gpu

        nodes = self.nodes()
        if self.private and cpu > nodes[0]["CPU"]:
            cpu = nodes[0]["CPU"]
            say(f"This machine has {cpu:g} cores, so {what} takes that many")
        if not any(map(fits, nodes)):
            need = f"{what} needs {cpu:g} CPU and {gpu:g} GPU"
            if not any(map(fits, self.coming_nodes())):
                most = ", ".join(f"{max(node.get(kind, 0) for node in nodes):g} {kind}" for kind in ("CPU", "GPU"))
                raise InputError(f"{need}, and no node has that or can come (the most is {most}): lower 'resources'")
            say(f"{need}: waiting for the autoscaler to add a node")
        return {"CPU": cpu, "GPU": gpu}

    def slots(self, resources: Mapping[str, float]) -> int:
        """How many workers with these resources fit on the nodes that are up."""
        asked = {kind: amount for kind, amount in resources.items() if amount}
        return sum(int(min(node.get(kind, 0) / asked[kind] for kind in asked) + 1e-6) for node in self.nodes())

    def capacity(self, resources: Mapping[str, float]) -> int:
        """Trials to hand out at once: those that fit, one for the next free actor, and more to wake an autoscaler."""
        return self.slots(resources) + (AUTOSCALER_BACKLOG if self.coming_nodes() else 1)

    def check_nodes(self, paths: Sequence[str]) -> None:
        """Every node that can work must see this very store, and the data."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self.connect()
        if self.private:
            return
        witness = self.store.home / f".witness-{uuid.uuid4().hex}"
        witness.touch()
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        look = ray.remote(num_cpus=0)(_unseen)
        try:
            # One at a time: nodes on one machine unpack a job's files into the same place.
            for node in nodes:
                place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                try:
                    unseen = ray.get(look.options(scheduling_strategy=place).remote([str(witness), *paths]))
                except (
                    ray.exceptions.TaskUnschedulableError,
                    ray.exceptions.WorkerCrashedError,
                    ray.exceptions.NodeDiedError,
                ):
                    continue  # it has just died, and will get no work
                if unseen:
                    what = f"the home {self.store.home}" if unseen[0] == str(witness) else unseen[0]
                    raise InputError(
                        f"the node {node['NodeManagerAddress']} ({node['NodeID'][:8]}) cannot see {what}: "
                        "put it on storage that every node mounts at the same path"
                    )
        finally:
            witness.unlink()

    def call(self, function: Callable[..., Any], resources: Mapping[str, float], *arguments: Any) -> Any:
        """Run on a node with these resources, relaying what it prints. The driver's node may have no GPU."""
        import ray

        log = self.store.home / f".progress-{uuid.uuid4().hex}"
        log.touch()
        remote = ray.remote(num_cpus=resources["CPU"], num_gpus=resources["GPU"], max_calls=1)(_logged)
        result = remote.remote(str(log), resources["GPU"], function, *arguments)
        try:
            with log.open() as lines:
                ready = False
                while not ready:
                    ready = bool(ray.wait([result], timeout=0.5)[0])
                    sys.stderr.write(lines.read())
            if (answer := ray.get(result)) == STOPPED:
                raise Interrupted
            return answer
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError, ray.exceptions.NodeDiedError):
            raise WorkError("the worker keeps dying, perhaps for lack of memory: what it finished is kept") from None
        finally:
            log.unlink()


def _unseen(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not os.path.exists(path)]


def _logged(log: str, gpu: float, function: Callable[..., Any], *arguments: Any) -> Any:
    if not gpu:
        hide_gpus()
    with open(log, "a") as file, redirect_stderr(file):
        try:
            return function(*arguments)
        except Interrupted:
            return STOPPED  # Ray would take it for a crash
