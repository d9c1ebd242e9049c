"""The failures that a user is told about in one message, with no traceback."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

ONLY_IN_THE_FULL_INSTALL = ("torch", "torchvision", "transformers", "open_clip", "ot", "openai", "huggingface_hub")


class InputError(Exception):
    """Bad input. Commands exit with status 2."""


class NotFetchedError(InputError):
    """A benchmark or a model that is rightly named, and is not on this machine yet."""


class WorkError(Exception):
    """Work that was rightly asked for, and failed. Commands exit with status 1."""


class RunError(WorkError):
    """A run failed for a reason that its message gives in full, so its record needs no traceback."""


class Interrupted(BaseException):
    """Work stopped on request, at a point from which it can go on."""


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """Say that `name` is not valid, and give the nearest name that is."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {listing(names, 40)}"
    return f"unknown {what} '{name}': {hint}"


def near_miss(name: str, valid: Iterable[str]) -> str | None:
    """The name that this one is a slip of: by its case, one letter, or two that are swapped. A digit is no slip."""

    def is_a_slip(one: str, other: str) -> bool:
        if re.sub(r"\d", "", one) == re.sub(r"\d", "", other):
            return one == other
        shorter = [{text[:place] + text[place + 1 :] for place in range(len(text))} for text in (one, other)]
        is_long = max(len(one), len(other)) > 3
        return sorted(one) == sorted(other) or (is_long and bool(({one} | shorter[0]) & ({other} | shorter[1])))

    return next((other for other in valid if other != name and is_a_slip(name.lower(), other.lower())), None)


def listing(items: Iterable[object], most: int = 8) -> str:
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


@contextmanager
def needing_the_full_install() -> Iterator[None]:
    """Say what to install where `protosweep-skinny` lacks a library."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ONLY_IN_THE_FULL_INSTALL:
            raise
        raise InputError(
            f"this needs {error.name}, which protosweep-skinny leaves out: install the full package, protosweep"
        ) from None


def full_disk(error: BaseException, home: Path | str = "the home") -> str | None:
    """What to say, if that is what this error means."""
    if not isinstance(error, OSError) or error.errno not in (errno.ENOSPC, errno.EDQUOT):
        return None
    return (
        f"there is no room to write {error.filename or f'in {home}'}. Finished runs are safe. Free some space, as "
        "'protosweep clean --unchosen' does, and the same command goes on"
    )
