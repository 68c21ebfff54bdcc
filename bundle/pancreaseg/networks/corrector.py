"""The corrector: a small 3D UNet that sees a patch round a click, and finds the error that the click points at."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from pancreaseg.networks.encoders import convolve_3d
from pancreaseg.networks.unet import EncoderDecoder

CHANNELS, FINE_WIDTH = 6, 8
SPOT_MM, CONE_MM = 6.0, 50.0  # a click is drawn twice: sharply, and as a slope that can be felt far away
OUTSIDE = -1.0  # the image beyond the scan's edge, below anything in the window


class _Convolution(nn.Module):
    """A 3D convolution whose kernel is kept with four axes, as the optimiser and the model's file expect of all."""

    def __init__(self, inputs: int, outputs: int, stride: int, side: int) -> None:
        super().__init__()
        self.weight, self.stride, self.side = nn.Parameter(torch.empty(outputs, inputs, side, side**2)), stride, side
        nn.init.kaiming_uniform_(self.weight, a=5**0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kernel = self.weight.unflatten(-1, [self.side, self.side])
        return convolve_3d(x, kernel, None, self.stride, (self.side - 1) // 2)


def _block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(_Convolution(inputs, outputs, stride, kernel), nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


class _Up(nn.Module):
    def __init__(self, below: int, width: int) -> None:
        super().__init__()
        self.narrow, self.mix = _Convolution(below, width, 1, 1), _block(width, width)

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return self.mix(functional.interpolate(self.narrow(x), scale_factor=2.0) + skip)


class Corrector(EncoderDecoder):
    """(n, CHANNELS, z, y, x) to the logit (n, 1, z, y, x) that a voxel is wrong in the way that the click says.

    Only the first and last layers work at the patch's own resolution, which makes it cheap to train on a CPU.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        first = nn.Sequential(_block(CHANNELS, widths[0], stride=2, kernel=4), _block(widths[0], widths[0]))
        deeper = [nn.Sequential(_block(a, b, stride=2), _block(b, b)) for a, b in pairwise(widths)]
        self.encoder = nn.ModuleList([first, *deeper])
        self.decoder = nn.ModuleList([_Up(below, width) for width, below in pairwise(widths)][::-1])
        self.enlarge = nn.Linear(widths[0], 8 * FINE_WIDTH)  # each voxel becomes eight
        self.lateral, self.answer = _Convolution(CHANNELS, FINE_WIDTH, 1, 3), nn.Linear(FINE_WIDTH, 1)
        nn.init.constant_(self.answer.bias, -2.0)

    def forward(self, patch: torch.Tensor) -> torch.Tensor:
        patch = patch.contiguous(memory_format=torch.channels_last_3d)
        x = self.down_and_up(patch)
        fine = self.enlarge(x.movedim(1, -1)).unflatten(-1, [2, 2, 2, -1]).permute(0, 1, 4, 2, 5, 3, 6, 7)
        fine = fine.flatten(5, 6).flatten(3, 4).flatten(1, 2) + self.lateral(patch).movedim(1, -1)
        return self.answer(fine.relu()).movedim(-1, 1).float()


def offsets_mm(shape: Sequence[int], spacing_mm: float) -> torch.Tensor:
    """(z, y, x, 3): where each voxel of a patch lies from its middle, which is the click."""
    sides = [(torch.arange(n) - (n - 1) / 2) * spacing_mm for n in shape]
    return torch.stack(torch.meshgrid(*sides, indexing="ij"), -1)


def click_input(
    image: torch.Tensor, mask: torch.Tensor, in_scan: torch.Tensor, distance_mm: torch.Tensor, adds: bool
) -> torch.Tensor:
    """The corrector's channels, from patches (z, y, x). `image` is normalised, and `mask` runs from 0 to 1."""
    spot, cone = torch.exp(-0.5 * (distance_mm / SPOT_MM) ** 2), (1 - distance_mm / CONE_MM).clamp(min=0)
    clicked_value = (image * spot**4).sum() / (spot**4).sum()
    likeness, changeable = torch.exp(-3 * (image - clicked_value).abs()), 1 - mask if adds else mask
    marks = [spot * 2, cone * (2 if adds else -2)]
    shapes = [likeness * in_scan, mask * in_scan, changeable * cone * in_scan * 2]
    return torch.stack([torch.where(in_scan, image, OUTSIDE), *shapes, *marks])
