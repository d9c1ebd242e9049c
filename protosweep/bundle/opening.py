"""Open a bundle that nobody vouches for."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from protosweep.data.archives import unpack
from protosweep.errors import InputError, first_line
from protosweep.store import Store
from protosweep.store.upgrade import FORMAT
from protosweep.system.files import digest, read_user_json

MAX_BYTES = 4 * 2**30


def checksum(content: bytes) -> str:
    return digest(content.decode(errors="surrogateescape"))


class Bundle:
    """Unpacked into `folder`, beside which there is room for `scratch` files."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.folder = scratch, scratch / "bundle"
        self.manifest = self.json("manifest.json")
        if self.manifest["format"] > FORMAT:
            raise InputError(f"the bundle has format {self.manifest['format']}: upgrade protosweep to open it")
        for name, expected in self.manifest["files"].items():
            if checksum(self.file(name).read_bytes()) != expected:
                raise InputError(f"the bundle's {name} was changed after the export")

    def file(self, name: str) -> Path:
        path = (self.folder / name).resolve()
        if not path.is_relative_to(self.folder.resolve()) or not path.is_file():
            raise InputError(f"the bundle lacks its file '{name}'")
        return path

    def json(self, name: str) -> Any:
        return read_user_json(self.file(name))


@contextmanager
def opened(path: Path, store: Store) -> Iterator[Bundle]:
    with tempfile.TemporaryDirectory(prefix=".bundle-", dir=store.home) as name:
        unpack(path, Path(name, "bundle"), MAX_BYTES)
        try:
            yield Bundle(Path(name))
        except (LookupError, TypeError, AttributeError, ValidationError) as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"{path} is not a whole protosweep bundle ({cause})") from None
