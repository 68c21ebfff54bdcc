"""The two Gaussians of Ma et al.: gland (R) and not gland (N), with the probability map as their prior."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

MIN_DEVIATION_HU = 10.0
PRIOR_LIMIT = 0.01


@dataclass(frozen=True)
class Gaussians:
    means: tuple[float, float]
    deviations: tuple[float, float]

    @classmethod
    def fit(cls, hu: np.ndarray, inside: np.ndarray) -> "Gaussians":
        gland, other = hu[inside], hu[~inside]
        deviations = max(float(gland.std()), MIN_DEVIATION_HU), max(float(other.std()), MIN_DEVIATION_HU)
        return cls((float(gland.mean()), float(other.mean())), deviations)

    def log_ratio(self, hu: np.ndarray) -> np.ndarray:
        gland, other = (-0.5 * ((hu - m) / s) ** 2 - float(np.log(s)) for m, s in zip(self.means, self.deviations))
        return gland - other

    def posterior(self, hu: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """w_R of Eq. 5."""
        return expit(logit(prior.clip(PRIOR_LIMIT, 1 - PRIOR_LIMIT)) + self.log_ratio(hu))


def chan_vese_force(posterior: np.ndarray, mean_inside: float, mean_outside: float) -> np.ndarray:
    """What Eq. 7 stands for, scaled to lie within -1 and 1. Positive is outward."""
    force = (posterior - mean_outside) ** 2 - (posterior - mean_inside) ** 2
    return (force / max((mean_inside - mean_outside) ** 2, 0.05)).clip(-1, 1)
