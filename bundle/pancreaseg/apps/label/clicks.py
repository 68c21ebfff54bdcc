"""A viewer's foreground and background points. It sends all of a scan's points each time, and no mask."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import nibabel as nib
import numpy as np

from pancreaseg.errors import InputError
from pancreaseg.geometry.scan import Scan
from pancreaseg.results.result import Result

RIGHT_HANDED = "right_handed_indices"  # an option, since 3D Slicer reverses a left-handed file's slices as it loads it
Click = tuple[tuple[int, ...], bool]  # a voxel of the file, and whether it is gland


def _voxel(point: Any, scan: Scan, right_handed: bool) -> tuple[int, ...]:
    try:
        i, j, k = (round(index) for index in point)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{scan.source}: give each point as the indices [i, j, k] of a voxel") from None
    if not all(0 <= index < size for index, size in zip((i, j, k), scan.voxels.shape)):
        raise InputError(f"{scan.source}: the point [{i}, {j}, {k}] is outside the scan; delete it")
    is_reversed = right_handed and np.linalg.det(scan.affine) < 0
    return i, j, scan.voxels.shape[2] - 1 - k if is_reversed else k


def clicks_of(request: Mapping[str, Any], scan: Scan) -> list[Click]:
    add, remove = (request.get(key) or [] for key in ("foreground", "background"))
    if not isinstance(add, list) or not isinstance(remove, list):
        raise InputError(f"{scan.source}: give foreground and background as lists of points")
    add, remove = ([_voxel(p, scan, bool(request.get(RIGHT_HANDED))) for p in points] for points in (add, remove))
    if set(add) & set(remove):
        raise InputError(f"{scan.source}: one voxel is both foreground and background; delete one of the points")
    return list((dict.fromkeys(add, True) | dict.fromkeys(remove, False)).items())


@dataclass
class ClickedScan:
    """Remembers the order in which the points came, so that a new one costs one click and undoes no other."""

    automatic: Result
    clicks: list[Click] = field(default_factory=list)
    corrected: Result | None = None

    def answer(self, request: Mapping[str, Any]) -> Result:
        """If a point has been moved or deleted, the others are applied again to the automatic mask."""
        wanted, result = clicks_of(request, self.automatic.scan), self.corrected or self.automatic
        kept, new = [c for c in self.clicks if c in wanted], [c for c in wanted if c not in self.clicks]
        result, due = (result, new) if kept == self.clicks else (self.automatic, kept + new)
        for voxel, adds in due:
            point = nib.affines.apply_affine(result.affine, voxel)
            result = result.correct(add=[point]) if adds else result.correct(remove=[point])
        self.clicks, self.corrected = kept + new, result
        return result
