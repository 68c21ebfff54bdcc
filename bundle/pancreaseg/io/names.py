"""The file names that count as volumes, and the case name that each gives."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO

NIFTI_PAIR = (".hdr", ".hdr.gz")
NIFTI = (".nii.gz", ".nii", *NIFTI_PAIR)
ITK = (".nrrd", ".nhdr", ".mha", ".mhd")
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# These may hold a scan, and cannot be read. In a batch each fails by name, so that no patient goes missing unseen.
UNREADABLE: tuple[str, ...] = (
    ".7z",
    ".rar",
    ".iso",
    ".img",
    ".img.gz",
    ".mgz",
    ".mgh",
    ".mnc",
    ".gipl",
    ".vti",
    ".mrb",
)
UNREADABLE += (".nii.bz2", ".nii.zst", ".nrrd.gz", ".mha.gz")
FORMATS = "NIfTI, NRRD, MetaImage, or a DICOM CT series in a folder, zip or tar"
# The suffixes of the voxels' file, for each header that is kept apart from them.
DETACHED = dict.fromkeys(NIFTI_PAIR, (".img", ".img.gz")) | dict.fromkeys(
    (".mhd", ".nhdr"), (".raw", ".zraw", ".raw.gz")
)


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"


def is_volume(path: Path) -> bool:
    return path.name.lower().endswith(NIFTI + ITK) and not is_hidden(path)


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVES)


def looks_like_scan(path: Path) -> bool:
    """By its name alone. A DICOM file is known by its content instead."""
    return path.name.lower().endswith(NIFTI + ITK + ARCHIVES + UNREADABLE)


def _suffix(path: Path, suffixes: Iterable[str]) -> str:
    return next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), "")


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of a known scan or archive format, or an empty string."""
    return _suffix(path, (*NIFTI, *ITK, *ARCHIVES, *UNREADABLE, ".dcm"))


def case_name(path: Path) -> str:
    """The file's name without its format's suffix."""
    return path.name[: len(path.name) - len(_suffix(path, (*NIFTI, *ITK, *ARCHIVES, ".dcm")))]


def _beside(path: Path, own: str, others: Iterable[str]) -> list[Path]:
    """The files that differ from this one only in their suffix."""
    stem, is_upper = path.name[: -len(own)], path.suffix.isupper()
    return [
        file for other in others if (file := path.with_name(stem + (other.upper() if is_upper else other))).exists()
    ]


def data_files(header: Path) -> list[Path]:
    """Where a detached header's voxels are."""
    return _beside(header, own, DETACHED[own]) if (own := _suffix(header, DETACHED)) else []


def header_of(path: Path) -> Path:
    """The header beside a file of voxels, or else the path itself."""
    headers = [header for header, data in DETACHED.items() if _suffix(path, data)]
    return next(iter(_beside(path, _suffix(path, DETACHED[headers[0]]), headers)), path) if headers else path


def find_equalized_copy(path: Path) -> Path | None:
    """Return the evenly spaced copy that dcm2niix writes beside a volume whose slice spacing varies, if any."""
    if not is_volume(path):
        return None
    name = case_name(path)
    stems = (f"{name}_Eq_1", re.sub(r"(_Tilt_1)?$", "_Tilt_Eq_1", name, count=1))
    candidates = (path.with_name(stem + suffix) for stem in stems for suffix in NIFTI + ITK)
    return next(filter(os.path.isfile, candidates), None)


def pairing_name(path: Path) -> str:
    """The name by which an image finds its label: nnU-Net adds a channel number to the image's."""
    return re.sub(r"_0000$", "", case_name(path))


def volumes_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_volume(path))


def files_under(folder: Path) -> list[Path]:
    """Every file at any depth, but none that is hidden or in a hidden folder."""
    found, visited = [], {folder.resolve()}
    for parent, folders, files in os.walk(folder, followlinks=True):
        fresh = {Path(parent, name).resolve(): name for name in sorted(folders) if not is_hidden(Path(name))}
        folders[:] = [name for target, name in fresh.items() if target not in visited]
        visited |= fresh.keys()
        found += [path for name in files if not is_hidden(path := Path(parent, name)) and not path.is_fifo()]
    return sorted(found)


def starts_as_dicom(stream: IO[bytes]) -> bool:
    """DICOM's magic word, or the first group of an old file that has no preamble."""
    start = stream.read(132)
    return start[128:] == b"DICM" or start[:2] == b"\x08\x00"


def is_dicom(path: Path) -> bool:
    """Whether this is a DICOM file, whatever it is called."""
    if is_volume(path) or is_archive(path) or not path.is_file():
        return False
    with path.open("rb") as stream:
        return starts_as_dicom(stream)
