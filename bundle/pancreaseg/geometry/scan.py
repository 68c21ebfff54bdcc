"""A volume as its file stores it, and the limits on what is read."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np

from pancreaseg.errors import InputError

MAX_VOXELS = 2**31  # 512 x 512 x 8,192
MAX_FIELD_MM = 3000.0
FAT_HU = -90.0
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse


@dataclass(frozen=True)
class DicomIdentity:
    """The non-empty PatientID and FrameOfReferenceUID values of a DICOM series or label."""

    patient_ids: frozenset[str] = field(default=frozenset(), repr=False)
    frame_of_reference_uids: frozenset[str] = field(default=frozenset(), repr=False)

    @classmethod
    def from_values(cls, patient_ids: Iterable[object], frame_of_reference_uids: Iterable[object]) -> Self:
        """Build an identity from attribute values, ignoring case, padding and empty values."""

        def normalize_values(values: Iterable[object]) -> frozenset[str]:
            return frozenset(str(value or "").strip().casefold() for value in values) - {""}

        return cls(normalize_values(patient_ids), normalize_values(frame_of_reference_uids))

    def find_conflicts(self, other: Self) -> list[str]:
        """Return the keywords that both identities define, with no value in common."""
        pairs = {
            "PatientID": (self.patient_ids, other.patient_ids),
            "FrameOfReferenceUID": (self.frame_of_reference_uids, other.frame_of_reference_uids),
        }
        return [keyword for keyword, (first, second) in pairs.items() if first and second and not first & second]


@dataclass
class Scan:
    """Stored values, unscaled and unturned, so that a scan takes no more memory than its file unpacks to."""

    voxels: np.ndarray
    affine: np.ndarray
    source: str
    slope: float = 1.0
    intercept: float = 0.0
    header: nib.Nifti1Header | None = None  # a NIfTI input's, for its qform and sform
    dicom: Sequence[Any] = field(default=(), repr=False)  # a DICOM input's images, without their pixels
    clipped_to_hu: tuple[float, float] | None = None
    path: Path | None = None
    identity: DicomIdentity = field(default=DicomIdentity(), repr=False)
    slice_positions_mm: np.ndarray | None = field(default=None, repr=False)  # RAS origin of each DICOM slice
    inferred_axis_codes: str | None = None  # such as "LAS", if `affine` has the directions that the anatomy shows

    def __post_init__(self) -> None:
        spacing = self.spacing_mm
        if not np.isfinite(self.affine).all() or spacing.min() < 1e-6:
            raise InputError(f"{self.source}: a voxel spacing is zero or not a number; convert the scan again")
        if abs(np.linalg.det(self.affine[:3, :3] / spacing)) < 0.1:
            raise InputError(f"{self.source}: the affine is singular, so it places no volume; convert the scan again")
        if spacing.min() < 0.02 or (spacing * self.voxels.shape).max() > MAX_FIELD_MM:
            sizes = " x ".join(f"{mm:.3g}" for mm in spacing)
            raise InputError(f"{self.source}: voxels of {sizes} mm fit no patient; check the spacing and its units")

    @property
    def has_orientation(self) -> bool:
        """False for a NIfTI file with neither qform nor sform. Its voxels have a size, but no position."""
        return self.header is None or bool(self.header["sform_code"] > 0 or self.header["qform_code"] > 0)

    @property
    def spacing_mm(self) -> np.ndarray:
        return nib.affines.voxel_sizes(self.affine)

    @property
    def voxel_ml(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3]))) / 1000

    def values(self, stored: np.ndarray) -> np.ndarray:
        """Part of `voxels` as a new float32 array of real values: HU, for a CT."""
        values = stored.astype(np.float32)
        if (self.slope, self.intercept) != (1, 0):
            values *= self.slope
            values += self.intercept
        if stored.dtype.kind == "f":
            values[np.isnan(values)] = -1024
        if self.clipped_to_hu and self.clipped_to_hu[0] > FAT_HU:
            # Inside a body, what such a floor hides is nearly all fat. The 5 HU allow for lossy compression.
            values[values <= self.clipped_to_hu[0] + 5] = FAT_HU
        return values


def checked_shape(shape: Sequence[int], source: str) -> tuple[int, int, int]:
    """The three dimensions that a header claims. Readers call this before they allocate."""
    shape = [int(n) for n in shape]
    text = " x ".join(map(str, shape))
    if len(shape) < 3:
        raise InputError(f"{source}: one 2D image ({text}); give the whole 3D scan")
    if min(shape) < 1:
        raise InputError(f"{source}: the header gives an empty size ({text}); convert the scan again")
    if math.prod(shape[3:]) > 1:
        raise InputError(f"{source}: 4D, with several phases or channels ({text}); save one phase as a 3D file")
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{source}: {text} voxels is over the limit of {MAX_VOXELS:,}; crop it to the abdomen")
    return shape[0], shape[1], shape[2]
