"""Unpack an archive that nobody vouches for: plain files only, and nothing outside its folder."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from protosweep.errors import InputError, first_line


def _members(path: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Each file's name, size and content. The content is None for a link or a device."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, zipped.open(info)
        return
    with tarfile.open(path) as tarred:
        for member in tarred:
            if not member.isdir():
                yield member.name, member.size, tarred.extractfile(member) if member.isfile() else None


def unpack(path: Path, folder: Path, max_bytes: int | None = None) -> None:
    if not path.is_file():
        raise InputError(f"the archive {path} does not exist")
    folder.mkdir(parents=True, exist_ok=True)
    room = max_bytes or shutil.disk_usage(folder).free
    try:
        for name, size, content in _members(path):
            entry = PureWindowsPath(name)  # reads both kinds of slash, and drive letters
            if content is None or entry.anchor or ".." in entry.parts or not entry.parts:
                raise InputError(f"{path} holds '{name}', which is not a plain file inside its folder")
            if (room := room - max(size, 4096)) < 0:
                raise InputError(f"{path} unpacks to more than {'the limit' if max_bytes else 'the free space'}")
            target = folder.joinpath(*entry.parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        ValueError,
        RuntimeError,
        OSError,
    ) as error:
        raise InputError(f"cannot unpack {path} as a zip or tar archive: {first_line(error)}") from None
