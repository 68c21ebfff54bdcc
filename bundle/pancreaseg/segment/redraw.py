"""Propagation of the changes in redrawn axial slices to the slices near them. Arrays are (z, y, x)."""

from collections.abc import Iterable, Mapping
from itertools import pairwise

import numpy as np
from scipy import ndimage

from pancreaseg.geometry import boxes
from pancreaseg.segment.marks import Marks

MAX_DISTANCE_MM = 15.0  # no voxel changes farther than this from a redrawn voxel
MAX_GAP_MM = 2 * MAX_DISTANCE_MM  # redrawn slices that are farther apart are not interpolated
IN_PLANE_MARGIN_MM = 4.0  # a change extends in plane by at most this plus its distance from the redrawn slice
BLUR_MM = 3.5  # the blur's standard deviation is sqrt(BLUR_MM * distance from the redrawn slice)
MAX_DEPTH_MM = 6.0  # signed distances are clipped to this, which keeps a change local


def compute_signed_distance_mm(plane: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return the clipped distance from the outline of a binary plane, positive inside it."""
    if plane.all() or not plane.any():
        return np.where(plane, MAX_DEPTH_MM, -MAX_DEPTH_MM)
    inside = ndimage.distance_transform_edt(plane, spacing_mm)
    outside = ndimage.distance_transform_edt(~plane, spacing_mm)
    half_pixel_mm = spacing_mm.min() / 2
    return np.where(plane, inside - half_pixel_mm, half_pixel_mm - outside).clip(-MAX_DEPTH_MM, MAX_DEPTH_MM)


def find_gaps(slice_indices: Iterable[int], slice_spacing_mm: float) -> list[tuple[int, int]]:
    """Return the consecutive pairs of redrawn slices that are too far apart to be interpolated."""
    pairs = pairwise(sorted(slice_indices))
    return [(lower, upper) for lower, upper in pairs if (upper - lower) * slice_spacing_mm > MAX_GAP_MM]


def _interpolate_displacement(
    displacements: Mapping[int, np.ndarray], nearest: list[int], z: int, spacing_mm: np.ndarray
) -> np.ndarray:
    """Return how far the outline moves in slice `z`, given the nearest redrawn slices below and above it.

    The displacement that both slices have in common is kept. The rest of each fades and blurs with distance.
    """
    sources = [index for index in nearest if index in displacements]
    common = np.zeros_like(displacements[sources[0]])
    if len(sources) == 2 and not find_gaps(sources, spacing_mm[0]):
        common = np.median([*(displacements[index] for index in sources), common], 0)
    fade_mm = min(MAX_DISTANCE_MM, np.ptp(nearest) * spacing_mm[0]) if len(nearest) == 2 else MAX_DISTANCE_MM
    displacement = common.copy()
    for index in sources:
        distance_mm = abs(z - index) * spacing_mm[0]
        if distance_mm < fade_mm:
            std = np.sqrt(BLUR_MM * distance_mm) / spacing_mm[1:]
            blurred = ndimage.gaussian_filter(displacements[index] - common, std, mode="constant", truncate=2.5)
            displacement += (1 - distance_mm / fade_mm) * blurred
    return displacement


def propagate_slices(mask: np.ndarray, spacing_mm: np.ndarray, planes: Mapping[int, np.ndarray], marks: Marks) -> None:
    """Write `planes` into `mask`, and move the outline of nearby slices as it moved in them.

    Args:
        mask: the mask, which is changed in place.
        spacing_mm: its voxel size.
        planes: the newly redrawn slices by index.
        marks: all marks so far, including `planes`.
    """
    changed_box = boxes.bounding_box(np.any([mask[z] != plane for z, plane in planes.items()], axis=0))
    if changed_box is None:
        return
    pixel_mm = spacing_mm[1:]
    area = boxes.padded(changed_box, np.ceil(MAX_DEPTH_MM / pixel_mm), mask.shape[1:])
    displacements = {
        z: compute_signed_distance_mm(plane[area], pixel_mm) - compute_signed_distance_mm(mask[z][area] > 0, pixel_mm)
        for z, plane in planes.items()
    }
    redrawn = np.array(sorted(marks.planes))
    for z in set(range(len(mask))) - set(marks.planes):
        nearest = [*redrawn[redrawn < z][-1:].tolist(), *redrawn[redrawn > z][:1].tolist()]
        if not any(abs(z - index) * spacing_mm[0] <= MAX_DISTANCE_MM for index in nearest if index in planes):
            continue
        before = mask[z][area] > 0
        displacement = _interpolate_displacement(displacements, nearest, z, spacing_mm)
        after = compute_signed_distance_mm(before, pixel_mm) + displacement > 0
        box = (slice(z, z + 1), *area)
        from_redrawn_mm = np.abs(redrawn - z).min() * spacing_mm[0]
        fixed_foreground = marks.held(box, spacing_mm, True, from_redrawn_mm)[0]
        fixed_background = marks.held(box, spacing_mm, False, from_redrawn_mm)[0]
        mask[z][area] = np.where(before, after | fixed_foreground, after & ~fixed_background)
    for z, plane in planes.items():
        mask[z] = plane


def apply_near_changes(
    mask: np.ndarray, proposal: np.ndarray, spacing_mm: np.ndarray, planes: Mapping[int, np.ndarray]
) -> None:
    """Copy `proposal` into `mask` only near voxels that `planes` change in the same direction.

    So erasing never adds a voxel, and painting never removes one, whatever produced the proposal.

    Args:
        mask: the mask from before the slices were redrawn, which is changed in place.
        proposal: the mask after propagation.
        spacing_mm: their voxel size.
        planes: the redrawn slices by index.
    """
    changes = [(z, value, (planes[z] == value) & (mask[z] != value)) for z in planes for value in (True, False)]
    for z, value, changed in changes:
        if (changed_box := boxes.bounding_box(changed)) is None:
            continue
        box = boxes.padded((slice(z, z + 1), *changed_box), MAX_DISTANCE_MM // spacing_mm, mask.shape)
        in_plane_mm = ndimage.distance_transform_edt(~changed[box[1:]], spacing_mm[1:])
        axial_mm = np.abs(np.ogrid[box][0] - z) * spacing_mm[0]
        is_near = (np.hypot(in_plane_mm, axial_mm) <= MAX_DISTANCE_MM) & (in_plane_mm <= IN_PLANE_MARGIN_MM + axial_mm)
        mask[box][is_near & (proposal[box] == value)] = value
