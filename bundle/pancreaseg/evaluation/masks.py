"""Scoring any tool's masks against labels of the same name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from pancreaseg.data.cases import Case, naming_case
from pancreaseg.data.legend import Legend, Picks, Reading
from pancreaseg.data.masks import MaskSet
from pancreaseg.data.patients import ManifestSource, assign_patients, describe_patients
from pancreaseg.errors import InputError
from pancreaseg.evaluation.cases import Scored, score_mask
from pancreaseg.evaluation.identities import read_mask_identity
from pancreaseg.evaluation.images import report_unreadable_scan
from pancreaseg.evaluation.predictions import Predictions
from pancreaseg.evaluation.structure_dice import compute_structure_dice
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.jobs import Job
from pancreaseg.io.labels.placement import Grid
from pancreaseg.io.labels.segments import mask_of, shared_grid
from pancreaseg.structures import GLAND, INSIDE_GLAND, LESION


def _pick_where_needed(label: Picks, sides: Sequence[MaskSet]) -> None:
    """`--label` is for the sides that cannot be read without it. If all can, it is for each side that has it."""
    needing = [side for side in sides if not side.survey.understood]
    holding = [side for side in sides if side.holds(label)]
    *others, last = needing or [side for side in holding if not side.survey.named] or holding or sides[-1:]
    last.pick(label, "--label")
    for side in others:  # where the labels have it, a tool may have missed it in every case
        side.picks = label


def _list_comparable_structures(case: Case, truth: Reading | None, predictions: Predictions) -> list[str]:
    """Return the structures besides the pancreas of which both sides annotate all, or the same parts."""
    annotated = dict.fromkeys([*(truth.speaks_of if truth else ()), *(INSIDE_GLAND if case.no_pancreas else ())])
    incomplete = truth.incomplete if truth else {}
    return [
        structure
        for structure in annotated
        if structure != GLAND
        and structure in predictions.annotated_parts
        and predictions.annotated_parts[structure] == incomplete.get(structure)
    ]


def _score_case(
    case: Case, truth: Reading | None, predictions: Predictions, scan: Scan | None = None, include_ct: bool = False
) -> Scored:
    """Score on the grid of `scan`, or without one on a grid that holds both sides."""
    predicted = predictions.read(case.name)
    structures = _list_comparable_structures(case, truth, predictions)
    requested = dict.fromkeys((GLAND, LESION, *structures))
    if scan:
        grid = Grid.of(scan)
        if predicted:
            predicted.file.check_on(grid)
        labels = case.lay(truth, scan, requested)
    else:
        assert truth is not None
        readings = [reading for reading in (truth, predicted) if reading]
        grid = shared_grid([r.file for r in readings], [segment for r in readings for segment in r.segments(GLAND)])
        labels = truth.labels(grid, requested)
    structure_map = predictions.read_structure_map(case.name) if structures else None

    def get_prediction(structure: str) -> np.ndarray:
        readings = filter(None, (predicted, structure_map))
        return mask_of([segment for reading in readings for segment in reading.segments(structure)], grid)

    structure_dice = compute_structure_dice(replace(labels, incomplete=frozenset()), structures, get_prediction)
    mask = predicted.mask(GLAND, grid) if predicted else None
    return score_mask(case, labels, mask, structure_dice, scan if include_ct else None)


def score_masks(
    masks: Path,
    truth: MaskSet,
    label: Picks | None = None,
    true_label: Picks | None = None,
    against: Path | None = None,
    manifest: ManifestSource = None,
    scans: Mapping[str, Job] | None = None,
) -> Iterator[Scored]:
    """Score a directory of masks against labels, paired by name.

    Args:
        masks: The predictions.
        truth: The labels.
        label: The values or names of the pancreas and its lesions, on the sides that need them.
        true_label: The same, in the labels alone.
        against: A second tool's masks, for a paired comparison.
        manifest: A manifest or its path, which gives the cases' patients.
        scans: The cases' scans by name. Only their paths and DICOM patients are used.
    """
    tools = [MaskSet.at(path).paired_with(list(truth.files), "label") for path in (masks, against) if path]
    if true_label:
        truth.pick(true_label, "--true-label")
    if label:
        _pick_where_needed(label, tools if true_label else [*tools, truth])
    identities = [read_mask_identity(name, [truth, *tools], (scans or {}).get(name)) for name in truth.files]
    patients = dict(zip(truth.files, assign_patients(identities, manifest)))
    predictions = [Predictions(tool) for tool in tools]
    for name, path in truth.files.items():
        with naming_case(name):
            case = Case(name, patients[name].key, label=path)
            true = truth.read(name)
            scores = [_score_case(case, true, tool) for tool in predictions]
        yield reduce(Scored.beside, scores)
    print(*(side.describe() for side in (*tools, truth)), describe_patients(patients.items()), sep="\n")


def _score_dataset_case(case: Case, predictions: Predictions, include_ct: bool) -> Scored:
    """The scan gives only the grid and the backdrop, so a labelled case is scored even if its scan is damaged."""
    truth = case.read_meanings()
    try:
        scan = case.read_image()
    except (InputError, OSError) as error:
        if truth is None:
            raise
        scored = _score_case(case, truth, predictions)
        report_unreadable_scan(scored, error)
        return scored
    return _score_case(case, truth, predictions, scan, include_ct)


def score_masks_on_dataset(
    masks: Path,
    cases: Sequence[Case],
    label: Picks | None = None,
    true_label: Picks | None = None,
    include_ct: bool = False,
) -> Iterator[Scored]:
    """The dataset says what its labels mean, and each case is scored on its image's grid."""
    tool = MaskSet.at(masks).paired_with([case.name for case in cases], "label")
    if label and (true_label or tool.holds(label) or not tool.survey.understood):
        tool.pick(label, "--label")
    elif label:
        true_label = label
    if true_label:
        labels = {case.name: case.label for case in cases if case.label}
        MaskSet(next(iter(labels.values()), masks).parent, labels).pick(true_label, "--label or --true-label")
    predictions = Predictions(tool)
    for case in cases:
        with naming_case(case.name):
            picked = replace(case, values=Legend.picking(true_label)) if true_label else case
            scored = _score_dataset_case(picked, predictions, include_ct)
        yield scored
    print(tool.describe())
