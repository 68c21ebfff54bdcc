"""Damage that makes the true labels of neighbouring slices look like network 1's maps.

Neighbouring slices fail together, so the channels share most of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from pancreaseg.training.augment.batch import Batch, Draws, Range, box_blur, resize_planes


@dataclass(frozen=True)
class Surroundings:
    """Where a network would go wrong, each from 0 to 1."""

    alike: torch.Tensor  # tissue of the gland's own density
    near: torch.Tensor
    pixel_mm: float
    draws: Draws


@dataclass(frozen=True)
class ShiftGuidance:
    """Guides from other slices, as when a map runs on past the gland's end. It is applied as the patches are cut."""

    chance: float
    slices: Sequence[int]

    def __call__(self, random: np.random.Generator) -> int:
        return int(random.choice(self.slices)) if random.random() < self.chance else 0


@dataclass(frozen=True)
class DamageGuidance:
    """Applies each kind of damage in turn, at half resolution. Guides that a network made are left as they are."""

    alike_hu: float
    least_gland_hu: float
    damage: Sequence[Callable[[torch.Tensor, Surroundings], torch.Tensor]]

    def __call__(self, batch: Batch) -> None:
        maps, hu = (functional.avg_pool2d(x, 2, ceil_mode=True) for x in (batch.guides, batch.hu))
        gland = maps[:, :1] + 1e-4
        density = ((hu * gland).sum((2, 3), True) / gland.sum((2, 3), True)).clamp(min=self.least_gland_hu)
        alike = box_blur((2 - (hu - density).abs() / self.alike_hu).clamp(0, 1))
        near = resize_planes(box_blur(functional.max_pool2d(gland, 4, ceil_mode=True)), maps.shape[2:])
        for damage in self.damage:
            maps = damage(maps, Surroundings(alike, near, 2 * batch.pixel_mm, batch.draws.per_slice))
        maps = resize_planes(maps, batch.size)
        batch.guides = torch.where(batch.predicted_guides, batch.guides, maps)


@dataclass(frozen=True)
class Displace:
    deviation_mm: Range

    def __call__(self, maps: torch.Tensor, around: Surroundings) -> torch.Tensor:
        height, width = size = maps.shape[2:]
        shift = around.draws.field(8, size, channels=2) * around.draws.uniform(*self.deviation_mm) / around.pixel_mm
        identity = torch.eye(2, 3, device=maps.device)[None]
        grid = functional.affine_grid(identity, [1, 1, height, width], align_corners=False)
        grid = grid + torch.stack([shift[:, 0] * 2 / width, shift[:, 1] * 2 / height], -1)
        return functional.grid_sample(maps, grid, align_corners=False)


@dataclass(frozen=True)
class Leak:
    """Into tissue that is like the gland, mostly beside it."""

    chance: float
    threshold: Range  # on a field of unit deviation, which is 2 higher beside the gland

    def __call__(self, maps: torch.Tensor, around: Surroundings) -> torch.Tensor:
        excess = around.draws.field(8, maps.shape[2:]) + 2 * around.near - around.draws.uniform(*self.threshold)
        return torch.maximum(maps, (excess * 4).clamp(0, 1) * around.alike * around.draws.chance(self.chance))


@dataclass(frozen=True)
class Soften:
    """From a mask to probabilities. All three are in logits."""

    contrast: Range
    bias: Range
    unevenness: float

    def __call__(self, maps: torch.Tensor, around: Surroundings) -> torch.Tensor:
        draws = around.draws
        logits = (box_blur(maps) - 0.5) * draws.uniform(*self.contrast) + draws.uniform(*self.bias)
        return (logits + draws.field(8, maps.shape[2:], maps.shape[1]) * self.unevenness).sigmoid()


@dataclass(frozen=True)
class Fade:
    """Parts of the gland that are missed."""

    chance: float
    threshold: Range  # on a field of unit deviation
    depth: Range  # from 1 up, nothing is left

    def __call__(self, maps: torch.Tensor, around: Surroundings) -> torch.Tensor:
        draws, (channels, *size) = around.draws, maps.shape[1:]
        excess = draws.field(6, size) + draws.field(6, size, channels) * 0.4 - draws.uniform(*self.threshold)
        depth = draws.chance(self.chance) * draws.uniform(*self.depth).clamp(max=1)
        return maps * (1 - (excess * 2.5).clamp(0, 1) * depth)


@dataclass(frozen=True)
class Haze:
    """Faint false marks. Without them a network learns that any faint mark is gland, and grows its mask."""

    chance: float
    spread: Range  # added to a field of unit deviation
    logit: Range

    def __call__(self, maps: torch.Tensor, around: Surroundings) -> torch.Tensor:
        draws, (channels, *size) = around.draws, maps.shape[1:]
        where = (draws.field(10, size) + around.near + draws.uniform(*self.spread)).clamp(0, 1) * around.alike
        level = (draws.field(8, size, channels) + draws.uniform(*self.logit)).sigmoid()
        return torch.maximum(maps, where * level * draws.chance(self.chance))


@dataclass(frozen=True)
class Drop:
    """A neighbouring slice in which nothing was found."""

    chance: float

    def __call__(self, maps: torch.Tensor, around: Surroundings) -> torch.Tensor:
        return maps * ~torch.cat([around.draws.chance(self.chance) for _ in range(maps.shape[1])], 1)
