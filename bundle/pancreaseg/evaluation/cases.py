"""Scoring one case: a mask, or a model's, against its label."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from pancreaseg.data.cases import Case
from pancreaseg.data.fingerprint import kind_of
from pancreaseg.errors import InputError
from pancreaseg.evaluation.error_slices import ErrorSlice, select_error_slices
from pancreaseg.evaluation.metrics import case_metrics, dice_by_step
from pancreaseg.evaluation.structure_dice import compute_structure_dice, restore_structure_mask
from pancreaseg.evaluation.summary import AGAINST, METRICS, STRUCTURE_COLUMNS
from pancreaseg.geometry.scan import Scan
from pancreaseg.segment.pipeline import Pipeline
from pancreaseg.structures import GLAND, LESION, Labels


@dataclass
class Scored:
    """A case's row of `cases.csv`, and the slices that the report shows if it is one of the worst."""

    row: dict[str, Any]
    error_slices: list[ErrorSlice] = field(default_factory=list)
    is_scan_unreadable: bool = False

    def beside(self, other: "Scored") -> "Scored":
        """With a second tool's scores on the same case."""
        theirs = {AGAINST + key: other.row[key] for key in ("missing", *METRICS, "volume_ml") if key in other.row}
        return replace(self, row=self.row | theirs)


def score_mask(
    case: Case,
    labels: Labels,
    predicted: np.ndarray | None,
    structure_dice: Mapping[str, float | None],
    backdrop: Scan | None = None,
) -> Scored:
    """Score a predicted pancreas. Voxels that the label ignores are not scored.

    Args:
        case: Gives the row its name and patient.
        labels: The reference.
        predicted: A boolean mask on the grid of `labels`. None, a missing prediction, scores as an empty mask.
        structure_dice: The result of `compute_structure_dice`, which becomes the row's `STRUCTURE_dice` columns.
        backdrop: The CT to draw the error slices over. By default the result holds no CT values.

    Raises:
        InputError: If `labels` does not annotate the pancreas.
    """
    if GLAND not in labels.masks:
        raise InputError(f"case {case.name}: {case.label} names no pancreas; check that it is the right file")
    true = labels.masks[GLAND]
    lesion = labels.masks.get(LESION)
    mask = np.zeros(true.shape, bool) if predicted is None else predicted
    if labels.ignored is not None:
        mask = mask & ~labels.ignored
        true = true & ~labels.ignored
    error_slices = select_error_slices(mask, true, lesion, labels.affine, backdrop)
    row = {"case": case.name, "patient": case.patient, "kind": kind_of(true), "missing": predicted is None}
    row |= case_metrics(mask, true, labels.affine, lesion)
    row["worst_slice"] = error_slices[0].number if row["error_ml"] else None
    row |= {STRUCTURE_COLUMNS[structure]: score for structure, score in structure_dice.items()}
    return Scored(row, error_slices)


def score_model(pipeline: Pipeline, case: Case, include_ct: bool = False) -> Scored:
    """Segment a case and score each step and structure. Its error slices hold CT values only with `include_ct`."""
    plan = pipeline.inferer.plan
    scan = case.read_image()
    labels = case.read_labels(scan, dict.fromkeys((*plan.structures, LESION)))
    result = pipeline(scan)["segmented"]
    structure_dice = compute_structure_dice(labels, plan.reported_structures, partial(restore_structure_mask, result))
    scored = score_mask(case, labels, result.mask.view(bool), structure_dice, scan if include_ct else None)
    reached = dice_by_step(result, labels.masks[GLAND], labels.ignored)
    dice = reached["coarse"]
    for step in ("coarse", *(f"sweep_{n + 1}" for n in range(plan.recurrent.sweeps)), "shape"):
        scored.row[f"dice_{step}"] = dice = reached.get(step, dice)  # a step that did not run changed nothing
    report = result.report
    scored.row |= {
        "shape_acted": report["shape"]["acted"],
        "confidence": report["confidence"],
        "flags": " ".join(report["flags"]),
    }
    return scored
