"""Which files are pictures, and finding them in folders."""

import functools
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from protosweep.errors import InputError
from protosweep.system.progress import say

# EPS runs another program, IPTC may wrap an EPS, and Pillow knows the rest only by name.
NOT_DECODED = {"EPS", "IPTC", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
LITTER = {"__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini"}


@functools.cache
def formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in Image.ID if name not in NOT_DECODED)


@functools.cache
def suffixes() -> frozenset[str]:
    # Cameras' MPO files are opened as JPEG.
    return frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in (*formats(), "MPO"))


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in suffixes()


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in LITTER


def files_under(folder: Path) -> list[Path]:
    """Without what desktops and notebooks leave. Links to folders are followed, but not in a circle."""
    found = []
    for place, inner, names in os.walk(folder, followlinks=True):
        here = Path(place)
        above = {parent.resolve() for parent in (here, *here.parents)} if inner else set()
        inner[:] = [name for name in inner if not is_litter(name) and (here / name).resolve() not in above]
        found += [here / name for name in names if not is_litter(name)]
    return sorted(found)


def pictures_in(folder: Path) -> list[Path]:
    return list(filter(is_picture, files_under(folder)))


def by_suffix(paths: Iterable[Path]) -> str:
    counts = Counter(path.suffix.lower() or "without a suffix" for path in paths)
    return ", ".join(f"{count} {suffix}" for suffix, count in counts.most_common())


def images_under(places: Iterable[Path]) -> list[Path]:
    """The named files, and the pictures anywhere under the named folders."""
    found: list[Path] = []
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist")
        files = files_under(place) if place.is_dir() else []
        if others := [path for path in files if not is_picture(path)]:
            say(f"Note: these files in {place} are not pictures that can be read: {by_suffix(others)}")
        found += filter(is_picture, files) if place.is_dir() else [place]
    return found
