"""Where a simulated user clicks."""

import numpy as np

from pancreaseg.segment.marks import depths_mm


def next_click(mask: np.ndarray, label: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, bool] | None:
    """The deepest voxel of the error, and whether it is to be added. None if the mask is right."""
    (missed, missed_mm), (extra, extra_mm) = (depths_mm(error, spacing_mm) for error in (label & ~mask, mask & ~label))
    if not len(missed) + len(extra):
        return None
    adds = bool(missed_mm.max(initial=0) >= extra_mm.max(initial=0))
    return (missed[missed_mm.argmax()] if adds else extra[extra_mm.argmax()]), adds
