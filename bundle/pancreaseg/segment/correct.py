"""Correction of a mask by a user's marks. No step runs after this, so none can overrule them."""

from dataclasses import replace

import numpy as np

from pancreaseg.errors import InputError
from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.scan import Scan
from pancreaseg.segment.clicks import ClickModel
from pancreaseg.segment.marks import Marks
from pancreaseg.segment.redraw import apply_near_changes, propagate_slices

NOT_TRAINED = "this model was not trained for clicks; redraw slices, or train one with a corrector in its plan"


def correct(scan: Scan, mask: np.ndarray, earlier: Marks, new: Marks, model: ClickModel | None) -> None:
    """Apply the redrawn slices of `new` to `mask`, and then each of its clicks.

    Args:
        scan: the CT.
        mask: a mask on the scan's grid, which is changed in place.
        earlier: the marks that `mask` already includes, which continue to hold.
        new: the marks to apply.
        model: the click network, if there is one.

    Raises:
        InputError: if `new` has clicks and `model` is None.
    """
    if new.clicks and model is None:
        raise InputError(NOT_TRAINED)
    voxels, affine = canonical(scan.voxels, scan.affine)
    canonical_scan = replace(scan, voxels=voxels, affine=affine)
    view = canonical(mask, scan.affine)[0]
    if new.planes:
        with_planes = earlier.then(Marks(planes=new.planes))
        proposal = view.copy(order="K")
        if model is not None:
            for z, plane in new.planes.items():
                model.follow(canonical_scan, proposal, z, plane, Marks(with_planes.clicks, earlier.planes))
        propagate_slices(proposal, canonical_scan.spacing_mm, new.planes, with_planes)
        apply_near_changes(view, proposal, canonical_scan.spacing_mm, new.planes)
    if model is not None:
        for voxel, adds in new.clicks.items():
            model.apply(canonical_scan, view, voxel, adds, earlier.then(new))
