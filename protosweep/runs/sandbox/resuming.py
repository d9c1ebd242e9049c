"""See whether a user's run goes on from the files that it left, or starts over."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from protosweep.runs.attempt import Attempt
from protosweep.runs.sandbox.watch import READ, new_inotify

MAX_FILES = 1000


@contextmanager
def noting_a_start_over(attempt: Attempt) -> Iterator[None]:
    """A watch follows its file into the private folder. Where reading cannot be seen, the run is taken to go on."""
    files = attempt.folder.own_files() if attempt.resumes else []
    with ExitStack() as exits:
        if 0 < len(files) <= MAX_FILES:
            with suppress(OSError):
                inotify = new_inotify(exits)
                for path in files:
                    inotify.add_watch(path, READ)
                files[0].open("rb").close()
                if inotify.read(0):  # some file systems take watches, and report nothing

                    def note() -> None:
                        attempt.record.started_over = not any(event.mask & READ for event in inotify.read(0))

                    exits.callback(note)
        yield
