"""Augmentations that move or remove anatomy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from pancreaseg.structures import STRUCTURES
from pancreaseg.training.augment.batch import Batch, Draws, Range
from pancreaseg.training.targets import is_any_of

CONTROL_POINT_COUNTS = (4, 5, 6)


@dataclass(frozen=True)
class RandSlabCrop:
    """Cut a scan down to a few slices, so that a network cannot take the thinness of a scan as a sign of a lesion.

    Args:
        prob: The probability that a 3D patch is cut.
        max_margin: The most slices that are kept on each side of the sampled one.
    """

    prob: float
    max_margin: int

    def __call__(self, slice_index: int, slice_count: int, random: np.random.Generator) -> slice:
        """Return the range to keep, which includes `slice_index`, of a scan of `slice_count` slices."""
        if random.random() >= self.prob:
            return slice(0, slice_count)
        below, above = random.integers(self.max_margin + 1, size=2).tolist()
        return slice(max(slice_index - below, 0), min(slice_index + above + 1, slice_count))


@dataclass(frozen=True)
class Warp:
    """Affine and elastic. It is applied as the patches are cut, so that they are interpolated once."""

    rotation_degrees: float
    log_zoom: float
    log_stretch: float
    elastic_mm: Range
    tilt_degrees: float = 0.0  # the largest rotation of a 3D patch out of the axial plane

    def sample_control_points(
        self,
        patch_shape: Sequence[int],
        spacing_mm: Sequence[float],
        preserve_slices: bool,
        random: np.random.Generator,
    ) -> np.ndarray:
        """Sample the warp of one 3D patch, on a lattice that spans it from its first voxel to its last.

        Args:
            patch_shape: The patch's (z, y, x).
            spacing_mm: Its voxel size.
            preserve_slices: Warp in plane only.
            random: The generator to draw from.

        Returns:
            (3, *CONTROL_POINT_COUNTS): the (z, y, x) source of each lattice point, in mm from the patch's centre.
        """
        half_extent_mm = (np.array(patch_shape) - 1) / 2 * spacing_mm
        axes = [np.linspace(-half, half, count) for half, count in zip(half_extent_mm, CONTROL_POINT_COUNTS)]
        lattice = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
        tilt_degrees = 0 if preserve_slices else self.tilt_degrees
        angles = random.uniform(-1, 1, 3) * [self.rotation_degrees, tilt_degrees, tilt_degrees]
        scales = np.exp(random.uniform(-1, 1) * self.log_zoom + random.uniform(-1, 1, 3) * self.log_stretch)
        points = (lattice * scales) @ Rotation.from_rotvec(angles, degrees=True).as_matrix().T
        points += random.standard_normal(points.shape) * random.uniform(self.elastic_mm[0], self.elastic_mm[1])
        if preserve_slices:
            points[..., 0] = lattice[..., 0]
        return np.moveaxis(points, -1, 0)

    def __call__(self, draws: Draws, patch: Sequence[int], pixel_mm: float) -> torch.Tensor:
        """Where each pixel of each patch is taken from: (n, y, x, 2), as (x, y) in mm from the patch's centre."""
        y, x = ((torch.arange(n) - (n - 1) / 2) * pixel_mm for n in patch)
        angle = draws.uniform(-1, 1) * math.radians(self.rotation_degrees)
        zoom, stretch = ((draws.uniform(-1, 1) * limit).exp() for limit in (self.log_zoom, self.log_stretch))
        u, v = x * zoom * stretch, y[:, None] * zoom / stretch
        offsets = torch.cat([u * angle.cos() - v * angle.sin(), u * angle.sin() + v * angle.cos()], 1)
        return (offsets + draws.field(5, patch, channels=2) * draws.uniform(*self.elastic_mm)).permute(0, 2, 3, 1)


@dataclass(frozen=True)
class Mirror:
    """Teaches network 1 to name these structures by their look and not their side, so that they show a scan's
    orientation. Nothing else is learnt from a mirrored sample.
    """

    chance: float
    structures: Sequence[str]
    ways: Sequence[str] = ("x", "y", "xy")  # the axes that are flipped; one is drawn for each sample

    def __call__(self, batch: Batch) -> None:
        kept = torch.tensor([name in self.structures for name in STRUCTURES]).view(1, -1, 1, 1).to(batch.hu.device)
        chosen = batch.draws.chance(self.chance) & (batch.known | ~kept).all(1, keepdim=True)
        drawn = batch.draws.uniform(0, len(self.ways)).int()
        for number, way in enumerate(self.ways):
            axes, flipped = [{"y": 2, "x": 3}[axis] for axis in way], chosen & (drawn == number)
            batch.hu, batch.codes = (torch.where(flipped, x.flip(axes), x) for x in (batch.hu, batch.codes))
        batch.codes = batch.codes * (~chosen | is_any_of(batch.codes, self.structures))
        batch.gland, batch.known = batch.gland * ~chosen, torch.where(chosen, kept, batch.known)
