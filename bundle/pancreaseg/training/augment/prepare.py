"""From the patches that the loader cut to a network's input and targets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pancreaseg.networks.guidance import guided_input
from pancreaseg.networks.model import normalise
from pancreaseg.plan import Plan
from pancreaseg.training.augment.batch import Batch, Draws
from pancreaseg.training.targets import targets


@dataclass(frozen=True)
class Augment:
    """The trainer's `prepare_batch`. A CUDA card augments its own batches, since loaders could not keep up with it."""

    plan: Plan
    augmentations: Sequence[Callable[[Batch], None]]

    def _batch(self, patches: Mapping[str, Any], device: torch.device) -> Batch:
        planes = patches["planes"].to(device, non_blocking=True).float()
        slice_count = patches["slice_count"]
        return Batch(
            codes=planes[:, :1].byte(),
            hu=planes[:, 1:2] + self.plan.window_hu[0],
            gland=planes[:, 2:3] / 255,
            guides=planes[:, 3:] / 255,
            known=patches["known"].to(device, non_blocking=True),
            predicted_guides=patches["predicted_guides"].to(device, non_blocking=True),
            pixel_mm=patches["pixel_mm"],
            draws=Draws(torch.Generator(device).manual_seed(patches["seed"]), len(planes) // slice_count, slice_count),
        )

    def __call__(
        self, patches: Mapping[str, Any], device: torch.device, non_blocking: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor, tuple[int, ...], dict[str, Any]]:
        """Return the network's input, its targets, and its further positional and keyword arguments."""
        batch = self._batch(patches, device if device.type == "cuda" else torch.device("cpu"))
        for augment in self.augmentations:
            augment(batch)
        image = normalise(batch.hu, *self.plan.window_hu)
        if batch.guides.numel():
            image = guided_input(image, batch.guides, self.plan.recurrent.binary_guidance)
        structures = self.plan.refined_structures if batch.guides.numel() else self.plan.structures
        target = targets(batch.gland, batch.codes, batch.known, structures)
        arguments = (batch.draws.batch,) if batch.draws.slice_count > 1 else ()
        return image.to(device), target.to(device), arguments, {}
