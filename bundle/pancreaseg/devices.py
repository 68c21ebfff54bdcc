"""The choice of device and precision."""

import os
import sys
from functools import cache

import torch
from torch import nn

from pancreaseg.errors import InputError


def _failure(device: torch.device) -> str | None:
    """Why a kernel does not run there. torch calls a card available even if it was built with no code for it."""
    try:
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0]
    return None


def _own_card() -> torch.device:
    """Each process that torchrun starts has a card of its own."""
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


@cache
def _or_cpu(device: torch.device) -> torch.device:
    if (failure := _failure(device)) is None:
        return device
    print(f"pancreaseg: using the CPU, since torch {torch.__version__} fails on {device} ({failure})", file=sys.stderr)
    return torch.device("cpu")


def _best_device() -> torch.device:
    if not torch.cuda.is_available():
        return _or_cpu(torch.device("mps")) if torch.backends.mps.is_available() else torch.device("cpu")
    if _own_card().index >= (cards := torch.cuda.device_count()):
        raise InputError(f"there are more processes than the {cards} CUDA cards; lower torchrun's --nproc_per_node")
    return _or_cpu(_own_card())


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else the best one that works: CUDA (this rank's card), MPS, CPU."""
    if name is None:
        return _best_device()
    try:
        device = _own_card() if str(name) == "cuda" and "LOCAL_RANK" in os.environ else torch.device(name)
    except (RuntimeError, TypeError):
        raise InputError(f"device {name} is not available; use cpu, cuda, cuda:N or mps") from None
    if (failure := _failure(device)) is not None:
        raise InputError(f"device {name} is not available ({failure}); use cpu, or leave the choice to pancreaseg")
    return device


def thread_limit(device: torch.device, wanted: int) -> int:
    """How many threads may compute on the device at once. Two on MPS can abort the process (pytorch/pytorch#197805)."""
    return 1 if device.type == "mps" else wanted


def _contiguous_input(module: nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return inputs[0].contiguous()


def move_channels_last[Module: nn.Module](module: Module) -> Module:
    """Store the 2D and 3D convolution kernels of `module` channels last, in place."""
    for parameter in module.parameters():
        if memory_format := {4: torch.channels_last, 5: torch.channels_last_3d}.get(parameter.ndim):
            parameter.data = parameter.data.to(memory_format=memory_format)
    return module


def placed_for_training(module: nn.Module, device: torch.device) -> nn.Module:
    """Channels last is faster, but on MPS it gives batch norm wrong gradients (pytorch/pytorch#175189)."""
    if device.type != "mps":
        return move_channels_last(module.to(device))
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.register_forward_pre_hook(_contiguous_input)
    return module.to(device, memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    allowed = any(word in cap for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
    return device.type == "cpu" and allowed and torch.cpu._is_avx512_bf16_supported()


def inference_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
