"""A script's command line. It is split into arguments first and filled in afterwards, so a value stays one argument."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from protosweep.errors import InputError

# {key}, {key:--flag} for a switch, or {key!s}, {key!j}, {key?} and {key*}.
# What follows a dollar sign is a shell's or Hydra's.
PLACEHOLDER = re.compile(r"(?<!\$)\{(?P<key>[A-Za-z_][\w.-]*)(?::(?P<flag>-[^{}]*)|(?P<form>![sj]|[?*]))?\}")
FLAG = re.compile(r"--?[\w.-]+")
SHELL_WORDS = {"&&", "||", "|", ";", ">", ">>", "<", "&", "2>", "2>&1"}


def split_command(command: str | list[str]) -> list[str]:
    try:
        arguments = shlex.split(command.replace("\\\n", " ")) if isinstance(command, str) else list(command)
    except ValueError as error:
        raise InputError(f"the command cannot be split into arguments: {str(error).lower()}") from None
    if not arguments:
        raise InputError("the command is empty")
    shell_words = [argument for argument in arguments if argument in SHELL_WORDS] if isinstance(command, str) else []
    if shell_words:
        raise InputError(f"the command runs with no shell, so it cannot have '{shell_words[0]}': put it in a .sh file")
    for found in (found for argument in arguments for found in PLACEHOLDER.finditer(argument)):
        if found["form"] == "*" and found[0] != found.string:
            raise InputError(
                f"{found[0]} becomes several arguments, so it must stand alone, and not in '{found.string}'"
            )
    if re.match(r"\w+=", arguments[0]):
        raise InputError(f"the command runs with no shell: write 'env {arguments[0]}' to set a variable")
    return arguments


def placeholders(arguments: list[str]) -> set[str]:
    return {found["key"] for argument in arguments for found in PLACEHOLDER.finditer(argument)}


def keys_that_null_drops(arguments: list[str]) -> set[str]:
    """Those that stand alone as an argument, with nothing to say what a null means there."""
    wholes = filter(None, map(PLACEHOLDER.fullmatch, arguments))
    return {whole["key"] for whole in wholes if not whole["flag"] and whole["form"] in (None, "*")}


def keys_of_options(arguments: list[str]) -> set[str]:
    """Those whose every use can be left out, so that the script takes its own default."""
    needed = set()
    for before, argument in zip(["", *arguments], arguments, strict=False):
        for found in PLACEHOLDER.finditer(argument):
            name = argument[: found.start()]
            is_named = FLAG.fullmatch(before) if not name else re.fullmatch(r"[\w.+-]+=", name)
            if not found["flag"] and not (is_named and found.end() == len(argument)):
                needed.add(found["key"])
    return placeholders(arguments) - needed


def renamed_keys(arguments: list[str]) -> set[str]:
    """Those that are passed only under other names, as in `--backbone-lr {lr}`, or whose option has another value."""
    own, other = set(), set()
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        name, equals, value = argument.partition("=")
        if equals or FLAG.fullmatch(argument):
            name, keys = name.lstrip("+-").replace("-", "_"), placeholders([value if equals else following])
            own |= keys & {name}
            other |= {name, *keys}
    return other - own


def filled(arguments: list[str], values: Mapping[str, Any]) -> list[str]:
    """An argument whose setting is absent is left out, with the flag before it if it is that flag's value.

    So is one whose setting is null, if it stands alone or has a question mark.
    """

    def text_of(found: re.Match[str]) -> str:
        value = values[found["key"]]
        if found["form"] == "!s" or (isinstance(value, str) and found["form"] != "!j"):
            return found["flag"] or str(value)
        return found["flag"] or json.dumps(value, separators=(",", ":"))

    def is_given(found: re.Match[str]) -> bool:
        if found["flag"]:
            return bool(values.get(found["key"]))
        is_optional = found["form"] == "?" or (found[0] == found.string and found["form"] in (None, "*"))
        return found["key"] in values and not (is_optional and values[found["key"]] is None)

    result: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        whole = PLACEHOLDER.fullmatch(argument)
        if whole and whole["form"] == "*" and isinstance(entries := values.get(whole["key"]), list):
            result += [entry if isinstance(entry, str) else json.dumps(entry) for entry in entries]
        elif all(map(is_given, PLACEHOLDER.finditer(argument))):
            result.append(PLACEHOLDER.sub(text_of, argument))
        elif whole and not whole["flag"] and FLAG.fullmatch(before):
            result.pop()
    return result


def with_run_values(value: Any, given: Mapping[str, Any]) -> Any:
    """Fill in `{seed}` and `{out}` where a setting holds them. A seed that is a whole value stays a number."""
    if isinstance(value, dict):
        return {key: with_run_values(inner, given) for key, inner in value.items()}
    if isinstance(value, list):
        return [with_run_values(inner, given) for inner in value]
    if value == "{seed}":
        return given["seed"]
    if isinstance(value, str):
        return PLACEHOLDER.sub(lambda found: str(given.get(found["key"], found[0])), value)
    return value
