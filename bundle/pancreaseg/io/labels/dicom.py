"""The DICOM SEG and RTSTRUCT objects in a file, a folder or an archive."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pydicom
from pydicom.errors import InvalidDicomError

from pancreaseg.errors import InputError
from pancreaseg.io.archives import in_archive
from pancreaseg.io.dicom.codecs import read_dataset
from pancreaseg.io.dicom.validation import suppress_validation
from pancreaseg.io.labels.dicom_seg import read_seg
from pancreaseg.io.labels.rtstruct import read_rtstruct
from pancreaseg.io.labels.segments import LabelFile
from pancreaseg.io.names import files_under, is_archive, starts_as_dicom

READERS = {"SEG": read_seg, "RTSTRUCT": read_rtstruct}
DAMAGE = (AttributeError, LookupError, TypeError, ValueError, RuntimeError, EOFError, OSError, InvalidDicomError)


def _streams(path: Path) -> Iterator[IO[bytes]]:
    if is_archive(path) and path.is_file():
        with in_archive(path) as members:
            yield from (member.open() for member in members)
    else:
        yield from (file.open("rb") for file in (files_under(path) if path.is_dir() else [path]))


def _objects(path: Path) -> Iterator[pydicom.Dataset]:
    for stream in _streams(path):
        with stream:
            if starts_as_dicom(stream):
                stream.seek(0)
                dataset = read_dataset(stream)
                if dataset.get("Modality") in READERS:
                    yield dataset


@suppress_validation()
def read_dicom_label(path: Path) -> LabelFile:
    """Read the one SEG or RTSTRUCT in a file, directory or archive."""
    try:
        found = list(_objects(path))
        if len(found) == 1:
            return READERS[found[0].Modality](found[0], str(path))
    except InputError:
        raise
    except (*DAMAGE, zlib.error):
        raise InputError(f"{path}: truncated or damaged; export the label again") from None
    if found:
        raise InputError(f"{path}: holds {len(found)} SEG or RTSTRUCT objects; give the one that is the label")
    raise InputError(f"{path}: not a label; give NIfTI, NRRD, MetaImage, a DICOM SEG or an RTSTRUCT")
