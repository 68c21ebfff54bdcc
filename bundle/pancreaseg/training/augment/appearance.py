"""Augmentations of the image's HU alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch.nn import functional

from pancreaseg.structures import STRUCTURES
from pancreaseg.training.augment.batch import Batch, Range, box_blur, resize_planes


def _soft_tissue(hu: torch.Tensor) -> torch.Tensor:
    """0 for fat and water, and 1 from muscle up."""
    return (hu / 50).clamp(0, 1)


@dataclass(frozen=True)
class Unevenness:
    deviation_hu: Range

    def __call__(self, batch: Batch) -> None:
        change = batch.draws.field(6, batch.size) * batch.draws.uniform(*self.deviation_hu)
        batch.hu = batch.hu + _soft_tissue(batch.hu) * change


@dataclass(frozen=True)
class GlandEnhancement:
    chance: float
    change_hu: Range

    def __call__(self, batch: Batch) -> None:
        change = batch.gland * batch.draws.chance(self.chance) * batch.draws.uniform(*self.change_hu)
        batch.hu = batch.hu + _soft_tissue(batch.hu) * change


@dataclass(frozen=True)
class ContrastPhase:
    """A random rising curve through the HU scale: fat stays put, and enhancing tissue moves most."""

    knots_hu: Sequence[float]
    log_slope_deviation: float  # of each stretch between knots
    log_enhancement: Range  # of all the stretches above water
    offset_hu: Range

    def __call__(self, batch: Batch) -> None:
        draws, curved = batch.draws, torch.zeros_like(batch.hu) + batch.draws.uniform(*self.offset_hu)
        enhancement = draws.uniform(*self.log_enhancement)
        for low, high in pairwise(self.knots_hu):
            slope = (draws.normal(1, 1, 1) * self.log_slope_deviation + enhancement * (high > 0)).exp()
            curved.addcmul_(batch.hu.clamp(low, high) - min(max(0, low), high), slope)
        batch.hu = curved


@dataclass(frozen=True)
class WeakContrast:
    """Little or no contrast medium: enhancing tissue sinks towards muscle. Bone keeps its lead."""

    chance: float
    plain_hu: Range
    lost_share: Range
    most_hu: float  # that contrast medium adds

    def __call__(self, batch: Batch) -> None:
        enhancement = (batch.hu - batch.draws.uniform(*self.plain_hu)).clamp(0, self.most_hu)
        enhancement = enhancement * (batch.codes != STRUCTURES.index("spine"))  # the window may have clipped its lead
        batch.hu = batch.hu - enhancement * (batch.draws.chance(self.chance) * batch.draws.uniform(*self.lost_share))


@dataclass(frozen=True)
class Blur:
    chance: float
    amount: Range  # under 0 sharpens

    def __call__(self, batch: Batch) -> None:
        amount = batch.draws.chance(self.chance) * batch.draws.uniform(*self.amount)
        batch.hu = torch.lerp(batch.hu, box_blur(batch.hu), amount)


@dataclass(frozen=True)
class Noise:
    chance: float
    deviation_hu: Range

    def __call__(self, batch: Batch) -> None:
        deviation = batch.draws.chance(self.chance) * batch.draws.uniform(*self.deviation_hu)
        batch.hu = batch.hu + batch.draws.per_slice.normal(1, *batch.size) * deviation


@dataclass(frozen=True)
class RandomFilter:
    """Adds the image's answer to a small untrained network, so that shape says more than texture.

    After Ouyang et al., "Causality-inspired single-source domain generalization", 2022.
    """

    chance: float
    deviation_hu: Range

    def __call__(self, batch: Batch) -> None:
        draws, centre = batch.draws.per_sample, functional.pad(batch.hu.new_ones(1, 1), [1, 1, 1, 1])
        x = (batch.hu.clamp(-150, 300) - 50) / 100
        x = x.reshape(draws.batch, -1, *batch.size).transpose(0, 1)  # each sample is a group, with filters of its own
        for layer, (inputs, outputs) in enumerate(pairwise((1, 2, 2, 1))):
            reach = torch.maximum(centre, draws.uniform(-1, 1))[:, None]  # half of them only remap the HU
            kernels, bias = (draws.normal(outputs, inputs, 3, 3) * reach).flatten(0, 1), draws.normal(outputs).flatten()
            x = functional.leaky_relu(x, 0.1) if layer else x
            x = functional.conv2d(x, kernels, 0.7 * bias, padding=1, groups=draws.batch)
        x = x.transpose(0, 1)
        x = (x - x.mean((1, 2, 3), True)) / (x.std((1, 2, 3), keepdim=True) + 1e-4)
        batch.hu = batch.hu + (x * (draws.uniform(*self.deviation_hu) * draws.chance(self.chance))).reshape_as(batch.hu)


@dataclass(frozen=True)
class Mottle:
    """Noise in grains of several pixels, as soft reconstruction kernels leave it. Air stays as it is."""

    chance: float  # of each grain
    grains: Sequence[int]
    deviation_hu: Range

    def __call__(self, batch: Batch) -> None:
        draws, tissue = batch.draws, (batch.hu / 100 + 1).clamp(0, 1)
        for grain in self.grains:
            rough = draws.per_slice.normal(1, *(side // grain + 1 for side in batch.size))
            rough *= draws.uniform(*self.deviation_hu) * draws.chance(self.chance)
            batch.hu = batch.hu + resize_planes(rough, batch.size) * tissue


@dataclass(frozen=True)
class RepaintFat:
    """Fat and air replaced by made-up fat, flat or grainy.

    Scans that were clipped at water have flat fat. A network would tell them by that, and keep what their labels teach
    for scans like them.
    """

    chance: float
    below_hu: Range
    fat_hu: Range
    grain_hu: Range

    def __call__(self, batch: Batch) -> None:
        draws = batch.draws
        grain = draws.per_slice.normal(1, *batch.size)
        fat = draws.uniform(*self.fat_hu) + (grain + 2 * box_blur(grain)) / 1.4 * draws.uniform(*self.grain_hu).relu()
        share = ((draws.uniform(*self.below_hu) - batch.hu) / 50 + 0.5).clamp(0, 1)
        batch.hu = torch.lerp(batch.hu, fat, share * draws.chance(self.chance))


@dataclass(frozen=True)
class Floor:
    """Air and fat clipped away, as in cases that were rebuilt from pictures."""

    chance: float
    floor_hu: Range

    def __call__(self, batch: Batch) -> None:
        floored = torch.maximum(batch.hu, batch.draws.uniform(*self.floor_hu))
        batch.hu = torch.where(batch.draws.chance(self.chance), floored, batch.hu)
