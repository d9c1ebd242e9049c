"""What is known of a run while it goes on. Notes are added at once, so that they outlive a run that is killed.

The kinds of note:

    read, list          a file of the project that was read, or a folder that was listed
    live                the same file, but the user's own, through a link or by its absolute path
    searched, names     a folder that an import listed, or that the project's own code did
    input               anything else of the project, by its name in a record
    outside, absent     the same for what is outside the project, and was there or was not
    named               the same for what its command or its code spells out
    made, wrote         a file that was new when the run read it, or that the run wrote from its start
    appended            the last part of the name of a file that the run added to
    package, variable   what was imported, with the Python that did so; what was read of the environment
    active              the folder of a Python that a bare name started when an attempt began, and that name
    missed              `copied` or `linked`: those files could not be watched
    covered             a path whose content is in the run's key already
    refused, denied     a write that the project's own code was refused, or that a library was
    start, resumed      when an attempt began; that it read what an earlier one had written outside
    python, function    the version that ran; that the run is a function's or a class's
    sigterm             the script's own handler for it was called
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

Notes = defaultdict[str, list[str]]


def notes_in(journal: Path, start: int = 0) -> Notes:
    """By kind, each once. A file that the run wrote before it read it is noted only as written.

    A package's note begins with the start of the attempt that first imported it.
    """
    notes: Notes = defaultdict(list)
    written = set()
    with suppress(FileNotFoundError):
        for line in dict.fromkeys(os.fsdecode(journal.read_bytes()[start:]).split("\0")[:-1]):
            kind, _, text = line.partition(" ")
            if kind == "wrote":
                written.add(text)
            if kind == "package":  # one may have been installed between two attempts
                text = f"{(notes['start'] or ['0'])[-1]}\n{text}"
            if text not in written or kind not in ("outside", "made"):
                notes[kind].append(text)
    return notes


def add_notes(journal: Path, kind: str, texts: Iterable[str]) -> None:
    if lines := "".join(f"{kind} {text}\0" for text in texts):
        with journal.open("ab") as file:
            file.write(os.fsencode(lines))
