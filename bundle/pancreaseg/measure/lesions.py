"""A lesion's size and place."""

from typing import Any

import nibabel as nib
import numpy as np
from scipy.spatial.distance import pdist

from pancreaseg.geometry.connected import connected_parts
from pancreaseg.measure.centreline import Course
from pancreaseg.measure.gland import Gland
from pancreaseg.measure.names import PARTS
from pancreaseg.measure.parts import part_numbers, thickness_mm, whole_course

MIN_UPSTREAM_MM = 10.0


def _pieces(indices: np.ndarray) -> np.ndarray:
    """For each voxel, the number of its lesion, from 1."""
    places = tuple(indices - indices.min(1, keepdims=True))
    mask = np.zeros(np.ptp(indices, axis=1) + 1, bool)
    mask[places] = True
    return connected_parts(mask, by_corners=True)[0][places].astype(int)


def axial_diameter_mm(indices: np.ndarray, affine: np.ndarray) -> float:
    """The longest line within one axial slice. `indices` is (3, voxels), sorted by z, then y, then x."""
    is_new_row = np.diff(indices[:2], axis=1).any(0)
    ends = indices[:, np.r_[True, is_new_row] | np.r_[is_new_row, True]]  # only a row's ends can be farthest apart
    longest = max(pdist(ends[:, ends[0] == z].T @ affine[:3, :3].T).max(initial=0) for z in np.unique(ends[0]))
    return round(float(longest + nib.affines.voxel_sizes(affine)[1:].mean() / 2), 1)  # from centres to the outline


def _upstream_thickness_mm(course: Course, largest: np.ndarray, lesion: np.ndarray, voxel_ml: float) -> float | None:
    """Of the gland between the lesion and the tail's tip, whose duct the lesion can block."""
    start_mm = course.position_mm[largest].max()
    if course.length_mm - start_mm < MIN_UPSTREAM_MM:
        return None
    upstream = (course.position_mm > start_mm) & ~lesion
    return thickness_mm(np.count_nonzero(upstream) * voxel_ml, course.length_mm - start_mm)


def measure_lesions(gland: Gland, lesion: np.ndarray) -> dict[str, Any]:
    """`lesion` has a value for each voxel. The volume is of all lesions, and the rest is of the largest."""
    if not lesion.any():
        return {"lesion_ml": 0.0, "lesion_count": 0}
    pieces, largest, voxel_ml = _pieces(gland.indices[:, lesion]), lesion.copy(), gland.scan.voxel_ml
    largest[lesion] = pieces == np.bincount(pieces).argmax()
    found: dict[str, Any] = {
        "lesion_ml": round(len(pieces) * voxel_ml, 3),
        "lesion_count": int(pieces.max()),
        "lesion_diameter_mm": axial_diameter_mm(gland.indices[:, largest], gland.affine),
    }
    if course := whole_course(gland):
        found["lesion_part"] = PARTS[np.bincount(part_numbers(course)[largest]).argmax()]
        found["upstream_thickness_mm"] = _upstream_thickness_mm(course, largest, lesion, voxel_ml)
    return found
