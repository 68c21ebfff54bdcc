"""A batch on its way through the augmentations, and the random draws that they use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch.nn import functional

Range = Sequence[float]  # [low, high], drawn from evenly for each sample


@cache
def _get_interpolation_matrix(in_length: int, out_length: int, mode: str, device: torch.device) -> torch.Tensor:
    return functional.interpolate(torch.eye(in_length)[None, None], (out_length, in_length), mode=mode)[0, 0].to(device)


def resize_planes(planes: torch.Tensor, size: Sequence[int], mode: str = "bilinear") -> torch.Tensor:
    """Interpolate `planes` (..., y, x) to `size`, by matrix products, which are faster on many small planes."""
    rows, columns = (_get_interpolation_matrix(*pair, mode, planes.device) for pair in zip(planes.shape[-2:], size))
    return rows @ planes @ columns.T


class Draws:
    """Random draws shaped to broadcast over a batch. The `slice_count` consecutive slices of a sample share each."""

    def __init__(self, generator: torch.Generator, batch: int, slice_count: int = 1) -> None:
        self.generator, self.batch, self.device = generator, batch, generator.device
        self.slice_count = slice_count

    @property
    def per_slice(self) -> "Draws":
        """Draws from the same generator that are independent for each slice."""
        return Draws(self.generator, self.batch * self.slice_count)

    @property
    def per_sample(self) -> "Draws":
        """Draws from the same generator with one row for each sample."""
        return Draws(self.generator, self.batch)

    def _repeat_for_slices(self, values: torch.Tensor) -> torch.Tensor:
        return values[:, None].expand(-1, self.slice_count, *values.shape[1:]).flatten(0, 1)

    def uniform(self, low: float, high: float) -> torch.Tensor:
        values = torch.empty(self.batch, 1, 1, 1, device=self.device).uniform_(low, high, generator=self.generator)
        return self._repeat_for_slices(values)

    def chance(self, share: float) -> torch.Tensor:
        return self.uniform(0, 1) < share

    def normal(self, *shape: int) -> torch.Tensor:
        return self._repeat_for_slices(torch.randn(self.batch, *shape, generator=self.generator, device=self.device))

    def field(self, cells: int, size: Sequence[int], channels: int = 1) -> torch.Tensor:
        """Smooth noise of about unit deviation, with this many features along each side."""
        return self._repeat_for_slices(resize_planes(self.per_sample.normal(channels, cells, cells), size, "bicubic"))


@dataclass
class Batch:
    """Images are (slices of all samples, channels, y, x). See `training.targets` for `codes` and `known`."""

    hu: torch.Tensor
    gland: torch.Tensor
    codes: torch.Tensor
    known: torch.Tensor
    guides: torch.Tensor  # the gland in the neighbouring slices; no channels for network 1
    predicted_guides: torch.Tensor  # for each sample, whether a network made its guides
    pixel_mm: float
    draws: Draws

    @property
    def size(self) -> Sequence[int]:
        return self.hu.shape[2:]


def box_blur(x: torch.Tensor) -> torch.Tensor:
    x = functional.pad(x, [1, 1, 1, 1], mode="replicate")
    x = x[..., :-2, :] + x[..., 1:-1, :] + x[..., 2:, :]
    return (x[..., :-2] + x[..., 1:-1] + x[..., 2:]) / 9
