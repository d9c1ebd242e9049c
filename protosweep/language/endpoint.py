"""Any server that speaks OpenAI's chat completions."""

import email.utils
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import httpx

from protosweep.errors import InputError
from protosweep.language.engines import Reply, Request

LONGEST_WAIT = 300.0


def _retry_after(response: httpx.Response) -> float | None:
    value = response.headers.get("Retry-After", "").strip()
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    date = email.utils.parsedate_tz(value)
    return max(email.utils.mktime_tz(date) - time.time(), 0.0) if date else None


class EndpointEngine:
    """Errors give the status only: a server's own message can quote the key."""

    def __init__(
        self, model: str, endpoint: str, key: str, concurrency: int = 8, timeout: float = 120, attempts: int = 5
    ) -> None:
        self.model, self.concurrency, self.attempts = model, concurrency, attempts
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.client = httpx.Client(base_url=endpoint, headers=headers, timeout=timeout)
        self.failures_in_a_row = 0

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        with ThreadPoolExecutor(self.concurrency) as pool:
            return list(pool.map(self._ask, requests))

    def _ask(self, request: Request) -> Reply:
        if self.failures_in_a_row >= 2 * self.concurrency:
            return Reply(error="the endpoint keeps failing")
        # Not every server continues an assistant's turn, so the opening words are asked for instead.
        opening = f' Begin with the words "{request.prefill}".' if request.prefill else ""
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": request.prompt + opening}],
            "temperature": request.temperature,
            "seed": request.seed,
            "max_tokens": request.max_tokens,
        }
        for attempt in range(1, self.attempts + 1):
            reply, wait = self._post(body, request)
            if reply.error is None:
                self.failures_in_a_row = 0
                return reply
            wait = 0.25 * 2**attempt if wait is None else wait
            if attempt == self.attempts or wait > LONGEST_WAIT:
                break
            time.sleep(wait)
        self.failures_in_a_row += 1
        return reply

    def _post(self, body: dict[str, object], request: Request) -> tuple[Reply, float | None]:
        try:
            response = self.client.post("chat/completions", json=body)
        except httpx.HTTPError as error:
            return Reply(error=f"no answer from the endpoint ({type(error).__name__})"), None
        status = response.status_code
        if status in (401, 403, 404):
            hint = f"check the address and the model '{self.model}'" if status == 404 else "check OPENAI_API_KEY"
            raise InputError(f"the LLM endpoint answered {status}: {hint}")
        if status != 200:
            passing = status in (408, 409, 429) or status >= 500
            return Reply(error=f"the endpoint answered {status}"), _retry_after(response) if passing else float("inf")
        try:
            answer = response.json()
            choice, usage = answer["choices"][0], answer.get("usage") or {}
            text = choice["message"]["content"] or ""
        except (ValueError, LookupError, TypeError):
            return Reply(error="the endpoint's answer is not a chat completion"), None
        if request.prefill and text.lstrip(' "').lower().startswith(request.prefill.lower()):
            text = text.lstrip(' "')[len(request.prefill) :]
        cut_off = choice.get("finish_reason") == "length"
        if request.one_sentence and "." in text:
            text, cut_off = text.partition(".")[0], False
        return Reply(text, cut_off, usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0)), None
