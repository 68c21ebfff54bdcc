"""3D training patches for a refinement network with 3D context."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.networks.guidance import guiding_offsets
from pancreaseg.plan import Plan
from pancreaseg.training.augment import RandSlabCrop, ShiftGuidance, Warp
from pancreaseg.training.cache import PAD, CachedCase
from pancreaseg.training.sampling import SliceBatches
from pancreaseg.training.targets import IGNORED

MIN_FREE_MEMORY_FRACTION = 0.5  # of a GPU's memory; below it, further cases are read from disk for each patch
MAX_SLICE_OFFSET_FRACTION = 0.25  # of the patch's depth, between its centre and the sampled slice


class VolumeBatches(SliceBatches):
    """Batches of warped 3D patches, returned as consecutive slices so that the 2D augmentations and loss apply.

    Loader processes cannot supply a GPU with 3D patches fast enough, so the GPU holds the cases and resamples them.

    Args:
        data: The cases to sample.
        plan: The plan whose refinement network is trained.
        seed: The seed of all random draws.
        warp: The spatial augmentation.
        slab_crop: The augmentation that cuts a whole scan down to a slab.
        device: The training device.
        shift: The augmentation that takes guidance from other slices.
    """

    def __init__(
        self,
        data: Sequence[CachedCase],
        plan: Plan,
        seed: int,
        warp: Warp,
        slab_crop: RandSlabCrop,
        device: torch.device,
        shift: ShiftGuidance | None = None,
    ) -> None:
        super().__init__(data, plan, "refiner", seed, warp, shift)
        self.slab_crop = slab_crop
        self.device = device if device.type == "cuda" else torch.device("cpu")
        self.patch_shape = (self.network.patch_slices, *self.network.patch)
        self._gpu_arrays: dict[Path, torch.Tensor] = {}

    def _read_box(self, path: Path, box: Box) -> torch.Tensor:
        if path not in self._gpu_arrays:
            array = np.load(path, mmap_mode="r")
            free_bytes, total_bytes = torch.cuda.mem_get_info(self.device) if self.device.type == "cuda" else (0, 1)
            if free_bytes < MIN_FREE_MEMORY_FRACTION * total_bytes:
                return torch.from_numpy(np.array(array[box])).to(self.device)
            self._gpu_arrays[path] = torch.from_numpy(np.array(array)).to(self.device)
        return self._gpu_arrays[path][box]

    def _place_patch(self, case: CachedCase, index: int, random: np.random.Generator) -> tuple[Box, np.ndarray]:
        """Return the box of `case` to read, and the warp's control points (3, ...) in that box's range of -1 to 1."""
        shape = case.shape
        slab = self.slab_crop(index, shape[0], random)
        max_offset = int(MAX_SLICE_OFFSET_FRACTION * self.patch_shape[0])
        # The slices of a slab must stay parallel to those of the patch, and coincide with them, as at inference.
        is_slab = slab.stop - slab.start < self.patch_shape[0]
        offsets_mm = self.warp.sample_control_points(self.patch_shape, self.plan.spacing_mm, is_slab, random)
        slice_offset = random.integers(-max_offset, max_offset + 1) + (self.patch_shape[0] - 1) / 2 % 1
        centre_z = index + 0.5 + slice_offset * self.plan.spacing_mm[0] / case.spacing_mm[0]
        spacing_mm = np.array(case.spacing_mm)
        centre_yx = self._jitter_centre(case.get_label_centre(index), spacing_mm[1:], random)
        positions = (offsets_mm.T / spacing_mm + [centre_z, *centre_yx.clip(0, shape[1:])]).T
        starts = np.maximum(np.floor(positions.min((1, 2, 3))) - 1, [slab.start, 0, 0])
        stops = np.minimum(np.ceil(positions.max((1, 2, 3))) + 1, [slab.stop, *shape[1:]])
        box = boxes.box_between(starts, stops, shape)
        return box, (2 * (positions.T - boxes.starts(box)) / boxes.sizes(box) - 1).T

    def _resample_patch(self, case: CachedCase, box: Box, grid: torch.Tensor) -> torch.Tensor:
        """Return the codes, image, pancreas and guidance (4, z, y, x) at `grid` (1, z, y, x, 3)."""
        padded_box = boxes.shifted(box, np.array([PAD, 0, 0]))
        sources = [
            (case.codes, box),
            (case.image, box),
            (case.gland, padded_box),
            (case.guide or case.gland, padded_box),
        ]
        volumes = torch.stack([self._read_box(*source).float() for source in sources])[None]
        codes = functional.grid_sample(volumes[:, :1], grid, "nearest", "border", align_corners=False)
        values = functional.grid_sample(volumes[:, 1:], grid, "bilinear", "border", align_corners=False)
        return torch.cat([codes[0], values[0]])

    def _sample_guiding_slices(self, case: CachedCase, random: np.random.Generator) -> np.ndarray:
        """Return the indices (z, 2 * depth) of the patch slices that guide each patch slice, which exclude its own."""
        slice_count = self.patch_shape[0]
        depth = self.plan.recurrent.depth
        shifts = np.array([self.shift(random) if self.shift and not case.guide else 0 for _ in range(slice_count)])
        offsets = np.where(np.abs(shifts) > depth, shifts, 0)[:, None] + guiding_offsets(depth)
        own_indices = np.arange(slice_count)[:, None]
        indices = own_indices + offsets
        return np.where((indices < 0) | (indices >= slice_count), own_indices - offsets, indices).clip(
            0, slice_count - 1
        )

    def __getitem__(self, step: int) -> dict[str, Any]:
        """Return the patches of `step` before their augmentation, as `Augment` takes them."""
        random = np.random.default_rng([*self.seed, step])
        samples = [self._sample_slice(random)[:2] for _ in range(self.network.batch)]
        cases = [case for case, _ in samples]
        case_boxes, control_points = zip(*(self._place_patch(case, index, random) for case, index in samples))
        points = torch.from_numpy(np.stack(control_points)).float().flip(1).to(self.device)
        grids = functional.interpolate(points, self.patch_shape, mode="trilinear", align_corners=True).movedim(1, -1)
        patches = [self._resample_patch(*sample) for sample in zip(cases, case_boxes, grids.split(1))]
        codes, hu, pancreas, guidance = torch.stack(patches).unbind(1)
        codes = codes.masked_fill(grids[..., 2].abs() > 1, IGNORED)  # beyond the scan, its end slice is repeated
        guiding_slices = torch.from_numpy(np.stack([self._sample_guiding_slices(case, random) for case in cases]))
        guides = guidance[torch.arange(len(cases), device=self.device)[:, None, None], guiding_slices.to(self.device)]
        planes = torch.cat([torch.stack([codes, hu - self.plan.window_hu[0], pancreas], 2), guides], 2)
        return self._collate(planes.flatten(0, 1), cases, int(random.integers(2**62)))


def create_patch_dataset(
    plan: Plan, network: str, slab_crop: RandSlabCrop, device: torch.device, **arguments: Any
) -> SliceBatches:
    """Return the 3D or the 2D patches that `network` is trained on. `arguments` are those that both classes take."""
    if network == "refiner" and plan.refiner.is_volumetric:
        return VolumeBatches(plan=plan, slab_crop=slab_crop, device=device, **arguments)
    return SliceBatches(plan=plan, network=network, **arguments)
