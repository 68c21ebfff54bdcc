"""NIfTI copies of the scans in STUDIES that MONAI Label cannot list or 3D Slicer cannot fetch, such as DICOM."""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pancreaseg.errors import InputError, one_line
from pancreaseg.files import value_digest
from pancreaseg.io.jobs import Job, find_jobs
from pancreaseg.io.names import case_name, volumes_in
from pancreaseg.io.nifti import description_of, write_nifti
from pancreaseg.io.read import read_volume

APP_FOLDER = ".pancreaseg"
CONVERTED = ".converted"  # the suffix under which Label's datastore knows a copy
LISTED_BY_LABEL = (".nii.gz", ".nii", ".nrrd")


def converted_folder(studies: Path) -> Path:
    return studies / APP_FOLDER / "scans"


def study_of(copy: Path) -> str | None:
    """The same for every phase of one DICOM study. A copy's description is its source's stamp, and then this."""
    return description_of(copy).partition(" ")[2] or None


def _convert(job: Job, copy: Path) -> None:
    if copy.is_file() and description_of(copy).partition(" ")[0] == job.stamp:
        return
    scan = read_volume(job.path, job.series, job.files)
    header = scan.dicom[0].header if scan.dicom else {}
    study = [str(header.get(keyword) or "") for keyword in ("StudyInstanceUID", "PatientID")]
    description = f"{job.stamp} {value_digest(study) if study[0] else ''}"
    voxels = scan.voxels if (scan.slope, scan.intercept) == (1, 0) else scan.values(scan.voxels)
    voxels = voxels.astype(np.dtype(voxels.dtype.type), copy=False)
    write_nifti(copy, scan, voxels, tuple(slice(0, size) for size in voxels.shape), description.encode())


def _say_not_listed(cause: str) -> None:
    tqdm.write(f"pancreaseg: not listed: {cause}", file=sys.stderr)


def _scans_in(studies: Path) -> list[Job]:
    """DICOM at any depth. Other files in subfolders are often masks."""
    try:
        jobs = find_jobs(studies, studies / "labels")
    except InputError as error:
        _say_not_listed(one_line(error))
        return []
    nested = [job for job in jobs if not job.is_dicom and job.path.parent != studies]
    for folder, count in Counter(job.path.relative_to(studies).parts[0] for job in nested).items():
        _say_not_listed(f"{count} volumes in {studies / folder}; move those that are scans up into {studies}")
    return [job for job in jobs if job not in nested]


def convert_studies(studies: Path) -> None:
    """Bring the copies up to date, and name each scan that cannot be listed."""
    folder, jobs = converted_folder(studies), _scans_in(studies)
    folder.mkdir(parents=True, exist_ok=True)
    uses, copied = Counter(job.name.casefold() for job in jobs), set()
    others = [job for job in jobs if job.is_dicom or not job.path.name.endswith(LISTED_BY_LABEL)]
    for job in tqdm(others, "Converting to NIfTI", unit="scan", disable=None if others else True):
        try:
            if uses[job.name.casefold()] > 1:
                raise InputError(f"{job.path}: another scan is also named {job.name}; rename one")
            _convert(job, folder / f"{job.name}.nii.gz")
            copied.add(job.name)
        except (InputError, OSError) as error:
            _say_not_listed(one_line(error))
    for copy in volumes_in(folder):
        if case_name(copy) not in copied:
            copy.unlink()
