"""Separable resampling between grids whose axes are parallel, in float32 and in small blocks."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

SLICES_AT_ONCE = 4  # of the source, so that they stay in the cache


def _as_float(part: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(part.astype(np.float32))


def _blocks(centres: np.ndarray, step: float, size: int, block: int) -> Iterator[tuple[slice, slice, torch.Tensor]]:
    """For each block of outputs: its place, the inputs that it reads, and their weights.

    An output is the mean over a window `step` voxels wide. A window of one voxel is linear interpolation.
    """
    half = max(abs(step), 1) / 2
    centres = centres.clip(0, size - 1)
    for start in range(0, len(centres), block):
        part = centres[start : start + block, None]
        first, last = int(max(part.min() - half + 0.5, 0)), int(min(np.ceil(part.max() + half + 0.5), size))
        cells = np.arange(first, last)
        overlap = (np.minimum(part + half, cells + 0.5) - np.maximum(part - half, cells - 0.5)).clip(0)
        weights = torch.from_numpy((overlap / overlap.sum(1, keepdims=True)).astype(np.float32))
        yield slice(start, start + len(part)), slice(first, last), weights


def resample(
    source: np.ndarray,
    source_affine: np.ndarray,
    affine: np.ndarray,
    shape: Sequence[int],
    convert: Callable[[np.ndarray], torch.Tensor] = _as_float,
) -> np.ndarray:
    """The source on another grid: averaged where that is coarser, interpolated where finer, its edge repeated.

    Axes may be swapped and flipped. The work runs in the source's memory order, and `convert` sees only small
    parts, so the source is never copied whole.
    """
    order = np.argsort([-abs(stride) for stride in source.strides], stable=True)
    source, matrix = source.transpose(order), np.linalg.solve(source_affine, affine)[order]
    targets = np.abs(matrix[:, :3]).argmax(1)
    slab = math.ceil(SLICES_AT_ONCE / np.abs(matrix[0, :3]).max())
    slabs, rows, columns = (
        list(_blocks(row[3] + row[target] * np.arange(shape[target]), row[target], size, block))
        for row, target, size, block in zip(matrix, targets, source.shape, (slab, 32, 32))
    )
    top, left = (min(block[1].start for block in blocks) for blocks in (rows, columns))
    bottom, right = (max(block[1].stop for block in blocks) for blocks in (rows, columns))
    result = torch.empty([shape[target] for target in targets])
    for place, reads, weights in slabs:
        part = convert(source[reads, top:bottom, left:right])
        part = torch.tensordot(weights, part, 1)
        part = torch.cat([w @ part[:, r.start - top : r.stop - top] for _, r, w in rows], 1)
        result[place] = torch.cat([part[:, :, c.start - left : c.stop - left] @ w.T for _, c, w in columns], 2)
    return result.numpy().transpose(np.argsort(targets))
