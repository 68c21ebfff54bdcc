"""From DICOM files to CT slices: whose each one is, where it lies, and how it was acquired."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, uid

from pancreaseg.io.archives import File
from pancreaseg.io.dicom.codecs import read_dataset
from pancreaseg.io.dicom.validation import suppress_validation
from pancreaseg.io.names import starts_as_dicom

CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
# What may tell one acquisition or reconstruction from another within a series, and its group in a multi-frame image.
ACQUISITION_TAGS = {
    "AcquisitionNumber": "",
    "FrameAcquisitionNumber": "FrameContentSequence",
    "TemporalPositionIdentifier": "",
    "TemporalPositionIndex": "FrameContentSequence",
    "StackID": "FrameContentSequence",
    "NominalPercentageOfCardiacPhase": "CardiacSynchronizationSequence",
    "FrameOfReferenceUID": "",
    "SeriesTime": "",
    "SeriesDescription": "",
    "ImageType": "",
    "ConvolutionKernel": "CTReconstructionSequence",
    "KVP": "CTXRayDetailsSequence",
    "ContrastBolusAgent": "",
    "SliceThickness": "PixelMeasuresSequence",
    "AcquisitionTime": "",
}
HOUNSFIELD_TYPES = r"|US|H\.?U.*|HOUNSFIELD.*"  # US is "unspecified"
MATERIAL_MAPS = r"IODINE|Z_?EFF|EFF_ATOMIC_NUM|ELECTRON_DENSITY|MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED)"
IODINE_MAP = r"IODINE[ _-]*(MAP|DENSITY|OVERLAY|NO WATER|\(WATER\))"
STANDARD_UID_ROOT = "1.2.840.10008."
# pydicom validates an element on first access. Other packages read these, outside `suppress_validation`.
PRELOADED_KEYWORDS = ("SOPInstanceUID", "StudyDate", "PatientAge", "PatientSex", "PatientSize", "PatientWeight")


class Identity(NamedTuple):
    patient: str
    study: str
    series: str
    series_number: str
    not_hounsfield: str  # what the values are, if the header says that they are not HU


class Plane(NamedTuple):
    """In LPS millimetres. A tag that is missing or malformed is empty."""

    size: tuple[float, ...]  # columns, rows
    spacing_mm: tuple[float, ...]  # between rows, between columns
    cosines: tuple[float, ...]


@dataclass(slots=True, eq=False)
class Slice:
    file: File
    number: int  # of the frame in its file, from 0
    identity: Identity
    plane: Plane
    position: tuple[float, ...]
    thickness_mm: float  # not a number if it is not given
    instance: float  # likewise
    acquisition: tuple[str, ...]  # the values of ACQUISITION_TAGS
    header: Dataset = field(repr=False)
    depth_mm: float = 0.0  # along the normal of its stack

    @property
    def missing_tag(self) -> str | None:
        tags = ("ImagePositionPatient", "Rows", "PixelSpacing", "ImageOrientationPatient")
        return next((tag for tag, values in zip(tags, (self.position, *self.plane)) if not values), None)


def frame_value(header: Dataset, number: int, keyword: str, group: str = "") -> Any:
    """An attribute, from the functional groups where the image is multi-frame. None if it is absent or malformed."""
    try:
        if group and ("PerFrameFunctionalGroupsSequence" in header or "SharedFunctionalGroupsSequence" in header):
            per_frame = (header.get("PerFrameFunctionalGroupsSequence") or ())[number : number + 1]
            for holder in (*per_frame, *(header.get("SharedFunctionalGroupsSequence") or ())):
                if holder.get(group) and keyword in holder[group][0]:
                    return holder[group][0][keyword].value
        return header.get(keyword)
    except (ValueError, TypeError, OverflowError, pydicom.errors.BytesLengthException):
        return None


def numbers(value: Any, count: int) -> tuple[float, ...]:
    """That many finite numbers, or none."""
    try:
        found = np.array(value, float).ravel()
    except (ValueError, TypeError):
        return ()
    return tuple(found.tolist()) if len(found) == count and np.isfinite(found).all() else ()


def _not_hounsfield(rescale_type: str, image_type: str, description: str) -> str:
    if not re.fullmatch(HOUNSFIELD_TYPES, rescale_type.upper()):
        return f"RescaleType {rescale_type}"
    if found := re.search(MATERIAL_MAPS, image_type.upper()):
        return f"ImageType {found[0]}"
    return "an iodine map" if re.search(IODINE_MAP, description.upper()) else ""


def _slice(file: File, header: Dataset, number: int) -> Slice:
    def text(keyword: str, group: str = "") -> str:
        value = frame_value(header, number, keyword, group)
        return "" if value is None else str(value).strip()

    def floats(keyword: str, group: str, count: int) -> tuple[float, ...]:
        return numbers(frame_value(header, number, keyword, group), count)

    image_type = text("ImageType") + text("FrameType", "CTImageFrameTypeSequence")
    identity = Identity(
        text("PatientID") + "|" + text("PatientName"),
        text("StudyInstanceUID"),
        text("SeriesInstanceUID"),
        "".join(filter(str.isdigit, text("SeriesNumber"))) or "0",
        _not_hounsfield(text("RescaleType", "PixelValueTransformationSequence"), image_type, text("SeriesDescription")),
    )
    plane = Plane(
        numbers([header.get("Columns"), header.get("Rows")], 2),
        floats("PixelSpacing", "PixelMeasuresSequence", 2),
        floats("ImageOrientationPatient", "PlaneOrientationSequence", 6),
    )
    position = floats("ImagePositionPatient", "PlanePositionSequence", 3)
    (thickness_mm,) = floats("SliceThickness", "PixelMeasuresSequence", 1) or (np.nan,)
    (instance,) = floats("InstanceNumber", "", 1) or (np.nan,)
    acquisition = tuple(text(keyword, group) for keyword, group in ACQUISITION_TAGS.items())
    return Slice(file, number, identity, plane, position, thickness_mm or np.nan, instance, acquisition, header)


def get_sop_class(header: Dataset) -> str:
    """Return the standard SOP class UID, or an empty string if an anonymiser removed or replaced it."""
    candidates = (header.get("SOPClassUID"), header.file_meta.get("MediaStorageSOPClassUID"))
    return next((str(value) for value in candidates if str(value).startswith(STANDARD_UID_ROOT)), "")


def _describe_unread_image(header: Dataset) -> str:
    """Return why an image is not read as CT, as a phrase that follows "DICOM images"."""
    if (modality := header.get("Modality")) != "CT":
        return f"of modality {modality}"
    if (header.get("SamplesPerPixel") or 1) > 1:
        return "in colour"
    sop_class = get_sop_class(header)
    if sop_class and not sop_class.startswith(uid.SecondaryCaptureImageStorage):
        return f"of SOP class {uid.UID(sop_class).name}"
    return "without a position, orientation or pixel spacing"


def _ct_slices(file: File, header: Dataset) -> list[Slice]:
    """A CT image by its class, or a greyscale Secondary Capture or image of unknown class that has a CT's geometry."""
    kind = get_sop_class(header)
    is_ct, modality = kind in CT_CLASSES, header.get("Modality") or "OT"
    may_be_ct = modality in ("CT", "OT", "SC") and (not kind or kind.startswith(uid.SecondaryCaptureImageStorage))
    if not (is_ct or may_be_ct) or (header.get("SamplesPerPixel") or 1) > 1:
        return []
    frames = len(header.get("PerFrameFunctionalGroupsSequence") or [None])
    slices = [_slice(file, header, number) for number in range(frames)]
    return slices if is_ct else [found for found in slices if not found.missing_tag]


