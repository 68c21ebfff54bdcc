"""Dice for the lesion, the duct and the adjacent organs."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from pancreaseg.data.cases import Case, naming_case
from pancreaseg.evaluation.metrics import box_round
from pancreaseg.geometry.grid import to_input_grid
from pancreaseg.geometry.overlap import dice
from pancreaseg.results.result import Result
from pancreaseg.segment.pipeline import Pipeline
from pancreaseg.structures import GLAND, Labels


@dataclass(frozen=True)
class StructureScore:
    """One structure's score over a set of cases.

    Attributes:
        dice: The mean over patients of each patient's mean Dice. A false positive in a scan without the structure is 0.
        patient_count: The patients in that mean: those whose label or prediction has the structure.
        positive_patient_count: The patients whose label has the structure.
    """

    dice: float
    patient_count: int
    positive_patient_count: int


def compute_structure_dice(
    labels: Labels, structures: Iterable[str], get_prediction: Callable[[str], np.ndarray]
) -> dict[str, float | None]:
    """Return the Dice of each of `structures`, except the pancreas, that `labels` annotates completely.

    Args:
        labels: The reference. Its ignored voxels are not scored.
        structures: The structures that the prediction annotates.
        get_prediction: Returns a structure's predicted boolean mask, on the grid of `labels`.

    Returns:
        Dice by structure. It is None where both masks are empty, so that absent structures do not raise a mean.
    """
    scores: dict[str, float | None] = {}
    for structure in structures:
        if structure == GLAND or structure not in labels.masks or structure in labels.incomplete:
            continue
        predicted = get_prediction(structure)
        box = box_round(predicted, labels.masks[structure]) or (slice(0, 0),) * 3
        masks = [mask[box] for mask in (predicted, labels.masks[structure])]
        if labels.ignored is not None:
            masks = [mask & ~labels.ignored[box] for mask in masks]
        scores[structure] = dice(masks[0], masks[1]) if any(mask.any() for mask in masks) else None
    return scores


def restore_structure_mask(result: Result, structure: str) -> np.ndarray:
    """Return a model's boolean mask of one of its structures, on the input's grid."""
    outcome = result.outcome
    structure_map = outcome.maps[structure] if structure in outcome.maps else outcome.neighbours.map_of(structure)
    probability, box = to_input_grid(*structure_map, result.scan)
    mask = np.zeros(result.mask.shape, bool, order="F")
    mask[box] = probability > 0.5
    return mask


def score_structures(pipeline: Pipeline, cases: Iterable[Case]) -> dict[str, StructureScore]:
    """Segment `cases`, and score each structure of the model's plan except the pancreas.

    A case need not label the pancreas. A structure is omitted if no case annotates it completely, or if it is absent
    from every such label and its prediction.
    """
    structures = pipeline.inferer.plan.reported_structures
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    positive_patients = defaultdict(set)
    for case in cases:
        with naming_case(case.name):
            scan = case.read_image()
            labels = case.read_labels(scan, structures)
        if labels.masks.keys() - labels.incomplete <= {GLAND}:
            continue
        get_prediction = partial(restore_structure_mask, pipeline(scan)["segmented"])
        for structure, score in compute_structure_dice(labels, structures, get_prediction).items():
            if score is not None:
                scores[structure][case.patient].append(score)
                if labels.masks[structure].any():
                    positive_patients[structure].add(case.patient)
    return {
        structure: StructureScore(
            fmean(map(fmean, by_patient.values())), len(by_patient), len(positive_patients[structure])
        )
        for structure, by_patient in scores.items()
    }
