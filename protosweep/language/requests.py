"""What an LLM engine is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

# Names the Python of another environment that holds vLLM, where it cannot share this one.
VLLM_PYTHON = "PROTOSWEEP_VLLM_PYTHON"
# By the reason that vLLM gives for its end, what is wrong with a reply.
BROKEN_OFF = {reason: f"the reply was broken off ({reason})" for reason in ("abort", "error", "repetition")}


@dataclass(frozen=True)
class Request:
    """The reply continues `prefill`. With `one_sentence`, it ends at the first full stop."""

    prompt: str
    prefill: str
    temperature: float
    seed: int
    max_tokens: int
    one_sentence: bool


@dataclass(frozen=True)
class Reply:
    text: str = ""
    cut_off: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0
    error: str | None = None


class Engine(Protocol):
    def generate(self, requests: Sequence[Request]) -> list[Reply]: ...

    def close(self) -> None: ...
