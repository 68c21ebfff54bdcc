"""Drawing a label that consists of planar pieces: the contours of an RTSTRUCT, or the frames of a SEG.

A *plane* is one index along an axis of a grid, and a *depth* is a fractional index along it. A *slice* is an image that
the label was drawn on. Slices and planes coincide, unless the scan's slice spacing changes.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum, auto

import nibabel as nib
import numpy as np
from scipy import ndimage

from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.io.labels.placement import Grid, off_grid

TOLERANCE_PLANES = 0.25
MAX_ISOLATED_SLICES = 3  # up to this many may be small separate regions
MAX_SLICE_INTERVAL_MM = 10.5
DICOM_SLICE_AXIS = 2
# Takes the indices of one slice's pieces, a grid of one plane and the axis normal to it. Returns a 2D mask.
SliceRasterizer = Callable[[list[int], Grid, int], np.ndarray]


class Coverage(Enum):
    """Where the writer of a label is known to have put a piece, wherever the region is not empty."""

    UNKNOWN = auto()
    EVERY_SLICE = auto()
    EVERY_PLANE = auto()


def to_indices(points_mm: np.ndarray, grid: Grid) -> np.ndarray:
    """Convert RAS points to fractional voxel indices."""
    return nib.affines.apply_affine(np.linalg.inv(grid.affine), points_mm)


def box_round_points(points_mm: np.ndarray, grid: Grid) -> Box:
    """Return the bounding box of the voxels nearest to the points. It may extend beyond the grid."""
    nearest = np.rint(to_indices(points_mm, grid)).astype(int)
    return tuple(slice(int(first), int(last) + 1) for first, last in zip(nearest.min(0), nearest.max(0)))


def interpolate_masks(first: np.ndarray, second: np.ndarray, fraction: float) -> np.ndarray:
    """Return the mask at `fraction` of the distance from `first` to `second`.

    Its pixels are those with the highest interpolated signed distance. Its area is interpolated linearly, so the
    volume between the slices follows the trapezoidal rule, even where one of them is empty.
    """
    score = np.zeros(first.shape)
    area = 0.0
    for mask, weight in ((first, 1 - fraction), (second, fraction)):
        if mask.any():
            padded = np.pad(mask, 1)
            signed_distance = ndimage.distance_transform_edt(padded) - ndimage.distance_transform_edt(~padded)
            score += weight * signed_distance[1:-1, 1:-1]
            area += weight * np.count_nonzero(mask)
    result = first & second
    candidates = np.flatnonzero(first ^ second)
    ranking = np.argsort(-score.flat[candidates], stable=True)
    result.flat[candidates[ranking[: round(area) - np.count_nonzero(result)]]] = True
    return result


def _infer_slice_depths(depths: np.ndarray, plane_mm: float, coverage: Coverage) -> np.ndarray | None:
    """Infer the slices from the pieces alone, where two or more equal intervals in a row exceed one plane."""
    depths = np.sort(depths)
    depths = depths[np.diff(depths, prepend=-np.inf) > TOLERANCE_PLANES]
    intervals = np.diff(depths, prepend=-np.inf, append=np.inf)
    is_thin = np.abs(intervals - 1) <= TOLERANCE_PLANES
    is_thick = (intervals > 1 + TOLERANCE_PLANES) & (intervals * plane_mm <= MAX_SLICE_INTERVAL_MM)
    if len(depths) < 3 or (coverage is Coverage.UNKNOWN and not is_thin.any()):
        return None
    starts_run = is_thick[:-1] & is_thick[1:] & (np.abs(np.diff(intervals)) <= TOLERANCE_PLANES)
    if not starts_run.any():
        return None
    is_in_run = np.convolve(starts_run, [1, 1]) > 0
    is_transition = ndimage.binary_dilation(is_in_run) & (intervals <= intervals[is_in_run].max() + TOLERANCE_PLANES)
    is_connected = is_thin | is_transition
    empty_depths = []
    for index, depth in enumerate(depths):
        for direction, outer, inner in ((-1, index, index + 1), (1, index + 1, index)):
            if not is_connected[outer]:
                interval = intervals[inner] if is_connected[inner] else 1
                empty_depths.append(depth + direction * min(interval, intervals[outer] / 2))
    return np.union1d(depths, empty_depths)


def _find_uneven_slice_depths(depths: np.ndarray, grid: Grid, axis: int, coverage: Coverage) -> np.ndarray | None:
    """Return the depths of the slices that the pieces lie on, or None if those are the grid's planes."""
    if coverage is Coverage.EVERY_PLANE:
        return None
    if grid.slice_positions_mm is None:
        return _infer_slice_depths(depths, nib.affines.voxel_sizes(grid.affine)[axis], coverage)
    slice_depths = to_indices(grid.slice_positions_mm, grid)[:, DICOM_SLICE_AXIS]
    if axis != DICOM_SLICE_AXIS or np.allclose(np.diff(slice_depths), 1, atol=1e-3):
        return None
    within_scan = depths[(depths > slice_depths[0]) & (depths < slice_depths[-1])]
    distances = np.abs(slice_depths[_find_nearest(within_scan, slice_depths)] - within_scan)
    return slice_depths if (distances <= TOLERANCE_PLANES).all() else None


