"""After the networks: the shape model, and the settings that are tuned on patients whom they have not seen."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from pancreaseg.data.cases import Case, Dataset
from pancreaseg.data.folds import MIN_TUNING_PATIENTS
from pancreaseg.networks.model import PancreasNet
from pancreaseg.plan import Plan
from pancreaseg.shape.model import MIN_SHAPES, ShapeModel
from pancreaseg.training import tuning
from pancreaseg.training.budget import Budget, evenly_spaced
from pancreaseg.training.shape_training import GROUPS, MAX_DAMAGED, ShapeTraining, whole_glands


def _shape_stage(
    model: PancreasNet, plan: Plan, dataset: Dataset, held_out: Sequence[Case], budget: Budget
) -> tuple[ShapeModel | None, dict[str, Any]]:
    """The shape model of every gland. While tuning goes on, `model` gets one without the held-out patients'."""
    glands = whole_glands(dataset)
    facts: dict[str, Any] = {"whole_glands": len(glands)}
    if len(glands) < max(MIN_SHAPES, len(model.shape.shapes)):  # fine-tuning keeps a model of more glands
        return None, facts | {"shape_model": "kept" if len(model.shape.shapes) else "too few glands"}
    start, shapes = time.monotonic(), ShapeTraining.register(glands)
    damaged = max(2 * GROUPS, budget.share_of(MAX_DAMAGED))
    needs_diagnosis = not (plan.shape.replace_mask or plan.knows_gut)
    built = shapes.build(plan.shape, damaged) if needs_diagnosis else shapes.model()
    facts["correspondence_dice"] = round(float(np.mean(shapes.correspondence_dice())), 4)
    facts["shape_seconds"] = round(time.monotonic() - start, 1)
    if held_out:
        shapes.model(built.gate, without={case.patient for case in held_out}).store(model.shape)
    return built, facts


def _tune_strength(model: PancreasNet, plan: Plan, held_out: Sequence[Case]) -> dict[str, Any]:
    dice = tuning.score_strengths(model, plan, held_out)
    mean_dice = dice.mean(0).round(4).tolist() if len(dice) else []
    return {"strength": tuning.choose_strength(dice), "dice_by_strength": mean_dice}


def finish(
    model: PancreasNet, plan: Plan, dataset: Dataset, held_out: Sequence[Case], budget: Budget
) -> tuple[Plan, dict[str, Any]]:
    """Put the shape model into `model`, and return the tuned plan and what was measured."""
    cases = evenly_spaced(held_out, at_most=max(MIN_TUNING_PATIENTS, budget.share_of(tuning.MAX_CASES)))
    facts: dict[str, Any] = {"tuning_patients": sorted({case.patient for case in cases})}
    shapes = None
    if cases and plan.recurrent.sweeps:
        facts["sweeps"], facts["dice_by_sweeps"] = tuning.tune_sweeps(model, plan, cases)
        plan = plan.changed({"recurrent": {"sweeps": facts["sweeps"]}})
    if plan.shape.enabled:
        shapes, shape_facts = _shape_stage(model, plan, dataset, cases, budget)
        facts |= shape_facts
        if (shapes or len(model.shape.shapes)) and not plan.shape.replace_mask:
            facts |= _tune_strength(model, plan, cases)
            plan = plan.changed({"shape": {"strength": facts["strength"]}})
    plan = plan.changed({"withheld_structures": tuning.find_withheld_structures(model, plan, held_out)})
    if plan.withheld_structures:
        facts["not_reported_until_accurate_on_held_out_patients"] = " and ".join(plan.withheld_structures)
    if cases:
        plan = plan.changed({"confidence": tuning.tune_confidence(model, plan, cases)})
    if shapes:
        shapes.store(model.shape)
    return plan, facts
