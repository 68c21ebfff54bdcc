"""What every label format is read as."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import ndimage

from pancreaseg.errors import InputError
from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.scan import DicomIdentity, Scan, checked_shape
from pancreaseg.io.labels.placement import Grid, check_identity, check_nested, field_on, laid_on, off_grid
from pancreaseg.io.labels.planes import box_round_points

MAX_VALUE = 2**16 - 1


@dataclass(frozen=True)
class Segment:
    """One region of a label, with the value and the name that its file gives it, if any."""

    value: int | None
    name: str | None
    draw: Callable[[Grid], tuple[np.ndarray, Box]]  # its mask within a box of that grid
    points_mm: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # round it, if it is placed by position

    @property
    def keys(self) -> set[int | str]:
        """What a user may pick it by."""
        return {key for key in (self.value, self.name and self.name.casefold()) if key}


@dataclass(frozen=True)
class LabelFile:
    source: str
    segments: tuple[Segment, ...]
    grid: Grid | None  # contours have none, and nor has an empty 3D Slicer segmentation
    by_position: bool = False  # DICOM objects place each slice, and may reach past either end of the scan
    identity: DicomIdentity = field(default=DicomIdentity(), repr=False)
    has_table_names: bool = False  # from a label table, which survives a renumbering of the values

    @classmethod
    def from_label_map(cls, labels: Scan, table: Mapping[int, str]) -> Self:
        """Return a segment for each value that occurs, with its name in `table`.

        A table lists all that a tool can label, and not what it looked for, so its other values are left out.
        """
        segments = tuple(replace(segment, name=table.get(segment.value or 0)) for segment in segments_of(labels, {}))
        return cls(labels.source, segments, get_label_grid([labels]), has_table_names=bool(table))

    def check_on(self, scan: Grid) -> None:
        """Raise InputError if this label cannot belong to `scan`."""
        check_identity(self.identity, self.source, scan)
        if self.grid and not self.by_position:
            check_nested(self.grid, scan)
        points = _points_mm(self.segments)
        if len(points) and not all(boxes.sizes(boxes.padded(box_round_points(points, scan), 0, scan.shape))):
            raise off_grid(self.source, scan, "it lies beside it")


def is_placeholder(name: str) -> bool:
    """Whether this is what an editor calls a segment that nobody named, such as 3D Slicer's `Segment_1`."""
    return bool(re.fullmatch(r"((segment|label)[ _-]*)?\d*", name.strip(), re.IGNORECASE))


def _points_mm(segments: Iterable[Segment]) -> np.ndarray:
    return np.concatenate([np.zeros((0, 3)), *(segment.points_mm for segment in segments)])


def get_label_grid(layers: Sequence[Scan]) -> Grid | None:
    """Return the layers' grid, or None for the single empty voxel that 3D Slicer saves as an empty segmentation."""
    is_empty_voxel = all(layer.voxels.size == 1 and not layer.voxels.any() for layer in layers)
    return None if is_empty_voxel else Grid.of(layers[0])


def draw_empty(grid: Grid) -> tuple[np.ndarray, Box]:
    """Draw a segment that has no voxels."""
    return np.zeros((0, 0, 0), bool), (slice(0, 0),) * 3


def shared_grid(files: Sequence[LabelFile], wanted: Iterable[Segment]) -> Grid:
    """A grid that holds the wanted segments of these files, for when their scan is not at hand. Any may be cropped."""
    maps = [file.grid for file in files if file.grid and not file.by_position]
    grids = maps or [file.grid for file in files if file.grid][:1]
    if not grids:
        raise InputError(f"{files[0].source}: contours have no voxels of their own; give the other side as a mask")
    first, *others = grids
    for file in files:
        check_identity(file.identity, file.source, first)
    whole = tuple(slice(0, n) for n in first.shape)
    for other in others:
        if sorted(other.shape) == sorted(first.shape):
            check_nested(other, first)
        whole = boxes.union(whole, field_on(other, first))
    if len(points := _points_mm(wanted)):
        whole = boxes.union(whole, box_round_points(points, first))
    checked_shape(boxes.sizes(whole), files[0].source)
    return first.cropped(whole)


def mask_of(segments: Iterable[Segment], grid: Grid) -> np.ndarray:
    """Their union. Only the boxes that they fill are touched, so the rest of the mask takes no memory."""
    mask = np.zeros(grid.shape, bool, order="F")
    for segment in segments:
        part, box = segment.draw(grid)
        mask[box] |= part
    return mask


def _boxes_by_value(labels: Scan) -> dict[int, Box]:
    marked = boxes.bounding_box(labels.voxels)
    if marked is None:
        return {}
    part = labels.voxels[marked]
    if part.min() < 0 or part.max() > MAX_VALUE:
        raise InputError(f"{labels.source}: has values from {part.min()} to {part.max()}; give a label map")
    found = enumerate(ndimage.find_objects(part.T), 1)  # transposed, it runs in the file's memory order
    return {value: boxes.shifted(box[::-1], boxes.starts(marked)) for value, box in found if box}


def _draw_value(labels: Scan, value: int, box: Box, grid: Grid) -> tuple[np.ndarray, Box]:
    return laid_on(labels.voxels[box] == value, Grid.of(labels).cropped(box), grid)


def segments_of(labels: Scan, names: Mapping[int, str]) -> tuple[Segment, ...]:
    """A segment for each value that a label map holds or names."""
    drawers = {value: partial(_draw_value, labels, value, box) for value, box in _boxes_by_value(labels).items()}
    values = sorted(drawers.keys() | names.keys())
    return tuple(Segment(value, names.get(value), drawers.get(value, draw_empty)) for value in values)
