"""What joins a row to a study's other tables."""

import re
from pathlib import Path

from pancreaseg.geometry.scan import Scan
from pancreaseg.io.names import case_name

IDENTITY = {"patient_id": "PatientID", "study_date": "StudyDate", "series_description": "SeriesDescription"}


def identity_of(scan: Scan) -> dict[str, str | None]:
    """Only DICOM has these. The date is written as YYYY-MM-DD."""
    header = scan.dicom[0].header if scan.dicom else {}
    found = {name: str(header.get(keyword) or "").strip() for name, keyword in IDENTITY.items()}
    date = re.fullmatch(r"(\d{4})\D?(\d\d)\D?(\d\d)", found["study_date"])
    found["study_date"] = "-".join(date.groups()) if date else ""
    return {name: value or None for name, value in found.items()}


def source_name(path: Path | None, name: str) -> str | None:
    """The end of the scan's path that the result was named after. The folders above it may name the patient."""
    parts = path.absolute().parts if path else ()
    for first in range(1, len(parts)):
        if f"{name}_".startswith("_".join([*parts[first:-1], case_name(Path(parts[-1])), ""])):
            return "/".join(parts[first:])
    return None
