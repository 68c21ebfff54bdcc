"""The connected parts of a mask."""

import numpy as np
from scipy import ndimage

from pancreaseg.geometry import boxes


def connected_parts(mask: np.ndarray, by_corners: bool = False) -> tuple[np.ndarray, int]:
    """Each voxel's part, numbered from 1, and their count. Voxels join by their faces, or also by their corners."""
    parts, box = np.zeros(mask.shape, np.int32), boxes.bounding_box(mask)
    if box is None:
        return parts, 0
    parts[box], count = ndimage.label(mask[box], np.ones((3, 3, 3)) if by_corners else None)
    return parts, count


def largest_part(mask: np.ndarray, by_corners: bool = False) -> np.ndarray:
    parts, _ = connected_parts(mask, by_corners)
    return parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax()
