"""Where the paths in a spec lead. All become absolute, as a job's working directory is a temporary copy."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DATA_KEYS = ("data", "test_data")
TEXT_KEYS = ("descriptions", "concepts")
# Typed on the command line, these start from the working folder, whatever the method.
PATHS_WHEN_TYPED = (*DATA_KEYS, *TEXT_KEYS)


@dataclass(frozen=True)
class Places:
    """A path is looked for in each of `folders`, and then in the home's `data/`."""

    folders: Sequence[Path]
    home: Path
    endpoint: str | None = None

    def existing(self, text: str) -> str:
        """The path, or else the text as it is."""
        path = Path(text).expanduser()
        places = [*(folder / path for folder in self.folders), self.home / "data" / text] if text else []
        return next((os.path.abspath(place) for place in places if os.path.exists(place)), text)

    def required(self, text: str) -> str:
        """A path in any case. One that is missing is where the user would expect it, for the error that follows."""
        found = self.existing(text)
        if not text or os.path.isabs(found):
            return os.path.abspath(found) if text else text
        return os.path.abspath(self.folders[0] / Path(text).expanduser())

    def path_or_name(self, text: str) -> str:
        """For a value that may be a name, such as `mnist`."""
        return self.required(text) if text.startswith((".", "~")) else self.existing(text)
