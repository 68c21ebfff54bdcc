"""A reviewed output folder as a dataset. What it keeps for that is defined here, and `results/` writes it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from pancreaseg.data.cases import Case, Dataset
from pancreaseg.data.dicom_patient import read_dicom_patient
from pancreaseg.data.legend import Reading
from pancreaseg.data.orientation import orient_scan
from pancreaseg.data.patient_names import NameParts
from pancreaseg.data.patients import REPORT, Patient, ScanIdentity
from pancreaseg.errors import InputError
from pancreaseg.files import file_digest, read_json
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.jobs import Job
from pancreaseg.io.labels.placement import Grid
from pancreaseg.io.names import case_name
from pancreaseg.io.read import read_labels, read_volume
from pancreaseg.io.user_state import read_location, write_location

WORKING_FOLDER = ".pancreaseg"  # locks, and files that are still being written
Decision = Literal["accepted", "corrected", "rejected"]


class Verdict(BaseModel, frozen=True):
    """What a user said of one mask. It lapses if that file changes."""

    decision: Decision
    mask: str  # the file's digest

    def holds_for(self, mask: Path) -> bool:
        return mask.is_file() and file_digest(mask) == self.mask


class Location(BaseModel, frozen=True):
    """Where a result's scan is. A path may name the patient, so it is kept outside the output directory."""

    format_version: Literal[1] = 1
    path: Path
    series: str | None
    files: tuple[Path, ...]
    stamp: str  # of the files, when they were last known to hold that scan

    @classmethod
    def of(cls, job: Job) -> Self:
        files = tuple(path.absolute() for path in job.files)
        return cls(path=job.path.absolute(), series=job.series, files=files, stamp=replace(job, part=None).stamp)

    @classmethod
    def stored(cls, folder: Path, name: str) -> Self | None:
        with suppress(FileNotFoundError, InputError, ValidationError):
            return cls.model_validate(read_location(folder, name))
        return None

    @classmethod
    def find(cls, folder: Path, name: str) -> Self:
        """Raises InputError if the scan's place is unknown, or the scan has left it."""
        location, remedy = cls.stored(folder, name), f"run: pancreaseg review {folder} --scans WHERE_IT_IS"
        if location is None:
            raise InputError(f"{name}: this user has no record of where its scan is; {remedy}")
        if not location.path.exists():
            raise InputError(f"{name}: its scan is no longer at {location.path}; {remedy}")
        return location

    def store(self, folder: Path, name: str) -> None:
        paths = {"path": str(self.path), "files": list(map(str, self.files))}  # a path need not be UTF-8
        write_location(folder, name, self.model_dump() | paths)

    @property
    def is_untouched(self) -> bool:
        with suppress(OSError):
            return Job("", self.path, files=self.files).stamp == self.stamp
        return False

    def read(self) -> Scan:
        return orient_scan(read_volume(self.path, self.series, self.files))


def read_case_report(output_directory: Path, name: str) -> dict[str, Any]:
    """Return the fields of a case's report, or no fields if the directory has no pancreaseg report of that name."""
    with suppress(InputError, OSError):
        report = read_json(output_directory / f"{name}.json")
        if isinstance(report, dict) and "pancreaseg" in str(report.get("versions")):
            return report
    return {}


def split_case_name(name: str, scan: Path) -> NameParts:
    """Return the parts of the path `scan` that the case `name` was made from. Higher directories are not the case's."""
    return (*(part for part in scan.parent.parts if f"_{part}_" in f"_{name}"), case_name(scan))


def read_result_identity(output_directory: Path, name: str) -> ScanIdentity | None:
    """Return what an output directory records about a case's patient, or None if it has no such case."""
    if not (report := read_case_report(output_directory, name)):
        return None
    stated_patient = Patient(str(report["patient"]), REPORT) if report.get("patient") else None
    location = Location.stored(output_directory, name)
    if location is None:
        name_parts = split_case_name(name, Path(report.get("source") or name))
        return ScanIdentity(name, name_parts, (), stated_patient)
    dicom_patient = read_dicom_patient(location.path, location.series, location.files)
    return ScanIdentity(name, split_case_name(name, location.path), (location.path,), stated_patient, dicom_patient)


@dataclass(frozen=True, kw_only=True)
class ReviewedCase(Case):
    """Its image may be one of several DICOM series at a path."""

    location: Location

    def read_identity(self) -> ScanIdentity:
        assert self.label is not None
        return read_result_identity(self.label.parent, self.name) or super().read_identity()

    def read_image(self) -> Scan:
        return self.location.read()

    def _grid(self, reading: Reading | None, scan: Scan | None) -> Grid:
        return Grid.of(scan or self.read_image())


def _verdict(report: Path) -> Verdict | None:
    with suppress(InputError, KeyError, TypeError, ValidationError):
        return Verdict.model_validate(read_json(report)["record"]["verdict"])
    return None


def _case(mask: Path) -> ReviewedCase:
    folder, name = mask.parent, case_name(mask)
    location = Location.find(folder, name)
    if not location.is_untouched:
        raise InputError(
            f"{name}: {location.path} was written to after it was segmented; to check that it is the same scan, "
            f"run: pancreaseg review {folder} --scans {location.path}"
        )
    name_parts = split_case_name(name, location.path)
    is_empty = not read_labels(mask).voxels.any()
    return ReviewedCase(name, "", location.path, mask, no_pancreas=is_empty, name_parts=name_parts, location=location)


def is_output_folder(folder: Path) -> bool:
    """Whether it holds results, and no dataset of another layout."""
    reports = (path for path in folder.glob("[!.]*.json") if path.with_suffix(".nii.gz").is_file())
    is_dataset = any((folder / name).exists() for name in ("dataset.json", "images", "imagesTr"))
    return not is_dataset and any(b'"pancreaseg":' in path.read_bytes() for path in reports)


def reviewed_cases(folder: Path) -> Dataset:
    """The accepted and corrected masks, with their scans."""
    cases, left_out = [], []
    for report in sorted(folder.glob("[!.]*.json")):
        mask, verdict = report.with_suffix(".nii.gz"), _verdict(report)
        if verdict and not verdict.holds_for(mask):
            left_out.append(f"{report.stem}: its mask has changed since it was {verdict.decision}")
        elif verdict and verdict.decision != "rejected":
            cases.append(_case(mask))
        elif mask.is_file():
            left_out.append(f"{report.stem}: {'rejected' if verdict else 'not reviewed'}")
    if all(case.no_pancreas for case in cases):
        raise InputError(
            f"{folder}: no mask of a gland has been accepted or corrected; run: pancreaseg review {folder}"
        )
    return Dataset(tuple(cases), source=folder / "dataset.json", left_out=tuple(left_out))
