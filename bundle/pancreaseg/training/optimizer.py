"""The optimiser: AdamW, with Muon's orthogonalised updates for the convolutions."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from pancreaseg.devices import has_fast_bfloat16

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al., "Muon", 2024
UPDATE_SIZE = 0.2  # AdamW's typical root-mean-square update, so that one learning rate serves both


def _newton_schulz(x: torch.Tensor, count: int) -> torch.Tensor:
    """Each step multiplies the matrix from the left, so several can be worked out on its small Gram matrix."""
    a, b, c = NEWTON_SCHULZ
    gram, steps = x @ x.T, list[torch.Tensor]()
    for _ in range(count):
        gram = steps[-1] @ gram @ steps[-1] if steps else gram
        steps.append(torch.addmm(gram, gram, gram, beta=b, alpha=c))
        steps[-1].diagonal().add_(a)
    return reduce(torch.matmul, steps[::-1]) @ x


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """About U V^T of the matrix's singular value decomposition."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    scale = 1 / (matrix.norm() + 1e-12)
    if has_fast_bfloat16(matrix.device):  # its rounding would grow out of bounds in four steps on one Gram matrix
        return _newton_schulz(_newton_schulz(matrix.bfloat16().mul_(scale), 2), 2).to(matrix.dtype)
    return _newton_schulz(matrix * scale, 4)


class MuonAdamW(torch.optim.AdamW):
    """torch's own Muon takes only matrices, and no convolution kernels."""

    def __init__(self, network: torch.nn.Module, weight_decay: float, muon: bool) -> None:
        kernels = [p for p in network.parameters() if p.ndim >= 4 and min(p.shape[:2]) > 4]
        others = [p for p in network.parameters() if not any(p is kernel for kernel in kernels)]
        groups = [{"params": others, "weight_decay": 0.0}, {"params": kernels, "weight_decay": weight_decay}]
        super().__init__(groups)
        self.muon = muon

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        group = self.param_groups[1]
        for kernel in group["params"] if self.muon else ():
            state = self.state[kernel]
            if not state:
                state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(kernel))
            update = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM), MOMENTUM).movedim(1, -1)
            matrix = orthogonalised(update.reshape(len(kernel), -1))
            rate = group["lr"] * UPDATE_SIZE * max(matrix.shape) ** 0.5
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.add_(matrix.reshape(update.shape).movedim(-1, 1), alpha=-rate)
            kernel.grad = None  # so that AdamW passes over it
        return super().step(closure)
