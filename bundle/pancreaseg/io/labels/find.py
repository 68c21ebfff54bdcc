"""The labels in a folder, by case name."""

import re
from collections import Counter
from pathlib import Path

from pancreaseg.errors import InputError
from pancreaseg.io.archives import in_archive
from pancreaseg.io.names import (
    case_name,
    files_under,
    header_of,
    is_archive,
    is_dicom,
    is_hidden,
    is_volume,
    starts_as_dicom,
    volumes_in,
)

ORGAN_FOLDER = "segmentations"  # as TotalSegmentator names it, inside each patient's folder


def label_name(path: Path) -> str:
    """The file's name without its format's suffix, such as 3D Slicer's `.seg.nrrd` or our own `_rtstruct.dcm`."""
    if path.is_dir():
        path = path.absolute()
        return path.parent.name if path.name == ORGAN_FOLDER else path.name
    suffix = r"\.seg$" if is_volume(path) else r"[._-](seg|rtstruct)$"
    return re.sub(suffix, "", case_name(path), flags=re.IGNORECASE)


def organ_files(folder: Path) -> list[Path]:
    return volumes_in(folder / ORGAN_FOLDER if (folder / ORGAN_FOLDER).is_dir() else folder)


def is_organ_folder(path: Path) -> bool:
    """`pancreas.nii.gz` is an organ's file, and `pancreas_001.nii.gz` is a case's."""
    names = [label_name(file).lower() for file in organ_files(path)] if path.is_dir() else []
    numbered = any(re.fullmatch(r"pancreas.*\d", name) for name in names)
    return not numbered and any(re.fullmatch(r"pancreas([ _-]?(head|body|tail))?", name) for name in names)


def holds_dicom(path: Path) -> bool:
    """Of a file, an archive or a folder. An archive that cannot be read may, and is refused by name when it is."""
    if path.is_dir():
        return any(map(holds_dicom, files_under(path)))
    if not is_archive(path):
        return is_dicom(path)
    try:
        with in_archive(path) as members:
            return any(starts_as_dicom(member.open()) for member in members)
    except InputError:
        return True


def _by_name(paths: list[Path]) -> dict[str, Path]:
    for name, count in Counter(map(label_name, paths)).items():
        if count > 1:
            raise InputError(f"{paths[0].parent}: {count} files are named {name}; keep one")
    return {label_name(path): path for path in paths}


def labels_by_name(path: Path) -> dict[str, Path]:
    """`path` is a folder of labels, or one label. A label map comes before a DICOM object of its name."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_file() or (is_organ_folder(path) and len(volumes_in(path)) != 1):
        return {label_name(path): path}
    entries = sorted(entry for entry in path.iterdir() if not is_hidden(entry))
    maps = _by_name([entry for entry in entries if is_volume(entry) or is_organ_folder(entry)])
    others = [e for e in entries if label_name(e) not in maps and header_of(e) == e and holds_dicom(e)]
    return maps | _by_name(others)
