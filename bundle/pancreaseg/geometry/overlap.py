"""Dice, for masks and for soft maps."""

import numpy as np


def dice_of(overlap: float, total: float, if_empty: float = 1.0) -> float:
    """From the size of the overlap, and the sum of the two sizes."""
    return float(2 * overlap / total) if total else if_empty


def dice(first: np.ndarray, second: np.ndarray, if_empty: float = 1.0) -> float:
    """Of two boolean masks, or of two maps of 0 to 1, whose overlap is the smaller value in each voxel."""
    if first.dtype == second.dtype == bool:
        overlap, *sizes = (int(np.count_nonzero(mask)) for mask in (first & second, first, second))
        return dice_of(overlap, sum(sizes), if_empty)
    return dice_of(np.minimum(first, second).sum(), first.sum() + second.sum(), if_empty)
