"""Real Ray nodes and a real MLflow server, on loopback."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil

from protosweep.platform.mlflow import OFFLINE
from protosweep.platform.ray import reaper
from protosweep.platform.ray.cluster import START_ATTEMPTS
from protosweep.platform.ray.private import FOR_DAEMONS
from protosweep.system.devices import LOGICAL_GPUS
from tests import support

RAY = str(Path(sys.executable).with_name("ray"))
NODE_MARK = "PROTOSWEEP_TEST_NODE"


def marked(name, value):
    """The live processes that carry this environment variable."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            is_this_tests_own = process.ppid() == os.getpid() and "fork_server" in title(process)
            if (
                process.environ().get(name) == value
                and process.status() != psutil.STATUS_ZOMBIE
                and not is_this_tests_own
            ):
                found.append(process)
    return found


def variable(process, name):
    with contextlib.suppress(psutil.Error):
        return process.environ().get(name)


def title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


class Nodes:
    """A head with token authentication, and workers with one logical GPU each."""

    def __init__(self, dashboard=False, **environment):
        self.folder = tempfile.mkdtemp(prefix="nodes-")
        self.address, self.dashboard = f"127.0.0.1:{support.free_port()}", f"http://127.0.0.1:{support.free_port()}"
        # With this file in HOME, Ray does not probe for cloud metadata.
        Path(self.folder, "ray_bootstrap_config.yaml").write_text("{}")
        self.env = os.environ | {
            "HOME": self.folder,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_health_check_period_ms": "1000",
            **FOR_DAEMONS,
            LOGICAL_GPUS: "1",
            **environment,
        }
        self.started = 0
        ports = [f"--port={self.address.split(':')[1]}", f"--dashboard-port={self.dashboard.split(':')[2]}"]
        self._start(
            [
                "--head",
                "--num-cpus=0",
                "--num-gpus=0",
                f"--include-dashboard={dashboard}",
                f"--temp-dir={self.folder}",
                *ports,
            ]
        )

    def _start(self, arguments, prefix=()):
        self.started += 1
        name = f"{self.folder}/{self.started}"
        common = [
            "--node-ip-address=127.0.0.1",
            "--object-store-memory=100000000",
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--include-log-monitor=false",
        ]
        command = [*prefix, RAY, "start", *common, f"--dashboard-agent-listen-port={support.free_port()}", *arguments]
        for _ in range(START_ATTEMPTS):  # on a busy machine Ray gives up, as it does for the product
            with open(f"{name}.log", "w") as log:
                marked_env = self.env | {reaper.MARK: self.folder, NODE_MARK: name}
                if subprocess.run(command, env=marked_env, stdout=log, stderr=log, cwd=self.folder).returncode == 0:
                    return name
            kill(marked(NODE_MARK, name))
        raise AssertionError(Path(f"{name}.log").read_text())

    def add_worker(self, cpus=2, hiding=None):
        """`hiding` is a folder that this node sees as empty."""
        prefix = (
            ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(hiding)] if hiding else []
        )
        return self._start([f"--address={self.address}", f"--num-cpus={cpus}", "--num-gpus=1"], prefix)

    def workers(self):
        """The names of those that are alive. The head was the first node."""
        names = [f"{self.folder}/{number}" for number in range(2, self.started + 1)]
        return [name for name in names if marked(NODE_MARK, name)]

    def submit(self, folder, *arguments, options=(), **job_environment):
        runtime = json.dumps({"working_dir": ".", "env_vars": job_environment})
        command = [RAY, "job", "submit", "--address", self.dashboard, "--runtime-env-json", runtime, *options]
        command += ["--", "python", "-m", "protosweep", *arguments]
        return subprocess.run(command, cwd=folder, env=self.env, capture_output=True, text=True, timeout=400)

    def job(self, action, *arguments):
        command = [RAY, "job", action, "--address", self.dashboard, *arguments]
        subprocess.run(command, env=self.env, capture_output=True, check=True, timeout=400)

    def driver_env(self):
        return self.env | {"RAY_ADDRESS": self.address, "PROTOSWEEP_HOME": os.environ.get("PROTOSWEEP_HOME", "")}

    def close(self):
        reaper.reap(self.folder)


def can_mount():
    return (
        bool(shutil.which("unshare"))
        and subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0
    )


class Server:
    """A command that serves HTTP on `port`, which can be killed and started again."""

    def __init__(self, command, port, output=subprocess.DEVNULL):
        self.command, self.url, self.output = command, f"http://127.0.0.1:{port}", output
        self.start()

    @classmethod
    def mlflow(cls, folder):
        port = support.free_port()
        places = [f"--backend-store-uri=sqlite:///{folder}/server.db", f"--artifacts-destination={folder}/artifacts"]
        return cls(
            [sys.executable, "-m", "mlflow", "server", *places, "--host=127.0.0.1", f"--port={port}", "--workers=1"],
            port,
        )

    def start(self):
        quiet = {"stdout": self.output, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command, env=os.environ | OFFLINE, start_new_session=True, **quiet)

        def answers():
            assert self.process.poll() is None, "the server ended"
            with contextlib.suppress(httpx.HTTPError):
                return httpx.get(f"{self.url}/health").is_success

        support.wait_until(answers)

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
