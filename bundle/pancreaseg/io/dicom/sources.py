"""What a SEG or an RTSTRUCT takes from its source images, in a valid form however sloppy the images were."""

import re
from typing import Any

import nibabel as nib
import numpy as np
from pydicom import DataElement, Dataset, config, uid
from pydicom.multival import MultiValue
from pydicom.valuerep import DA, STR_VR, TM, validate_value

from pancreaseg.errors import InputError
from pancreaseg.geometry.scan import LPS_TO_RAS, Scan
from pancreaseg.io.dicom.slices import Slice, frame_value, get_sop_class, numbers

REFERRED_TO = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")
# A writer must copy these. They may be empty, and anonymisers often drop them.
MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
IMAGE_GROUPS = (0x0028, 0x5200)  # the pixels' description and the functional groups
IDENTIFYING_VRS = ("UI", "PN", "LO", "SH")  # kept even if too long, since a changed identifier matches nothing
# The LossyImageCompressionMethod of each transfer syntax that may be lossy (PS3.3 C.7.6.1.1.5.1).
LOSSY_METHODS = {
    uid.JPEGBaseline8Bit: "ISO_10918_1",
    uid.JPEGExtended12Bit: "ISO_10918_1",
    uid.JPEGLSNearLossless: "ISO_14495_1",
    uid.JPEG2000: "ISO_15444_1",
    uid.HTJ2K: "ISO_15444_15",
}


def item(**values: Any) -> Dataset:
    made = Dataset()
    for keyword, value in values.items():
        setattr(made, keyword, value)
    return made


def _valid_text(vr: str, text: str) -> str:
    """The value, without the punctuation of an older standard. Raises ValueError if it is still not valid."""
    text = re.sub({"DA": r"[-./]", "TM": ":"}.get(vr, "^$"), "", text.strip())
    if vr == "DA":
        DA(text)
    elif vr == "TM":
        TM(text)
    if vr not in IDENTIFYING_VRS:
        validate_value(vr, text, config.RAISE)
    return text


def _cleaned(header: Dataset) -> Dataset:
    """A copy with its text decoded, and without private or malformed values."""
    clean = Dataset()
    for tag in list(header.keys()):
        if tag.is_private or tag.group in IMAGE_GROUPS or tag == "SpecificCharacterSet":
            continue
        try:
            vr, value = header[tag].VR, header[tag].value
            if vr == "SQ":
                value = [_cleaned(inner) for inner in value]
            elif vr in STR_VR and value is not None:
                value = [_valid_text(vr, str(part)) for part in (value if isinstance(value, MultiValue) else [value])]
            clean.add(DataElement(tag, vr, value, validation_mode=config.IGNORE))
        except Exception:  # pydicom raises many kinds
            continue
    return clean


def study_of(scan: Scan) -> Dataset:
    """The patient, study and equipment."""
    for keyword in REFERRED_TO:
        if not all(one.header.get(keyword) for one in scan.dicom):
            raise InputError(
                f"{scan.source}: the images have no {keyword} for a SEG or RTSTRUCT to refer to; "
                "export them with UIDs kept or replaced, not blanked"
            )
    study = _cleaned(scan.dicom[0].header)
    for keyword in MAY_BE_EMPTY:
        study.setdefault(keyword, "")
    study.PatientSex = {"M": "M", "F": "F", "O": "O"}.get(str(scan.dicom[0].header.get("PatientSex") or "")[:1].upper())
    study.update(item(SpecificCharacterSet="ISO_IR 192", SOPClassUID=uid.CTImageStorage, Modality="CT"))
    return study


def _is_lossy(header: Dataset) -> bool:
    """DCT-based JPEG is always lossy. The other syntaxes of LOSSY_METHODS are, unless the header says otherwise."""
    declared = frame_value(header, 0, "LossyImageCompression")
    method = LOSSY_METHODS.get(header.file_meta.TransferSyntaxUID)
    return declared == "01" or method == "ISO_10918_1" or (method is not None and declared != "00")


def get_lossy_attributes(scan: Scan) -> Dataset:
    """Return the lossy compression attributes that an image derived from `scan` must have (PS3.3 C.8.20.2.2)."""
    header = next((frame.header for frame in scan.dicom if _is_lossy(frame.header)), None)
    if header is None:
        return item(LossyImageCompression="00")
    attributes = item(LossyImageCompression="01")
    ratios = frame_value(header, 0, "LossyImageCompressionRatio")
    if valid_ratios := numbers(ratios, np.size(ratios)):
        attributes.LossyImageCompressionRatio = [f"{ratio:.6g}" for ratio in valid_ratios]
    declared_method = frame_value(header, 0, "LossyImageCompressionMethod")
    if method := declared_method or LOSSY_METHODS.get(header.file_meta.TransferSyntaxUID):
        attributes.LossyImageCompressionMethod = method
    return attributes


def own_planes(scan: Scan) -> dict[int, Slice]:
    """Each slice, by the plane of the scan that is nearest to it. Planes between thick slices have none."""
    to_index = np.linalg.inv(LPS_TO_RAS @ scan.affine)
    slices = list(dict.fromkeys(scan.dicom))
    planes = nib.affines.apply_affine(to_index, [one.position for one in slices])[:, 2]
    return dict(zip(np.rint(planes).clip(0, len(scan.dicom) - 1).astype(int).tolist(), slices))


def image_reference(one: Slice, with_frame: bool = True) -> Dataset:
    is_multi_frame = "PerFrameFunctionalGroupsSequence" in one.header
    sop_class = get_sop_class(one.header) or (uid.EnhancedCTImageStorage if is_multi_frame else uid.CTImageStorage)
    reference = item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=one.header.SOPInstanceUID)
    if with_frame and is_multi_frame:
        reference.ReferencedFrameNumber = one.number + 1
    return reference


def by_series(scan: Scan) -> dict[str, list[Slice]]:
    series: dict[str, list[Slice]] = {}
    for one in dict.fromkeys(scan.dicom):
        series.setdefault(one.header.SeriesInstanceUID, []).append(one)
    return series