@dataclass
class Survey:
    """The CT slices among some files, and a count of the other images by their folder and what they are."""

    slices: list[Slice] = field(default_factory=list)
    others: Counter[tuple[Path, str]] = field(default_factory=Counter)

    def add(self, file: File, header: Dataset) -> list[Slice]:
        if re.search("LOCALIZER|SCOUT|TOPOGRAM", str(header.get("ImageType"))):
            return []
        slices = _ct_slices(file, header)
        self.slices += slices
        if not slices and "Rows" in header and header.get("Modality") not in ("SEG", "RTDOSE"):
            self.others[file.path.parent, _describe_unread_image(header)] += int(header.get("NumberOfFrames") or 1)
        return slices


@suppress_validation()
def survey(files: Iterable[File], keep_headers: bool = False) -> Survey:
    """Scouts, reports, structure sets, DICOMDIR and whatever is not DICOM are passed over.

    A cohort's headers would not fit in memory, so they are dropped unless the slices are about to be read.
    """
    found, shared, no_header = Survey(), {}, Dataset()  # type: ignore[var-annotated]
    for file in files:
        with file.open() as stream:
            if not starts_as_dicom(stream):
                continue
            stream.seek(0)
            try:
                header = read_dataset(stream, stop_before_pixels=True)
                slices = found.add(file, header)
            except Exception:  # pydicom raises many kinds; a slice lost here shows as a gap in its stack
                found.others[file.path.parent, "with damaged headers"] += 1
                continue
        if keep_headers:
            for keyword in PRELOADED_KEYWORDS:
                frame_value(header, 0, keyword)
            continue
        for one in slices:
            parts = (one.identity, one.plane, one.acquisition)
            one.identity, one.plane, one.acquisition = (shared.setdefault(part, part) for part in parts)
            one.header = no_header
    return found
