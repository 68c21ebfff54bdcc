"""The three parts of `configs/inference.yaml` that every interface runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pancreaseg.bundle_config import load_config, resolve
from pancreaseg.errors import InputError, unwrapped
from pancreaseg.geometry.resample import resample
from pancreaseg.networks.model import PancreasNet
from pancreaseg.plan import Plan
from pancreaseg.segment.clicks import ClickModel
from pancreaseg.segment.inferer import RecurrentInferer
from pancreaseg.segment.transforms import affine_of

Data = dict[str, Any]


@dataclass
class Pipeline:
    preprocessing: Callable[[Data], Data]
    inferer: RecurrentInferer
    postprocessing: Callable[[Data], Data]
    network: PancreasNet

    @property
    def click_model(self) -> ClickModel | None:
        return ClickModel.of(self.network, self.inferer.plan)

    def prepare(self, data: Data) -> Data:
        with unwrapped():
            return self.preprocessing(data)

    def finish(self, data: Data, given: np.ndarray | None = None) -> Data:
        with unwrapped():
            return self.postprocessing({**data, "pred": self.inferer(data["image"], self.network, given)})

    def resume(self, image: Any, mask: np.ndarray) -> Data:
        """Pick a segmentation up from its mask, on the scan's grid: the sweeps and the shape stage go on from it."""
        data = self.prepare({"image": image})
        scan, working = data["scan"], data["image"]
        if mask.shape != scan.voxels.shape:
            raise InputError(f"{scan.source}: the mask is {mask.shape} and the scan {scan.voxels.shape}")
        return self.finish(data, resample(mask > 0, scan.affine, affine_of(working), working.shape[1:]))

    def __call__(self, image: Any, **data: Any) -> Data:
        return self.finish(self.prepare({"image": image, **data}))


def load_pipeline(model_dir: str | Path | None, device: str | torch.device | None, until: str = "shape") -> Pipeline:
    """The pipeline of a model folder. None is the starter weights, and the best device there is."""
    return resolve(load_config("inference.yaml", model_dir=model_dir, device=device, until=until), "pipeline")


def make_pipeline(model: PancreasNet, plan: Plan, until: str = "shape") -> Pipeline:
    """The pipeline round a model that is in memory."""
    return resolve(load_config("inference.yaml", plan=plan, network=model, until=until, model_id="unsaved"), "pipeline")
