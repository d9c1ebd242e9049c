"""Start vLLM in a process of its own, ask it, and see that it has gone.

A fresh process cannot inherit a CUDA context, which vLLM's own workers would not survive. Its whole output goes
to a log, and ending it is sure to free its memory.
"""

import fcntl
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from protosweep.errors import InputError, WorkError
from protosweep.language import vllm_server
from protosweep.language.chat import chat_ids, load_tokenizer
from protosweep.language.requests import BROKEN_OFF, VLLM_PYTHON, Reply, Request
from protosweep.store import Store
from protosweep.system.files import digest, read_json

OFFLINE = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
MAX_MODEL_LENGTH = 4096
MEMORY_SHARE = 0.9  # of what the engine holds: the CUDA context needs the rest
SECONDS_TO_FREE = 120.0
LOG_PREFIX = re.compile(r"(\x1b\[[\d;]*m)|^(\([^)]*pid=\d+\) )?([A-Z]+ [\d-]+ [\d:]+ \[[^\]]*\] )?(\[rank\d+\]: )?")
RAISED = re.compile(r"[\w.]*(Error|Exception)(: |$)")


def vllm_arguments(folder: Path, gpu: float, options: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `vllm.LLM`. The user's `options` win."""
    longest = (read_json(folder / "config.json") or {}).get("max_position_embeddings") or MAX_MODEL_LENGTH
    arguments: dict[str, Any] = {"max_model_len": min(longest, MAX_MODEL_LENGTH)}
    if 0 < gpu < 1:
        arguments["gpu_memory_utilization"] = round(MEMORY_SHARE * gpu, 4)
    if gpu > 1:
        arguments |= {"tensor_parallel_size": int(gpu), "distributed_executor_backend": "mp"}
    return arguments | options


class VllmEngine:
    """Starts vLLM in a process of its own, and passes requests to it."""

    def __init__(self, folder: Path, gpu: float, options: dict[str, Any], store: Store, log: Path) -> None:
        self.tokenizer, self.log = load_tokenizer(folder), log
        # vLLM sizes its cache from the card's free memory, so those that share a card start one at a time.
        card = digest([socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")])
        with store.lock(f"vllm-{card}") if 0 < gpu < 1 else nullcontext():
            self._launch()
            self._exchange([str(folder), vllm_arguments(folder, gpu, options)], "did not start")

    def _launch(self) -> None:
        python = os.environ.get(VLLM_PYTHON) or sys.executable
        forced = {
            "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
            "PYTHONUNBUFFERED": "1",
            # vLLM builds some kernels with programs that are installed beside its Python.
            "PATH": os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", os.defpath)]),
        }
        self.connection, other_end = Pipe()
        self.log.parent.mkdir(exist_ok=True)
        with other_end, self.log.open("ab") as output:
            # Every process of vLLM inherits the log, so this lock lasts until the last of them has ended.
            fcntl.flock(output, fcntl.LOCK_EX)
            try:
                self.process = subprocess.Popen(
                    [python, "-P", vllm_server.__file__, str(other_end.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    pass_fds=[other_end.fileno()],
                    env=OFFLINE | os.environ | forced,
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(f"cannot run {python} for vLLM ({error.strerror}): check {VLLM_PYTHON}") from None

    def _exchange(self, message: Any, failure: str) -> Any:
        try:
            self.connection.send_bytes(json.dumps(message).encode())
            return json.loads(self.connection.recv_bytes())
        except (EOFError, OSError):
            self._let_it_end()
            self.close()
            cause = root_cause(self.log.read_text(errors="replace"))
            cause = cause or f"it ended with status {self.process.returncode}, perhaps for lack of memory"
            raise WorkError(f"vLLM {failure}: {cause}\nIts whole log is {self.log}") from None
        except BaseException:
            self.close()
            raise

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        """All requests go at once, and vLLM keeps as many in flight as its memory holds."""
        if not requests:
            return []
        prompts = [chat_ids(self.tokenizer, request) for request in requests]
        calls = [{"ids": ids, "sampling": _sampling(request)} for ids, request in zip(prompts, requests, strict=True)]
        answers = zip(prompts, self._exchange(calls, "failed"), strict=True)
        return [
            Reply(text, reason == "length", len(ids), tokens, BROKEN_OFF.get(reason))
            for ids, (text, reason, tokens) in answers
        ]

    def _let_it_end(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(vllm_server.SECONDS_TO_END)

    def close(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()
        self.process.wait()
        self.connection.close()
        wait_until_ended([self.log])


def _sampling(request: Request) -> dict[str, Any]:
    return {
        "temperature": request.temperature,
        "seed": request.seed,
        "max_tokens": request.max_tokens,
        "stop": ["."] if request.one_sentence else None,
    }


def root_cause(log: str) -> str:
    """The last error in a log that does not merely point to an earlier one, with the lines indented under it."""
    lines = [LOG_PREFIX.sub("", LOG_PREFIX.sub("", line)) for line in log.splitlines()]  # colours, then prefixes
    raised = [number for number, line in enumerate(lines) if RAISED.match(line) and "root cause" not in line]
    if not raised:
        return ""
    first, *rest = lines[raised[-1] :][:6]
    details = itertools.takewhile(lambda line: line.startswith(" ") or "validation error" in first, rest)
    return " ".join(" ".join([first, *details]).split())[:1000]


def wait_until_ended(logs: Sequence[Path]) -> None:
    """Return when no process that writes to these logs is left, and so their cards are free."""
    deadline = time.monotonic() + SECONDS_TO_FREE
    for log in logs:
        while _is_locked(log):
            if time.monotonic() > deadline:
                raise WorkError(f"vLLM has not ended, and may still hold its GPU: see {log}, and run the command again")
            time.sleep(0.1)


def _is_locked(log: Path) -> bool:
    with log.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
