"""Encoders: one module a level, each but the first halving the map."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from pancreaseg.errors import InputError, one_line, require
from pancreaseg.plan import NetworkPlan

RESNET_WEIGHTS = "timm/resnet18.a1_in1k"
RESNET_CHANNELS = (64, 64, 128, 256, 512)
DENSE_LAYERS, DENSE_GROWTH = 3, 4


def convolve_3d(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, stride: int, padding: int
) -> torch.Tensor:
    """`conv3d`, through oneDNN on a CPU. For a single small volume torch itself picks a kernel several times slower."""
    if not torch.jit.is_scripting():  # noqa: SIM102, TorchScript skips a branch only on this exact condition
        if x.device.type == "cpu" and torch.backends.mkldnn.is_available() and not torch.jit.is_tracing():
            return torch.mkldnn_convolution(x, weight, bias, [padding] * 3, [stride] * 3, [1] * 3, 1)
    return functional.conv3d(x, weight, bias, stride, padding)


def conv_norm(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


def conv_block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    return conv_norm(inputs, outputs, stride, kernel).append(nn.ReLU(inplace=True))


class DenseBlock(nn.Module):
    """Each layer sees all that came before it, and adds a few channels."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(conv_block(inputs + i * DENSE_GROWTH, DENSE_GROWTH) for i in range(DENSE_LAYERS))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = torch.cat([x, layer(x)], 1)
        return x


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.first = conv_block(inputs, outputs, stride)
        self.second = conv_norm(outputs, outputs)
        self.downsample = conv_norm(inputs, outputs, stride, kernel=1) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(x)) + self.downsample(x)).relu_()


def _plain(inputs: int, plan: NetworkPlan) -> tuple[list[nn.Module], list[int]]:
    levels: list[nn.Module] = []
    for level, width in enumerate(plan.widths):
        blocks = [conv_block(inputs, width, 2 if level else plan.stem_stride), conv_block(width, width)]
        levels.append(nn.Sequential(*blocks))
        inputs = width
    return levels, list(plan.widths)


def _dense(inputs: int, plan: NetworkPlan) -> tuple[list[nn.Module], list[int]]:
    channels = [plan.widths[0] + DENSE_LAYERS * DENSE_GROWTH * (level + 1) for level in range(len(plan.widths))]
    stem = nn.Sequential(conv_block(inputs, plan.widths[0], plan.stem_stride), DenseBlock(plan.widths[0]))
    return [stem, *(nn.Sequential(nn.MaxPool2d(2), DenseBlock(count)) for count in channels[:-1])], channels


def _resnet(inputs: int, plan: NetworkPlan) -> tuple[list[nn.Module], list[int]]:
    """ResNet-18's stem and first stages. The plan's widths are then the decoder's alone."""
    channels = list(RESNET_CHANNELS[: len(plan.widths)])
    levels: list[nn.Module] = [conv_block(inputs, 64, stride=2, kernel=7)]
    levels.append(nn.Sequential(nn.MaxPool2d(3, 2, 1), ResidualBlock(64, 64), ResidualBlock(64, 64)))
    levels += [nn.Sequential(ResidualBlock(a, b, 2), ResidualBlock(b, b)) for a, b in pairwise(channels[1:])]
    return levels, channels


ENCODERS = {"plain": _plain, "dense": _dense, "resnet18": _resnet}


def load_imagenet_weights(levels: nn.ModuleList) -> None:
    """Start a resnet18 encoder from ImageNet. The colour filters are summed onto the middle channel, the image."""
    hub, safetensors = require("huggingface_hub", "pretrained"), require("safetensors.torch", "pretrained")
    try:
        weights = safetensors.load_file(hub.hf_hub_download(RESNET_WEIGHTS, "model.safetensors"))
    except OSError as error:
        raise InputError(f"cannot download {RESNET_WEIGHTS} ({one_line(error)}); set pretrained to false") from None

    def load(pair: nn.Module, conv: str, norm: str) -> None:
        state = {f"1.{key.removeprefix(norm + '.')}": v for key, v in weights.items() if key.startswith(norm + ".")}
        pair.load_state_dict({"0.weight": weights[f"{conv}.weight"], **state})

    stem = torch.zeros_like(levels[0].get_parameter("0.weight"))
    stem[:, stem.shape[1] // 2] = weights["conv1.weight"].sum(1)
    weights["conv1.weight"] = stem
    load(levels[0], "conv1", "bn1")
    for stage, level in enumerate(list(levels)[1:], 1):
        for number, block in enumerate(m for m in level.children() if isinstance(m, ResidualBlock)):
            name = f"layer{stage}.{number}"
            load(block.first, f"{name}.conv1", f"{name}.bn1")
            load(block.second, f"{name}.conv2", f"{name}.bn2")
            if not isinstance(block.downsample, nn.Identity):
                load(block.downsample, f"{name}.downsample.0", f"{name}.downsample.1")
