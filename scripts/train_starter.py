"""Train the starter weights from scratch: python scripts/train_starter.py DATA NIH WORK. Run it again to resume.

DATA holds pancreas/ and more/, and NIH the 80 scans of NIH Pancreas-CT, as the model card describes them. The result is
WORK/model, which takes about three hours of one AVX2 core. `--init MODEL` continues from a model of this recipe, at the
full learning rate.

No list includes hcc_007, cbct_001, the peer's example, or two scans with no pancreas (crc_01068 and s0003), so that
they can check the result.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.training_scans import read_training_scans
from pancreaseg.devices import choose_device
from pancreaseg.files import read_json, write_json
from pancreaseg.networks.model import load_model, save_model, with_structures
from pancreaseg.plan import Plan
from pancreaseg.structures import LESION
from pancreaseg.training.planning import Request
from pancreaseg.training.run import Run
from pancreaseg.training.stages import (
    Finish,
    ModelLabel,
    Prepare,
    Render,
    Stage,
    Train,
    TrainCorrector,
    Validate,
    run_stages,
)

WHOLE_BODY_MAPS = ("s0001", "s0004", "s0327", "s0328")
ABDOMINAL_MAPS = ("s0139", "s0250", "s0372", "s0476", "s0591", "s1380")
UNLABELLED_SCANS = (
    *("hcc_002_1", "hcc_002_2", "hcc_006", "hcc_011_1", "hcc_011_2", "hcc_011_3"),
    *("crlm_1004", "crlm_1006", "flt_001_2", "4dlung_113", "nsclc_001", "lidc_0314"),
)
PATH_KEYS = ("image", "label", "lesion", "labels")
# NIH's patients had no pancreatic lesion, so its labels are negative examples for the lesion channel.
NIH_LABELS = {"0": "background", "1": "pancreas", "2": "lesion"}
# Sampling weights by patient prefix. NIH has three quarters of the whole scans, and a slab fills only part of a patch.
SOURCE_WEIGHTS = {"nih": 1.0, "msd": 3.0}
OTHER_SOURCE_WEIGHT = 1.8
# Of 0, 0.5, 1 and 1.5, the best on the tuning patients that costs their whole scans under 0.003 of Dice.
PANCREAS_LOGIT_OFFSET = 0.5
# From each source. A random draw can hold out half of the four unenhanced scans.
TUNING_PATIENTS = (
    *("nih_0027", "nih_0036", "nih_0038", "nih_0054", "nih_0060", "nih_0074", "nih_0076", "s0001", "s0477"),
    *("msd_024", "msd_051", "msd_071", "msd_095", "msd_180"),
)


def read_entries(directory: Path, list_name: str) -> list[dict[str, Any]]:
    """Return one list of `directory`/dataset.json, with absolute paths."""
    entries = read_json(directory / "dataset.json")[list_name]
    return [entry | {key: str(directory / entry[key]) for key in PATH_KEYS if key in entry} for entry in entries]


def build_dataset(data: Path, nih: Path) -> dict[str, Any]:
    """Return the content of a dataset.json that joins all the sources."""
    decathlon = data / "pancreas"
    more = data / "more"

    def read_labelled_entries(list_name: str) -> list[dict[str, Any]]:
        slabs = [entry for entry in read_entries(decathlon, list_name) if not entry["patient"].startswith("nih")]
        nih_scans = [entry | {"labels": NIH_LABELS} for entry in read_entries(nih, list_name)]
        return [*nih_scans, *read_entries(more / "multiorgan", list_name), *slabs]

    def create_unlabelled_entry(name: str) -> dict[str, Any]:
        return {"image": str(more / f"unlabelled/{name}.nii.gz"), "patient": "_".join(name.split("_")[:2])}

    def create_anatomy_entry(directory: Path, name: str, names_file: str) -> dict[str, Any]:
        return {
            "label": str(directory / f"labels/{name}.nii.gz"),
            "labels": str(directory / names_file),
            "patient": name,
        }

    return {
        "labels": read_json(decathlon / "dataset.json")["labels"],
        "training": read_labelled_entries("training"),
        "validation": read_labelled_entries("validation"),
        "masks": read_entries(decathlon, "masks"),
        "lesion_only": read_entries(decathlon, "lesion_only"),
        "unlabelled": [create_unlabelled_entry(name) for name in UNLABELLED_SCANS],
        "no_pancreas": [create_unlabelled_entry("flt_001_1"), {"image": str(more / "anatomy/images/s0002.nii.gz")}],
        "anatomy": [
            *(create_anatomy_entry(more / "anatomy", name, "labels.json") for name in WHOLE_BODY_MAPS),
            *(create_anatomy_entry(more / "multiorgan", name, "totalseg.json") for name in ABDOMINAL_MAPS),
        ],
    }


def balance_sources(run: Run) -> None:
    """Raise the sampling weight of the labelled cases from hospitals other than NIH."""
    run.real = [
        replace(case, weight=SOURCE_WEIGHTS.get(case.patient.partition("_")[0], OTHER_SOURCE_WEIGHT))
        if case.origin == "labelled"
        else case
        for case in run.real
    ]


def list_stages(initial_model: Path | None) -> list[Stage]:
    """Return the recipe. The click network learns from the errors of round 0's model."""

    def load_initial_weights(run: Run) -> None:
        if initial_model:
            run.model = with_structures(load_model(initial_model), Plan.load(initial_model), run.plan).to(run.device)

    round_0: list[Stage] = [Render(0), balance_sources, Train(0, "axial"), Train(0, "refiner")]
    round_1: list[Stage] = [ModelLabel(1), balance_sources, TrainCorrector(), Train(1, "axial"), Train(1, "refiner")]
    return [Prepare(), load_initial_weights, *round_0, *round_1, Finish(), Validate()]


def open_run(data: Path, nih: Path, work_directory: Path) -> Run:
    """Write the joined dataset to `work_directory`, and plan or resume the run there."""
    write_json(work_directory / "dataset.json", build_dataset(data.resolve(), nih.resolve()))
    request = Request(preset="starter", seed=0)
    run = Run.open(read_dataset(work_directory / "dataset.json"), work_directory / "run", request, choose_device())
    run.record.tuning = sorted(TUNING_PATIENTS)
    return run


def save_starter(run_directory: Path, model_directory: Path) -> None:
    """Save the run's model without its lesion channel, an auxiliary target, and with the logit offset."""
    plan = Plan.load(run_directory)
    structures = [name for name in plan.structures if name != LESION]
    shipped_plan = plan.changed({"structures": structures, "withheld_structures": []})
    model = with_structures(load_model(run_directory), plan, shipped_plan)
    model.refiner.head.get_parameter("bias").data += PANCREAS_LOGIT_OFFSET  # the pancreas is its only channel now
    save_model(model, shipped_plan, model_directory)
    read_training_scans(run_directory).save(model_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("nih", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--init", type=Path, metavar="MODEL")
    options = parser.parse_args()
    run_stages(open_run(options.data, options.nih, options.work), list_stages(options.init))
    save_starter(options.work / "run", options.work / "model")


if __name__ == "__main__":
    main()
