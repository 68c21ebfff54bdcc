"""What `configs/evaluate.yaml` runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, starmap
from pathlib import Path
from typing import Any

import torch

from pancreaseg.data.dataset import Case, Dataset, read_dataset
from pancreaseg.data.legend import Picks
from pancreaseg.data.masks import MaskSet, as_picks
from pancreaseg.data.patients import ManifestSource
from pancreaseg.data.training_scans import find_learned_patients, read_training_scans
from pancreaseg.errors import InputError
from pancreaseg.evaluation.cases import Scored, score_model
from pancreaseg.evaluation.images import add_images, scans_by_name
from pancreaseg.evaluation.masks import score_masks, score_masks_on_dataset
from pancreaseg.evaluation.report import check_report_folder, collect, headline, write_report
from pancreaseg.paths import STARTER_MODEL
from pancreaseg.segment.pipeline import load_pipeline


def _path(value: str | Path | None) -> Path | None:
    return None if value is None else Path(str(value))


def _short_names(sides: Mapping[str, Path | None]) -> dict[str, str]:
    """As few of each path's last parts as tell the paths apart, since a report is passed on to others."""
    paths = {side: path.resolve().parts for side, path in sides.items() if path}
    depth = next(n for n in count(1) if len({parts[-n:] for parts in paths.values()}) == len(set(paths.values())))
    return {side: Path(*parts[-depth:]).as_posix() for side, parts in paths.items()}


def select_held_out_cases(dataset: Dataset, model_directory: Path) -> tuple[list[Case], list[Case]]:
    """Split the validation list, or without one all labelled cases, by whether the model learned from the patient.

    Returns:
        The cases to score, and the cases of learned patients.

    Raises:
        InputError: If no case is left, or if there is no validation list and the model's training scans are unknown.
    """
    remedy = "give a dataset.json with a validation list of other patients"
    if not dataset.validation and not read_training_scans(model_directory).is_complete:
        raise InputError(
            f"{dataset.source}: has no validation list, and {model_directory} does not record its training scans; "
            f"{remedy}, or run pancreaseg segment and then pancreaseg evaluate"
        )
    cases = dataset.validation or dataset.training
    learned_patients = find_learned_patients(model_directory, dataset, (case.patient for case in cases))
    held_out = [case for case in cases if case.patient not in learned_patients]
    if not held_out:
        raise InputError(f"{model_directory}: learned from the patients of all {len(cases)} cases; {remedy}")
    return held_out, [case for case in cases if case.patient in learned_patients]


@dataclass
class EvaluationWorkflow:
    dataset_dir: str | Path | None
    labels_dir: str | Path | None
    predictions_dir: str | Path | None
    output_dir: str | Path
    model_dir: str | Path | None
    device: torch.device | None
    until: str
    label: int | str | Picks | None
    true_label: int | str | Picks | None
    images_dir: str | Path | None = None
    against_dir: str | Path | None = None
    manifest: ManifestSource = None
    include_ct: bool = False
    learned_cases: Sequence[Case] = field(default=(), init=False)

    def _select_cases(self, masks: Path | None) -> Sequence[Case]:
        if self.dataset_dir is None:
            raise InputError("nothing to score; pass --dataset_dir, or --predictions_dir with --labels_dir")
        dataset = read_dataset(str(self.dataset_dir), self.manifest)
        print(dataset.describe_patients())
        if masks:
            return dataset.validation or dataset.training
        cases, self.learned_cases = select_held_out_cases(dataset, _path(self.model_dir) or STARTER_MODEL)
        return cases

    def _score_on_dataset(self, masks: Path | None, against: Path | None) -> list[Scored]:
        cases = self._select_cases(masks)
        picks = (as_picks(self.label), as_picks(self.true_label))
        scored: Iterable[Scored]
        if masks is None:
            pipeline = load_pipeline(self.model_dir, self.device, self.until)
            scored = (score_model(pipeline, case, self.include_ct) for case in cases)
        else:
            scored = score_masks_on_dataset(masks, cases, *picks, self.include_ct)
        if against:
            scored = starmap(Scored.beside, zip(scored, score_masks_on_dataset(against, cases, *picks), strict=True))
        return collect(scored, len(cases))

    def _score_on_labels(self, masks: Path, labels: Path, against: Path | None) -> list[Scored]:
        truth, images = MaskSet.at(labels, "--label or --true-label"), _path(self.images_dir)
        if not truth.files:
            raise InputError(f"{labels}: no label files found")
        scans = scans_by_name(images, Path(str(self.output_dir)), list(truth.files)) if images else {}
        scores = score_masks(
            masks, truth, as_picks(self.label), as_picks(self.true_label), against, self.manifest, scans
        )
        scored = collect(scores, len(truth.files))
        add_images(scored, scans)
        return scored

    def run(self) -> dict[str, Any]:
        folder, masks, against = Path(str(self.output_dir)), _path(self.predictions_dir), _path(self.against_dir)
        check_report_folder(folder)
        labels = _path(self.labels_dir) if masks else None
        scored = (
            self._score_on_labels(masks, labels, against)
            if masks and labels
            else self._score_on_dataset(masks, against)
        )
        sides = {"predictions": masks} if masks else {"model": _path(self.model_dir)}
        sides |= {"labels": labels or _path(self.dataset_dir), "against": against}
        learned = {"learned_cases": [case.name for case in self.learned_cases]} if self.learned_cases else {}
        summary = write_report(scored, folder, inputs=_short_names(sides), **learned)
        print(f"{headline(summary)}. See {folder / 'report.html'}")
        return summary
