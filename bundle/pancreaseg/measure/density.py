"""The density of the gland's own tissue, and of the spleen."""

import nibabel as nib
import numpy as np

from pancreaseg.geometry import boxes
from pancreaseg.geometry.scan import Scan
from pancreaseg.measure.erosion import ball_radii, eroded
from pancreaseg.measure.gland import Gland
from pancreaseg.measure.names import DENSITIES

TISSUE_HU = (-300, 400)  # below is gas; above is a stent, a clip or a stone
FAT_HU = (-190, -30)
RIM_MM = 3.0
MIN_CORE_ML = 0.1
SPLEEN_STEP_MM, SPLEEN_RIM_MM, MIN_SPLEEN_ML = 3.0, 6.0, 5.0


def tissue_and_core(gland: Gland, left_out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which voxels are the gland's own tissue, and which of those lie deeper than its rim.

    `left_out` marks lesions and the duct. Metal and gas are left out with the halo that blur gives them.
    """
    radii, tissue = ball_radii(gland.spacing_mm, RIM_MM), ~left_out
    is_foreign = (gland.hu < TISSUE_HU[0]) | (gland.hu > TISSUE_HU[1])
    if is_foreign.any():
        tissue &= gland.values_of(eroded(~gland.picture_of(is_foreign), radii))
    return tissue, tissue & gland.values_of(eroded(gland.picture_of(~left_out), radii))


def core_statistics(hu: np.ndarray, voxel_ml: float) -> dict[str, float | None]:
    if hu.size * voxel_ml < MIN_CORE_ML:
        return dict.fromkeys(DENSITIES)
    levels = [round(float(level), 1) for level in (*np.quantile(hu, [0.5, 0.25, 0.75]), hu.mean(dtype=float))]
    return dict(zip(DENSITIES, [*levels, round(float(np.mean((hu >= FAT_HU[0]) & (hu <= FAT_HU[1]))), 4)]))


def spleen_hu(scan: Scan, spleen: np.ndarray, affine: np.ndarray) -> float | None:
    """The scan's median under the core of a mask on any grid. None if too little of the spleen is in view."""
    if (box := boxes.bounding_box(spleen)) is None:
        return None
    box = boxes.padded(box, 1, spleen.shape)
    steps = np.rint(SPLEEN_STEP_MM / nib.affines.voxel_sizes(affine)).clip(1).astype(int)
    sparse = np.pad(spleen[box][:: steps[0], :: steps[1], :: steps[2]], 1)
    affine = boxes.box_affine(affine, box) @ nib.affines.from_matvec(np.diag(steps), -steps)
    core = np.argwhere(eroded(sparse, ball_radii(nib.affines.voxel_sizes(affine), SPLEEN_RIM_MM)))
    if len(core) * abs(np.linalg.det(affine)) / 1000 < MIN_SPLEEN_ML:
        return None
    places = np.rint(nib.affines.apply_affine(np.linalg.solve(scan.affine, affine), core)).astype(int)
    stored = scan.voxels[tuple(places.clip(0, np.subtract(scan.voxels.shape, 1)).T)]
    return round(float(np.median(scan.values(stored))), 1)
