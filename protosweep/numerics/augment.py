"""Training augmentation as one resampling, on the batch's device.

torchvision's transforms draw one set of parameters for a whole batch, and resample once each.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

ROTATION = math.radians(5)
PERSPECTIVE = 0.1
CROP_TRIES = 10
LEAST_AREA = 0.08


def draw_homographies(count: int, generator: torch.Generator) -> Tensor:
    """A flip, a mild perspective and a rotation for each image: [image, 3, 3]."""
    flip, angle, tilt_x, tilt_y = 2 * torch.rand(4, count, generator=generator) - 1
    mirror, cos, sin = torch.where(flip < 0, -1.0, 1.0), (ROTATION * angle).cos(), (ROTATION * angle).sin()
    zero = torch.zeros(count)
    entries = [mirror * cos, -sin, zero, mirror * sin, cos, zero, PERSPECTIVE * tilt_x, PERSPECTIVE * tilt_y, zero + 1]
    return torch.stack(entries, 1).view(count, 3, 3)


def draw_crop(
    width: int, height: int, generator: torch.Generator, least_area: float = LEAST_AREA
) -> tuple[int, int, int, int]:
    """A box (left, top, right, bottom) with at least that share of the area, and sides between 3:4 and 4:3.

    torchvision's RandomResizedCrop makes the same draws, but only from the global generator, which threads share.
    """
    narrowest, widest = torch.tensor([3 / 4, 4 / 3]).log().tolist()
    for _ in range(CROP_TRIES):
        area = width * height * torch.empty(1).uniform_(least_area, 1, generator=generator).item()
        ratio = torch.empty(1).uniform_(narrowest, widest, generator=generator).exp().item()
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            top = int(torch.randint(height - down + 1, (1,), generator=generator))
            left = int(torch.randint(width - across + 1, (1,), generator=generator))
            return left, top, left + across, top + down
    across, down = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
    left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down


def warp(pixels: Tensor, homographies: Tensor) -> Tensor:
    """pixels [image, 3, side, side] -> the same as floats. Edges are reflected."""
    side = pixels.shape[-1]
    axis = (2 * torch.arange(side, device=pixels.device) + 1) / side - 1
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    points = torch.stack([x, y, torch.ones_like(x)], -1).view(1, -1, 3) @ homographies.mT
    grid = (points[..., :2] / points[..., 2:]).view(-1, side, side, 2)
    return grid_sample(pixels.float(), grid, padding_mode="reflection", align_corners=False)
