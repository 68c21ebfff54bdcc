"""The patient keys in stored runs. A run's folds and dataset digest depend on the rule of the release that made it."""

import re
from pathlib import Path

from pancreaseg.data.cases import Dataset
from pancreaseg.data.digest import read_v1_dataset
from pancreaseg.data.lists import DatasetFile
from pancreaseg.data.patient_names import NameParts
from pancreaseg.data.patients import Patient
from pancreaseg.files import read_json

STORED_RUN = "the stored run"
# Release 0.3.0's patterns. Stored digests depend on them, so they must not change.
V2_PHASE = (
    r"((early|late)[ _-]?)?(arterial|portal([ _-]?venous)?|venous|delayed|native|unenhanced|(non|pre)[ _-]?contrast)"
    r"([ _-]?phase)?"
)
V2_DESCRIPTION = (
    rf"(ct|cect|ncct|art|pv|images?|imaging|img|scan|volume|dicom|(series|phase)[ _-]?\d*|{V2_PHASE}|[ _-])+"
)


def _infer_v2_patient(name_parts: NameParts) -> str:
    for part in reversed(name_parts):
        if not re.fullmatch(V2_DESCRIPTION, part, re.IGNORECASE):
            return re.sub(rf"^{V2_PHASE}[ _-]+|[ _-]+({V2_PHASE}|art|pv)$", "", part, flags=re.IGNORECASE)
    return "unnamed"


def assign_v2_patients(listed: Dataset) -> Dataset:
    """Give each entry with no stated patient the key that release 0.3.0, with run format 2, inferred from its name."""
    return listed.with_patients(
        Patient(entry.patient or _infer_v2_patient(entry.name_parts), STORED_RUN) for entry in listed.entries
    )


def assign_v1_patients(dataset: Dataset) -> Dataset:
    """Give each case the key that release 0.2.0, with run format 1, gave it."""
    assert dataset.source is not None
    v1_cases = read_v1_dataset(DatasetFile.read(dataset.source)).cases
    keys = {case.image or case.label: case.patient for case in v1_cases}
    case_keys = [keys.get(case.image or case.label, case.patient) for case in dataset.cases]
    anatomy_keys = [entry.patient for entry in dataset.anatomy]
    return dataset.with_patients(Patient(key, STORED_RUN) for key in (*case_keys, *anatomy_keys))


def is_planned(run_directory: Path) -> bool:
    """Whether `run_directory` has the files that `matches_run` reads."""
    return all((run_directory / name).is_file() for name in ("folds.json", "fingerprint.json"))


def matches_run(dataset: Dataset, run_directory: Path) -> bool:
    """Whether the folds and the fingerprint in `run_directory` have the patient keys of `dataset`."""
    stored_patients = {patient for fold in read_json(run_directory / "folds.json")["folds"] for patient in fold}
    stored_cases = read_json(run_directory / "fingerprint.json")["cases"]
    patients_by_case = {case["name"]: case["patient"] for case in stored_cases if case["kind"] != "mask"}
    return stored_patients == {case.patient for case in dataset.training} and all(
        patients_by_case.get(case.name, case.patient) == case.patient for case in dataset.training
    )
