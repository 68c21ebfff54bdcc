"""Give every scan an orientation."""

from dataclasses import replace

import nibabel as nib
import numpy as np

from pancreaseg.geometry.scan import Scan


def orient_scan(scan: Scan) -> Scan:
    """Return `scan` itself if its header has an orientation, and else a copy with the one that its anatomy shows.

    Raises:
        InputError: If the header has none, and the evidence is weak.
    """
    if scan.has_orientation or scan.inferred_axis_codes:
        return scan
    from pancreaseg.data.axis_directions import infer_axis_codes  # imports torch, which usage errors must not wait for

    codes = infer_axis_codes(scan)
    ras_axes, signs = nib.orientations.axcodes2ornt(codes).T
    rotation = np.eye(3)[:, ras_axes.astype(int)] * signs
    return replace(scan, affine=nib.affines.from_matvec(rotation * scan.spacing_mm), inferred_axis_codes=codes)
