"""What a person has marked on a mask. Here every array and index is (z, y, x), at the scan's own resolution."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Self

import nibabel as nib
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from pancreaseg.errors import InputError
from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.scan import Scan

Voxel = tuple[int, ...]
Points = Iterable[Sequence[float]]
HELD_MM = 30.0  # this near a click, a voxel is not changed against it, unless the later mark is nearer still


@dataclass(frozen=True)
class Marks:
    clicks: Mapping[Voxel, bool] = field(default_factory=dict)  # whether each is gland, oldest first
    planes: Mapping[int, np.ndarray] = field(default_factory=dict)  # the redrawn slices

    @classmethod
    def read(cls, scan: Scan, add: Points, remove: Points, slices: Mapping[int, ArrayLike]) -> Self:
        """From points in RAS millimetres, and slices in the scan's own axis order."""
        added, removed = ([_voxel_at(scan, point) for point in points] for points in (add, remove))
        if set(added) & set(removed):
            raise InputError(f"{scan.source}: one voxel is marked both to add and to remove; leave one of them out")
        clicks = dict.fromkeys(added, True) | dict.fromkeys(removed, False)
        planes = dict(_turned_slice(scan, number, plane) for number, plane in slices.items())
        if any(z in planes and planes[z][y, x] != is_gland for (z, y, x), is_gland in clicks.items()):
            raise InputError(f"{scan.source}: a point contradicts the redrawn slice that it lies in; leave one out")
        return cls(clicks, planes)

    def then(self, later: "Marks") -> "Marks":
        """Both sets of marks. One that is put right on an earlier one takes its place."""
        kept = {voxel: is_gland for voxel, is_gland in self.clicks.items() if not later._overrules(voxel, is_gland)}
        return Marks({**kept, **later.clicks}, {**self.planes, **later.planes})

    def _overrules(self, voxel: Voxel, is_gland: bool) -> bool:
        return voxel[0] in self.planes and self.planes[voxel[0]][voxel[1:]] != is_gland

    def held(self, box: Box, spacing_mm: np.ndarray, as_gland: bool, from_mark_mm: np.ndarray) -> np.ndarray:
        """The voxels of the box that must stay gland, or stay background, given their distance from a new mark."""
        held = np.zeros(boxes.sizes(box), bool)
        held[[z - box[0].start for z in self.planes if box[0].start <= z < box[0].stop]] = True
        for voxel, is_gland in self.clicks.items():
            if is_gland == as_gland:
                held |= distance_mm(box, voxel, spacing_mm) < np.minimum(from_mark_mm, HELD_MM)
        return held


def distance_mm(box: Box, voxel: Voxel, spacing_mm: np.ndarray) -> np.ndarray:
    """From one voxel to each voxel of a box."""
    z, y, x = (((side - at) * mm).astype(np.float32) ** 2 for side, at, mm in zip(np.ogrid[box], voxel, spacing_mm))
    return np.sqrt(z + y + x)


def depths_mm(error: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the voxels of an error, and how deep inside it each lies."""
    if (box := boxes.bounding_box(error)) is None:
        return np.zeros((0, error.ndim), int), np.zeros(0)
    part = np.pad(error[box], 1)
    return np.argwhere(part) - 1 + boxes.starts(box), ndimage.distance_transform_edt(part, spacing_mm)[part]


def axial_axis(scan: Scan) -> int:
    """The scan's own axis that runs most nearly from foot to head."""
    return int(np.flatnonzero(nib.io_orientation(scan.affine)[:, 0] == 2)[0])


def _voxel_at(scan: Scan, point: Sequence[float]) -> Voxel:
    try:
        ras_mm = np.array(point, float).reshape(3)
    except (TypeError, ValueError):
        raise InputError(f"{scan.source}: give each point as three numbers, (x, y, z) in RAS millimetres") from None
    view, affine = canonical(scan.voxels, scan.affine)
    index = np.rint(nib.affines.apply_affine(np.linalg.inv(affine), ras_mm)) if np.isfinite(ras_mm).all() else ras_mm
    if not ((index >= 0) & (index < view.shape)).all():
        place = ", ".join(f"{mm:g}" for mm in ras_mm)
        raise InputError(f"{scan.source}: the point ({place}) is outside the scan; give it in RAS millimetres")
    return tuple(index.astype(int).tolist())


def _turned_slice(scan: Scan, number: int, plane: ArrayLike) -> tuple[int, np.ndarray]:
    axis, shape, plane = axial_axis(scan), list(scan.voxels.shape), np.asarray(plane)
    count = shape.pop(axis)
    if not isinstance(number, Integral) or not 0 <= number < count:
        raise InputError(f"{scan.source}: there is no slice {number!r}; its axial slices are 0 to {count - 1}")
    if plane.shape != tuple(shape):
        raise InputError(f"{scan.source}: the redrawn slice {number} is {plane.shape}, and the scan's {tuple(shape)}")
    if not np.isin(plane, (0, 1)).all():
        raise InputError(f"{scan.source}: the redrawn slice {number} must hold only 0 and 1")
    is_upward = nib.io_orientation(scan.affine)[axis, 1] > 0
    turned = canonical(np.expand_dims(plane > 0, axis), scan.affine)[0][0]
    return int(number if is_upward else count - 1 - number), turned
