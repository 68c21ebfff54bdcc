"""Laying a mask on a grid that has the same voxels, in any axis order, flipped or cropped. Nothing is interpolated."""

from dataclasses import dataclass, field, replace

import nibabel as nib
import numpy as np
from nibabel import orientations

from pancreaseg.errors import InputError
from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.scan import DicomIdentity, Scan

TOLERANCE_VOXELS = 0.1


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, ...]
    affine: np.ndarray
    source: str
    identity: DicomIdentity = field(default=DicomIdentity(), repr=False)
    slice_positions_mm: np.ndarray | None = field(default=None, repr=False)  # as in Scan
    has_orientation: bool = True
    uncropped: "Grid | None" = field(default=None, repr=False)  # the file's own grid, if this is a part of it

    @classmethod
    def of(cls, scan: Scan) -> "Grid":
        shape = scan.voxels.shape
        return cls(shape, scan.affine, scan.source, scan.identity, scan.slice_positions_mm, scan.has_orientation)

    def cropped(self, box: Box) -> "Grid":
        """The box may reach beyond this grid."""
        affine = boxes.box_affine(self.affine, box)
        return replace(self, shape=boxes.sizes(box), affine=affine, uncropped=self.uncropped or self)


def off_grid(source: str, grid: Grid, cause: str) -> InputError:
    return InputError(
        f"{source} is not on the grid of {grid.source} ({cause}); check that they are of one scan, and "
        "resample it onto that grid"
    )


def check_identity(identity: DicomIdentity, source: str, grid: Grid) -> None:
    """Raise InputError if the DICOM label `source` is of another patient or frame of reference than `grid`."""
    if conflicts := identity.find_conflicts(grid.identity):
        raise InputError(
            f"{source} is of another patient or scan than {grid.source} (different {' and '.join(conflicts)}); "
            "give the label that was drawn on this scan, and anonymise the two together"
        )


def _compute_index_transform(label: Grid, grid: Grid) -> np.ndarray:
    """Return the affine from the indices of `label` to those of `grid`.

    A file with no orientation has no position either, so a label of the same shape and voxel size is matched by index.
    """
    if grid.has_orientation:
        return np.linalg.solve(grid.affine, label.affine)
    label_file, grid_file = label.uncropped or label, grid.uncropped or grid
    spacings_mm = [nib.affines.voxel_sizes(file.affine) for file in (label_file, grid_file)]
    if label_file.shape != grid_file.shape or not np.allclose(spacings_mm[0], spacings_mm[1], rtol=1e-3):
        raise off_grid(
            label.source, grid, "that file has no orientation, so their shapes and voxel sizes must be equal"
        )
    return np.linalg.solve(grid.affine, grid_file.affine) @ np.linalg.solve(label_file.affine, label.affine)


def field_on(label: Grid, grid: Grid) -> Box:
    """The box that the label's voxels fill, in the grid's indices. It may reach beyond the grid."""
    exact = _compute_index_transform(label, grid)
    whole = np.rint(exact)
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * label.shape
    apart = np.abs(nib.affines.apply_affine(exact - whole, corners)).max()
    if apart > TOLERANCE_VOXELS or not np.array_equal(whole[:3, :3] @ whole[:3, :3].T, np.eye(3)):
        cause = "its voxels have another size, angle or position" if label.has_orientation else "it has no orientation"
        raise off_grid(label.source, grid, cause)
    ends = nib.affines.apply_affine(whole, [np.zeros(3), np.subtract(label.shape, 1)]).astype(int)
    return tuple(slice(int(first), int(last) + 1) for first, last in zip(ends.min(0), ends.max(0)))


def check_nested(label: Grid, scan: Grid) -> None:
    """Along each axis, one field must hold the other. A label that is shifted instead has lost its origin."""
    extent = field_on(label, scan)
    before, beyond = -boxes.starts(extent), boxes.stops(extent) - scan.shape
    if (before * beyond < 0).any():
        raise off_grid(label.source, scan, "it lies beside it, in whole or in part")


def laid_on(mask: np.ndarray, own: Grid, grid: Grid) -> tuple[np.ndarray, Box]:
    """The part of a mask that lies within the grid, in the grid's axis order, and the box that it fills."""
    extent = field_on(own, grid)
    turned = orientations.apply_orientation(mask, orientations.io_orientation(_compute_index_transform(own, grid)))
    box = boxes.box_between(boxes.starts(extent), boxes.stops(extent), grid.shape)
    return turned[boxes.shifted(box, -boxes.starts(extent))], box
