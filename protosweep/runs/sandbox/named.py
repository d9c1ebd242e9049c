"""The paths and variables that a run's command, settings and code spell out. A shell or C may read them unseen."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from protosweep.runs.sandbox.hooks.observer import PRESENCE
from protosweep.runs.sandbox.outside import ABSENT, FOLDER, is_in_the_project
from protosweep.runs.sandbox.project import SETTINGS_SUFFIXES, is_data, is_everyones, is_under, suffix_of
from protosweep.runs.sandbox.snapshot import Snapshot

PATH = re.compile(r"""(?:^|(?<=[\s"'=:,(\[]))((?:/|\.\./|~/)[^\s"',;:()\[\]{}*]+)""")
VARIABLE = re.compile(r"\$\{?(?:oc\.env:|env:)?([A-Z_][A-Z0-9_]*)")
TESTED_BY_A_SHELL = re.compile(r"""(?:\[|\btest) +(?:! +)?-[defrs] +["']?([\w./-]+)["']?(?=[\s;])""")


def notes_on_names(
    given: Iterable[str], read: Iterable[str], snapshot: Snapshot, ignored: list[str], digests: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """From the texts that the run was `given`, and the files that it `read`.

    Of a program's source only files count, as a folder there is often a default that the run did not use.
    """
    texts = [(text, True) for text in given]
    for path in read:
        if not is_data(path) and path in snapshot.contents.copied:
            is_an_order = suffix_of(path) in (*SETTINGS_SUFFIXES, ".sh", ".bash")
            texts.append((snapshot.source_of(path).read_text(errors="replace"), is_an_order))
    for text, is_an_order in texts:
        for name in VARIABLE.findall(text) if is_an_order else ():
            yield "variable", f"{name}={digests.get(name, ABSENT)}"
        for word in map(os.path.normpath, TESTED_BY_A_SHELL.findall(text) if is_an_order else ()):
            if is_in_the_project(word, snapshot):
                yield "input", PRESENCE + word
        for word in map(os.path.expanduser, set(PATH.findall(text))):
            path = snapshot.absolute(word)
            if os.path.isfile(path) or (is_an_order and _is_a_folder_of_data(path, snapshot)):
                yield from _notes_on(word, path, snapshot, ignored)


def _is_a_folder_of_data(path: str, snapshot: Snapshot) -> bool:
    holds_ours = any(is_under(str(own), [path]) for own in (snapshot.project.folder, snapshot.store.home))
    return os.path.isdir(path) and not holds_ours and not is_everyones(Path(path))


def _notes_on(word: str, path: str, snapshot: Snapshot, ignored: list[str]) -> Iterator[tuple[str, str]]:
    if is_under(path, snapshot.sealed):
        # Links, and copies that are reached by a relative path, are watched.
        copies = [one for one in snapshot.contents.copied if is_under(one, [path])] if os.path.isabs(word) else []
        yield from (("input", snapshot.relative(one)) for one in copies)
    elif not is_under(path, ignored):
        yield "named", FOLDER + word.rstrip("/") if os.path.isdir(path) else word
