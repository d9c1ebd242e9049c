"""Any server that speaks OpenAI's chat completions, through the `openai` client."""

import base64
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit, urlunsplit

import openai

from protosweep.errors import InputError
from protosweep.language.parsers import answer_after, without_reasoning
from protosweep.language.requests import BROKEN_OFF, Reply, Request

AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")
REFUSED = re.compile(r"support|not (allowed|permitted)|unknown|unrecognized|extra.forbidden|only the default", re.I)


class Address:
    """An endpoint as people paste it, in the parts that the client takes."""

    def __init__(self, endpoint: str, key: str) -> None:
        url = urlsplit(endpoint.strip())
        self.query = dict(parse_qsl(url.query))
        azure = "api-version" in self.query or (url.hostname or "").endswith(AZURE_HOSTS)
        path = url.path.rstrip("/").removesuffix("/chat/completions")
        if azure and not path:
            path = "/openai/v1"
        self.base_url = urlunsplit((url.scheme, url.netloc.rpartition("@")[2], path, "", ""))
        self.secrets = [key, url.password, unquote(url.password or "")]
        self.secrets += [value for name, value in self.query.items() if name != "api-version"]
        self.headers: dict[str, Any] = {"api-key": key} if azure and key else {}
        if url.username is not None:
            login = base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
            self.headers["Authorization"] = f"Basic {login}"
            self.secrets.append(login)
        elif not key:
            self.headers["Authorization"] = openai.omit

    def quote(self, message: object) -> str:
        """A server's own words, which can hold the key."""
        text = " ".join(str(message).split())
        for secret in filter(None, self.secrets):
            text = text.replace(secret, "***")
        return text[:300]


class EndpointEngine:
    """Drops or renames a parameter that the server refuses, where that changes no meaning."""

    def __init__(
        self,
        model: str,
        endpoint: str,
        key: str,
        key_variable: str = "the key",
        concurrency: int = 8,
        timeout: float = 120,
        attempts: int = 5,
    ) -> None:
        self.model, self.concurrency = model, concurrency
        self.address, self.key_variable = Address(endpoint, key), key_variable
        self.client = openai.OpenAI(
            base_url=self.address.base_url, api_key=key or "none", timeout=timeout, max_retries=attempts - 1
        )
        self.refused: set[str] = set()
        self.failures_in_a_row = 0

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        with ThreadPoolExecutor(self.concurrency) as pool:
            return list(pool.map(self._ask, requests))

    def close(self) -> None:
        self.client.close()

    def _ask(self, request: Request) -> Reply:
        if self.failures_in_a_row >= 2 * self.concurrency:
            return Reply(error="the endpoint keeps failing")
        reply = self._call(request)
        self.failures_in_a_row = self.failures_in_a_row + 1 if reply.error else 0
        return reply

    def _parameters(self, request: Request) -> dict[str, Any]:
        limit = "max_completion_tokens" if "max_tokens" in self.refused else "max_tokens"
        parameters: dict[str, Any] = {limit: request.max_tokens, "seed": request.seed}
        # A server that takes no temperature samples at 1, so any other value is still sent, and refused by name.
        if "temperature" not in self.refused or request.temperature != 1:
            parameters["temperature"] = request.temperature
        if "seed" in self.refused:
            del parameters["seed"]
        return parameters

    def _call(self, request: Request) -> Reply:
        # Not every server continues an assistant's turn, so the opening words are asked for instead.
        opening = f' Begin with the words "{request.prefill}".' if request.prefill else ""
        parameters = self._parameters(request)
        try:
            answer = self.client.chat.completions.create(
                model=self.model,
                messages=[{"role": "user", "content": request.prompt + opening}],
                extra_headers=self.address.headers,
                extra_query=self.address.query,
                **parameters,
            )
            return self._reply(answer.to_dict(warnings=False), request)
        except openai.APIStatusError as error:
            if name := _refused_parameter(error, parameters):
                self._go_without(name, request, error)
                return self._call(request)
            return self._failure(error)
        except openai.APIConnectionError as error:
            return Reply(error=f"no answer from the endpoint ({type(error.__cause__ or error).__name__})")
        except (ValueError, LookupError, TypeError, AttributeError):
            return Reply(error="the endpoint's answer is not a chat completion")

    def _go_without(self, name: str, request: Request, error: openai.APIStatusError) -> None:
        said = self.address.quote(_message(error))
        if name == "temperature" and request.temperature != 1:
            raise InputError(
                f"the LLM '{self.model}' refuses the temperature {request.temperature:g} ({said}): "
                "set 'temperature: 1', or choose another model"
            )
        if name == "max_completion_tokens":
            raise InputError(f"the LLM '{self.model}' refuses both max_tokens and max_completion_tokens ({said})")
        self.refused.add(name)

    def _failure(self, error: openai.APIStatusError) -> Reply:
        status = error.status_code
        if status in (401, 403, 404):
            hint = f"check the address and the model '{self.model}'" if status == 404 else f"check {self.key_variable}"
            raise InputError(f"the LLM endpoint answered {status}: {hint}") from None
        if status in (400, 422):
            return Reply(error=f"the endpoint answered {status}: {self.address.quote(_message(error))}")
        return Reply(error=f"the endpoint answered {status}")

    def _reply(self, answer: dict[str, Any], request: Request) -> Reply:
        choice, usage = answer["choices"][0], answer.get("usage") or {}
        tokens = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
        message = choice.get("message") or {}
        parts = message.get("content") or []
        if isinstance(parts, str):
            parts = [{"type": "text", "text": parts}]
        if refusal := next(filter(None, [one.get("refusal") for one in [message, *parts]]), None):
            return Reply("", False, *tokens, error=f"the model refused: {self.address.quote(refusal)}")
        if choice.get("finish_reason") == "content_filter":
            return Reply("", False, *tokens, error="the endpoint's content filter refused the reply")
        if problem := BROKEN_OFF.get(choice.get("finish_reason")):
            return Reply("", False, *tokens, error=problem)
        text = without_reasoning("".join(part["text"] for part in parts if part.get("type") in ("text", "output_text")))
        cut_off = choice.get("finish_reason") == "length"
        if request.one_sentence:
            text = answer_after(text, request.prefill)
            cut_off = cut_off and "." not in text
            text = text.partition(".")[0]
        return Reply(text, cut_off, *tokens)


def _message(error: openai.APIStatusError) -> object:
    return error.body.get("message", error.body) if isinstance(error.body, dict) else error.body


def _refused_parameter(error: openai.APIStatusError, parameters: dict[str, Any]) -> str | None:
    said = f"{error.code} {_message(error)}"
    if error.status_code not in (400, 422) or not REFUSED.search(said):
        return None
    if error.param:
        return error.param if error.param in parameters else None
    return next((name for name in parameters if re.search(rf"\b{name}\b", said)), None)
