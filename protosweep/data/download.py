"""Fetch a file, going on from where an earlier try stopped."""

import hashlib
from pathlib import Path

import httpx

from protosweep.errors import InputError, WorkError
from protosweep.system.progress import progress


def verify_checksum(path: Path, checksum: str) -> None:
    """`checksum` is 'algorithm:hex', or empty where none is known."""
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as file:
        if checksum and (found := hashlib.file_digest(file, algorithm).hexdigest()) != expected:
            raise InputError(f"{path.name.removesuffix('.part')} has the {algorithm} {found}, not {expected}")


def download(url: str, target: Path, checksum: str = "") -> Path:
    if target.exists():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.part")
    advice = f"fetch {target.name} another way, and give it with --archive"
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    try:
        with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as response:
            status = response.status_code
            if status not in (200, 206) and not (status == 416 and have):  # 416: all of it is here already
                raise WorkError(f"the server answered {status} for {target.name}: {advice}")
            if status != 416:
                total = int(response.headers.get("Content-Length", 0))
                with (
                    partial.open("ab" if status == 206 else "wb") as file,
                    progress(f"{target.name} (bytes)", total) as advance,
                ):
                    for block in response.iter_bytes():
                        advance(file.write(block))
    except httpx.HTTPError as error:
        raise WorkError(
            f"the download of {target.name} stopped ({type(error).__name__}): run again to go on, or {advice}"
        ) from None
    try:
        with partial.open("rb") as file:
            if file.read(512).lstrip().startswith(b"<"):
                raise InputError(f"the server sent a web page in place of {target.name}")
        verify_checksum(partial, checksum)
    except InputError as error:
        partial.unlink()
        raise WorkError(f"{error}: {advice}") from None
    return partial.replace(target)
