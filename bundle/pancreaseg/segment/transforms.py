"""The MONAI transforms that `configs/inference.yaml` declares."""

import time
from concurrent.futures import Future
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from pancreaseg.data.orientation import orient_scan
from pancreaseg.geometry.grid import to_input_grid, working_grid
from pancreaseg.geometry.resample import resample
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.checks import check_segmentable
from pancreaseg.io.nifti import from_nibabel
from pancreaseg.io.read import read_volume
from pancreaseg.plan import Plan


def affine_of(tensor: MetaTensor) -> np.ndarray:
    """A single volume's affine, whether or not it has been batched."""
    return tensor.affine.cpu().numpy().reshape(4, 4)


class TimedTransform(Transform):
    """A dictionary transform that records its duration under `seconds`."""

    step: str

    def apply(self, data: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        start = time.perf_counter()
        data = {**data, **self.apply(data)}
        return {**data, "seconds": {**data.get("seconds", {}), self.step: time.perf_counter() - start}}


class ReadScand(TimedTransform):
    """`image`, a path or a nibabel image, becomes a checked `scan`. A Scan has had its checks, and passes."""

    step = "read"

    def apply(self, data: dict[str, Any]) -> dict[str, Any]:
        source = data["image"]
        if isinstance(source, Scan):
            return {"scan": source}
        if isinstance(source, nib.spatialimages.SpatialImage):
            scan = from_nibabel(source)
        elif isinstance(source, Future):
            scan = source.result()
        else:
            scan = read_volume(source, data.get("series"), data.get("files", ()))
        check_segmentable(scan)
        return {"scan": orient_scan(scan)}


class ToWorkingGridd(TimedTransform):
    """`scan` becomes `image`: (1, z, y, x), in HU, clipped to the plan's window."""

    step = "resample"

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def apply(self, data: dict[str, Any]) -> dict[str, Any]:
        scan: Scan = data["scan"]

        def windowed(part: np.ndarray) -> torch.Tensor:
            # Clipped before averaging, so that padding and metal do not bleed into their neighbours.
            return torch.from_numpy(scan.values(part)).clamp_(*self.plan.window_hu)

        affine, shape = working_grid(scan, self.plan.spacing_mm, self.plan.refiner.is_volumetric)
        image = resample(scan.voxels, scan.affine, affine, shape, windowed)
        original = {"original_affine": scan.affine, "spatial_shape": scan.voxels.shape}  # MONAI Label reads these
        return {"image": MetaTensor(torch.from_numpy(image).contiguous()[None], torch.from_numpy(affine), original)}


class ToInputGridd(TimedTransform):
    """`pred`, the map on the crop, becomes the mask on the scan's grid. `probability` stays inside its `box`."""

    step = "restore"

    def apply(self, data: dict[str, Any]) -> dict[str, Any]:
        pred, scan = data["pred"], data["scan"]
        part = pred.as_tensor().cpu().numpy().reshape(pred.shape[-3:])
        probability, box = to_input_grid(part, affine_of(pred), scan)
        mask = np.zeros(scan.voxels.shape, np.uint8, order="F")  # untouched pages cost no memory
        mask[box] = probability > 0.5
        restored = MetaTensor(torch.from_numpy(mask)[None], affine=torch.from_numpy(scan.affine))
        return {"pred": restored, "probability": probability, "box": box, "outcome": pred.meta["outcome"]}
