"""Datasets that are folders, with no list of their cases."""

import csv
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pancreaseg.data.cases import Case, Dataset
from pancreaseg.data.lists import DatasetFile
from pancreaseg.data.patient_names import remove_channel_suffix
from pancreaseg.errors import InputError
from pancreaseg.io.labels.find import ORGAN_FOLDER, holds_dicom, labels_by_name
from pancreaseg.io.names import case_name, header_of, is_hidden, looks_like_scan, pairing_name, volumes_in


def _is_scan(path: Path, labelled: Collection[str]) -> bool:
    """A lone `.dcm` may be one slice of a series, so it counts only if it has a label."""
    if path.is_dir() or path.suffix.lower() == ".zip":
        return holds_dicom(path)
    return case_name(path) in labelled if path.suffix.lower() == ".dcm" else case_name(path) != path.name


def _may_be_scan(path: Path) -> bool:
    is_named_so = looks_like_scan(path) or path.suffix.lower() == ".dcm"
    return not is_hidden(path) and header_of(path) == path and (path.is_dir() or is_named_so)


def _name(image: Path, labelled: Collection[str], file: DatasetFile) -> str | None:
    """The name of an image's case, or None for a channel that is not read."""
    name = case_name(image)
    stem = name if name in labelled else remove_channel_suffix(name)
    if stem != name and (stem in labelled or len(file.channels) > 1):
        return stem if name == f"{stem}_{file.ct_channel:04}" else None
    return name if name in labelled else pairing_name(image)


def _paired(images: Path, labels: Path, file: DatasetFile) -> Dataset:
    """Pair by name. An image with no label is unlabelled; a label with no image is a mistake."""
    by_name, cases, left_out = labels_by_name(labels), [], []
    for image in sorted(filter(_may_be_scan, images.iterdir())):
        if not _is_scan(image, by_name):
            left_out.append(f"{image.name}: not a whole scan in a format that is read")
        elif name := _name(image, by_name, file):
            cases.append(Case(name, "", image, by_name.get(name), values=file.legend, name_parts=(name,)))
        else:
            left_out.append(f"{image.name}: only channel {file.ct_channel} is read")
    for name in sorted(by_name.keys() - {case.name for case in cases}):
        raise InputError(f"case {name}: {by_name[name]} has no image of that name in {images}")
    labelled, unlabelled = tuple(c for c in cases if c.label), tuple(c for c in cases if not c.label)
    return Dataset(labelled, unlabelled=unlabelled, left_out=tuple(left_out))


def _subject(image: Path, file: DatasetFile) -> Case:
    """TotalSegmentator has a file for each organ in every scan, and an empty one says that it is not in view."""
    name, label = image.parent.name, image.parent / ORGAN_FOLDER
    case = Case(name, "", image, label, values=file.legend, name_parts=(name,))
    return replace(case, no_pancreas=not replace(case, image=None).read_gland().voxels.any())


def _splits(table: Path) -> dict[str, str]:
    if not table.is_file():
        return {}
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.DictReader(file, delimiter=";")
        if not {"image_id", "split"} <= set(rows.fieldnames or ()):
            raise InputError(
                f"{table}: expected the columns image_id and split, between semicolons; restore or remove it"
            )
        return {row["image_id"]: row["split"] for row in rows}


def _subjects(images: list[Path], file: DatasetFile) -> Dataset:
    splits = _splits(file.path.with_name("meta.csv"))

    def cases(*wanted: str) -> tuple[Case, ...]:
        return tuple(_subject(image, file) for image in images if splits.get(image.parent.name, "train") in wanted)

    others = [name for image in images if splits.get(name := image.parent.name, "train") not in ("train", "val")]
    return Dataset(cases("train"), cases("val"), left_out=tuple(f"{n}: meta.csv says {splits[n]}" for n in others))


def cases_in_folders(file: DatasetFile) -> Dataset:
    folder = file.path.parent
    for tag in ("Tr", ""):
        images, labels = folder / f"images{tag}", folder / f"labels{tag}"
        if images.is_dir() and labels.is_dir():
            return _paired(images, labels, file)
    subjects = sorted(path.parent for path in folder.glob(f"*/{ORGAN_FOLDER}") if not is_hidden(path.parent))
    if scans := [path for subject in subjects for path in volumes_in(subject) if case_name(path).lower() == "ct"]:
        lacking = sorted({*subjects} - {scan.parent for scan in scans})
        found = _subjects(scans, file)
        return replace(found, left_out=(*found.left_out, *(f"{subject.name}: it has no ct" for subject in lacking)))
    raise InputError(
        f"{folder}: no dataset.json with a training list, imagesTr/ + labelsTr/, images/ + labels/, or "
        f"PATIENT/ct.nii.gz + PATIENT/{ORGAN_FOLDER}/"
    )
