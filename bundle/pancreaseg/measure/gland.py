"""A mask's voxels, cut out of their scan and turned to (z, y, x), so that no measurement depends on a file's layout."""

from dataclasses import dataclass
from functools import cached_property

import nibabel as nib
import numpy as np

from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.labels.placement import Grid, laid_on
from pancreaseg.measure.centreline import Course, course_of


@dataclass(frozen=True)
class Gland:
    """`box` is in the scan's own indices. An array with a value for each voxel is in the order of `inside`'s."""

    scan: Scan
    box: Box
    inside: np.ndarray
    affine: np.ndarray

    @classmethod
    def of(cls, scan: Scan, mask: np.ndarray, within: Box | None = None) -> "Gland | None":
        """None if the mask is empty. `within`, a box that is known to hold it, spares a search of the whole scan."""
        within = within or tuple(slice(0, n) for n in mask.shape)
        if (box := boxes.bounding_box(mask[within])) is None:
            return None
        box = boxes.padded(boxes.shifted(box, boxes.starts(within)), 1, mask.shape)
        view, affine = canonical(mask[box], boxes.box_affine(scan.affine, box))
        return cls(scan, box, np.ascontiguousarray(view, bool), affine)

    @property
    def spacing_mm(self) -> np.ndarray:
        return nib.affines.voxel_sizes(self.affine)

    @cached_property
    def _flat(self) -> np.ndarray:
        return np.flatnonzero(self.inside)

    @cached_property
    def indices(self) -> np.ndarray:
        return np.array(np.unravel_index(self._flat, self.inside.shape))

    @cached_property
    def hu(self) -> np.ndarray:
        return self.scan.values(self.sample(self.scan.voxels))

    @cached_property
    def cut_faces(self) -> dict[tuple[int, int], np.ndarray]:
        """The voxels on each face of the scan that the gland touches, by axis and end (0 or -1)."""
        faces = [(axis, end) for axis in range(3) for end in (0, -1) if np.moveaxis(self.inside, axis, 0)[end].any()]
        return {(axis, end): self.indices[axis] == end % self.inside.shape[axis] for axis, end in faces}

    @cached_property
    def course(self) -> Course | None:
        return course_of(self.indices, self.affine)

    def sample(self, on_scan: np.ndarray) -> np.ndarray:
        """Each voxel's value in an array on the scan's grid."""
        return self.values_of(canonical(on_scan[self.box], self.scan.affine)[0])

    def values_of(self, picture: np.ndarray) -> np.ndarray:
        """Each voxel's value in an array like `inside`."""
        return picture.ravel()[self._flat]

    def picture_of(self, values: np.ndarray) -> np.ndarray:
        """The inverse: an array like `inside`, and zero outside the gland."""
        picture = np.zeros(self.inside.size, values.dtype)
        picture[self._flat] = values
        return picture.reshape(self.inside.shape)

    def on_scan(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `sample`, within `box`."""
        scan_grid = Grid.of(self.scan)
        own = Grid(self.inside.shape, self.affine, self.scan.source, uncropped=scan_grid)
        return laid_on(self.picture_of(values), own, scan_grid)[0]
