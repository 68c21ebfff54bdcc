"""Masks to and from a viewer that reads with ITK, as 3D Slicer does.

Where a NIfTI's sform and qform differ, pancreaseg goes by the sform and ITK may go by the qform. A mask must still
cover the same voxels of the scan in both.
"""

import tempfile
from pathlib import Path

import numpy as np
import SimpleITK

from pancreaseg.errors import InputError
from pancreaseg.io.itk import ras_affine, write_itk
from pancreaseg.io.labels.find import label_name
from pancreaseg.io.labels.read import read_label_file
from pancreaseg.io.names import NIFTI
from pancreaseg.io.nifti import read_nifti, write_nifti
from pancreaseg.results.result import Result

MASK_SUFFIXES = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".mha")
SAME_MM = 1e-3


def _affine_in_viewer(scan: Path | None, own: np.ndarray) -> np.ndarray:
    if scan is None or not scan.name.lower().endswith(NIFTI):
        return own
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(scan))
    try:
        reader.ReadImageInformation()
    except RuntimeError:  # ITK refuses a sheared sform that has no qform beside it
        return own
    return ras_affine(reader)


def write_mask(result: Result, suffix: str | None) -> Path:
    """A temporary file, by default in the scan's format. A NIfTI mask gets both of the scan's forms."""
    scan = result.scan
    suffix = suffix or next(filter(str(scan.path).lower().endswith, MASK_SUFFIXES), ".nii.gz")
    if suffix not in MASK_SUFFIXES:
        raise InputError(f"a mask cannot be written as {suffix}; ask for one of {', '.join(MASK_SUFFIXES)}")
    with tempfile.NamedTemporaryFile(suffix=suffix, delete=False) as file:
        path = Path(file.name)
    if suffix in NIFTI:
        write_nifti(path, scan, result.mask[result.box], result.box)
    else:
        write_itk(path, SimpleITK.GetImageFromArray(result.mask.T), _affine_in_viewer(scan.path, scan.affine))
    return path


def label_on_scan(label: Path, scan: Path, folder: Path) -> Path:
    """The label itself, or, if it was drawn where a viewer puts the scan, a copy in the folder that is moved back."""
    if not scan.name.lower().endswith(NIFTI):
        return label
    try:
        own = read_nifti(scan).affine
        shown = _affine_in_viewer(scan, own)
        if np.allclose(shown, own, atol=SAME_MM) or _has_affine(label, own):
            return label
        image, moved = SimpleITK.ReadImage(str(label)), folder / f"{label_name(label)}.nrrd"
    except (InputError, RuntimeError):  # it is refused, with its cause, when the labels are checked
        return label
    write_itk(moved, image, own @ np.linalg.solve(shown, ras_affine(image)))
    return moved


def _has_affine(label: Path, affine: np.ndarray) -> bool:
    grid = read_label_file(label).grid
    return grid is not None and np.allclose(grid.affine, affine, atol=SAME_MM)
