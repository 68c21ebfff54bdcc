"""What the fitted surfaces may change in a probability map."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from scipy.special import softmax
from torch.nn import functional

from pancreaseg.geometry.grid import rescaled
from pancreaseg.geometry.overlap import dice
from pancreaseg.geometry.resample import resample
from pancreaseg.plan import ShapePlan
from pancreaseg.shape.fitting import Fit, fit
from pancreaseg.shape.gmm import Gaussians
from pancreaseg.shape.mesh import rasterise
from pancreaseg.shape.model import ShapeModel

DIAGNOSES = ("none", "missing", "leak")
COMPARISON_MM = 4.0  # the grid on which map and surfaces are compared
FAR_MM = 5.0  # a disagreement must be about this thick before the networks are overruled
NUDGE = 1.0  # the most that the surface shifts a logit near it, at full strength
MAX_VETO = 4.0  # the most that the image can argue against an added voxel, as a logit


@dataclass(frozen=True)
class Proposal:
    """A fit, beside its map on a coarse grid: the share of each set's surfaces that holds each voxel."""

    fit: Fit
    probability: np.ndarray
    covering: np.ndarray
    trimming: np.ndarray
    size: float  # the map's volume, as a share of a typical gland's
    features: np.ndarray

    @property
    def overlap(self) -> float:
        """Soft Dice of the map and the better set of surfaces."""
        return max(dice(self.probability, surfaces, if_empty=0) for surfaces in (self.covering, self.trimming))


def _share_outside(first: np.ndarray, second: np.ndarray) -> float:
    return float((first - second).clip(0).sum() / (first.sum() + 1e-6))


def propose(
    model: ShapeModel,
    hu: np.ndarray,
    probability: np.ndarray,
    spacing_mm: np.ndarray,
    plan: ShapePlan,
    only_trimming: bool = False,
) -> Proposal:
    fitted = fit(model, hu, probability, spacing_mm, plan, only_trimming)
    shape = tuple(np.ceil(spacing_mm * probability.shape / COMPARISON_MM).astype(int).tolist())
    affine = np.diag([*spacing_mm, 1])
    small_affine = rescaled(affine, probability.shape, shape)
    small = resample(probability > 0.5, affine, small_affine, shape)

    def share_inside(surfaces: np.ndarray) -> np.ndarray:
        in_voxels = (surfaces - small_affine[:3, 3]) / small_affine.diagonal()[:3]
        return np.mean([rasterise(surface, model.faces, shape) for surface in in_voxels], 0)

    trimming = share_inside(fitted.trimming)
    covering = trimming if only_trimming else share_inside(fitted.covering)
    size = float((small.sum() + 1) * np.prod(small_affine.diagonal()) / model.typical_mm3)
    shares = [_share_outside(*pair) for inner in (covering, trimming) for pair in ((small, inner), (inner, small))]
    return Proposal(fitted, small, covering, trimming, size, np.array([1, np.log(size), *shares, *fitted.strain]))


def diagnose(gate: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The chances of DIAGNOSES, by a softmax regression that training fits on damaged masks."""
    return softmax(features @ gate, axis=-1)


def _thick(disagreement: np.ndarray) -> np.ndarray:
    """1 where a disagreement has bulk, 0 in the thin shell that any fitted surface leaves."""
    return ((ndimage.gaussian_filter(disagreement, FAR_MM / COMPARISON_MM, truncate=2.5) - 0.1) / 0.1).clip(0, 1)


def enlarged(small: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
    return functional.interpolate(torch.from_numpy(small).float()[None, None], shape, mode="trilinear")[0, 0]


def correct(
    proposal: Proposal, gate: np.ndarray, hu: np.ndarray, probability: np.ndarray, strength: float
) -> np.ndarray:
    """Near the surface, tip only the voxels that the networks are unsure of. Far from it, overrule them, if the map
    is diagnosed as damaged with a chance above 1 - strength.
    """
    _, missing, leak = ((diagnose(gate, proposal.features) - (1 - strength)) / 0.1).clip(0, 1).tolist()
    covering, trimming = np.sqrt(proposal.covering), np.sqrt(proposal.trimming)  # one surface in four is enough
    prior = enlarged(np.maximum(proposal.covering, proposal.trimming), probability.shape)
    odds = torch.from_numpy(probability) * prior.mul_(2 * strength * NUDGE).sub_(strength * NUDGE).exp_()
    result = odds / (odds + 1 - torch.from_numpy(probability))
    if leak:
        result *= 1 - leak * enlarged(_thick(proposal.probability - trimming) * (1 - trimming), probability.shape)
    if missing:
        added = enlarged(_thick(covering - proposal.probability) * covering, probability.shape).numpy()
        at = added > 0
        # The image may veto an added voxel, as in the fat of a resection bed, but does not widen the addition.
        gaussians = Gaussians.fit(hu, probability > 0.5)
        veto = np.exp((gaussians.log_ratio(hu[at]) + 0.5).clip(-MAX_VETO, 0))
        odds_at = veto * added[at] / (1 - added[at].clip(0, 0.85))
        added[at] = odds_at / (1 + odds_at)
        result = torch.maximum(result, missing * torch.from_numpy(added))
    return result.numpy()


def fitted_mask(model: ShapeModel, proposal: Proposal, shape: tuple[int, ...], spacing_mm: np.ndarray) -> np.ndarray:
    """The paper's own result: the inside of the best placed surface."""
    return rasterise(proposal.fit.trimming[0] / spacing_mm, model.faces, shape)
