"""Open pictures as people have them, and tell what each file holds."""

import hashlib
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from protosweep.errors import InputError, first_line
from protosweep.store import Store
from protosweep.system.progress import progress

MAX_PIXELS = 120_000_000
SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"}
# Named, so that a file never reaches a decoder that runs another program, as EPS does.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def open_image(path: Path) -> Image.Image:
    """Upright RGB, with transparency laid over white."""
    try:
        with Image.open(path, formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise ValueError(f"{file.width} x {file.height} is over the limit of {MAX_PIXELS:,} pixels")
            image = ImageOps.exif_transpose(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {first_line(error)}") from None
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


class Content(NamedTuple):
    """A hash of the decoded pixels, or why there are none."""

    digest: str
    problem: str


def _content(path: Path) -> Content:
    try:
        image = open_image(path)
    except InputError as error:
        return Content("", str(error))
    return Content(hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:32], "")


def contents(paths: Sequence[Path], store: Store) -> list[Content]:
    def decode(stale: list[Path]) -> list[Content]:
        found: list[Content] = []
        with ThreadPoolExecutor(4) as pool, progress("Checking images", len(stale)) as advance:
            for start in range(0, len(stale), 256):
                batch = stale[start : start + 256]
                found += pool.map(_content, batch)
                advance(len(batch))
        return found

    return [Content(*answer) for answer in store.remembered("images", paths, decode)]


def images_under(places: Iterable[Path]) -> list[Path]:
    """The named files, and the pictures anywhere under the named folders."""
    found = []
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist")
        inside = (path for path in place.rglob("*") if path.suffix.lower() in SUFFIXES and path.name[0] != ".")
        found += sorted(inside) if place.is_dir() else [place]
    return found
