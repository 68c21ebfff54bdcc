"""How often each case is drawn."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pancreaseg.plan import TrainingPlan
from pancreaseg.structures import GLAND
from pancreaseg.training.cache import CachedCase

SLAB_SHARE = 0.7  # of the model-labelled share, however many slabs there are: only whole scans show the gland's ends
LONG_MM, LONG_WEIGHT = 75.0, 2.0  # a case this long shows much that lies above or below the gland


def _cap(weights: np.ndarray, group: np.ndarray, among: np.ndarray, share: float, exactly: bool = False) -> None:
    """Scale a group's weights to at most this share of those that it is among."""
    own, others = weights[group].sum(), weights[among & ~group].sum()
    if own and others and (exactly or own / (own + others) > share):
        weights[group] *= share * others / own / max(1 - share, 1e-9)


def case_weights(cases: Sequence[CachedCase], slices: np.ndarray, plan: TrainingPlan) -> np.ndarray:
    """A patient weighs as the square root of their slices. Cases that no person labelled get the plan's shares."""
    totals: Counter[str] = Counter()
    for case, count in zip(cases, slices):
        totals[case.patient] += count
    weights = slices * [case.weight / np.sqrt(max(totals[case.patient], 1)) for case in cases]
    weights *= [LONG_WEIGHT if len(case.centres) * case.spacing_mm[0] >= LONG_MM else 1 for case in cases]
    guessed, rendered = (
        np.array([c.origin == origin for c in cases], bool) for origin in ("model-labelled", "rendered")
    )
    cut, glandless = np.array([(not all(c.known_ends), GLAND not in c.known) for c in cases], bool).reshape(-1, 2).T
    _cap(weights, glandless, ~guessed & ~rendered, plan.partly_labelled_share)
    _cap(weights, guessed & cut, guessed, SLAB_SHARE)
    _cap(weights, guessed, ~rendered, plan.model_labelled_share)
    _cap(weights, rendered, np.ones_like(rendered), plan.rendered_share, exactly=True)
    return weights / max(weights.sum(), 1e-9)