def _find_nearest(depths: np.ndarray, slice_depths: np.ndarray) -> np.ndarray:
    return np.rint(np.interp(depths, slice_depths, np.arange(len(slice_depths)))).astype(int)


def _skips_slices(slice_indices: Sequence[int]) -> bool:
    """Return whether the label was drawn on every second slice or fewer, throughout or in part."""
    steps = np.diff(sorted(slice_indices)).tolist()
    if len(steps) >= MAX_ISOLATED_SLICES and min(steps) > 1:
        return True
    return any(step > 1 and len(list(run)) >= MAX_ISOLATED_SLICES for step, run in itertools.groupby(steps))


def draw_planar_label(
    pieces_mm: Sequence[np.ndarray], rasterize_slice: SliceRasterizer, grid: Grid, source: str, coverage: Coverage
) -> tuple[np.ndarray, Box]:
    """Draw a label on a grid, interpolating the planes that lie between two slices.

    Args:
        pieces_mm: for each piece, RAS points that span it. At least one piece.
        rasterize_slice: draws the pieces of one slice.
        grid: the target.
        source: the label's name, for error messages.
        coverage: what is known of the label's writer.

    Returns:
        The mask, and the box of `grid` that it fills.

    Raises:
        InputError: if the pieces are not on the grid's slices, or skip some.
    """
    pieces = [to_indices(piece, grid) for piece in pieces_mm]
    thicknesses = np.max([np.ptp(piece, axis=0) for piece in pieces], axis=0)
    axis = int(thicknesses.argmin())
    depths = np.array([piece[:, axis].mean() for piece in pieces])
    slice_depths = _find_uneven_slice_depths(depths, grid, axis, coverage)
    is_off_planes = slice_depths is None and np.abs(depths - np.rint(depths)).max() > TOLERANCE_PLANES
    if is_off_planes or thicknesses[axis] > 2 * TOLERANCE_PLANES:
        raise off_grid(source, grid, "it was drawn on other slices")
    if slice_depths is None:
        slice_depths = np.arange(np.rint(depths.min()), np.rint(depths.max()) + 1)

    pieces_by_slice = defaultdict(list)
    for piece_index, slice_index in enumerate(_find_nearest(depths, slice_depths).tolist()):
        if abs(depths[piece_index] - slice_depths[slice_index]) <= TOLERANCE_PLANES:  # else it is beyond the scan
            pieces_by_slice[slice_index].append(piece_index)
    if coverage is Coverage.UNKNOWN and _skips_slices(list(pieces_by_slice)):
        raise off_grid(source, grid, "it skips slices")

    sides = list(box_round_points(np.concatenate(pieces_mm), grid))
    margin = int(np.diff(slice_depths).max(initial=1) - 1e-3)
    sides[axis] = slice(sides[axis].start - margin, sides[axis].stop + margin)
    box = boxes.padded(tuple(sides), 0, grid.shape)
    mask = np.zeros(boxes.sizes(box), bool)
    if not mask.size:
        return mask, box

    planes = np.moveaxis(mask, axis, 0)
    plane_grid = grid.cropped((*box[:axis], slice(0, 1), *box[axis + 1 :]))
    slice_masks = {index: rasterize_slice(members, plane_grid, axis) for index, members in pieces_by_slice.items()}
    positions = np.interp(np.arange(box[axis].start, box[axis].stop), slice_depths, np.arange(len(slice_depths)))
    empty = np.zeros(planes.shape[1:], bool)
    for plane, position in zip(planes, positions.round(3)):
        below = slice_masks.get(int(position), empty)
        above = slice_masks.get(int(position) + 1, empty)
        plane[:] = interpolate_masks(below, above, position % 1) if position % 1 else below
    return mask, box
