"""The working grid of a scan, and the inverse step beside it."""

from collections.abc import Sequence

import nibabel as nib
import numpy as np
from nibabel import orientations

from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.resample import resample
from pancreaseg.geometry.scan import Scan

SAMPLE_MM = 6.0
TISSUE_HU = -300
NEGLIGIBLE = 0.002  # a margin of probabilities below this is left at zero


def canonical(array: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A view of the array with its axes nearest to (z, y, x), and that view's affine."""
    turn = orientations.ornt_transform(orientations.io_orientation(affine), orientations.axcodes2ornt("SAR"))
    return orientations.apply_orientation(array, turn), affine @ orientations.inv_ornt_aff(turn, array.shape)


def sparse_sample(scan: Scan) -> tuple[np.ndarray, np.ndarray]:
    """Every few voxels of the canonical view, in HU, and the steps between them."""
    view, affine = canonical(scan.voxels, scan.affine)
    steps = np.ceil(SAMPLE_MM / nib.affines.voxel_sizes(affine) - 0.1).clip(1).astype(int)
    return scan.values(view[:: steps[0], :: steps[1], :: steps[2]]), steps


def _body_box(scan: Scan, shape: Sequence[int]) -> Box:
    """All slices, without the air round the body."""
    sample, steps = sparse_sample(scan)
    box = None if scan.clipped_to_hu else boxes.bounding_box((sample > TISSUE_HU).mean(0, keepdims=True) > 0.02)
    if box is None:
        return tuple(slice(0, n) for n in shape)
    box = boxes.box_between((boxes.starts(box) - 1) * steps, boxes.stops(box) * steps + 1, shape)
    return (slice(0, shape[0]), *box[1:])


def rescaled(affine: np.ndarray, shape: Sequence[int], new_shape: Sequence[int]) -> np.ndarray:
    """The affine of a grid that covers the same field with another number of voxels."""
    scale = np.divide(shape, new_shape)
    return affine @ nib.affines.from_matvec(np.diag(scale), (scale - 1) / 2)


def working_grid(
    scan: Scan, spacing_mm: Sequence[float], interpolate_slices: bool = False
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Affine and shape of a grid over the body at about this spacing.

    Slices thicker than `spacing_mm[0]` are kept as they are, unless `interpolate_slices` is set.
    """
    view, affine = canonical(scan.voxels, scan.affine)
    box = _body_box(scan, view.shape)
    size = np.array(boxes.sizes(box))
    # Rounding at .53, not .5, keeps common spacings away from a tie that float error would decide.
    shape = np.floor(size * nib.affines.voxel_sizes(affine) / spacing_mm + 0.47).clip(1).astype(int)
    if not interpolate_slices:
        shape[0] = min(shape[0], size[0])
    return rescaled(boxes.box_affine(affine, box), boxes.sizes(box), shape.tolist()), tuple(shape.tolist())


def to_input_grid(part: np.ndarray, affine: np.ndarray, scan: Scan) -> tuple[np.ndarray, Box]:
    """Part of the working grid on the scan's own: the values, and the box of the scan that they fill."""
    kept = boxes.padded(boxes.bounding_box(np.abs(part) > NEGLIGIBLE) or (slice(0, 0),) * 3, 1, part.shape)
    part, affine = part[kept], boxes.box_affine(affine, kept)
    corners = np.array([np.zeros(3), part.shape]) - 0.5
    corners = nib.affines.apply_affine(np.linalg.solve(scan.affine, affine), corners)
    box = boxes.box_between(np.ceil(corners.min(0) - 1e-3), np.floor(corners.max(0) + 1e-3) + 1, scan.voxels.shape)
    if not all(boxes.sizes(box)):
        return np.zeros(boxes.sizes(box), np.float32), box
    return resample(part, affine, boxes.box_affine(scan.affine, box), boxes.sizes(box)), box
