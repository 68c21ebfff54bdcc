"""The edits that the page sends. Voxels are (z, y, x) in the scan's canonical view, which is what the page shows."""

from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt
from scipy import ndimage
from skimage import draw

from pancreaseg.geometry import boxes

Voxel = tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt]


class Click(BaseModel, frozen=True):
    """A point that the click network extends in 3D."""

    kind: Literal["click"]
    adds: bool
    voxel: Voxel

    @property
    def voxels(self) -> tuple[Voxel, ...]:
        return (self.voxel,)


class Stroke(BaseModel, frozen=True):
    """A brush stroke in one plane. It changes only the voxels under it."""

    kind: Literal["stroke"]
    adds: bool
    axis: Literal[0, 1, 2]  # the plane's normal
    radius_mm: float = Field(gt=0, le=50)
    voxels: tuple[Voxel, ...] = Field(min_length=1)

    def rasterize(self, spacing_mm: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Return the sorted flat indices of the voxels within `radius_mm` of the path."""
        path = np.array(self.voxels)
        margin = (self.radius_mm * (np.arange(3) != self.axis) / spacing_mm).astype(int)
        box = boxes.box_between(path.min(0) - margin, path.max(0) + margin + 1, shape)
        origin = boxes.starts(box)
        is_off_path = np.ones(boxes.sizes(box), bool)
        for start, stop in pairwise([path[0], *path]):
            is_off_path[draw.line_nd(start - origin, stop - origin, endpoint=True)] = False
        covered = np.argwhere(ndimage.distance_transform_edt(is_off_path, sampling=spacing_mm) <= self.radius_mm)
        return np.ravel_multi_index(tuple((covered + origin).T), shape)


class Spread(BaseModel, frozen=True):
    """Propagation of the axial strokes since the last spread to the slices between and beside them."""

    kind: Literal["spread"]
    voxels: tuple[()] = ()


Edit = Annotated[Click | Stroke | Spread, Field(discriminator="kind")]
