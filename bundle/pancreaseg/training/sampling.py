"""Which slices a network sees, and the batches made of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pancreaseg import ranks
from pancreaseg.geometry import boxes
from pancreaseg.networks.guidance import guiding_offsets
from pancreaseg.plan import Plan
from pancreaseg.segment.coarse import VIEW_AXIS
from pancreaseg.structures import GLAND, STRUCTURES
from pancreaseg.training.augment import ShiftGuidance, Warp
from pancreaseg.training.augment.batch import Draws
from pancreaseg.training.cache import PAD, CachedCase, read_planes
from pancreaseg.training.weighting import case_weights

SIDE_VIEW_MM = 60.0  # a case must be this tall to be seen from the front or the side
NEAR_REPEATS = 3  # how much oftener network 1 sees an empty slice that is near the gland
OFF_CENTRE = 0.27  # how far a patch's centre may be from the gland's, as a share of the patch
ANYWHERE_CHANCE = {"labelled": 0.1, "empty": 0.5}  # that a patch of network 1 is placed with no regard to the gland


def neighbour_rows(case: CachedCase, z: int, depth: int, shift: int = 0) -> list[int | None]:
    """Rows of the gland that guide slice z. It is never the slice's own. A `shift` applies if the case has room for it.

    Where a neighbour is not known the one opposite stands in, and None where that is not known either.
    """
    slices = len(case.centres)
    z += shift if abs(shift) > depth and 0 <= z + shift < slices else 0

    def known(row: int) -> bool:
        return case.known_ends[0] if row < 0 else case.known_ends[1] if row >= slices else True

    return [next((PAD + row for row in (z + step, z - step) if known(row)), None) for step in guiding_offsets(depth)]


class SliceBatches(torch.utils.data.Dataset):
    """Item i is the whole batch of step i, and depends on nothing but the seed, the rank and i."""

    def __init__(
        self,
        data: Sequence[CachedCase],
        plan: Plan,
        network: str,
        seed: int,
        warp: Warp,
        shift: ShiftGuidance | None = None,
    ) -> None:
        """`network` is `refiner`, or a view of network 1."""
        self.plan, self.guided, self.warp, self.shift = plan, network == "refiner", warp, shift
        self.seed = [seed, ranks.rank()]  # read here: a loader process that was spawned does not know its rank
        self.network = plan.refiner if self.guided else plan.coarse
        self.factor, self.axis = (1, 0) if self.guided else (plan.coarse_factor, VIEW_AXIS[network])
        self.pixel_mm = plan.spacing_mm[1] * self.factor
        tall = [case for case in data if len(case.centres) * case.spacing_mm[0] >= SIDE_VIEW_MM]
        self.data = (tall or data) if self.axis else data
        self.pools = [self._pools(case) for case in self.data]
        self.weights = {
            pool: case_weights(self.data, np.array([len(p[pool]) for p in self.pools], float), plan.training)
            for pool in ("labelled", "empty")
        }

    def __len__(self) -> int:
        return self.network.steps

    def _pools(self, case: CachedCase) -> dict[str, np.ndarray]:
        """The case's labelled slices, and the others. A 2D refinement network sees none far from the pancreas."""
        present = ~np.isnan(case.centres[:, 0])
        if self.axis:
            present = (np.load(case.gland, mmap_mode="r")[PAD:-PAD] > 127).any((0, 3 - self.axis))
        labelled, empty = np.flatnonzero(present), np.flatnonzero(~present)
        distance_mm = np.abs(empty[:, None] - labelled).min(1, initial=10**6) * case.spacing_mm[self.axis]
        near = distance_mm <= self.plan.training.near_gland_mm
        only_near = self.guided and not self.network.is_volumetric
        if GLAND not in case.known:  # or a network would never see the rest of the gland as free of lesions
            return {"labelled": np.r_[labelled, empty[near]], "empty": empty[~near & (not only_near)]}
        repeats = near.astype(int) if only_near else np.where(near, NEAR_REPEATS, 1)
        return {"labelled": labelled, "empty": empty.repeat(repeats)}

    def _axial(self, case: CachedCase, z: int, shift: int) -> tuple[list[np.ndarray], np.ndarray]:
        """The planes of one sample (codes, image, gland, guides), and where the gland is in or nearest to it."""
        planes = read_planes(case.codes, [z]) + read_planes(case.image, [z]) + read_planes(case.gland, [PAD + z])
        if self.guided:
            rows = neighbour_rows(case, z, self.plan.recurrent.depth, shift)
            guides = read_planes(case.guide or case.gland, [row or 0 for row in rows])
            planes += [guide * (row is not None) for row, guide in zip(rows, guides)]
        return planes, case.get_label_centre(z)

    def _side(self, case: CachedCase, index: int) -> tuple[list[np.ndarray], np.ndarray]:
        codes, image, gland = (np.load(path, mmap_mode="r") for path in (case.codes, case.image, case.gland))
        planes = [np.array(np.moveaxis(volume, self.axis, 0)[index]) for volume in (codes, image, gland[PAD:-PAD])]
        if not len(full := case.labelled_slices):
            return planes, np.array(planes[0].shape) / 2
        return planes, np.array([full.mean(), case.centres[full, 2 - self.axis].mean()])

    def _warped(
        self, planes: list[np.ndarray], centre: np.ndarray, spacing: np.ndarray, offsets_mm: torch.Tensor
    ) -> torch.Tensor:
        """The planes sampled at these offsets from `centre`. Only the part that is reached is converted."""
        reach = float(offsets_mm[::4, ::4].abs().max()) * 1.15 / spacing + 2 * self.factor
        centre = centre.clip(0, planes[0].shape)
        box = boxes.box_between(centre - reach, centre + reach, planes[0].shape)
        stack = torch.empty(len(planes), *boxes.sizes(box))
        for target, plane in zip(stack, planes):
            target.copy_(torch.from_numpy(plane[box]))
        codes, stack = stack[:1], stack[1:]
        stack[0] -= self.plan.window_hu[0]  # so that what lies outside the scan is air
        for _ in range(self.factor - 1):  # as inference averages, before taking every few voxels
            stack = stack if self.axis else torch.lerp(stack[:, 1:], stack[:, :-1], 0.5)
            stack = torch.lerp(stack[:, :, 1:], stack[:, :, :-1], 0.5)
        size = np.array(stack.shape[1:])
        scale, shift = 2 / (size * spacing), 2 * (centre - boxes.starts(box)) / size - 1
        grid = torch.stack([offsets_mm[..., i] * scale[1 - i] + shift[1 - i] for i in range(2)], -1)[None]
        parts = ((codes, "nearest"), (stack, "bilinear"))
        return torch.cat([functional.grid_sample(x[None], grid, mode, align_corners=False)[0] for x, mode in parts])

    def _sample_slice(self, random: np.random.Generator) -> tuple[CachedCase, int, str]:
        """Return a case, the index of one of its slices, and the name of that slice's pool."""
        pool = "empty" if self.weights["empty"].any() and random.random() < self.network.empty_share else "labelled"
        case_index = random.choice(len(self.data), p=self.weights[pool])
        return self.data[case_index], int(random.choice(self.pools[case_index][pool])), pool

    def _jitter_centre(self, centre: np.ndarray, spacing_mm: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return centre + random.uniform(-OFF_CENTRE, OFF_CENTRE, 2) * self.network.patch * self.pixel_mm / spacing_mm

    def _collate(self, planes: torch.Tensor, cases: Sequence[CachedCase], seed: int) -> dict[str, Any]:
        """Return the input of `Augment`. `planes` holds the consecutive slices for each of `cases`."""
        slice_count = self.network.slices_per_sample
        annotated = torch.tensor([[name in case.known for name in STRUCTURES] for case in cases])
        has_predicted_guides = torch.tensor([case.guide is not None for case in cases])
        return {
            "planes": planes,
            "known": annotated.repeat_interleave(slice_count, 0)[..., None, None],
            "predicted_guides": has_predicted_guides.repeat_interleave(slice_count).view(-1, 1, 1, 1),
            "pixel_mm": self.pixel_mm,
            "slice_count": slice_count,
            "seed": seed,
        }

    def _patch(self, offsets_mm: torch.Tensor, random: np.random.Generator) -> tuple[torch.Tensor, CachedCase]:
        """One sample's planes under the warp, and its case."""
        case, index, pool = self._sample_slice(random)
        shift = self.shift(random) if self.shift and not case.guide else 0
        planes, centre = self._side(case, index) if self.axis else self._axial(case, index, shift)
        spacing = np.delete(case.spacing_mm, self.axis)
        centre = self._jitter_centre(centre, spacing, random)
        if not self.guided and random.random() < ANYWHERE_CHANCE[pool]:
            centre = random.uniform(0.2, 0.8, 2) * planes[0].shape
        return self._warped(planes, centre, spacing, offsets_mm), case

    def __getitem__(self, step: int) -> dict[str, Any]:
        """The patches before their augmentation, as `Augment` takes them."""
        random = np.random.default_rng([*self.seed, step])
        warp_seed, augmentation_seed = random.integers(2**62, size=2).tolist()
        draws = Draws(torch.Generator().manual_seed(warp_seed), self.network.batch)
        patches, cases = zip(*(self._patch(mm, random) for mm in self.warp(draws, self.network.patch, self.pixel_mm)))
        return self._collate(torch.stack(patches).half(), cases, augmentation_seed)
