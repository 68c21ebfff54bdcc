"""Which scan a result is of. Only digests are kept, since a path or a header may name the patient."""

from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from pydantic import BaseModel

from pancreaseg.files import value_digest
from pancreaseg.geometry.scan import Scan

IDENTIFIERS = ("PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")


def place_digest(path: Path) -> str:
    return value_digest(str(path.resolve()))


def _image_digest(frame: Any) -> str:
    return value_digest([frame.number, *(str(frame.header.get(keyword)) for keyword in IDENTIFIERS)])


def _content_digest(scan: Scan) -> str:
    checksum = isal_zlib.crc32(scan.voxels.ravel("K").view(np.uint8).data)  # a tenth of the time that SHA-256 takes
    grid = [list(scan.voxels.shape), (scan.affine.round(3) + 0.0).tolist()]  # adding zero turns -0.0 into 0.0
    images = [_image_digest(frame) for frame in scan.dicom]
    return value_digest([checksum, float(scan.slope), float(scan.intercept), grid, images])


class Source(BaseModel, frozen=True):
    content: str  # the voxels and their grid, wherever they are stored
    place: str | None  # the path; an image in memory has none
    image: str | None  # the middle image of a DICOM stack

    @classmethod
    def of(cls, scan: Scan) -> "Source":
        return cls(
            content=_content_digest(scan),
            place=place_digest(scan.path) if scan.path else None,
            image=_image_digest(scan.dicom[len(scan.dicom) // 2]) if scan.dicom else None,
        )

    def is_earlier_version_of(self, scan: Scan) -> bool:
        """Whether the scan is this one, since changed in place. Another patient's disc in the same drive is not."""
        in_place = scan.path is not None and self.place == place_digest(scan.path)
        return in_place and (self.image is None or self.image in map(_image_digest, scan.dicom))
