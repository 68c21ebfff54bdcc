"""How a model that knows the gut mends a leak: it lowers the odds of gut off the fitted surfaces, and of fat."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

from pancreaseg.geometry import boxes
from pancreaseg.geometry.scan import FAT_HU
from pancreaseg.shape.stage import Proposal, enlarged

GUT_SMOOTHING_MM, RIM_MM = 2.7, 4.0
FAT_SHARE = 0.37  # of the way from fat to the gland's median: a voxel under that is fat


def _lowered(probability: np.ndarray, logits: np.ndarray) -> np.ndarray:
    odds = probability * np.exp(-logits)
    return (odds / (odds + 1 - probability)).astype(np.float32)


@dataclass(frozen=True)
class Trim:
    """The trim's constants. Training scales both trims by the plan's `strength`, chosen on held-out whole scans."""

    most_gut: float = 8.0  # the most that a logit is lowered, at full strength
    most_fat: float = 6.0
    possible_gut_logit: float = -5.0
    least_size: float = 0.4  # of a typical gland's volume

    def leak_weight(self, size: float) -> float:
        """0 for a map of `least_size`, and 1 from twice that. A small map is a shrunken gland, or lacks a part."""
        return float(np.clip(size / self.least_size - 1, 0, 1))

    def gut(
        self, proposal: Proposal, logits: np.ndarray, probability: np.ndarray, spacing_mm: np.ndarray, strength: float
    ) -> np.ndarray:
        """Lower the odds of what lies outside every fitted surface, where network 1's `logits` allow that it is gut.

        Neither is proof: a true gland may have an odd shape, and its rim often touches the gut.
        """
        logits = ndimage.gaussian_filter(logits, GUT_SMOOTHING_MM / spacing_mm, truncate=2)
        outside = 1 - enlarged(np.sqrt(proposal.trimming), probability.shape).numpy()
        may_be_gut = expit((logits - self.possible_gut_logit) * 1.5)
        return _lowered(probability, strength * self.most_gut * outside * may_be_gut)

    def fat(self, hu: np.ndarray, probability: np.ndarray, spacing_mm: np.ndarray, strength: float) -> np.ndarray:
        """Lower the odds of what is more like fat than like this gland, on the mask's rim. Fat within it stays."""
        if (found := boxes.bounding_box(probability > 0.5)) is None:
            return probability
        reach = np.rint(RIM_MM / spacing_mm).astype(int) * (0, 1, 1)
        box, result = boxes.padded(found, reach, hu.shape), probability.copy()
        hu, probability = hu[box], probability[box]
        outside = 1 - ndimage.uniform_filter((probability > 0.5).astype(np.float32), 2 * reach + 1)
        limit_hu = FAT_HU + FAT_SHARE * (np.median(hu[probability > 0.5]) - FAT_HU)
        is_fat = expit((limit_hu - hu) / 12)
        result[box] = _lowered(probability, strength * self.most_fat * (5 * outside).clip(0, 1) * is_fat)
        return result
