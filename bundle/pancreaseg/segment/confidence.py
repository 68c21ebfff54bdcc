"""Confidence: a prediction of the mask's Dice, from what the stages left behind."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit

from pancreaseg.geometry.overlap import dice, dice_of
from pancreaseg.regression import fit_softmax
from pancreaseg.segment.state import Outcome

LOW_CONFIDENCE = 0.65
RIDGE = 0.05
TYPICAL_SECTION_MM2, GOOD_SHAPE_OVERLAP = 500.0, 0.7
# What a model uses when its dataset was too small to hold patients out for fitting these.
UNFITTED = {"constant": -4.5, "sharpness": 2.0, "agreement": 2.0, "continuity": 2.0, "kept": 0.5}


def _sharpness(probability: np.ndarray) -> float:
    """The Dice that the mask would be expected to have, were the map calibrated. Entropy lowers it."""
    mask = probability > 0.5
    return dice_of(probability[mask].sum(), probability.sum() + mask.sum(), if_empty=0)


def evidence(outcome: Outcome) -> dict[str, float]:
    """Each is a share, and higher is better.

    A stage that did not run has confirmed nothing, and what it would have measured is taken as the square of the first
    map's expected Dice: about the agreement of two maps that good, whose errors are independent.
    """
    first, last, findings = outcome.trace.maps["coarse"], outcome.gland, outcome.findings
    before, after = first.within(last.affine, last.probability.shape) > 0.5, last.mask
    expected = _sharpness(first.probability)
    unconfirmed = expected**2
    shape_overlap = unconfirmed if findings.shape is None else findings.shape.get("overlap", 1.0)
    return {
        "constant": 1.0,
        "sharpness": expected,
        "final_sharpness": _sharpness(last.probability) if findings.sweeps else unconfirmed,
        "agreement": dice(before, after, if_empty=0) if findings.sweeps else unconfirmed,
        "continuity": dice(first.mask[1:], first.mask[:-1], if_empty=0) if len(first.mask) > 1 else expected,
        "size": float(1 - np.exp(-after.sum((1, 2)).max() * last.spacing_mm[1:].prod() / TYPICAL_SECTION_MM2)),
        "kept": findings.evidence.get("kept", 0.0),
        "upright": findings.evidence.get("upright", 0.0),
        "enhanced": float(findings.phase != "none"),
        "shape_fit": min(shape_overlap / GOOD_SHAPE_OVERLAP, 1.0),
    }


def confidence(features: Mapping[str, float], weights: Mapping[str, float]) -> float:
    return float(expit(sum(weight * features.get(name, 0) for name, weight in (weights or UNFITTED).items())))


def fit_confidence(features: Sequence[Mapping[str, float]], scores: Sequence[float]) -> dict[str, float]:
    """A logistic regression onto Dice. A feature is dropped if more of it would mean less: that is only noise."""
    names, targets = list(features[0]), np.column_stack([scores, 1 - np.array(scores)])
    while True:
        both = fit_softmax(np.array([[row[name] for name in names] for row in features]), targets, RIDGE * len(scores))
        weights = dict(zip(names, (both[:, 0] - both[:, 1]).round(4).tolist()))
        worst = min(names[1:], key=weights.__getitem__, default=None)
        if worst is None or weights[worst] >= 0:
            return weights
        names.remove(worst)
