"""Where the slices of a stack lie: on an even grid, or on one that their spacing changes along, or with a gap."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pancreaseg.errors import InputError
from pancreaseg.geometry.scan import LPS_TO_RAS, checked_shape
from pancreaseg.io.dicom.slices import Slice

ROUNDING_MM = 0.11  # two positions, each written to 0.1 mm
POSITION_TOLERANCE = 0.2  # of the distance between slices
JUMP = 1.3  # an interval this much longer than another is not the same interval
STEADY_INTERVALS = 3  # so many equal intervals in a row are a spacing, and not slices that were lost


@dataclass(frozen=True)
class Placement:
    affine: np.ndarray  # from (column, row, plane) to RAS
    slice_of_plane: np.ndarray  # which slice each plane of the grid is at; 3.25 is a quarter of the way from 3 to 4


def depths_mm(slices: Sequence[Slice]) -> np.ndarray:
    return np.array([one.depth_mm for one in slices])


def _tolerance_mm(step_mm: float) -> float:
    return min(max(ROUNDING_MM, POSITION_TOLERANCE * step_mm), step_mm / 3)


def is_even(depths: np.ndarray) -> bool:
    """Whether sorted depths are equally spaced."""
    even, step = np.linspace(depths[0], depths[-1], len(depths), retstep=True)
    return bool(np.abs(depths - even).max() < _tolerance_mm(float(step)))


def _steady(intervals: np.ndarray) -> np.ndarray:
    """Which intervals are in a run of equal ones. Where there is no run, the shortest stands for one."""
    if len(intervals) >= STEADY_INTERVALS:
        runs = sliding_window_view(intervals, STEADY_INTERVALS)
        if (starts := np.ptp(runs, axis=1) <= ROUNDING_MM + 0.02 * runs.min(1)).any():
            return np.convolve(starts, np.ones(STEADY_INTERVALS)) > 0
    return intervals == intervals.min()


def _gaps(slices: Sequence[Slice], intervals: np.ndarray, steady: np.ndarray) -> np.ndarray:
    """The intervals in which slices are missing, as opposed to those in which the spacing changes."""
    thickness = np.array([one.thickness_mm for one in slices])
    runs = np.flatnonzero(steady)
    places = np.arange(len(intervals))
    before, after = np.searchsorted(runs, places, "right") - 1, np.searchsorted(runs, places)
    steady_mm = intervals[runs]
    nearby = np.maximum(steady_mm.take(before, mode="clip"), steady_mm.take(after, mode="clip"))
    reach = np.maximum(thickness[1:], thickness[:-1])
    is_uncovered, is_thicker = intervals > JUMP * reach, reach > JUMP * thickness.min()
    is_jump = (intervals > JUMP * nearby) & (is_uncovered | ~is_thicker)
    numbers_skip = np.abs(np.diff([one.instance for one in slices])) != 1
    return is_jump | (is_uncovered & numbers_skip & (intervals > JUMP * intervals[steady].min()))


def _finest_grid(slices: Sequence[Slice], source: Path) -> np.ndarray:
    """Depths at the finest of the stack's spacings, through the slices that have it."""
    depths = depths_mm(slices)
    intervals = np.diff(depths)
    steady = _steady(intervals)
    finest = np.flatnonzero(steady & (intervals <= intervals[steady].min() + ROUNDING_MM))
    step, anchor = intervals[finest].mean(), depths[finest[0]]
    if len(gaps := np.flatnonzero(_gaps(slices, intervals, steady))):
        first = f"{intervals[gaps[0]]:.3g} mm after slice {gaps[0] + 1} of {len(slices)}"
        found = f"a gap of {first}" if len(gaps) == 1 else f"{len(gaps)} gaps, the first of {first}"
        raise InputError(
            f"{source}: slices are missing ({found}, where others are {step:.3g} mm apart); "
            "copy or export the whole series again"
        )
    below, above = np.floor(np.array([anchor - depths[0], depths[-1] - anchor]) / step + POSITION_TOLERANCE)
    checked_shape((*map(int, slices[0].plane.size), int(below + above + 1)), str(source))
    return anchor + step * np.arange(-below, above + 1)


def place(slices: Sequence[Slice], source: Path) -> Placement:
    """The grid of slices that are in order of depth, one to a position. Gantry tilt shears it."""
    depths, positions = depths_mm(slices), np.array([one.position for one in slices])
    per_mm = (positions[-1] - positions[0]) / (depths[-1] - depths[0])
    spacing, cosines = slices[0].plane.spacing_mm, np.reshape(slices[0].plane.cosines, (2, 3))
    aside_mm = np.linalg.norm(positions - positions[0] - np.outer(depths - depths[0], per_mm), axis=1).max()
    if aside_mm > max(2 * ROUNDING_MM, min(spacing) / 2):
        raise InputError(
            f"{source}: its slices shift sideways by {aside_mm:.3g} mm, so they do not make one volume; "
            "export one reconstruction, with one centre and tilt"
        )
    if is_even(depths):
        grid, slice_of_plane = np.linspace(depths[0], depths[-1], len(depths)), np.arange(len(depths), dtype=float)
    else:
        grid = _finest_grid(slices, source)
        slice_of_plane = np.interp(grid, depths, np.arange(len(depths))).round(3)
    origin, step = positions[0] + per_mm * (grid[0] - depths[0]), per_mm * (grid[1] - grid[0])
    affine = np.eye(4)
    affine[:3] = np.column_stack([cosines[0] * spacing[1], cosines[1] * spacing[0], step, origin])
    return Placement(LPS_TO_RAS @ affine, slice_of_plane)
