"""The one place that chooses a reader."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pancreaseg.errors import InputError, require
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.names import FORMATS, ITK, NIFTI, find_equalized_copy, header_of, is_archive, is_dicom
from pancreaseg.io.nifti import check_spacing_consistency, read_nifti

ROUNDING_TOLERANCE = 0.01  # of a label value


def read_image(path: str | Path, series: str | None = None, files: Sequence[Path] = ()) -> Scan:
    """Read a scan or a mask in any supported format. `series` and `files` select a DICOM series."""
    path = header_of(Path(path))
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.name.lower().endswith(NIFTI):
        scan = read_nifti(path)
    elif path.name.lower().endswith(ITK):
        scan = require("pancreaseg.io.itk", "formats").read_itk(path)
    elif path.is_file() and not is_archive(path) and not is_dicom(path):
        raise InputError(f"{path}: not a format that pancreaseg reads; unpack or convert it to {FORMATS}")
    else:
        scan = require("pancreaseg.io.dicom.series", "formats").read_dicom(path, series, files)
    scan.path = path
    return scan


def read_volume(path: str | Path, series: str | None = None, files: Sequence[Path] = ()) -> Scan:
    """Read a scan as `read_image` does, and raise InputError if there is evidence that its voxel spacing is wrong."""
    scan = read_image(path, series, files)
    check_spacing_consistency(scan)
    if scan.path and (equalized := find_equalized_copy(scan.path)):
        raise InputError(
            f"{scan.source}: its slices are unevenly spaced, which its header cannot describe; "
            f"use {equalized.name}, the evenly spaced copy that dcm2niix wrote beside it"
        )
    return scan


def round_labels(image: Scan) -> Scan:
    """Return a label map with integer voxels and no scaling.

    Integers that were saved under a `scl_slope` below 1 are off by up to half of that slope, and are restored.

    Raises:
        InputError: if the values are not integers, as in a probability map.
    """
    is_float = image.voxels.dtype.kind == "f"
    if not is_float and (image.slope, image.intercept) == (1, 0):
        return image
    values = image.values(np.nan_to_num(image.voxels) if is_float else image.voxels)
    rounded = np.rint(values)
    quantization_error = 0 if is_float or abs(image.slope) >= 1 else abs(image.slope) / 2
    if not np.abs(values - rounded).max() <= max(ROUNDING_TOLERANCE, 1.001 * quantization_error):
        raise InputError(f"{image.source}: its values are not whole numbers; give a label map, not probabilities")
    dtype = np.int16 if np.abs(rounded).max() < 2**15 else np.int32
    return replace(image, voxels=rounded.astype(dtype), slope=1.0, intercept=0.0)


def read_labels(path: str | Path) -> Scan:
    """Read a label map, with integer voxels."""
    return round_labels(read_image(path))


def check_same_grid(case: str, first: Scan, second: Scan) -> None:
    """Refuse two volumes whose voxels lie more than a tenth of a voxel apart. Unoriented ones match by shape."""
    shape = np.array(first.voxels.shape)
    corners = np.c_[np.indices((2, 2, 2)).reshape(3, -1).T * shape, np.ones(8)]
    shift = np.abs(corners @ (np.linalg.solve(first.affine, second.affine) - np.eye(4)).T).max()
    if first.voxels.shape != second.voxels.shape or (first.has_orientation and shift > 0.1):
        raise InputError(
            f"case {case}: {second.source} is not on the grid of {first.source} (shapes {second.voxels.shape} and "
            f"{first.voxels.shape}, up to {shift:.1f} voxels apart); resample it onto that grid"
        )
