"""Training augmentation as one resampling, on the batch's device.

torchvision's transforms draw one set of parameters for a whole batch, and resample once each.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

ROTATION = math.radians(5)
PERSPECTIVE = 0.1


def draw_homographies(count: int, generator: torch.Generator) -> Tensor:
    """A flip, a mild perspective and a rotation for each image: [image, 3, 3]."""
    flip, angle, tilt_x, tilt_y = 2 * torch.rand(4, count, generator=generator) - 1
    mirror, cos, sin = torch.where(flip < 0, -1.0, 1.0), (ROTATION * angle).cos(), (ROTATION * angle).sin()
    zero = torch.zeros(count)
    entries = [mirror * cos, -sin, zero, mirror * sin, cos, zero, PERSPECTIVE * tilt_x, PERSPECTIVE * tilt_y, zero + 1]
    return torch.stack(entries, 1).view(count, 3, 3)


def warp(pixels: Tensor, homographies: Tensor) -> Tensor:
    """pixels [image, 3, side, side] -> the same as floats. Edges are reflected."""
    side = pixels.shape[-1]
    axis = (2 * torch.arange(side, device=pixels.device) + 1) / side - 1
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    points = torch.stack([x, y, torch.ones_like(x)], -1).view(1, -1, 3) @ homographies.mT
    grid = (points[..., :2] / points[..., 2:]).view(-1, side, side, 2)
    return grid_sample(pixels.float(), grid, padding_mode="reflection", align_corners=False)
