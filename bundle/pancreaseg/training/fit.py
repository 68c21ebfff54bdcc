"""The training of one network: what the `train` section of `configs/train.yaml` is built from."""

import math
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from monai.inferers import Inferer

from pancreaseg import ranks
from pancreaseg.data.cases import Case
from pancreaseg.devices import has_fast_bfloat16, placed_for_training
from pancreaseg.networks.model import PancreasNet
from pancreaseg.plan import CorrectorPlan, NetworkPlan, Plan
from pancreaseg.segment.pipeline import Pipeline, make_pipeline
from pancreaseg.training.cache import CachedCase

EPOCH_STEPS = 100
MAX_LOADERS = 14


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    waiting: float = 0.0  # for data, in seconds
    share: float = 0.0  # of the steps or of the time, whichever is further on
    epoch_losses: list[float] = field(default_factory=list)

    def facts(self) -> dict[str, float]:
        waiting = round(self.waiting / self.seconds, 3)
        return {"steps": self.step, "seconds": round(self.seconds, 1), "waiting_for_data": waiting}


@dataclass
class NetworkFit:
    name: str
    model: PancreasNet
    network: str  # refiner, corrector, or a view of network 1
    plan: Plan
    folder: Path
    data: Sequence[CachedCase] = ()
    unseen: Sequence[Case] = ()  # for the curves: patients whom no stage learns from
    seed: int = 0
    seconds: float | None = None  # a time budget
    progress: Progress = field(default_factory=Progress)

    @property
    def section(self) -> str:
        """Of the plan."""
        return self.network if self.network in ("refiner", "corrector") else "coarse"

    @property
    def settings(self) -> NetworkPlan | CorrectorPlan:
        return getattr(self.plan, self.section)

    @property
    def module(self) -> torch.nn.Module:
        return self.model.coarse[self.network] if self.section == "coarse" else getattr(self.model, self.section)

    @property
    def damages_guidance(self) -> bool:
        return self.network == "refiner" and self.plan.training.guidance != "exact"

    @property
    def is_volumetric(self) -> bool:
        """Whether this fit trains a refinement network with 3D context."""
        return self.network == "refiner" and self.plan.refiner.is_volumetric

    @property
    def epoch_length(self) -> int:
        return min(EPOCH_STEPS, self.settings.steps)

    @property
    def epochs(self) -> int:
        return math.ceil(self.settings.steps / self.epoch_length)

    @property
    def weights(self) -> Path:
        return self.folder / "stages" / f"{self.name}.pt"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoints" / f"{self.name}.pt"

    @property
    def curves(self) -> Path:
        return self.folder / "tensorboard" / self.name

    def pipeline(self) -> Pipeline:
        """Inference as far as this network."""
        return make_pipeline(self.model, self.plan, "recurrent" if self.network == "refiner" else "coarse")


def trainable(fit: NetworkFit, device: torch.device) -> torch.nn.Module:
    module = placed_for_training(fit.module, device)
    if ranks.count() == 1:
        return module
    return torch.nn.parallel.DistributedDataParallel(module, device_ids=[device] if device.type == "cuda" else None)


def loader_workers(device: torch.device) -> int:
    """On a CPU, loader processes would only take cores from the network. Two cores are left to drive a card."""
    return 0 if device.type == "cpu" else min(MAX_LOADERS, max((os.cpu_count() or 1) // ranks.count() - 2, 1))


def loader_start(workers: int) -> str | None:
    """Linux forks its loaders. Its default would import torch in each, and hands over at most 256 shared tensors."""
    return "fork" if workers and sys.platform == "linux" else None


class MixedPrecisionInferer(Inferer):
    """The forward pass in bfloat16 where that is fast. MONAI's own `amp` covers only CUDA."""

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not has_fast_bfloat16(inputs.device):
            return network(inputs, *args)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return network(inputs, *args)
