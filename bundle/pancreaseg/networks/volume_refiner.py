"""The refinement network with 3D context: a 3D UNet encodes the crop once, and a 2D head runs the recurrent update."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from pancreaseg.networks.encoders import conv_block, conv_norm, convolve_3d
from pancreaseg.networks.unet import EncoderDecoder
from pancreaseg.plan import NetworkPlan

STEM_STRIDE = 2  # in plane; the features have half the working grid's resolution
INITIAL_LOGIT = -3.0  # a structure is a few voxels in a hundred


class _Convolution3d(nn.Conv3d):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return convolve_3d(x, self.weight, self.bias, self.stride[0], self.kernel_size[0] // 2)


def _create_convolution(in_channels: int, out_channels: int, stride: int = 1, kernel_size: int = 3) -> nn.Sequential:
    convolution = _Convolution3d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(out_channels))


class _EncoderLevel(nn.Module):
    """A convolution that changes the channel count, then a residual branch of `branch_depth` convolutions."""

    def __init__(self, in_channels: int, channels: int, stride: int, branch_depth: int) -> None:
        super().__init__()
        self.entry = _create_convolution(in_channels, channels, stride).append(nn.ReLU(inplace=True))
        hidden = [
            _create_convolution(channels, channels).append(nn.ReLU(inplace=True)) for _ in range(branch_depth - 1)
        ]
        self.branch = nn.Sequential(*hidden, _create_convolution(channels, channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.entry(x)
        return self.branch(x).add_(x).relu_()


class _DecoderLevel(nn.Module):
    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.projection = _create_convolution(in_channels, channels, kernel_size=1)
        self.convolution = _create_convolution(channels, channels).append(nn.ReLU(inplace=True))

    def forward(self, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        # Nearest-neighbour upsampling by broadcasting, which needs no copy and keeps the channels last.
        x = self.projection(x).permute(0, 2, 3, 4, 1)
        count, depth, height, width, channels = x.shape
        blocks = skip.permute(0, 2, 3, 4, 1).reshape(count, depth, 2, height, 2, width, 2, channels)
        merged = (blocks + x[:, :, None, :, None, :, None]).reshape(count, 2 * depth, 2 * height, 2 * width, channels)
        return self.convolution(merged.permute(0, 4, 1, 2, 3))


class ContextEncoder(EncoderDecoder):
    """A residual 3D UNet whose first level has half the in-plane resolution of its input."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        first_level = _EncoderLevel(STEM_STRIDE**2, channels[0], stride=1, branch_depth=1)
        deeper_levels = [_EncoderLevel(*pair, stride=2, branch_depth=2) for pair in pairwise(channels)]
        self.encoder = nn.ModuleList([first_level, *deeper_levels])
        self.decoder = nn.ModuleList([_DecoderLevel(*pair) for pair in pairwise(channels[::-1])])

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        """Map `volumes` (n, z, 4, y, x), whose channels are 2 x 2 pixel blocks, to features (n, z, channels, y, x)."""
        channels_last = volumes.permute(0, 1, 3, 4, 2).contiguous().permute(0, 4, 1, 2, 3)  # ONNX has no memory_format
        return self.down_and_up(channels_last).transpose(1, 2)


class VolumeRefiner(nn.Module):
    """PBR-UNet's update f(P[i-1], I[i], P[i+1]), conditioned on 3D features of the image around slice i.

    The features do not depend on P, so all sweeps share one call of `encode`, and each update costs only the 2D head.

    Args:
        in_channels: The image and its guidance maps; the image is the middle channel.
        structure_count: The number of output channels. The first is the pancreas.
        plan: The channel counts, and the depth of the training patches.
    """

    def __init__(self, in_channels: int, structure_count: int, plan: NetworkPlan) -> None:
        super().__init__()
        channels = plan.widths[0]
        self.stride = plan.stride
        self.stem_stride = STEM_STRIDE
        self.slice_stride = plan.stride // STEM_STRIDE
        self.min_slice_count = plan.patch_slices
        self.context = ContextEncoder(plan.widths)
        self.context_output = nn.Conv2d(channels, STEM_STRIDE**2, 1)
        self.stem = conv_norm(in_channels, channels, STEM_STRIDE)
        self.convolution = conv_block(channels, channels)
        self.head = nn.Conv2d(channels, structure_count * STEM_STRIDE**2, 1)
        nn.init.constant_(self.head.get_parameter("bias"), INITIAL_LOGIT)
        nn.init.constant_(self.context_output.get_parameter("bias"), INITIAL_LOGIT)

    def _pad_slices(self, slices: torch.Tensor) -> torch.Tensor:
        slices = functional.pad(slices, [0, -slices.shape[3] % self.stride, 0, -slices.shape[2] % self.stride])
        return slices.to(self.head.weight.dtype)

    def _expand_logits(self, logits: torch.Tensor, height: int, width: int) -> torch.Tensor:
        return functional.pixel_shuffle(logits.contiguous(), self.stem_stride)[:, :, :height, :width].float()

    def encode(self, image: torch.Tensor, volume_count: int = 1) -> torch.Tensor:
        """Compute the 3D features. A volume that is thinner than a training patch has its end slices repeated.

        Args:
            image: Normalised slices (volume_count * z, 1, y, x), volume after volume.
            volume_count: The number of volumes in `image`.

        Returns:
            Features (volume_count * z, channels, y / 2, x / 2), padded in plane to the network's stride.
        """
        blocks = functional.pixel_unshuffle(self._pad_slices(image), self.stem_stride)
        volumes = blocks.reshape(volume_count, -1, blocks.shape[1], blocks.shape[2], blocks.shape[3])
        slice_count = volumes.shape[1]
        shortfall = self.min_slice_count - slice_count
        padding = (shortfall + abs(shortfall)) // 2  # max(shortfall, 0), in a form that ONNX tracing keeps dynamic
        padding = padding + -(slice_count + padding) % self.slice_stride
        start = padding // 2
        indices = (torch.arange(slice_count + padding, device=image.device) - start).clamp(0, slice_count - 1)
        return self.context(volumes[:, indices])[:, start : start + slice_count].flatten(0, 1)

    def predict_unguided(self, features: torch.Tensor, height: int, width: int) -> torch.Tensor:
        """Return the pancreas's logits (n, 1, height, width) from `encode`'s features alone."""
        return self._expand_logits(self.context_output(features), height, width)

    def update(self, slices: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        """Return the logits (n, structures, y, x) of guided `slices` (n, in_channels, y, x), given their `features`."""
        hidden = self.stem(self._pad_slices(slices).contiguous(memory_format=torch.channels_last))
        logits = self.head(self.convolution(hidden.add_(features).relu_()) + features)
        return self._expand_logits(logits, slices.shape[2], slices.shape[3])

    def forward(self, slices: torch.Tensor, volume_count: int = 1) -> torch.Tensor:
        """Encode `slices` (volume_count * z, in_channels, y, x), and update them all in parallel.

        Returns:
            Logits (volume_count * z, structures, y, x). In training mode one more channel holds the unguided logits of
            the pancreas. Their loss stops the encoder from relying on guidance, which in training derives from labels.
        """
        image_channel = slices.shape[1] // 2
        features = self.encode(slices[:, image_channel : image_channel + 1], volume_count)
        logits = self.update(slices, features)
        if self.training:
            logits = torch.cat([logits, self.predict_unguided(features, slices.shape[2], slices.shape[3])], 1)
        return logits
