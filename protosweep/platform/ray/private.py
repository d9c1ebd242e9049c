"""A Ray that belongs to one sweep, with its own ports and token: on this machine, or on the nodes of a Slurm job.

Run as a module, this is what Slurm starts on each of a job's other nodes.
"""

import json
import logging
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

from protosweep.errors import WorkError, listing
from protosweep.platform.ray import reaper
from protosweep.platform.ray.internals import daemons_apart, override_constants, without_head_services
from protosweep.platform.slurm import allocation
from protosweep.system.environment import OUTER, environment, outer_values, usable_cores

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
ACCESS = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN")
FOR_DAEMONS = {
    "SPT_NOENV": "1",  # or a new process title would erase the reaper's mark
    "RAY_enable_worker_prestart": "0",  # it would start one for every core
    "RAY_prestart_worker_first_driver": "0",
}
OBJECT_STORE_BYTES = 256 * 2**20  # only names and small messages pass through it
JOIN_SECONDS = 300
# Ray keeps the first token that a process sees.
_TOKEN = secrets.token_hex(32)


def new_scratch(exits: ExitStack) -> Path:
    """Ray puts sockets here, and a socket's whole path must be under 108 bytes."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 20 else "/tmp"
    return Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="ps-", dir=parent, ignore_cleanup_errors=True)))


def _daemon_variables(scratch: Path, exits: ExitStack, *also_removed: Path) -> dict[str, str | None]:
    """The environment of Ray's own processes on this node. Whatever has it is ended with this process."""
    command = [sys.executable, "-P", reaper.__file__, *map(str, (scratch, *also_removed))]
    exits.callback(subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True).communicate)
    marks = {reaper.MARK: str(scratch), OUTER: _outer_variables(), "PYTHONPATH": _python_path()}
    return {**FOR_DAEMONS, **marks, **dict.fromkeys(allocation.RANK_VARIABLES)}


def _outer_variables() -> str:
    """What a user's script gets in place of the variables that we set. A job's other nodes are told by its head."""
    outer = {name: os.environ.get(name) for name in [*FOR_DAEMONS, "PYTHONPATH"]} | dict.fromkeys([*QUIET, *ACCESS])
    return json.dumps(outer_values(outer))


def _python_path() -> str:
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[3])]))


def _memory_for_work(share: allocation.Share) -> int | None:
    return max(share.memory - OBJECT_STORE_BYTES, 0) if share.memory else None


def start(scratch: Path, exits: ExitStack, has_nodes: bool) -> None:
    """Unless other nodes will join, Ray stays on loopback."""
    daemons = _daemon_variables(scratch, exits)
    access = "1" if has_nodes else "0", "token", _TOKEN
    exits.enter_context(environment(dict(zip(ACCESS, access, strict=True))))
    import ray

    override_constants(RAY_ENABLE_UV_RUN_RUNTIME_ENV=False, ENABLE_RAY_CLUSTER=has_nodes)
    share = allocation.share()
    exits.callback(ray.shutdown)
    with environment(daemons), daemons_apart(), without_head_services(), warnings.catch_warnings(action="ignore"):
        ray.init(
            "local",
            num_cpus=share.cores_for_ray if share else usable_cores(),
            num_gpus=share.gpus if share else None,
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=str(scratch),
            _memory=_memory_for_work(share) if share else None,
            _node_name=share.node if share else None,
            _node_ip_address=allocation.address_of(share.node) if share and has_nodes else None,
        )


def add_nodes(scratch: Path, exits: ExitStack, others: dict[str, str]) -> None:
    """Have Slurm start Ray on the job's other nodes, and wait for them."""
    import ray

    command = [sys.executable, "-P", "-m", __name__, ray.get_runtime_context().gcs_address, str(scratch)]
    variables = allocation.environment_for_steps() | {"PYTHONPATH": _python_path(), OUTER: _outer_variables()}
    steps = [
        subprocess.Popen(srun, stdin=subprocess.PIPE, env=variables) for srun in allocation.steps_on(others, command)
    ]
    for step in steps:
        exits.callback(step.communicate)  # the nodes end when their input does
    deadline = time.monotonic() + JOIN_SECONDS
    while missing := sorted(set(others) - {node["NodeName"] for node in ray.nodes()}):
        if any(step.poll() is not None for step in steps) or time.monotonic() > deadline:
            for step in steps:
                step.terminate()
            raise WorkError(f"{listing(missing)} did not join: see above. Every node must see {sys.executable}")
        time.sleep(0.2)


def join(address: str, heads_scratch: Path) -> int:
    """Be one of Ray's nodes until the driver closes our input, or dies."""
    share = allocation.share()
    assert share is not None
    signal.signal(signal.SIGTERM, lambda *_: None)  # Slurm would kill the runs at once if we left before them
    options = {
        "address": address,
        "node-name": share.node,
        "node-ip-address": allocation.address_of(share.node),
        "num-cpus": share.cores_for_ray,
        "num-gpus": share.gpus,
        "memory": _memory_for_work(share),
        "object-store-memory": OBJECT_STORE_BYTES,
        **dict.fromkeys(["min-worker-port", "max-worker-port", "dashboard-agent-listen-port"], 0),  # any free one
    }
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
    command += [f"--{name}={value}" for name, value in options.items() if value is not None]
    with ExitStack() as exits:
        # Every node keeps its sockets at the head's path.
        made_here = [] if heads_scratch.exists() else [heads_scratch]
        heads_scratch.mkdir(0o700, parents=True, exist_ok=True)
        with environment(_daemon_variables(new_scratch(exits), exits, *made_here)):
            node = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        driver = threading.Thread(target=os.read, args=(0, 1), daemon=True)
        driver.start()
        while driver.is_alive() and node.poll() is None:
            driver.join(0.2)
        return node.returncode or 0


if __name__ == "__main__":
    sys.exit(join(sys.argv[1], Path(sys.argv[2])))
