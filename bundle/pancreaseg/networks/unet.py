"""The 2D UNet that both stages use."""

import copy
from typing import TYPE_CHECKING

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pancreaseg.devices import move_channels_last
from pancreaseg.networks.encoders import ENCODERS, conv_block, conv_norm
from pancreaseg.plan import NetworkPlan


class LightUp(nn.Module):
    """Narrow, enlarge, add the skip, and convolve once: a third of the classic step's arithmetic."""

    def __init__(self, below: int, skip: int, width: int) -> None:
        super().__init__()
        self.narrow = conv_norm(below, width, kernel=1)
        self.lateral = nn.Identity() if skip == width else conv_norm(skip, width, kernel=1)
        self.mix = conv_block(width, width)

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return self.mix(functional.interpolate(self.narrow(x), scale_factor=2.0).add_(self.lateral(skip)))


class TransposedUp(nn.Module):
    """The papers' step: transposed convolution, concatenation, two convolutions."""

    def __init__(self, below: int, skip: int, width: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(below, width, 2, 2)
        self.mix = nn.Sequential(conv_block(width + skip, width), conv_block(width, width))

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return self.mix(torch.cat([self.enlarge(x), skip], 1))


class EncoderDecoder(nn.Module):
    """The path that any UNet takes, in two dimensions or three. A subclass sets `encoder` and `decoder`."""

    if TYPE_CHECKING:  # TorchScript refuses these annotations
        encoder: nn.ModuleList
        decoder: nn.ModuleList

    def down_and_up(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for level in self.encoder:
            x = level(x)
            skips.append(x)
        skips.pop()
        for step in self.decoder:
            x = step(x, skips.pop())
        return x


class UNet(EncoderDecoder):
    """(n, channels, y, x) of any size, to float32 logits (n, structures, y, x)."""

    def __init__(self, channels: int, structures: int, plan: NetworkPlan) -> None:
        super().__init__()
        levels, skips = ENCODERS[plan.encoder](channels, plan)
        step = LightUp if plan.decoder == "light" else TransposedUp
        belows = [*plan.widths[1:-1], skips[-1]]
        self.stride, self.stem_stride = plan.stride, int(plan.stem_stride)
        self.encoder = nn.ModuleList(levels)
        self.decoder = nn.ModuleList([step(*sizes) for sizes in zip(belows, skips, plan.widths)][::-1])
        self.head = nn.Conv2d(plan.widths[0], structures * self.stem_stride**2, 1)
        nn.init.constant_(self.head.get_parameter("bias"), -3.0)  # a structure is a few voxels in a hundred

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        height, width = x.shape[2], x.shape[3]
        x = functional.pad(x, [0, -width % self.stride, 0, -height % self.stride])
        x = x.to(self.head.weight.dtype).contiguous(memory_format=torch.channels_last)
        x = self.head(self.down_and_up(x)).float()
        if self.stem_stride > 1:
            x = functional.pixel_shuffle(x.contiguous(), self.stem_stride)
        return x[:, :, :height, :width]


def frozen[Network: nn.Module](network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    """A copy for inference: batch norm folded into the convolutions, channels last, in the given precision."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for block in network.modules():
        if isinstance(block, nn.Sequential) and isinstance(block[0], nn.Conv2d | nn.Conv3d):
            block[0] = fuse_conv_bn_eval(block[0], block.get_submodule("1"))  # type: ignore[arg-type]
            del block[1]
    return move_channels_last(network.to(device, dtype))
