"""Whether a run helped: its Dice on held-out patients, beside that of the model that it started from."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from pancreaseg.data.cases import Case
from pancreaseg.evaluation.metrics import final_dice
from pancreaseg.segment.pipeline import Pipeline
from pancreaseg.structures import GLAND

CONFIDENCE_LEVEL = 0.95


def score_patients(pipelines: Sequence[Pipeline], cases: Sequence[Case]) -> np.ndarray:
    """Return the Dice (patients, pipelines) on the input's grid. A patient's cases are averaged."""
    rows = defaultdict(list)
    for case in cases:
        scan = case.read_image()
        labels = case.read_labels(scan, [GLAND])
        results = (pipeline(scan)["segmented"] for pipeline in pipelines)
        rows[case.patient].append([final_dice(result, labels.masks[GLAND], labels.ignored) for result in results])
    return np.array([np.mean(patient_rows, 0) for patient_rows in rows.values()]).reshape(-1, len(pipelines))


def summarise_comparison(dice: np.ndarray) -> dict[str, Any]:
    """Return the facts of the stage `held_out`.

    Args:
        dice: (patients, 1) for a run from scratch, or (patients, 2) with the initial model's Dice in the last column.
    """
    if not len(dice):
        return {"patients": 0, "result": "unknown, because no patient was held out; add a validation list, or patients"}
    facts: dict[str, Any] = {"patients": len(dice), "dice": round(float(dice[:, 0].mean()), 3)}
    if dice.shape[1] == 1:
        return facts
    gains = dice[:, 0] - dice[:, 1]
    margin = stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, len(gains) - 1) * stats.sem(gains) if len(gains) > 1 else np.inf
    if abs(gains.mean()) <= margin:
        result = "fine-tuning made no difference that so many patients can show"
    else:
        result = "fine-tuning helped" if gains.mean() > 0 else "fine-tuning made the model worse; keep the initial one"
    return facts | {"initial_dice": round(float(dice[:, 1].mean()), 3), "result": result}
