"""The axial slices that a report shows of one case."""

from dataclasses import dataclass

import nibabel as nib
import numpy as np

from pancreaseg.evaluation.metrics import box_round, slice_counts
from pancreaseg.geometry import boxes
from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.scan import Scan

MARGIN_MM = 35.0


@dataclass
class ErrorSlice:
    """A crop of one axial slice. Arrays are (y, x), and `affine` places them as a volume of one slice.

    Attributes:
        number: The slice's number in the scored grid's own order, from 1.
        slice_count: The number of slices in that grid.
        position_mm: The RAS superior coordinate of the crop's centre.
        hu: The CT values, only if the user asked for CT in the report.
    """

    predicted: np.ndarray
    true: np.ndarray
    lesion: np.ndarray
    affine: np.ndarray
    number: int
    slice_count: int
    position_mm: float
    hu: np.ndarray | None = None


def select_error_slices(
    predicted: np.ndarray, true: np.ndarray, lesion: np.ndarray | None, affine: np.ndarray, scan: Scan | None
) -> list[ErrorSlice]:
    """Return the slice with the most error, and the lesion's largest slice if the first does not cross the lesion.

    Args:
        predicted: The predicted pancreas, on the grid of `affine`.
        true: The labelled pancreas.
        lesion: The labelled lesion, if it is annotated.
        affine: From voxel indices to RAS millimetres.
        scan: The CT on that grid, or None to keep no CT values.
    """
    predicted, view_affine = canonical(predicted, affine)
    true = canonical(true, affine)[0]
    lesion = np.broadcast_to(False, true.shape) if lesion is None else canonical(lesion, affine)[0]
    box = box_round(predicted, true)
    if box is None:
        return []
    indices = [box[0].start + int(slice_counts(predicted[box], true[box])[:, 1:].sum(1).argmax())]
    lesion_areas = lesion[box].sum((1, 2))
    if lesion_areas.any() and not lesion[indices[0]].any():
        indices.append(box[0].start + int(lesion_areas.argmax()))
    in_plane = boxes.padded(box, MARGIN_MM / nib.affines.voxel_sizes(view_affine), true.shape)[1:]
    is_stored_head_first = "I" in nib.aff2axcodes(affine)

    def crop_slice(index: int) -> ErrorSlice:
        crop: tuple[int | slice, ...] = (index, *in_plane)
        crop_affine = boxes.box_affine(view_affine, (slice(index, index + 1), *in_plane))
        centre_mm = nib.affines.apply_affine(crop_affine, [0, *(np.subtract(true[crop].shape, 1) / 2)])
        return ErrorSlice(
            predicted=predicted[crop].copy(),
            true=true[crop].copy(),
            lesion=lesion[crop].copy(),
            affine=crop_affine,
            number=len(true) - index if is_stored_head_first else index + 1,
            slice_count=len(true),
            position_mm=float(centre_mm[2]),
            hu=scan.values(canonical(scan.voxels, affine)[0][crop]) if scan else None,
        )

    return [crop_slice(index) for index in indices]
