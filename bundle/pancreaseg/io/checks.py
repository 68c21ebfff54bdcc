"""Whether a volume is a CT that can be segmented."""

import numpy as np

from pancreaseg.errors import InputError
from pancreaseg.geometry.grid import canonical, sparse_sample
from pancreaseg.geometry.scan import Scan


def _is_body(values: np.ndarray, dense: np.ndarray) -> bool:
    """A body in HU has fat or air below -30, and is mostly soft tissue and fat."""
    return bool(
        np.mean(values < -30) > 0.002
        and np.mean(dense < 300) > 0.7
        and _share_offset(dense) < 0.1
        and np.mean(dense > 20) > 0.01
    )


def _share_offset(dense: np.ndarray) -> float:
    """The share that lies where soft tissue lands when offset by 1024."""
    return float(np.mean((dense > 850) & (dense < 1250)))


def check_hounsfield(scan: Scan) -> None:
    """Refuse values that cannot be a body's HU. With air at -1000 round a solid, the fault is in the body."""
    values = sparse_sample(scan)[0]
    dense = values[values > -200]
    if dense.size and _is_body(values, dense):
        return
    seen = f"values from {values.min():.4g} to {values.max():.4g}"
    has_air = np.mean(np.abs(values + 1000) < 50) > 0.02
    if has_air and dense.size > 0.005 * values.size and _share_offset(dense) < 0.5:
        raise InputError(
            f"{scan.source}: a CT ({seen}) with too little soft tissue for a trunk, as of a head, a limb or a phantom; "
            "give a scan of the abdomen"
        )
    raise InputError(
        f"{scan.source}: not a body CT in Hounsfield units ({seen}); "
        "give the scan as it was before any normalising, offset or windowing"
    )


def check_segmentable(scan: Scan) -> None:
    if min(canonical(scan.voxels, scan.affine)[0].shape) < 2:
        raise InputError(f"{scan.source}: one 2D image; give the whole 3D scan")
    check_hounsfield(scan)
