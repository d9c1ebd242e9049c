"""Join the cluster in RAY_ADDRESS, or start a private Ray, and check that it can do the work."""

import gc
import logging
import os
import signal
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

from protosweep.errors import InputError, Interrupted, WorkError, first_line
from protosweep.platform.ray import private
from protosweep.platform.ray.internals import autoscaled_groups, override_constants
from protosweep.platform.slurm import allocation
from protosweep.spec.yaml_reader import parse_yaml
from protosweep.store.home import JOB_COPY, Store
from protosweep.store.locks import MOUNT_ADVICE, is_held, lock_at
from protosweep.system.devices import hide_gpus
from protosweep.system.environment import environment, no_garbage_collection
from protosweep.system.files import exists_now
from protosweep.system.progress import say

AUTOSCALER_BACKLOG = 8
START_ATTEMPTS = 3
STOPPED = "stopped on request"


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


@contextmanager
def _own_sigterm_kept() -> Iterator[None]:
    """Ray's own handler would end the driver with no checkpoint or report."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if callable(handler) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _amounts(resources: Mapping[str, float], kinds: Sequence[str]) -> str:
    words = {
        "CPU": f"{resources.get('CPU', 0):g} CPU",
        "GPU": f"{resources.get('GPU', 0):g} GPU",
        "memory": f"{resources.get('memory', 0) / 2**30:.3g}G of memory",
    }
    return " and ".join(words[kind] for kind in kinds)


class Cluster:
    """Ray is imported and started by the first `connect`, so a sweep with nothing left to do never pays for it.

    A `private` Ray was started for this sweep. A `local` one is private, and has only this machine.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.private = self.local = False
        self.connected = False
        self.scratch = Path()
        self._exits = ExitStack()

    def close(self) -> None:
        with no_garbage_collection():  # Ray ends the process if a handle is freed while it is half shut down
            self._exits.close()
        self.connected = False

    def connect(self) -> None:
        if self.connected:
            return
        self._exits.enter_context(environment(private.QUIET))
        address = os.environ.get("RAY_ADDRESS", "local") or "local"
        self.private = address == "local" and not ("ray" in sys.modules and sys.modules["ray"].is_initialized())
        others = allocation.other_nodes() if self.private else {}
        self.local = self.private and not others
        if self.private:
            say(f"Starting a private Ray on {len(others) + 1} nodes" if others else "Starting a private Ray")
            self._start(others)
        else:
            self.scratch = private.new_scratch(self._exits)
            with _core_silenced(), _own_sigterm_kept():
                self._join(address)
        logging.getLogger("ray").setLevel(logging.CRITICAL)
        self.connected = True

    def _start(self, others: dict[str, str]) -> None:
        """A node of Ray gives up if its agents need over 15 s to import, as on a busy machine or a cold disk."""
        for attempt in range(1, START_ATTEMPTS + 1):
            with ExitStack() as exits:
                self.scratch = private.new_scratch(exits)
                try:
                    with _core_silenced(), _own_sigterm_kept():
                        private.start(self.scratch, exits, bool(others))
                    if others:
                        private.add_nodes(self.scratch, exits, others)
                except Exception as error:  # Ray raises a bare Exception
                    if attempt == START_ATTEMPTS:
                        raise WorkError(f"Ray did not start in {attempt} attempts: {first_line(error)}") from None
                    say(f"Ray did not start, so it is tried again: {first_line(error)}")
                else:
                    self._exits.enter_context(exits.pop_all())
                    return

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

    def fit(self, cpu: float, gpu: float, what: str, memory: int | None = None) -> dict[str, float]:
        """The resources to ask for. An error if no node has them or can come, and a message if one must."""
        nodes = self.nodes()
        if self.local and cpu > nodes[0]["CPU"]:
            cpu = nodes[0]["CPU"]
            say(f"This machine has {cpu:g} cores, so {what} takes that many")
        asked = {"CPU": cpu, "GPU": gpu} | ({"memory": memory} if memory else {})

        def fits(node: Mapping[str, float]) -> bool:
            return all(node.get(kind, 0) >= amount for kind, amount in asked.items())

        if not any(map(fits, nodes)):
            need = f"{what} needs {_amounts(asked, list(asked))}"
            if not any(fits({"memory": memory or 0} | node) for node in self.coming_nodes()):
                most = _amounts({kind: max(node.get(kind, 0) for node in nodes) for kind in asked}, list(asked))
                raise InputError(f"{need}, and no node has that or can come (the most is {most}): lower 'resources'")
            say(f"{need}: waiting for the autoscaler to add a node")
        return asked

    def slots(self, resources: Mapping[str, float]) -> int:
        """How many workers with these resources fit on the nodes that are up."""
        asked = {kind: amount for kind, amount in resources.items() if amount}
        return sum(int(min(node.get(kind, 0) / asked[kind] for kind in asked) + 1e-6) for node in self.nodes())

    def capacity(self, resources: Mapping[str, float]) -> int:
        """Trials to hand out at once: those that fit, one for the next free actor, and more to wake an autoscaler.

        A lone worker gets none ahead, so that each run is chosen from all earlier results, as after an interruption.
        """
        slots = self.slots(resources)
        if self.coming_nodes():
            return slots + AUTOSCALER_BACKLOG
        return 1 if slots == 1 else slots + 1

    def check_nodes(self, paths: Sequence[str]) -> None:
        """Every node that can work must see this very store, its locks, and the data."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self.connect()
        if self.local:
            return
        witness = self.store.home / f".witness-{uuid.uuid4().hex}"
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        look = ray.remote(num_cpus=0)(problem_here)
        gone = ray.exceptions.TaskUnschedulableError, ray.exceptions.WorkerCrashedError, ray.exceptions.NodeDiedError
        try:
            with lock_at(witness):
                # One at a time: nodes on one machine unpack a job's files into the same place.
                for node in nodes:
                    place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                    try:
                        problem = ray.get(look.options(scheduling_strategy=place).remote(witness, paths))
                    except gone:
                        continue  # it has just died, and will get no work
                    if problem:
                        raise InputError(f"the node {node['NodeName']} ({node['NodeID'][:8]}) {problem}")
        finally:
            witness.unlink(missing_ok=True)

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


def problem_here(witness: Path, paths: Sequence[str]) -> str | None:
    """`witness` is a file in the home that the driver has made, and holds a lock on."""
    unseen = [path for path in paths if not exists_now(Path(path))]
    if not exists_now(witness):
        unseen = [f"the home {witness.parent}"]
    if unseen:
        return f"cannot see {unseen[0]}: put it on storage that every node mounts at the same path"
    if not is_held(lock_at(witness)):
        return f"does not see the driver's locks in {witness.parent}, so two nodes could write one run: {MOUNT_ADVICE}"
    return None


def _logged(log: str, gpu: float, function: Callable[..., Any], *arguments: Any) -> Any:
    gc.set_threshold(50_000)  # this process ends with the call
    if not gpu:
        hide_gpus()
    with open(log, "a") as file, redirect_stderr(file):
        try:
            return function(*arguments)
        except Interrupted:
            return STOPPED  # Ray would take it for a crash
