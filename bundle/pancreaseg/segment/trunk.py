"""The part of each slice that network 1 need look at."""

import math

import numpy as np
import torch

from pancreaseg.geometry.boxes import Box

SOLID_HU = 10.0  # above fat, even if that is clipped to 0
SOLID_MM = 8.0  # thicker than skin and a table's shell
OUTERMOST_SHARE = 0.003  # left out on each side: a table's rails. More can cut the gland in a single slice.


def _side(tissue: np.ndarray, shortest: float, stride: int) -> slice:
    """The stretch that holds nearly all of a profile, widened to multiples of `stride`."""
    if len(tissue) <= shortest or not tissue.any():
        return slice(0, len(tissue))
    first, last = np.searchsorted(tissue.cumsum() / tissue.sum(), [OUTERMOST_SHARE, 1 - OUTERMOST_SHARE]).tolist()
    spare = max(shortest - (last + 1 - first), 0) / 2
    start, stop = math.floor((first - spare) / stride) * stride, math.ceil((last + 1 + spare) / stride) * stride
    return slice(max(start, 0), min(stop, len(tissue)))


def trunk_box(hu: torch.Tensor, pixel_mm: float, stride: int, min_field_mm: float) -> Box:
    """All slices of (z, y, x), round what is solid in them. The table and the outer fat can be half of a slice.

    The box starts at multiples of the network's stride: any other shift would change the network's answer. It is no
    narrower than `min_field_mm`, since a thin slab or a scan cropped to the gland may show no abdominal wall to go by.
    """
    solid, rim = hu > SOLID_HU, round((SOLID_MM / pixel_mm - 1) / 2)
    for _ in range(rim):
        solid = solid[:, 2:] & solid[:, 1:-1] & solid[:, :-2]
        solid = solid[:, :, 2:] & solid[:, :, 1:-1] & solid[:, :, :-2]
    plane = np.pad(solid.sum(0).cpu().numpy(), rim)[: hu.shape[1], : hu.shape[2]]
    return (slice(0, len(hu)), *(_side(plane.sum(axis), min_field_mm / pixel_mm, stride) for axis in (1, 0)))
