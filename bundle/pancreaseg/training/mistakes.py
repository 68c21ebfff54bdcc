"""Wrong masks for the corrector to learn from: the model's own answers, and the same made worse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from scipy.special import logit
from torch.nn import functional

from pancreaseg.geometry import boxes
from pancreaseg.geometry.grid import rescaled
from pancreaseg.geometry.resample import resample
from pancreaseg.segment.coarse import LOGIT_LIMIT
from pancreaseg.segment.pipeline import Pipeline
from pancreaseg.structures import GUT, STRUCTURES
from pancreaseg.training.cache import CachedCase
from pancreaseg.training.degrade import degraded
from pancreaseg.training.self_training import gland_on_grid
from pancreaseg.training.targets import IGNORED

Range = tuple[float, float]  # drawn from evenly for each sample
MARGIN_MM = (25.0, 45.0, 45.0)  # round the gland
DEGRADATIONS = ("noise", "blur", "contrast", "thick slices", "lost fat")
EDGE_LOGIT = 4.0  # about how much a network's logit rises across the voxel that an outline runs through
LEAK_TRIES = 40
LABEL_FEATURE_MM = (10.0, 35.0)


@dataclass(frozen=True)
class Attempt:
    """A case round its gland, on the corrector's grid, with the model's prediction. Maps are (z, y, x)."""

    maps: torch.Tensor  # HU, the gland, where the label is heeded, and the logits of gland and gut
    spacing_mm: np.ndarray
    gland_voxels: np.ndarray

    @classmethod
    def from_case(cls, case: CachedCase, pipeline: Pipeline, random: np.random.Generator | None = None) -> Self | None:
        """Segment `case`, and resample the surroundings of its pancreas to the click network's grid.

        Args:
            case: A case whose label annotates the pancreas.
            pipeline: The model whose errors are recorded.
            random: If given, the image is degraded first. A model errs less on its training images than on new ones.

        Returns:
            None if the label marks no pancreas.
        """
        settings = pipeline.inferer.plan.corrector
        assert settings is not None
        label = case.read_label()
        if (pancreas_box := boxes.bounding_box(label.gland > 0.5)) is None:
            return None
        hu = np.load(case.image).astype(np.float32)
        if random is not None:
            hu = degraded(hu, label.gland > 0.5, random.choice(DEGRADATIONS), int(random.integers(1, 3)), random)
        box = boxes.padded(pancreas_box, np.ceil(np.divide(MARGIN_MM, case.spacing_mm)), hu.shape)
        logits = logit(gland_on_grid(pipeline, case, hu=hu)[box]).clip(-LOGIT_LIMIT, LOGIT_LIMIT)
        codes = label.codes[box]
        gi_tract = np.where(np.isin(codes, [STRUCTURES.index(name) for name in GUT]), EDGE_LOGIT, -LOGIT_LIMIT)
        affine = np.diag([*case.spacing_mm, 1])
        shape = np.ceil(np.multiply(codes.shape, case.spacing_mm) / settings.spacing_mm).astype(int).tolist()
        click_affine = rescaled(affine, codes.shape, shape)
        sources = (hu[box], label.gland[box], codes != IGNORED, logits, gi_tract)
        maps = np.stack([resample(source, affine, click_affine, shape) for source in sources])
        pancreas_voxels = np.argwhere(maps[1] > 0.5).astype(np.int16)
        if not len(pancreas_voxels):
            return None
        return cls(torch.from_numpy(maps).half(), click_affine.diagonal()[:3], pancreas_voxels)

    def noise(self, feature_mm: float, random: np.random.Generator) -> torch.Tensor:
        """Smooth, and of about unit deviation."""
        cells = np.ceil(self.spacing_mm * self.maps.shape[1:] / feature_mm).astype(int) + 1
        rough = torch.from_numpy(random.standard_normal((1, 1, *cells), np.float32)) * 1.8
        return functional.interpolate(rough, self.maps.shape[1:], mode="trilinear", align_corners=True)[0, 0]

    def lump(
        self, centre: np.ndarray, radius_mm: float, random: np.random.Generator, rough: bool = True
    ) -> torch.Tensor:
        """The logit of an ellipsoid."""
        scales, grid = self.spacing_mm * np.exp(random.normal(0, 0.3, 3)), np.ogrid[*map(slice, self.maps.shape[1:])]
        z, y, x = (torch.from_numpy((side - at) * mm).float() ** 2 for side, at, mm in zip(grid, centre, scales))
        return radius_mm * (1 + 0.2 * self.noise(15, random) if rough else 1) - (z + y + x).sqrt()


@dataclass(frozen=True)
class Waver:
    """Move the outline along the network's own doubts."""

    unevenness: Range
    bias: Range

    def __call__(self, attempt: Attempt, logits: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
        return logits + attempt.noise(20, random) * random.uniform(*self.unevenness) + random.uniform(*self.bias)


@dataclass(frozen=True)
class Spill:
    """Leak into nearby gut, or into tissue that looks like the gland."""

    chance: float
    radius_mm: Range
    alike_hu: Range
    gut_share: float

    def __call__(self, attempt: Attempt, logits: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
        if random.random() >= self.chance:
            return logits
        hu, gland, _, _, gut = attempt.maps.float()
        seeds = random.choice(attempt.gland_voxels, LEAK_TRIES).astype(int)
        alike = EDGE_LOGIT * (1 - (hu - hu[*seeds.T].median()).abs() / random.uniform(*self.alike_hu))
        alike = torch.from_numpy(ndimage.uniform_filter(alike.clamp(min=-EDGE_LOGIT).numpy(), 3)) * 2
        tempting = torch.maximum(gut + 1, alike).minimum(gut + 5) if random.random() < self.gut_share else alike
        near = np.rint(seeds + random.normal(0, 10, seeds.shape) / attempt.spacing_mm).astype(int)
        near = near.clip(0, np.subtract(hu.shape, 1))
        centre = near[int((tempting[*near.T].clamp(max=1) - LOGIT_LIMIT * gland[*near.T]).argmax())]
        return logits.maximum(tempting.minimum(attempt.lump(centre, random.uniform(*self.radius_mm), random)))


@dataclass(frozen=True)
class Miss:
    """Lose a part of the gland; with a radius larger than the gland, all of it."""

    chance: float
    radius_mm: Range

    def __call__(self, attempt: Attempt, logits: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
        if random.random() >= self.chance:
            return logits
        lump = attempt.lump(random.choice(attempt.gland_voxels), random.uniform(*self.radius_mm), random)
        return logits - (lump + EDGE_LOGIT).clamp(min=0)


def bulk(maps: torch.Tensor, passes: int = 2) -> torch.Tensor:
    """The mean of (..., z, y, x) round each voxel."""
    for axis in (-1, -2, -3) * passes:
        summed, size = maps.clone(), maps.shape[axis]
        summed.narrow(axis, 1, size - 1).add_(maps.narrow(axis, 0, size - 1))
        summed.narrow(axis, 0, size - 1).add_(maps.narrow(axis, 1, size - 1))
        maps = summed
    return maps / 27**passes


def as_another_drew_it(
    attempt: Attempt, gland: torch.Tensor, amount: float, random: np.random.Generator
) -> torch.Tensor:
    """The label, with its outline moved by about `amount` voxels. People do not follow an edge as a renderer does."""
    near = bulk(gland, passes=1)
    move = attempt.noise(random.uniform(*LABEL_FEATURE_MM), random) + random.normal(0, 0.5)
    return (gland + move * amount * (4 * near * (1 - near)).clamp(min=0).sqrt()).clamp(0, 1)


def wrong_mask(attempt: Attempt, damage: Sequence[Waver | Spill | Miss], random: np.random.Generator) -> torch.Tensor:
    """Each voxel's share, from 0 to 1."""
    logits = attempt.maps[3].float()
    for step in damage:
        logits = step(attempt, logits, random)
    return (0.5 + logits / EDGE_LOGIT).clamp(0, 1)
