"""The shape stage on one scan. Where no prior applies it steps aside, and the report says why."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pancreaseg.geometry import boxes
from pancreaseg.geometry.resample import resample
from pancreaseg.segment.state import Segmentation
from pancreaseg.shape import stage
from pancreaseg.shape.trim import Trim

LEAK_SHARE = 0.1  # of the mask: when this much is trimmed, the report calls it a leak


def _is_cut(state: Segmentation) -> bool:
    """Whether more of the gland lies on a face of the scan than the plan's share of its largest section."""
    mask, starts, stops = state.gland.mask, boxes.starts(state.box), boxes.stops(state.box)
    for axis, size in enumerate(state.hu.shape):
        sections = np.moveaxis(mask, axis, 0).sum((1, 2))
        on_edge = max(sections[0] * (starts[axis] == 0), sections[-1] * (stops[axis] == size))
        if on_edge > state.plan.shape.graze_share * sections.max():
            return True
    return False


def _reason_to_step_aside(state: Segmentation) -> str | None:
    gland = state.gland_box()
    if not state.plan.shape.enabled or state.model.shape is None:
        return "the model has no shape model"
    if gland is None:
        return "the map is empty"
    if _is_cut(state):
        return "the scan's edge cuts the gland"
    if state.findings.misoriented:
        return "the orientation is suspect"
    return None


def _apply(state: Segmentation, trim: Trim) -> dict[str, Any]:
    model, plan, spacing, gland = state.model.shape, state.plan.shape, np.array(state.spacing_mm), state.gland_box()
    assert model is not None and gland is not None
    state.grow(boxes.padded(gland, np.ceil(plan.room_mm / spacing), state.hu.shape))
    hu, probability = state.hu[state.box].cpu().numpy(), state.gland.probability
    proposal = stage.propose(model, hu, probability, spacing, plan, state.plan.knows_gut and not plan.replace_mask)
    facts: dict[str, Any] = {"overlap": round(proposal.overlap, 3)}
    if proposal.overlap < plan.min_overlap:
        return {"acted": False, "reason": "the shape is far from the model", **facts}
    if plan.replace_mask:
        corrected = stage.fitted_mask(model, proposal, probability.shape, spacing)
    elif (gut := state.overview.gut) is not None:
        gut_logits = resample(gut.cpu().numpy(), state.overview.trunk_affine, state.gland.affine, probability.shape)
        strength = plan.strength * trim.leak_weight(proposal.size)
        corrected = trim.gut(proposal, gut_logits, probability, spacing, strength)
        is_leak = (corrected > 0.5).sum() < (1 - LEAK_SHARE) * (probability > 0.5).sum()
        facts["diagnosis"] = "leak" if is_leak else "none"
        corrected = trim.fat(hu, corrected, spacing, strength)
    else:
        corrected = stage.correct(proposal, model.gate, hu, probability, plan.strength)
        facts["diagnosis"] = stage.DIAGNOSES[int(stage.diagnose(model.gate, proposal.features).argmax())]
    facts["changed_ml"] = round(float(((corrected > 0.5) != (probability > 0.5)).sum() * spacing.prod() / 1000), 2)
    state.set_gland(corrected)
    state.record("shape")
    return {"acted": True, **facts}


@dataclass(frozen=True)
class ShapeStage:
    """Fit the shape model to the gland's map, and correct the map if it is diagnosed as damaged."""

    trim: Trim = field(default_factory=Trim)

    def __call__(self, state: Segmentation) -> None:
        if reason := _reason_to_step_aside(state):
            state.findings.shape = {"acted": False, "reason": reason}
            return
        try:
            state.findings.shape = _apply(state, self.trim)
        except (ArithmeticError, ValueError, RuntimeError):  # a degenerate fit must not cost the networks' mask
            logging.getLogger(__name__).debug("the shape fit failed", exc_info=True)
            state.findings.shape = {"acted": False, "reason": "the fit failed", "overlap": 0.0}
