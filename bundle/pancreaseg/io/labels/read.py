"""The one place that chooses a reader for a label."""

from pathlib import Path

from pancreaseg.errors import InputError, require
from pancreaseg.io.labels.find import organ_files
from pancreaseg.io.labels.label_tables import find_table_files, parse_extension_names, read_table_names
from pancreaseg.io.labels.organ_files import read_organ_files
from pancreaseg.io.labels.segments import LabelFile
from pancreaseg.io.names import NIFTI, data_files, files_under, is_volume
from pancreaseg.io.nifti import read_extensions
from pancreaseg.io.read import read_labels


def list_label_sources(path: Path) -> list[Path]:
    """Return every file that the label at `path` is read from."""
    if path.is_dir():
        return files_under(path)
    return [path, *data_files(path), *(find_table_files(path) if is_volume(path) else [])]


def read_label_file(path: Path) -> LabelFile:
    """Read a label map, a 3D Slicer segmentation, a DICOM SEG or RTSTRUCT, or a directory with a file per organ."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir() and (files := organ_files(path)):
        return read_organ_files(path, files)
    if not is_volume(path):
        return require("pancreaseg.io.labels.dicom", "formats").read_dicom_label(path)
    is_nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    if is_nrrd and (segmentation := require("pancreaseg.io.labels.slicer", "formats").read_slicer_segmentation(path)):
        return segmentation
    labels = read_labels(path)
    extensions = read_extensions(path) if path.name.lower().endswith(NIFTI) else []
    return LabelFile.from_label_map(labels, parse_extension_names(extensions, str(path)) or read_table_names(path))
