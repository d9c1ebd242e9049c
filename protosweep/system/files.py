"""Atomic writes, content hashes and seeds."""

import errno
import functools
import hashlib
import json
import os
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open

from protosweep.errors import InputError

Arrays = dict[str, np.ndarray]
T = TypeVar("T")
FOLDER_NAME = r"\w[\w.+-]{0,99}"
STALE_TRIES = 3


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            error.filename = str(path)  # a failed write names no file
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def look_again(folder: Path) -> None:
    """NFS remembers a folder's names for up to a minute, and asks the server again when the folder is opened."""
    try:
        os.close(os.open(folder, os.O_RDONLY))
    except FileNotFoundError:
        if folder != folder.parent:
            look_again(folder.parent)  # it may be the folder's own name that is remembered as missing
    except OSError:
        pass  # whoever reads from it next gets the error


def exists_now(path: Path) -> bool:
    """For a file that another node may have just made."""
    look_again(path.parent)
    return path.exists()


def _read_bytes(path: Path) -> bytes:
    for _ in range(STALE_TRIES):
        look_again(path.parent)
        try:
            return path.read_bytes()
        except OSError as error:
            if error.errno != errno.ESTALE:  # NFS's answer when another node replaces the file during the read
                raise
    return path.read_bytes()


def read_json(path: Path) -> Any:
    """Read a file that protosweep wrote. None if it is missing or was cut short."""
    try:
        return json.loads(_read_bytes(path))
    except (FileNotFoundError, ValueError):
        return None


def read_user_text(path: Path, max_bytes: int) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20} MB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_user_json(path: Path) -> Any:
    def unique(items: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in items:
            if key in found:
                raise InputError(f"{path} has the key '{key}' twice")
            found[key] = value
        return found

    try:
        return json.loads(read_user_text(path, 512 * 2**20), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def write_arrays(path: Path, arrays: Mapping[str, Any], header: object = None) -> None:
    """Write numpy arrays or torch tensors as safetensors, with a JSON header."""
    plain = {
        name: np.asarray(value.detach().cpu() if hasattr(value, "detach") else value, order="C")
        for name, value in arrays.items()
    }
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(plain, {"header": json.dumps(header), "crc": _checksum(plain)}))


def _checksum(arrays: Arrays) -> str:
    """A crash can leave a file of the right length that is part zeros, which nothing else would show."""
    value = 0
    for name in sorted(arrays):
        value = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, value)
    return str(value)


def read_arrays(path: Path) -> tuple[Arrays, Any] | None:
    """The arrays and the header. None if the file is missing or damaged."""
    look_again(path.parent)
    try:
        with safe_open(path, "numpy") as file:
            names, metadata = file.keys(), file.metadata()
            arrays = {name: file.get_tensor(name) for name in names}
    except (FileNotFoundError, SafetensorError):
        return None
    if "crc" in metadata and metadata["crc"] != _checksum(arrays):
        return None
    return arrays, json.loads(metadata["header"])


_adapter: Any = functools.cache(TypeAdapter)


def typed(kind: type[T], content: object) -> T:
    """A dataclass from its stored fields. Those that a later release or another tool added are passed over."""
    return _adapter(kind).validate_python(content)


def digest(value: object) -> str:
    """A short hash of any JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(root: Path, leave_out: Callable[[Path], bool] = lambda _path: False) -> list[Path]:
    """Links to folders are followed, but not in a circle. A file stands for itself."""

    def walk(path: Path, parents: list[Path]) -> Iterator[Path]:
        if not path.is_dir():
            yield from [path] if path.is_file() else []
        elif not any(parent.is_relative_to(path.resolve()) for parent in parents):
            inner_parents = [*parents, path.resolve()]
            for inner in sorted(path.iterdir()):
                yield from [] if leave_out(inner) else walk(inner, inner_parents)

    return list(walk(root, []))


def stamp(path: Path) -> list[int] | None:
    """What changes whenever the file does. None if it could still change unnoticed.

    Lustre keeps times in whole seconds, so a second edit within the same one would leave no trace.
    """
    status = path.stat()
    if status.st_ctime_ns % 10**9 == 0 and time.time() - status.st_ctime < 2:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def derive_seed(*parts: object) -> int:
    """A seed for the random stream that `parts` name, independent of every other stream."""
    return int(digest(parts), 16) % 2**31


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"
