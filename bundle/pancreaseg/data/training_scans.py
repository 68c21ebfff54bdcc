"""Which scans a model has learned from, so that they are never scored as held-out cases.

`training_scans.json`, beside the weights, holds a digest of each scan's voxels. It has no name, path or patient key,
and a digest can be matched only by someone who has the scan.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from pancreaseg.data.cases import Case, Dataset, naming_case
from pancreaseg.errors import InputError
from pancreaseg.files import read_json, write_json
from pancreaseg.geometry.grid import sparse_sample
from pancreaseg.geometry.scan import Scan

FILE_NAME = "training_scans.json"


class TrainingScans(BaseModel, frozen=True):
    """The content of `training_scans.json`.

    Attributes:
        digests: The `compute_scan_digest` of each scan that training, self-training or tuning used.
        is_complete: False if the model, or one that it was fine-tuned from, has no record of its scans.
    """

    format_version: Literal[1] = 1
    digests: frozenset[str] = frozenset()
    is_complete: bool = False

    def save(self, model_directory: Path) -> None:
        """Write the record beside a model's weights."""
        write_json(model_directory / FILE_NAME, self.model_dump() | {"digests": sorted(self.digests)})


def compute_scan_digest(scan: Scan) -> str:
    """Hash a sample of the HU values. The file's name, format, axis order and data type make no difference."""
    return hashlib.sha256(sparse_sample(scan)[0].tobytes()).hexdigest()[:16]


def _compute_case_digest(case: Case) -> str:
    with naming_case(case.name):
        return compute_scan_digest(case.read_image())


def _read_fingerprint_digests(run_directory: Path) -> dict[str, str]:
    """Return each labelled case's digest by its name. The fingerprint omits the fold and the validation list."""
    cases = read_json(run_directory / "fingerprint.json")["cases"]
    return {case["name"]: case["digest"] for case in cases if case.get("digest")}


def read_training_scans(model_directory: Path) -> TrainingScans:
    """Read a model's record. A run of release 0.2.0 or 0.3.0 has none, so its fingerprint gives its labelled scans.

    Raises:
        InputError: If the record is damaged or has a later format.
    """
    path = model_directory / FILE_NAME
    if path.is_file():
        try:
            return TrainingScans.model_validate(read_json(path))
        except ValidationError:
            raise InputError(f"{path}: is damaged or has a later format; restore it, or upgrade pancreaseg") from None
    if not all((model_directory / name).is_file() for name in ("fingerprint.json", "run.json")):
        return TrainingScans()
    digests = frozenset(_read_fingerprint_digests(model_directory).values())
    initial_model = read_json(model_directory / "run.json").get("init")
    if initial_model is None or Path(initial_model).resolve() == model_directory.resolve():
        return TrainingScans(digests=digests, is_complete=initial_model is None)
    inherited = read_training_scans(Path(initial_model))
    return TrainingScans(digests=digests | inherited.digests, is_complete=inherited.is_complete)


def write_training_scans(run_directory: Path, dataset: Dataset, initial_model: Path | None = None) -> None:
    """Write the record of a planned run.

    Args:
        run_directory: Holds the run's `fingerprint.json`, whose digests save reading the labelled scans again.
        dataset: The dataset without the patients of the held-out fold.
        initial_model: The model that the run fine-tunes. Its scans are inherited.
    """
    known_digests = _read_fingerprint_digests(run_directory)
    inherited = read_training_scans(initial_model) if initial_model else TrainingScans(is_complete=True)
    cases = (*dataset.training, *dataset.unlabelled)
    digests = {known_digests.get(case.name) or _compute_case_digest(case) for case in cases} | inherited.digests
    TrainingScans(digests=frozenset(digests), is_complete=inherited.is_complete).save(run_directory)


def find_learned_patients(model_directory: Path, dataset: Dataset, patients: Iterable[str]) -> set[str]:
    """Return those of `patients` who have a scan, in any list of `dataset`, that the model has learned from."""
    digests = read_training_scans(model_directory).digests
    candidates = set(patients) if digests else set()
    cases = [case for case in dataset.cases if case.image and case.patient in candidates]
    return {case.patient for case in cases if _compute_case_digest(case) in digests}
