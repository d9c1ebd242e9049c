"""Tell a secret by its key or by its form, at any depth, and take it out of what is recorded or shared."""

import re
from collections.abc import Callable, Iterator
from typing import Any

HIDDEN = "***"
SECRET_KEY = re.compile(
    r"(^|[_.-])(api[_-]?key|password|passwd|passphrase|secret|credentials"
    r"|(access|auth|api|bearer|session|hf|hub|github|gh|slack|wandb|mlflow|databricks)[_-]?token"
    r"|(access|secret|private|license|wandb|openai|anthropic|comet|aws|hf)[_-]?key)$",
    re.IGNORECASE,
)
# In each, the group is the secret itself.
SECRET_FORMS = [
    re.compile(r"://[^/\s:@]*:([^/\s]+)@"),
    re.compile(r"[?&](?:[\w-]*(?:token|password|secret|signature|api[_-]?key)|key|sig|pwd)=([^&\s\"']+)", re.I),
    re.compile(r"(?:^|[;\s])-{0,2}(?:password|pwd|api[_-]key|accountkey)=([^;\s]+)", re.IGNORECASE),
    re.compile(r"--(?:password|api[_-]key|(?:hf|auth|access)[_-]token)[ =]([^\s{$-]\S*)", re.IGNORECASE),
    re.compile(r"\b[A-Z_]+(?:_API_KEY|_TOKEN|_PASSWORD|_SECRET)=([^\s{$]\S{7,})"),
    re.compile(r"\bBearer\s+([\w.~+/=-]{16,})"),
    re.compile(r"\b(sk-[\w-]{20,}|hf_[A-Za-z0-9]{30,}|gh[opsu]_[A-Za-z0-9]{30,}|AKIA[A-Z0-9]{16})\b"),
]
SECRET_FILE = re.compile(
    r"(^|/)(\.env[^/]*|[^/]*\.env|[._]netrc|\.pypirc|\.npmrc|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)[^/]*"
    r"|[^/]*\.(pem|key|p12|pfx|jks|keystore|kdbx)|kaggle\.json|\.(ssh|aws|gnupg|kube|docker)/.*)$",
    re.IGNORECASE,
)
# A file that is not code, and is named after what it holds.
SECRET_NAME = re.compile(
    r"(^|[/_.-])(secrets?|credentials?|passwords?|api[_-]?keys?|token|service[_-]?account)"
    r"(\.(txt|json|ya?ml|toml|ini|cfg))?$",
    re.IGNORECASE,
)
ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)["']?\]?[ \t]*[:=][ \t]*(["']?)([^\s"'$({\[]{4,})""")
SPEAKS_OF_A_SECRET = re.compile(
    r"(?<![a-z])((api|access|secret)?key|token|secret|passw(or)?d|login|auth)(?![a-z])", re.I
)
QUOTED_WORD = re.compile(r"""["']([\w+/=-]{16,})["']""")


def _looks_random(word: str) -> bool:
    """A name has long stretches of one kind of character, and a key does not."""
    return len(re.findall(r"[a-z_/-]+|[A-Z][A-Z_]*|\d+", word)) >= max(len(word) / 4, 7)


def is_secret_file(path: str) -> bool:
    return bool(SECRET_FILE.search(path) or SECRET_NAME.search(path))


def holds_a_secret(text: str, is_code: bool) -> bool:
    """In code, only quoted text is a value. In a file of settings, any is."""
    for key, quote, value in ASSIGNMENT.findall(text):
        is_value = bool(quote) or (not is_code and value.lower() not in ("null", "none", "true", "false"))
        if is_value and (SECRET_KEY.search(key) or key.lower() == "token"):
            return True
    lines = filter(SPEAKS_OF_A_SECRET.search, text.splitlines())
    if any(_looks_random(word) for line in lines for word in QUOTED_WORD.findall(line)):
        return True
    return "PRIVATE KEY-----" in text or hide_in_text(text) != text


def hide_in_text(text: str) -> str:
    for form in SECRET_FORMS:
        text = form.sub(_without_group, text)
    return text


def _without_group(match: re.Match[str]) -> str:
    return match.string[match.start() : match.start(1)] + HIDDEN + match.string[match.end(1) : match.end()]


def texts_in(content: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Every string in a JSON value, with the dotted keys that lead to it."""
    if isinstance(content, str):
        yield place, content
    elif isinstance(content, dict):
        for key, value in content.items():
            yield from texts_in(value, f"{place}.{key}".lstrip("."))
    elif isinstance(content, list):
        for value in content:
            yield from texts_in(value, place)


def change_texts(content: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value in which `change` was applied to every string but the keys."""
    if isinstance(content, str):
        return change(content)
    if isinstance(content, dict):
        return {key: change_texts(value, change) for key, value in content.items()}
    if isinstance(content, list):
        return [change_texts(value, change) for value in content]
    return content


def place_of_a_secret(content: Any, place: str = "") -> str | None:
    """The dotted keys that lead to the first secret in a JSON value."""
    if isinstance(content, str):
        return place if hide_in_text(content) != content else None
    if isinstance(content, list):
        return next(filter(None, (place_of_a_secret(value, place) for value in content)), None)
    for key, value in content.items() if isinstance(content, dict) else ():
        inner = f"{place}.{key}".lstrip(".")
        if SECRET_KEY.search(key):
            return inner
        if found := place_of_a_secret(value, inner):
            return found
    return None


def hider_for(content: Any) -> Callable[[str], str]:
    """A function that hides, in any text, whatever has a secret's form or stands under a secret's key in `content`."""
    named = {text for place, text in texts_in(content) if text and SECRET_KEY.search(place)}

    def hide(text: str) -> str:
        for secret in sorted(named, key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
        return hide_in_text(text)

    return hide
