"""vLLM in a process of its own, which answers one `VllmEngine` over a socket.

It imports nothing of protosweep, so that the Python of another environment can run it.
"""

import json
import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

SECONDS_TO_END = 5.0


def end_with_the_engine(socket: int) -> None:
    """Fork a guard that ends this process and vLLM's workers when standard input closes.

    That happens however the engine's process ends, so no worker is left holding a card.
    """
    server = os.getpid()
    if os.fork():
        return
    os.close(socket)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.stdin.read()
    os.killpg(server, signal.SIGTERM)
    deadline = time.monotonic() + SECONDS_TO_END
    while os.getppid() == server and time.monotonic() < deadline:
        time.sleep(0.05)
    os.killpg(server, signal.SIGKILL)


def serve(connection: Connection) -> None:
    """Any error ends the process, and the engine reads it from the log."""

    def send(message: Any) -> None:
        connection.send_bytes(json.dumps(message).encode())

    folder, arguments = json.loads(connection.recv_bytes())
    from vllm import LLM, SamplingParams

    llm = LLM(folder, **arguments)
    send("ready")
    while calls := json.loads(connection.recv_bytes()):
        prompts = [{"prompt_token_ids": call["ids"]} for call in calls]
        results = llm.generate(prompts, [SamplingParams(**call["sampling"]) for call in calls], use_tqdm=False)
        answers = [result.outputs[0] for result in results]
        send([[answer.text, answer.finish_reason, len(answer.token_ids)] for answer in answers])


if __name__ == "__main__":
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    end_with_the_engine(descriptor)
    serve(Connection(descriptor))
