"""Smooth random fields, blurring and tubes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from pancreaseg.geometry import boxes


def enlarged(coarse: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A lattice stretched over a volume, corner to corner."""
    lattice = torch.from_numpy(coarse.astype(np.float32))[None, None]
    slices = functional.interpolate(lattice, (shape[0], *coarse.shape[1:]), mode="trilinear", align_corners=True)
    return functional.interpolate(slices[0], tuple(shape[1:]), mode="bilinear", align_corners=True)[0].numpy()


def smooth_noise(
    random: np.random.Generator, shape: Sequence[int], spacing_mm: np.ndarray, grain_mm: float | Sequence[float]
) -> np.ndarray:
    """Noise of about unit deviation, whose features are `grain_mm` across."""
    cells = np.minimum(np.ceil(np.multiply(shape, spacing_mm) / grain_mm).astype(int) + 1, shape)
    return enlarged(random.standard_normal(cells.tolist(), np.float32) * 1.7, shape)


def blurred(volume: np.ndarray, weights: Sequence[float]) -> np.ndarray:
    """Along each axis, each voxel gives this weight to either neighbour. At most a third."""
    volume = volume.astype(np.float32)
    for axis, weight in enumerate(weights):
        if weight:
            view = np.moveaxis(volume, axis, 0)
            flow = (view[1:] - view[:-1]) * np.float32(weight)
            view[:-1] += flow
            view[1:] -= flow
    return volume


def tube(shape: Sequence[int], spacing_mm: np.ndarray, path: np.ndarray, radius_mm: float) -> np.ndarray:
    """How much of each voxel lies within `radius_mm` of a line through `path`, which is (n, 3) in voxels."""
    share = np.zeros(shape, np.float32)
    reach = radius_mm / spacing_mm + 2
    for start, stop in pairwise(path):
        for point in np.linspace(start, stop, int(np.abs(stop - start).max()) + 2):
            box = boxes.box_between(point - reach, point + reach, shape)
            z, y, x = ((axis - centre) * mm for axis, centre, mm in zip(np.ogrid[box], point, spacing_mm))
            inside = (radius_mm - np.sqrt(z**2 + y**2 + x**2)) / spacing_mm[2] + 0.5
            share[box] = np.maximum(share[box], inside.clip(0, 1))
    return share
