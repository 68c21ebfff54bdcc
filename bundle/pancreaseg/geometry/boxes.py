"""Boxes: one slice an axis, always with a start and a stop."""

from collections.abc import Sequence

import numpy as np

Box = tuple[slice, ...]


def box_between(start: np.ndarray, stop: np.ndarray, shape: Sequence[int]) -> Box:
    start = np.clip(start, 0, shape)
    return tuple(slice(int(a), int(b)) for a, b in zip(start, np.clip(stop, start, shape)))


def starts(box: Box) -> np.ndarray:
    return np.array([side.start for side in box])


def stops(box: Box) -> np.ndarray:
    return np.array([side.stop for side in box])


def sizes(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def bounding_box(mask: np.ndarray) -> Box | None:
    """The smallest box round the non-zero voxels, or None if there are none."""
    box: list[slice] = [slice(0, n) for n in mask.shape]
    for axis in np.argsort(np.abs(mask.strides))[::-1]:
        hits = np.flatnonzero(mask[tuple(box)].any(axis=tuple(a for a in range(mask.ndim) if a != axis)))
        if not hits.size:
            return None
        box[axis] = slice(int(hits[0]), int(hits[-1]) + 1)
    return tuple(box)


def padded(box: Box, margin: np.ndarray | int, shape: Sequence[int]) -> Box:
    return box_between(starts(box) - margin, stops(box) + margin, shape)


def union(first: Box, second: Box) -> Box:
    return tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(first, second))


def shifted(box: Box, offset: np.ndarray) -> Box:
    return tuple(slice(side.start + int(by), side.stop + int(by)) for side, by in zip(box, offset))


def touches_edge(box: Box, shape: Sequence[int]) -> bool:
    return bool((starts(box) == 0).any() or (stops(box) == shape).any())


def box_affine(affine: np.ndarray, box: Box) -> np.ndarray:
    """The affine of `array[box]`."""
    moved = affine.copy()
    moved[:3, 3] += affine[:3, :3] @ starts(box)
    return moved
