"""A map that knows where it lies."""

from typing import NamedTuple

import nibabel as nib
import numpy as np

from pancreaseg.geometry import boxes


class Map(NamedTuple):
    """Probabilities (z, y, x) over part of a grid. Beyond it they are zero."""

    probability: np.ndarray
    affine: np.ndarray

    @property
    def mask(self) -> np.ndarray:
        return self.probability > 0.5

    @property
    def spacing_mm(self) -> np.ndarray:
        return nib.affines.voxel_sizes(self.affine)

    def within(self, affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The probabilities over a larger part of the same grid."""
        start, whole = np.rint(np.linalg.solve(affine, self.affine)[:3, 3]), np.zeros(shape, np.float32)
        whole[boxes.box_between(start, start + self.probability.shape, shape)] = self.probability
        return whole
