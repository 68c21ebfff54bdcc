"""Four folds by patient."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pancreaseg.data.folds import FOLDS
from pancreaseg.devices import choose_device
from pancreaseg.evaluation.cases import Scored
from pancreaseg.evaluation.report import check_report_folder, headline, write_report
from pancreaseg.experiments.ablations import ablate, mean_by_kind
from pancreaseg.files import write_csv
from pancreaseg.training.stages import validation_scores
from pancreaseg.training.workflow import TrainingWorkflow


def crossvalidate(
    dataset: Path, folder: Path, ablations: bool = False, device: str | None = None, **request: Any
) -> dict[str, Any]:
    """Each fold is a training run of its own, planned, trained and tuned without that fold's patients."""
    check_report_folder(folder)
    workflows = [
        TrainingWorkflow(dataset, folder / f"fold{fold}", choose_device(device), folder / "cache", fold=fold, **request)
        for fold in range(FOLDS)
    ]
    # Every refusal comes before any training. The last fold is the smallest.
    datasets = [workflow.open().dataset for workflow in reversed(workflows)]
    has_unlabelled_cases = any(fold_dataset.unlabelled for fold_dataset in datasets)
    scored: list[Scored] = []
    variants: list[dict[str, Any]] = []
    for fold, workflow in enumerate(workflows):
        run = workflow.run()
        scored += [replace(item, row=item.row | {"fold": fold}) for item in validation_scores(run)]
        variants += ablate(run, has_unlabelled_cases) if ablations else []
    if ablations:
        write_csv(folder / "ablations.csv", variants)
    summary = write_report(scored, folder, **({"ablations": mean_by_kind(variants)} if ablations else {}))
    print(f"{headline(summary)}. See {folder / 'report.html'}")
    return summary
