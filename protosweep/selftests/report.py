"""Run every check and benchmark in a process of its own, within a time limit, and write one file."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from protosweep.errors import InputError, needing_the_full_install, unknown
from protosweep.system.files import read_json, write_json
from protosweep.system.progress import say

SKIPPED_STATUS = 77
KIND = "protosweep selftest"
CHECKS = ("methods", "training", "compiled", "resume", "memory_cap", "transformers", "vllm", "sweep")
# Each benchmark's arguments on a GPU, and the smaller ones with which a CPU shows that it runs.
BENCHMARKS = {
    "step": ("--repeats 10", "--shapes ut-zappos"),
    "prototypes": ("--repeats 10", "--shapes ut-zappos"),
    "concept_scoring": ("", "--images 500 --classes 100 --looped 10"),
    "open_world": ("--parts model", "--parts model --images 64"),
    "loading": ("--images 1024", "--images 128"),
    "sharing": ("--seconds 3", "--seconds 1 --most 2"),
}
# No step may take more of the time, so that one which hangs leaves some for the others.
LARGEST_SHARE = 0.3
MAX_OUTPUT_CHARACTERS = 8000
SECRET_NAME = re.compile(r"token|key|secret|passw|credential", re.IGNORECASE)
Outcome = Literal["passed", "failed", "skipped", "out of time"]


@dataclass(frozen=True)
class Step:
    """`summary` is a check's finding, or a benchmark's figures. `output` is the end of all that it printed."""

    name: str
    outcome: Outcome
    seconds: float
    summary: str
    output: str = ""


@dataclass
class SelfTest:
    """`gpu` is the card's name, or None with the reason in `machine["gpu_problem"]`."""

    path: Path
    gpu: str | None
    machine: dict[str, Any]
    steps: list[Step] = field(default_factory=list)

    @property
    def failed(self) -> list[Step]:
        """A check that ran out of time has shown nothing, so it counts too."""
        return [
            step
            for step in self.steps
            if step.outcome == "failed" or (step.outcome == "out of time" and step.name in CHECKS)
        ]

    def content(self) -> dict[str, Any]:
        return {"kind": KIND, "gpu": self.gpu, "machine": self.machine, "steps": list(map(asdict, self.steps))}


def selftest(
    out: str | Path = "protosweep-selftest.json", *, minutes: float = 10, only: Sequence[str] = ()
) -> SelfTest:
    """Check this machine's GPU against its CPU, and run the benchmarks. `only` names some of the steps."""
    deadline = time.monotonic() + 60 * minutes
    path, names = Path(out).expanduser().absolute(), [*CHECKS, *BENCHMARKS]
    if others := [name for name in only if name not in names]:
        raise InputError(unknown("step", others[0], names))
    if not minutes > 0:
        raise InputError("the time limit must be more than 0 minutes")
    _refuse_to_overwrite(path)
    with needing_the_full_install():
        import torch  # noqa: F401
    result = _look_at_machine(path)
    write_json(path, result.content())
    with tempfile.TemporaryDirectory(prefix="protosweep-selftest-", ignore_cleanup_errors=True) as scratch:
        for name in [name for name in names if name in only or not only]:
            seconds = min(deadline - time.monotonic(), 60 * minutes * (1 if only else LARGEST_SHARE))
            step = _run_step(name, result.gpu is not None, Path(scratch), seconds)
            say(f"{name}: {step.outcome} ({step.seconds:.0f} s)")
            result.steps.append(step)
            write_json(path, result.content())
    return result


def _refuse_to_overwrite(path: Path) -> None:
    earlier = read_json(path) if path.is_file() else None
    if path.exists() and not (isinstance(earlier, dict) and earlier.get("kind") == KIND):
        raise InputError(f"{path} exists and is not an earlier selftest's file: choose another with --out")


def _look_at_machine(path: Path) -> SelfTest:
    from protosweep.selftests.doctor import doctor

    machine = doctor()
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version,memory.used,memory.total", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True, timeout=60)
        machine["nvidia_smi"] = listed.stdout.splitlines() if listed.returncode == 0 else []
    result = SelfTest(path, next(iter(machine["gpus"]), None), machine)
    if result.gpu is None:
        problem = machine["gpu_problem"][0]
        say(f"There is no GPU to test: {problem}. Running what a CPU can, which says nothing about a GPU")
        if machine.get("nvidia_smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
            result.steps.append(Step("gpu", "failed", 0, f"nvidia-smi lists a card that torch cannot use: {problem}"))
    return result


def _run_step(name: str, on_gpu: bool, scratch: Path, seconds: float) -> Step:
    if seconds < 1:
        return Step(name, "out of time", 0, "not started")
    if name in CHECKS:
        arguments = ["protosweep.selftests", name, str(scratch)]
    else:
        arguments = [f"protosweep.selftests.benchmarks.{name}", *BENCHMARKS[name][0 if on_gpu else 1].split()]
    started = time.monotonic()
    status, printed, errors = _run_module(arguments, scratch, seconds)
    outcomes: dict[int | None, Outcome] = {0: "passed", SKIPPED_STATUS: "skipped", None: "out of time"}
    outcome = outcomes.get(status, "failed")
    if outcome == "failed":
        raised = re.findall(r"^[\w.]*?(\w*(?:Error|Exception)\b.*)", errors, re.MULTILINE)
        summary = raised[-1] if raised else f"it ended with status {status}"
    elif name in CHECKS:
        summary = printed.strip().rpartition("\n")[2]
    else:
        summary = printed.strip().partition("\n")[2]  # the first line names the device
    logs = "".join(log.read_text(errors="replace") for log in scratch.glob("home-*/logs/*")) if name == "vllm" else ""
    output = _fit_to_share(logs + errors + printed, scratch)[-MAX_OUTPUT_CHARACTERS:]
    return Step(name, outcome, round(time.monotonic() - started, 1), _fit_to_share(summary, scratch), output)


def _run_module(arguments: list[str], scratch: Path, seconds: float) -> tuple[int | None, str, str]:
    """The exit status, or None if time ran out, and both outputs. The user's cluster and MLflow are left alone."""
    environment = {key: value for key, value in os.environ.items() if key not in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI")}
    import_path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    environment |= {"PROTOSWEEP_HOME": str(scratch / "home"), "HF_HUB_OFFLINE": "1", "PYTHONPATH": import_path}
    printed, errors = scratch / "stdout", scratch / "stderr"
    with printed.open("w") as stdout, errors.open("w") as stderr:
        command = [sys.executable, "-u", "-m", *arguments]
        process = subprocess.Popen(
            command, cwd=scratch, env=environment, stdout=stdout, stderr=stderr, start_new_session=True
        )
    status = None
    try:
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(seconds)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return status, printed.read_text(errors="replace"), errors.read_text(errors="replace")


def _fit_to_share(text: str, scratch: Path) -> str:
    """Without the environment's secrets, or the user's own folders."""
    for name, value in os.environ.items():
        if SECRET_NAME.search(name) and len(value) >= 8:
            text = text.replace(value, "***")
    places = {scratch: "<scratch>", Path(sys.prefix): "<python>", Path(__file__).parents[2]: "<code>", Path.home(): "~"}
    for place, word in places.items():
        if place != place.parent:
            text = text.replace(f"{place}/", f"{word}/")
    return text
