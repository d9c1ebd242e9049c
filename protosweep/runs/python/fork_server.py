"""A process that has imported only libraries, and forks a new process for each run of a function or a class.

Importing PyTorch takes seconds, and a fork takes milliseconds.
"""

import atexit
import gc
import importlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from protosweep.runs.process_group import PIPED, Process
from protosweep.runs.python.imports import imported_by, own_sources
from protosweep.runs.sandbox.snapshot import Snapshot
from protosweep.system.files import digest

MAIN = "protosweep.runs.python_main"
# These start no thread and touch no GPU when they are imported. Any other library is imported by each run.
SAFE_TO_FORK = {"torch", "torchvision", "timm", "open_clip", "transformers", "lightning", "scipy", "sklearn", "pandas"}
VISION_METHODS = ("protosweep.trainables.compositional", "protosweep.trainables.classification")
SETS_THE_ENVIRONMENT = re.compile(r"environ(\[[^\]]*\]\s*=[^=]|\.(setdefault|update))|putenv|load_dotenv")
OF_ONE_RUN = ("PROTOSWEEP_", "PYTEST_", "MLFLOW_", "MASTER_", "PET_", "PWD", "TMPDIR", "PATH", "PYTHONPATH")
MAX_IDLE = 2
_idle: dict[str, "Server"] = {}


def libraries_of(module: str, snapshot: Snapshot) -> list[str]:
    """Those to import before the fork. There are none if the code sets variables, which an import may read."""
    with suppress(SyntaxError, ValueError, ImportError):  # the run itself says what is wrong
        sources = own_sources(module, Path(snapshot.project.folder), snapshot)
        copies = list(map(snapshot.source_of, sources.values()))
        if not any(SETS_THE_ENVIRONMENT.search(path.read_text(errors="replace")) for path in copies):
            names = {name for path in copies for name in imported_by(path)}
            found = {name for name in names if name.partition(".")[0] in SAFE_TO_FORK - sources.keys()}
            ours = {name for name in names if name.startswith(VISION_METHODS)}
            return sorted(found | ours | ({"open_clip"} if ours else set()))
    return []


class Server:
    def __init__(self, libraries: list[str], variables: dict[str, str]) -> None:
        self.socket, other_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with other_end:
            command = [sys.executable, "-P", "-u", "-m", __name__, *libraries]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self.process = subprocess.Popen(command, stdin=other_end, env=variables, cwd="/", process_group=0, **quiet)  # type: ignore[call-overload]

    def answer(self) -> int:
        """A process's id, and then its exit status."""
        return int(self.socket.recv(64) or -signal.SIGKILL)

    def close(self) -> None:
        self.socket.close()
        self.process.wait()


class Forked:
    """What `process_group` needs of a `Popen`. The server is idle again once the run has been waited for."""

    def __init__(self, key: str, server: Server, order: Path, group: int) -> None:
        self.key, self.server = key, server
        self.returncode: int | None = None
        ours, theirs = os.pipe()
        self.stdout = open(ours, "rb", buffering=0)  # noqa: SIM115
        socket.send_fds(server.socket, [json.dumps([str(order), group]).encode()], [theirs])
        os.close(theirs)
        self.pid = server.answer()
        if self.pid < 0:
            self.returncode = self.pid

    def wait(self, timeout: float | None = None) -> None:
        if self.returncode is None and select.select([self.server.socket], [], [], timeout)[0]:
            self.returncode = self.server.answer()
            while _idle and (len(_idle) >= MAX_IDLE or self.key in _idle):
                _idle.pop(next(iter(_idle))).close()
            _idle[self.key] = self.server

    def poll(self) -> int | None:
        self.wait(0)
        return self.returncode

    def kill(self) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def start_main(
    order: Path, variables: dict[str, str], places: list[str], libraries: list[str] | None, group: int
) -> Process:
    """A process that does what the `order` says. Libraries are found in `places`. With no list of them, no fork."""
    variables = {name: value for name, value in variables.items() if not name.startswith(OF_ONE_RUN)}
    variables |= {"PYTHONPATH": os.pathsep.join(places), "PATH": os.environ.get("PATH", os.defpath)}
    if libraries is None or sys.platform != "linux":
        command = [sys.executable, "-P", "-u", "-m", MAIN, str(order)]
        return subprocess.Popen(command, env=variables, cwd="/", process_group=group, **PIPED)
    installed_at = [
        os.stat(place).st_mtime_ns for place in places if place.endswith("-packages") and os.path.isdir(place)
    ]
    key = digest([libraries, variables, installed_at])
    server = _idle.pop(key, None)
    if server is None or server.process.poll() is not None:
        # Without this, a library that asks at its import whether there is a GPU would leave CUDA unusable in a fork.
        server = Server(libraries, variables | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"})
    return Forked(key, server, order, group)


def _orders(requests: socket.socket) -> Iterator[str]:
    """Yields only in a forked process."""
    while True:
        message, outputs, _, _ = socket.recv_fds(requests, 2**16, 1)
        if not message:  # the worker has ended
            return
        order, group = json.loads(message)
        pid = os.fork()
        if pid == 0:
            os.setpgid(0, group)
            for descriptor, replacement in enumerate([os.open(os.devnull, os.O_RDONLY), outputs[0], outputs[0]]):
                os.dup2(replacement, descriptor)
            os.close(outputs[0])
            requests.close()
            yield order
        os.close(outputs[0])
        requests.send(str(pid).encode())
        requests.send(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])).encode())


def _serve(libraries: list[str]) -> None:
    status = [1]
    # This runs last, after the run's own. Unloading PyTorch would take longer than many a run.
    atexit.register(lambda: os._exit(status[0]))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Slurm sends it to every process, and the run needs its parent
    gc.disable()
    main = importlib.import_module(MAIN).main
    # A temporary folder that a library makes now would be outside each run's own, which would try to remove it.
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for name in libraries:
            with suppress(Exception):  # it may be the name of a class, and the run itself says what else is wrong
                importlib.import_module(name)
        if torch := sys.modules.get("torch"):
            torch.compiler.disable(len)  # imports the compiler, as every optimiser's first step would
    gc.freeze()
    gc.enable()
    if order := next(_orders(socket.socket(fileno=os.dup(0))), None):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        main(Path(order))
    status[0] = 0


if __name__ == "__main__":
    _serve(sys.argv[1:])
