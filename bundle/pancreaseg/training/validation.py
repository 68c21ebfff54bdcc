"""Scoring during training, through the inference path. It only reports: nothing is chosen by it."""

import logging
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine
from monai.engines import Evaluator

from pancreaseg.data.dataset import Case
from pancreaseg.geometry.overlap import dice
from pancreaseg.segment.pipeline import Pipeline


class Validator(Evaluator):
    """Mean Dice and false-positive volume of whole volumes on their own grids, as `val_dice` and `val_fp_ml`."""

    def __init__(self, device: torch.device, val_data_loader: Any, pipeline: Pipeline, val_handlers: Any) -> None:
        super().__init__(device, val_data_loader, val_handlers=val_handlers, decollate=False, amp=False)
        self.pipeline, self.scores = pipeline, []  # type: Pipeline, list[tuple[float, float]]
        self.logger.setLevel(logging.CRITICAL)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.scores = []
        if len(self.data_loader):  # type: ignore[arg-type]
            super().run(global_epoch)

    def _iteration(self, engine: Engine, case: Case) -> dict[str, Any]:  # type: ignore[override]
        scan = case.read_image()
        mask, gland = self.pipeline(scan)["segmented"].mask.view(bool), case.read_gland(scan).voxels
        self.scores.append((dice(mask, gland), np.count_nonzero(mask & ~gland) * scan.voxel_ml))
        engine.state.metrics["val_dice"], engine.state.metrics["val_fp_ml"] = np.mean(self.scores, axis=0).tolist()
        return {}
