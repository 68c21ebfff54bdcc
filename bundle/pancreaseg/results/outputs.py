"""The names of a result's files, and the checks on them that need no scan to be read."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pancreaseg.errors import InputError
from pancreaseg.io.jobs import Job

SUFFIXES = {
    "mask": ".nii.gz",
    "report": ".json",
    "probability": "_probability.nii.gz",
    "structures": "_structures.nii.gz",
    "preview": ".png",
    "mesh": ".stl",
    "dicom_seg": "_seg.dcm",
    "rtstruct": "_rtstruct.dcm",
}
EXTRAS = tuple(SUFFIXES)[2:]
DICOM_EXTRAS = ("dicom_seg", "rtstruct")
NEEDS_DICOM = "a DICOM SEG or RTSTRUCT needs DICOM input to refer to"


def possible_extras(extras: Iterable[str], is_dicom: bool) -> list[str]:
    return [kind for kind in extras if is_dicom or kind not in DICOM_EXTRAS]


def check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    taken = {(stat.st_dev, stat.st_ino) for stat in (path.stat() for path in inputs if path.exists())}
    for path in outputs:
        if path.exists() and (path.stat().st_dev, path.stat().st_ino) in taken:
            raise InputError(f"{path}: the output would overwrite an input; choose another output folder")


def check_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: is a file, and the output must be a folder")


def check_jobs(jobs: Sequence[Job], folder: Path, extras: Sequence[str]) -> None:
    """Refuse jobs whose files would collide with each other's, or with an input."""
    if jobs and set(extras) & set(DICOM_EXTRAS) and not any(job.is_dicom for job in jobs):
        raise InputError(f"{jobs[0].path}: {NEEDS_DICOM}")
    owners: dict[str, Job] = {}
    paths = [(job, folder / f"{job.name}{SUFFIXES[kind]}") for job in jobs for kind in ("mask", "report", *extras)]
    for job, path in paths:
        if (first := owners.setdefault(path.name.casefold(), job)) is not job:
            raise InputError(
                f"{first.path} and {job.path} share the output name {path.name}; "
                "rename one, or give the folder that holds both"
            )
    check_not_inputs((path for _, path in paths), (job.path for job in jobs))
