"""Procrustes alignment. Size is kept as part of the shape, since a gland that is too short has lost its tail."""

import numpy as np


def rigid_pose(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rotation and shift that minimise |source @ rotation + shift - target|^2, for points (..., n, 3)."""
    source_centre, target_centre = source.mean(-2, keepdims=True), target.mean(-2, keepdims=True)
    left, _, right = np.linalg.svd((source - source_centre).swapaxes(-1, -2) @ (target - target_centre))
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]  # never a mirror image
    rotation = left @ right
    return rotation, target_centre - source_centre @ rotation


def procrustes(shapes: np.ndarray) -> np.ndarray:
    """All shapes centred and turned onto their mean, which keeps the patients' average orientation."""
    shapes = shapes - shapes.mean(1, keepdims=True)
    for _ in range(3):
        shapes = shapes @ rigid_pose(shapes, shapes.mean(0))[0]
    return shapes
