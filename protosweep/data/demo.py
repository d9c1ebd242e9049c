"""The demo's pictures: patterned shapes, small and faint among clutter, so that they are hard but not hopeless."""

import math
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from protosweep.system.files import derive_seed, replacing, write_text

PATTERNS = ("striped", "dotted", "checkered", "plain")
SHAPES = ("circle", "square", "triangle", "star", "hexagon")
IMAGES_PER_PAIR = {"train": 14, "val": 6, "test": 8}
CANVAS, SIDE = 192, 64


def _outline(shape: str, draw: random.Random) -> list[tuple[float, float]]:
    corners = {"circle": 48, "square": 4, "triangle": 3, "star": 10, "hexagon": 6}[shape]
    radius, turn = draw.uniform(0.2, 0.36) * CANVAS, draw.uniform(0, math.tau)
    x, y = (draw.uniform(0.8 * radius, CANVAS - 0.8 * radius) for _ in range(2))
    reaches = [radius * (0.5 if shape == "star" and corner % 2 else 1) for corner in range(corners)]
    angles = [turn + math.tau * corner / corners for corner in range(corners)]
    return [
        (x + reach * math.cos(angle), y + reach * math.sin(angle)) for reach, angle in zip(reaches, angles, strict=True)
    ]


def _texture(pattern: str, draw: random.Random) -> np.ndarray:
    y, x = np.mgrid[:CANVAS, :CANVAS] / draw.uniform(14, 34)
    turn = draw.uniform(0, math.pi)
    u, v = (x * math.cos(turn) + y * math.sin(turn)) % 1, (y * math.cos(turn) - x * math.sin(turn)) % 1
    marks = {
        "striped": u < 0.5,
        "dotted": np.hypot(u - 0.5, v - 0.5) < 0.3,
        "checkered": (u < 0.5) ^ (v < 0.5),
        "plain": u < 0,
    }
    return marks[pattern][..., None]


def picture(pattern: str, shape: str, seed: int) -> Image.Image:
    draw = random.Random(seed)

    def colour(low: int, high: int) -> tuple[int, int, int]:
        return draw.randint(low, high), draw.randint(low, high), draw.randint(low, high)

    image = Image.new("RGB", (CANVAS, CANVAS), colour(150, 230))
    fill = np.array(colour(60, 150))
    marked = fill + _texture(pattern, draw) * draw.uniform(25, 90)
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).polygon(_outline(shape, draw), fill=255)
    image.paste(Image.fromarray(marked.astype(np.uint8)), mask=mask)
    for _ in range(draw.randint(2, 6)):
        ImageDraw.Draw(image).line([draw.uniform(0, CANVAS) for _ in range(4)], colour(60, 230), draw.randint(3, 9))
    image = image.filter(ImageFilter.GaussianBlur(draw.uniform(0.5, 2.5))).resize((SIDE, SIDE), Image.Resampling.BOX)
    noise = np.random.default_rng(seed).normal(0, draw.uniform(4, 16), (SIDE, SIDE, 3))
    return Image.fromarray(np.clip(np.asarray(image) + noise, 0, 255).astype(np.uint8))


def draw_demo_set(root: Path, images_a_pair: dict[str, int] = IMAGES_PER_PAIR) -> Path:
    """12 seen pairs, 4 more for validation and 4 others for the test."""
    if (root / "labels.csv").exists():
        return root
    rows = ["image,attr,obj,set"]
    for a, pattern in enumerate(PATTERNS):
        for o, shape in enumerate(SHAPES):
            for split in {0: ["val"], 2: ["test"]}.get((o - a) % len(SHAPES), list(images_a_pair)):
                for index in range(images_a_pair[split]):
                    name = f"images/{pattern}-{shape}-{split}-{index}.png"
                    with replacing(root / name) as temporary:
                        picture(pattern, shape, derive_seed(name)).save(temporary, "PNG")
                    rows.append(f"{name},{pattern},{shape},{split}")
    write_text(root / "labels.csv", "\n".join(rows) + "\n")
    return root
