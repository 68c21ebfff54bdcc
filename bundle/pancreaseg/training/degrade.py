"""Worse copies of a scan, on which a model fails by degrees: what confidence is fitted and measured on."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from pancreaseg.data.dataset import Case
from pancreaseg.geometry.grid import working_grid
from pancreaseg.geometry.resample import resample
from pancreaseg.geometry.scan import FAT_HU, Scan

LEVELS = (1, 2, 3, 4)
KINDS = ("noise", "blur", "contrast", "streaks", "thick slices", "lost fat", "faded part")
SPACING_MM = (2.5, 1.4, 1.4)
AIR_HU, LEAN_HU = -250, 60


def _part_of(gland: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """This share of the gland, at one side of it, with a soft edge."""
    voxels, part = np.argwhere(gland), np.zeros(gland.shape, np.float32)
    order = np.argsort(voxels * SPACING_MM @ random.standard_normal(3))
    part[*voxels[order[: round(share * len(order))]].T] = 1
    return ndimage.uniform_filter(part, (1, 3, 3))


def degraded(hu: np.ndarray, gland: np.ndarray, kind: str, level: int, random: np.random.Generator) -> np.ndarray:
    """Both are (z, y, x) at SPACING_MM. Level 1 is a poor scan; at level 4 a person could hardly outline the gland."""
    if kind == "lost fat":  # nothing parts the gland from the gut, as in a wasted patient, and masks leak
        return hu + (hu > AIR_HU) * (LEAN_HU - hu).clip(0) * 0.22 * level
    if kind == "faded part":  # as if replaced by fat, which masks miss
        return hu + _part_of(gland, 0.17 * level, random) * (FAT_HU - hu) * 0.7
    if kind == "noise":
        return hu + random.standard_normal(hu.shape, np.float32) * 24 * level
    if kind == "blur":
        return ndimage.gaussian_filter(hu, (0.5 * level, 0.9 * level, 0.9 * level))
    if kind == "thick slices":  # of 7.5 to 22.5 mm
        return ndimage.uniform_filter1d(hu, 2 * level + 1, axis=0, mode="nearest")
    if kind == "contrast":  # enhancing tissue sinks towards 35 HU, as without contrast, and then below it
        faded = hu - (hu - 35).clip(0, 200) * min(0.4 * level, 1) - (hu > 0) * 15 * max(level - 2, 0)
        return (faded + random.standard_normal(hu.shape, np.float32) * 7 * level).astype(np.float32)
    streaks = ndimage.gaussian_filter(random.standard_normal(hu.shape, np.float32), (0, 1, 12))
    return hu + streaks / streaks.std() * 18 * level


def with_degraded_copies(case: Case, seed: int) -> Iterator[tuple[int, Scan, np.ndarray]]:
    """Level, scan and true mask: the case itself at level 0, then each kind at each level, on a coarser grid."""
    scan, gland = case.read_image(), case.read_gland().voxels
    yield 0, scan, gland
    affine, shape = working_grid(scan, SPACING_MM)
    hu = resample(scan.values(scan.voxels).clip(-1024, 1500), scan.affine, affine, shape)
    truth, random = resample(gland, scan.affine, affine, shape) > 0.5, np.random.default_rng(seed)
    for level in LEVELS:
        for kind in KINDS:
            yield level, Scan(degraded(hu, truth, kind, level, random), affine, scan.source), truth
