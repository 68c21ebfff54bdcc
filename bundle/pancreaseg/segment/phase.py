"""The contrast phase, from the attenuation of the vessels and the kidneys."""

from typing import Any

import numpy as np
import torch

from pancreaseg.geometry import boxes
from pancreaseg.geometry.maps import Map
from pancreaseg.geometry.resample import resample
from pancreaseg.geometry.scan import Scan
from pancreaseg.segment.state import Neighbours, Outcome
from pancreaseg.segment.transforms import TimedTransform

MIN_STRUCTURE_ML = 1.0
ENHANCED_HU = 80.0  # unenhanced blood is about 45 HU, and an unenhanced kidney about 35
ARTERIAL_LEAD_HU = 55.0  # of the aorta over the brightest vein
# The quantiles that represent the aorta's lumen, the portal vein and the renal cortex within each mask.
QUANTILES = {"arteries": 0.7, "veins": 0.9, "kidneys": 0.7}


def measure_attenuation(scan: Scan, adjacent_organs: Neighbours, pancreas: Map, name: str) -> float:
    """Return the HU of the structure `name` in the slices that `pancreas` covers, or NaN if too little of it is there.

    The values come from `scan`, since the working grid is clipped to the model's window.
    """
    structure = adjacent_organs.map_of(name)
    first_slice = max(round(np.linalg.solve(structure.affine, pancreas.affine)[0, 3]), 0)
    mask = np.zeros_like(structure.probability)
    levels = slice(first_slice, first_slice + len(pancreas.probability))
    mask[levels] = structure.probability[levels]
    box = boxes.bounding_box(mask)
    if box is None or np.count_nonzero(mask) * structure.spacing_mm.prod() / 1000 < MIN_STRUCTURE_ML:
        return np.nan
    affine = boxes.box_affine(structure.affine, box)
    hu = resample(scan.voxels, scan.affine, affine, boxes.sizes(box), lambda part: torch.from_numpy(scan.values(part)))
    return float(np.quantile(hu[mask[box]], QUANTILES[name]))


def estimate_phase(scan: Scan, adjacent_organs: Neighbours, pancreas: Map) -> str | None:
    """Return `none`, `arterial` or `portal`, which includes later phases. None if the vessels were not found."""
    aorta_hu, vein_hu = (measure_attenuation(scan, adjacent_organs, pancreas, name) for name in ("arteries", "veins"))
    if np.isnan([aorta_hu, vein_hu]).any():
        return None
    if max(aorta_hu, vein_hu) >= ENHANCED_HU:
        return "arterial" if aorta_hu - vein_hu > ARTERIAL_LEAD_HU else "portal"
    # In a late or weak injection the blood has faded while the kidneys still enhance.
    return "portal" if measure_attenuation(scan, adjacent_organs, pancreas, "kidneys") >= ENHANCED_HU else "none"


class EstimatePhased(TimedTransform):
    """Set the phase in the findings of `outcome`, if it has a pancreas."""

    step = "phase"

    def apply(self, data: dict[str, Any]) -> dict[str, Any]:
        outcome: Outcome = data["outcome"]
        if outcome.gland.mask.any():
            outcome.findings.phase = estimate_phase(data["scan"], outcome.neighbours, outcome.gland)
        return {}
