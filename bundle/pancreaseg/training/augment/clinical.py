"""Augmentations that simulate a lesion, another contrast phase or thicker slices."""

from dataclasses import dataclass

import torch

from pancreaseg.structures import LESION, STRUCTURES
from pancreaseg.training.augment.batch import Batch, Range, box_blur

UNENHANCED_HU = 40.0
LESION_EDGE_MM = 4.0
LESION_OPACITY = (0.5, 0.85)  # below 1, so that the scan's own texture remains


@dataclass(frozen=True)
class RandLesion:
    """Darken an irregular ellipsoid inside the pancreas, and label it as a lesion.

    Args:
        prob: The probability for each sample.
        radius_mm: The range of the ellipsoid's mean radius.
        lesion_hu: The range of the attenuation that the pancreas is lowered towards.
        slice_mm: The distance between a sample's slices.
    """

    prob: float
    radius_mm: Range
    lesion_hu: Range
    slice_mm: float

    def __call__(self, batch: Batch) -> None:
        draws = batch.draws.per_sample
        shape = (batch.draws.slice_count, *batch.size)
        pancreas = batch.gland.reshape(draws.batch, *shape)
        centre_index = ((pancreas > 0.9) * draws.normal(*shape).abs()).flatten(1).argmax(1).view(-1, 1, 1, 1)
        centre = (centre_index // (shape[1] * shape[2]), centre_index // shape[2] % shape[1], centre_index % shape[2])
        grid = torch.meshgrid([torch.arange(length, device=draws.device) for length in shape], indexing="ij")
        squared_mm = torch.zeros_like(pancreas)
        for indices, origin, voxel_mm in zip(grid, centre, (self.slice_mm, batch.pixel_mm, batch.pixel_mm)):
            squared_mm += ((indices - origin) * (voxel_mm * draws.uniform(0.75, 1.3))).square()
        radius_mm = draws.uniform(*self.radius_mm) * (1 + 0.15 * draws.field(12, batch.size))
        fraction = ((radius_mm - squared_mm.sqrt()) / LESION_EDGE_MM + 0.5).clamp(0, 1) * pancreas
        fraction = (fraction * draws.chance(self.prob)).reshape_as(batch.hu)
        excess_hu = (batch.hu - batch.draws.uniform(*self.lesion_hu)).clamp(min=0)
        batch.hu = batch.hu - excess_hu * fraction * batch.draws.uniform(*LESION_OPACITY)
        batch.codes = batch.codes.masked_fill((fraction > 0.5) & (batch.codes == 0), STRUCTURES.index(LESION))


@dataclass(frozen=True)
class RandStructureEnhancement:
    """Scale the contrast enhancement of one labelled structure, as the timing of a scan does.

    Args:
        prob: The probability for each sample.
        structure: The structure's name.
        scale: The range of the factor on its attenuation above that of unenhanced blood.
    """

    prob: float
    structure: str
    scale: Range

    def __call__(self, batch: Batch) -> None:
        region = (2 * box_blur((batch.codes == STRUCTURES.index(self.structure)).float())).clamp(max=1)
        change = (batch.draws.uniform(*self.scale) - 1) * batch.draws.chance(self.prob)
        batch.hu = batch.hu + (batch.hu - UNENHANCED_HU).clamp(min=0) * region * (1 - batch.gland) * change


@dataclass(frozen=True)
class RandSliceThickness:
    """Average a 3D patch into thick slices and interpolate it back, as the working grid does with a thick-slice scan.

    Args:
        prob: The probability for each sample.
        thickness_slices: The range of the simulated thickness, in slices of the working grid.
    """

    prob: float
    thickness_slices: Range

    def __call__(self, batch: Batch) -> None:
        draws = batch.draws.per_sample
        indices = torch.arange(batch.draws.slice_count, device=draws.device)
        is_applied = draws.chance(self.prob)
        thickness = torch.where(is_applied, draws.uniform(*self.thickness_slices), 1.0)
        phase = draws.uniform(0, 1) * is_applied
        position = indices[:, None] / thickness - phase  # of each output slice, counted in thick slices

        def compute_averaging_weights(thick_index: torch.Tensor) -> torch.Tensor:
            centre = ((thick_index + phase) * thickness).clamp(0, len(indices) - 1)
            overlap = (thickness / 2 + 0.5 - (indices - centre).abs()).clamp(0, 1)
            return overlap / overlap.sum(-1, keepdim=True)

        lower = position.floor()
        weights = torch.lerp(compute_averaging_weights(lower), compute_averaging_weights(lower + 1), position - lower)
        batch.hu = (weights[:, 0] @ batch.hu.reshape(draws.batch, len(indices), -1)).reshape_as(batch.hu)
