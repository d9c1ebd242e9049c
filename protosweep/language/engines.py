"""What an LLM engine is asked and what it answers, and the choice between engines."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol
from urllib.parse import urlsplit

from protosweep.errors import InputError
from protosweep.hub import model_folder

ENGINES = ("vllm", "transformers", "openai")
VLLM_ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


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


def split_name(llm: str) -> tuple[str, str]:
    """'vllm:org/model' -> ('vllm', 'org/model'). With no prefix the engine is 'auto'."""
    engine, _, model = llm.partition(":")
    return (engine, model) if engine in ENGINES else ("auto", llm)


@dataclass(frozen=True)
class EngineChoice:
    """All that a worker needs to start an engine."""

    engine: str
    model: str
    options: dict[str, Any] = field(default_factory=dict)
    endpoint: str = ""
    key: str = field(default="", repr=False)

    @classmethod
    def of(cls, llm: str, options: dict[str, Any], endpoint: str | None) -> "EngineChoice":
        engine, model = split_name(llm)
        if engine != "openai":
            return cls(engine, model, options)
        endpoint = endpoint or os.environ.get("OPENAI_BASE_URL")
        if not endpoint:
            raise InputError(f"the LLM '{llm}' needs an address: set describe.endpoint or OPENAI_BASE_URL")
        if urlsplit(endpoint).scheme not in ("http", "https"):
            raise InputError("the LLM endpoint must start with http:// or https://")
        return cls(engine, model, options, endpoint, os.environ.get("OPENAI_API_KEY", "").strip())

    def settled(self, gpu: bool) -> "EngineChoice":
        return replace(self, engine="vllm" if gpu else "transformers") if self.engine == "auto" else self

    def check(self) -> None:
        """Fail now, and not inside a pool of actors, if this machine cannot start the engine."""
        if self.engine == "vllm" and importlib.util.find_spec("vllm") is None:
            raise InputError(
                f"vLLM is not installed: install protosweep's 'vllm' extra, or use 'llm: transformers:{self.model}'"
            )
        if self.engine != "openai":
            model_folder(self.model)

    def start(self) -> Engine:
        from protosweep.language.endpoint import EndpointEngine
        from protosweep.language.local import TransformersEngine, VllmEngine

        if self.engine == "openai":
            return EndpointEngine(self.model, self.endpoint, self.key, **self.options)
        return (VllmEngine if self.engine == "vllm" else TransformersEngine)(model_folder(self.model), **self.options)
