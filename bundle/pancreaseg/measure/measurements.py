"""Every measurement of one mask, by its name in the report and the summary. What is not known is None."""

from collections.abc import Mapping
from typing import Any

import nibabel as nib
import numpy as np

from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.scan import Scan
from pancreaseg.measure import parts
from pancreaseg.measure.centreline import Course
from pancreaseg.measure.density import core_statistics, tissue_and_core
from pancreaseg.measure.gland import Gland
from pancreaseg.measure.lesions import measure_lesions
from pancreaseg.measure.names import MEASUREMENTS, NESTED, PARTS, SPACINGS, STRUCTURE_VALUES
from pancreaseg.structures import DUCT, LESION

Contents = Mapping[str, np.ndarray]  # the lesion and the duct on the scan's grid, each only if it was looked for


def _acquisition(scan: Scan) -> dict[str, float]:
    """Only DICOM states a slice's thickness. For other files, the step from head to foot stands for it."""
    spacing_mm = nib.affines.voxel_sizes(canonical(scan.voxels, scan.affine)[1])
    thickness_mm = max((one.thickness_mm for one in scan.dicom if one.thickness_mm > 0), default=spacing_mm[0])
    sizes = {"slice_thickness_mm": thickness_mm, **dict(zip(SPACINGS, spacing_mm[::-1]))}
    return {name: round(float(mm), 3) for name, mm in sizes.items()}


def _place(gland: Gland) -> dict[str, Any]:
    points = gland.affine[:3, :3] @ gland.indices
    extent = np.ptp(points, axis=1) + np.abs(gland.affine[:3, :3]).sum(1)
    return {
        "extent_mm": dict(zip(("left_right", "front_back", "head_foot"), extent.round(1).tolist())),
        "centre_ras_mm": (points.mean(1) + gland.affine[:3, 3]).round(1).tolist(),
    }


def _size(volume_ml: float, length_mm: float) -> dict[str, float]:
    return {"length_mm": round(float(length_mm), 1), "thickness_mm": parts.thickness_mm(volume_ml, length_mm)}


def _along(gland: Gland, course: Course, core: np.ndarray) -> dict[str, Any]:
    """The measurements that need a centreline."""
    numbers, voxel_ml = parts.part_numbers(course), gland.scan.voxel_ml
    found: dict[str, Any] = _size(len(numbers) * voxel_ml, course.length_mm)
    found["thickness_profile_mm"] = parts.thickness_profile_mm(course, voxel_ml)
    for number, (part, share) in enumerate(zip(PARTS, np.diff(parts.BORDERS))):
        is_part = numbers == number
        volume_ml = int(np.count_nonzero(is_part)) * voxel_ml
        own = {"ml": round(volume_ml, 3), **_size(volume_ml, share * course.length_mm)}
        own_density = core_statistics(gland.hu[is_part & core], voxel_ml)
        found |= {f"{part}_{name}": value for name, value in {**own, **own_density}.items()}
    return found


def _of_gland(gland: Gland, contents: Contents) -> dict[str, Any]:
    inside, voxel_ml = {name: gland.sample(mask) > 0 for name, mask in contents.items()}, gland.scan.voxel_ml
    tissue, core = tissue_and_core(gland, np.any([np.zeros(len(gland.hu), bool), *inside.values()], axis=0))
    found = {"volume_ml": round(len(gland.hu) * voxel_ml, 3), "missing_parts": parts.missing_parts(gland)}
    found |= _place(gland) | core_statistics(gland.hu[core], voxel_ml)
    if (hu := gland.hu[tissue]).size:
        found |= {"hu_mean": round(float(hu.mean()), 1), "hu_deviation": round(float(hu.std()), 1)}
    if course := parts.whole_course(gland):
        found |= _along(gland, course, core)
    if LESION in inside:
        found |= measure_lesions(gland, inside[LESION])
    if DUCT in inside:
        found["duct_ml"] = round(int(np.count_nonzero(inside[DUCT])) * voxel_ml, 3)
    return found


def measurements(scan: Scan, gland: Gland | None, contents: Contents, spleen_hu: float | None) -> dict[str, Any]:
    found: dict[str, Any] = dict.fromkeys([*MEASUREMENTS, *NESTED])
    found |= _of_gland(gland, contents) if gland else {"volume_ml": 0.0}
    found |= {"spleen_hu": spleen_hu, **_acquisition(scan)}
    if spleen_hu is not None and found["hu_median"] is not None:
        found["hu_minus_spleen"] = round(found["hu_median"] - spleen_hu, 1)
    return found


def structure_values(gland: Gland, contents: Contents) -> np.ndarray:
    """One of STRUCTURE_VALUES for each voxel."""
    course = parts.whole_course(gland)
    values = (
        parts.part_numbers(course) + 1 if course else np.full(len(gland.hu), STRUCTURE_VALUES["undivided"], np.uint8)
    )
    for name in (DUCT, LESION):
        if name in contents:
            values[gland.sample(contents[name]) > 0] = STRUCTURE_VALUES[name]
    return values
