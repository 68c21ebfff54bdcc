"""Read the patient of a DICOM scan or label from one header."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pancreaseg.errors import InputError, require
from pancreaseg.io.archives import File, in_archive, on_disk
from pancreaseg.io.names import files_under, is_archive, is_volume, starts_as_dicom

PATIENT_TAGS = ("PatientID", "PatientName")
# Values that anonymisers write for every patient.
PLACEHOLDER = r"(anon(ym(ous|i[sz]ed))?|unknown|none|null|n/?a|removed|de-?identified|patient|no|name|id|0|x|[\W_])*"


def _read_first_patient(files: Iterable[File]) -> str | None:
    for file in files:
        with file.open() as stream:
            if not starts_as_dicom(stream):
                continue
            pydicom = require("pydicom", "formats")
            stream.seek(0)
            try:
                with require("pancreaseg.io.dicom.validation", "formats").suppress_validation():
                    header = pydicom.dcmread(stream, stop_before_pixels=True, force=True, specific_tags=PATIENT_TAGS)
            except Exception:  # pydicom raises many types; the scan's reader reports a damaged file
                continue
        # Raw bytes bypass pydicom's validation, whose warnings quote the value.
        raw_values = [header.get_item(tag, keep_deferred=True).value for tag in PATIENT_TAGS if tag in header]
        values = [(value or b"").decode("latin-1").strip(" \0") for value in raw_values]
        if values:  # a DICOMDIR has neither tag
            return next((value for value in values if not re.fullmatch(PLACEHOLDER, value, re.IGNORECASE)), None)
    return None


def read_dicom_patient(path: Path, series: str | None = None, files: Sequence[Path] = ()) -> str | None:
    """Return the PatientID, or else the PatientName. The value identifies a person: never store or print it.

    Args:
        path: A scan or a label, in any format.
        series: The stack to read, if `path` is an archive of several.
        files: The stack's files, if they are known.

    Returns:
        None if `path` is not DICOM, is unreadable, or has only an anonymiser's placeholders.
    """
    if is_volume(path):
        return None
    with suppress(InputError, OSError):
        if not is_archive(path):
            return _read_first_patient(on_disk(files or (files_under(path) if path.is_dir() else [path])))
        with in_archive(path) as members:
            if series is None:
                return _read_first_patient(members)
            stack = require("pancreaseg.io.dicom.index", "formats").Index(members, path).choose(series, path)
            return _read_first_patient([stack.slices[0].file])
    return None
