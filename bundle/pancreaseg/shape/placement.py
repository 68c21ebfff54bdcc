"""Placing the model on a probability map."""

import numpy as np

from pancreaseg.geometry.resample import resample
from pancreaseg.shape.kernel import product
from pancreaseg.shape.model import LATTICE_MM, ShapeModel

REACH_CELLS = (5, 4, 8)  # how far a gland's centre may be from the centre of a damaged map


def place(
    model: ShapeModel, probability: np.ndarray, spacing_mm: np.ndarray, centre: np.ndarray, count: int
) -> np.ndarray:
    """The `count` training shapes that overlap the map best, each at its best shift from `centre`.

    The score is the cosine between shape and map, which favours neither large shapes nor small.
    """
    mask = np.pad(probability > 0.5, 1)
    cells, solids = model.cells
    half = np.abs(cells).max(0) + REACH_CELLS
    affine = np.diag([LATTICE_MM] * 3 + [1])
    affine[:3, 3] = centre + spacing_mm - half * LATTICE_MM
    lattice = np.ascontiguousarray(resample(mask, np.diag([*spacing_mm, 1]), affine, (2 * half + 1).tolist()))
    shifts = np.argwhere(np.ones(2 * np.array(REACH_CELLS) + 1)) - REACH_CELLS
    shifts = shifts[(shifts.sum(1) % 2 == 0) & (np.linalg.norm(shifts / REACH_CELLS, axis=1) <= 1)]
    strides = np.array(lattice.strides) // lattice.itemsize
    seen = lattice.ravel().take(((shifts + half) @ strides)[:, None] + cells @ strides)
    scores = product(seen, solids) / np.sqrt(solids.sum(0) + 1)
    best = np.argsort(-scores.max(0), kind="stable")[:count]
    return (model.shapes[best] + (centre + shifts[scores.argmax(0)[best]] * LATTICE_MM)[:, None]).astype(np.float32)
