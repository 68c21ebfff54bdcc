"""DICOM SEG and RT Structure Set, referring to the source images."""

from datetime import datetime
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
from pydicom import DataElement, Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage, generate_uid

from pancreaseg import __version__
from pancreaseg.errors import InputError
from pancreaseg.files import atomic
from pancreaseg.geometry import boxes
from pancreaseg.geometry.scan import LPS_TO_RAS, Scan
from pancreaseg.io.dicom.contours import trace_contours
from pancreaseg.io.dicom.sources import by_series, get_lossy_attributes, image_reference, item, own_planes, study_of
from pancreaseg.io.dicom.validation import suppress_validation

MANUFACTURER = "pancreaseg"
PANCREAS = Code("15776009", "SCT", "Pancreas")
# By where the mask came from.
DESCRIPTIONS = {"model": "automatic", "edited": "edited", "corrected": "corrected", "given": "imported"}
STUDY_COMPONENT = "1.2.840.10008.3.1.2.3.1"


def _identity(number: int, mask_source: str) -> dict[str, Any]:
    return {
        "series_instance_uid": generate_uid(),
        "series_number": number,
        "sop_instance_uid": generate_uid(),
        "instance_number": 1,
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": "pancreaseg",
        "software_versions": __version__,
        "device_serial_number": "0",
        "series_description": f"Pancreas, {DESCRIPTIONS[mask_source]}, research use only",
    }


def _method(mask_source: str) -> str:
    return "AUTOMATIC" if mask_source == "model" else "SEMIAUTOMATIC"


def _decimals(values: Any) -> list[str]:
    return [f"{value:.9g}" for value in values]


def _planes_as_images(scan: Scan, planes: slice) -> list[Dataset]:
    """highdicom takes only sources that agree exactly, so it is given an image for each of these planes."""
    study, plane, own = study_of(scan), scan.dicom[0].plane, own_planes(scan)
    is_resampled = len(own) < len(scan.dicom)
    thickness_mm = np.nan if is_resampled else scan.dicom[0].thickness_mm
    study.update(
        item(
            Columns=scan.voxels.shape[0],
            Rows=scan.voxels.shape[1],
            PixelSpacing=_decimals(plane.spacing_mm),
            ImageOrientationPatient=_decimals(plane.cosines),
            SliceThickness=_decimals([np.nan_to_num(thickness_mm, nan=scan.spacing_mm[2])]),
        )
    )
    study.pop("SpacingBetweenSlices", None)
    images = []
    for k, one in enumerate(scan.dicom[planes], planes.start):
        position = (LPS_TO_RAS @ scan.affine @ [0, 0, k, 1])[:3] if is_resampled else one.position
        images.append(Dataset(dict(study.items())))
        images[-1].add_new("SOPInstanceUID", "UI", f"1.{k}")
        images[-1].add_new("ImagePositionPatient", "DS", _decimals(position))
    return images


def _refer_to_slices(seg: Dataset, scan: Scan) -> None:
    """Put the real images in the place of those that `_planes_as_images` made."""
    own = own_planes(scan)
    for frame in seg.PerFrameFunctionalGroupsSequence:
        source = frame.DerivationImageSequence[0].SourceImageSequence[0]
        k = int(source.ReferencedSOPInstanceUID.removeprefix("1."))
        source.update(image_reference(scan.dicom[k]))
        source.SpatialLocationsPreserved = "YES" if k in own else "NO"
    images = {
        series: [image_reference(one, with_frame=False) for one in {one.file: one for one in slices}.values()]
        for series, slices in by_series(scan).items()
    }
    seg.SourceImageSequence = [image for found in images.values() for image in found]
    seg.ReferencedSeriesSequence = [
        item(SeriesInstanceUID=series, ReferencedInstanceSequence=found) for series, found in images.items()
    ]


@suppress_validation()
def write_seg(path: Path, scan: Scan, mask: np.ndarray, mask_source: str = "model") -> None:
    """Write `mask`, which is on the grid of the DICOM `scan`, as a binary SEG."""
    ours = ("pancreaseg", codes.cid7162.ArtificialIntelligence, __version__)
    unknown = ("unknown", Code("261665006", "SCT", "Unknown"), "unknown")
    algorithm = highdicom.AlgorithmIdentificationSequence(*(unknown if mask_source == "given" else ours))
    segment = highdicom.seg.SegmentDescription(
        1, "Pancreas", codes.SCT.Organ, PANCREAS, _method(mask_source), algorithm
    )
    box = boxes.bounding_box(mask)
    planes = boxes.padded(box, 1, mask.shape)[2] if box else slice(0, mask.shape[2])
    images, identity = _planes_as_images(scan, planes), _identity(9001, mask_source)
    try:
        seg = highdicom.seg.Segmentation(
            images, mask.T[planes], "BINARY", [segment], omit_empty_frames=bool(box), **identity
        )
    except (ValueError, TypeError):  # its message may quote the patient's name
        raise InputError(f"{scan.source}: its patient or study tags are not valid in a SEG; export it again") from None
    _refer_to_slices(seg, scan)
    seg.update(get_lossy_attributes(scan))
    with atomic(path) as partial:
        seg.save_as(partial)


def _contours(scan: Scan, mask: np.ndarray) -> list[Dataset]:
    contours = []
    for k, one in own_planes(scan).items():
        for line in trace_contours(mask[:, :, k]):
            points = one.position + line @ (LPS_TO_RAS @ scan.affine)[:3, :2].T
            contour = item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points))
            text = "\\".join(f"{mm:.3f}" for mm in points.ravel().tolist())
            contour.add(DataElement("ContourData", "DS", text, already_converted=True))  # pydicom parses slowly
            contour.ContourImageSequence = [image_reference(one)]
            contours.append(contour)
    return contours


@suppress_validation()
def write_rtstruct(path: Path, scan: Scan, mask: np.ndarray, mask_source: str = "model") -> None:
    """Write `mask`, which is on the grid of the DICOM `scan`, as an RTSTRUCT with contours on the source slices.

    The transfer syntax has implicit VR, because explicit VR limits ContourData to 64 kB.
    """
    source, now = study_of(scan), datetime.now()
    structures = highdicom.SOPClass(
        source.StudyInstanceUID, sop_class_uid=RTStructureSetStorage, modality="RTSTRUCT",
        transfer_syntax_uid=ImplicitVRLittleEndian, **_identity(9002, mask_source),
    )  # fmt: skip
    structures.copy_patient_and_study_information(source)
    structures.SpecificCharacterSet = "ISO_IR 192"
    study = item(ReferencedSOPClassUID=STUDY_COMPONENT, ReferencedSOPInstanceUID=source.StudyInstanceUID)
    study.RTReferencedSeriesSequence = [
        item(SeriesInstanceUID=series, ContourImageSequence=list(map(image_reference, slices)))
        for series, slices in by_series(scan).items()
    ]
    frame = source.FrameOfReferenceUID
    code = item(CodeValue=PANCREAS.value, CodingSchemeDesignator="SCT", CodeMeaning=PANCREAS.meaning)
    region = item(
        ROINumber=1,
        ReferencedFrameOfReferenceUID=frame,
        ROIName="Pancreas",
        ROIGenerationAlgorithm=_method(mask_source),
    )
    observation = item(ObservationNumber=1, ReferencedROINumber=1, RTROIInterpretedType="ORGAN", ROIInterpreter="")
    observation.RTROIIdentificationCodeSequence = [code]
    outline = item(ReferencedROINumber=1, ROIDisplayColor=[249, 180, 111])
    if contours := _contours(scan, mask):  # ContourSequence is optional, but must not be empty
        outline.ContourSequence = contours
    structures.update(
        item(
            OperatorsName="",
            FrameOfReferenceUID=frame,
            PositionReferenceIndicator="",
            StructureSetLabel="pancreaseg",
            StructureSetDate=f"{now:%Y%m%d}",
            StructureSetTime=f"{now:%H%M%S}",
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[region],
            ROIContourSequence=[outline],
            RTROIObservationsSequence=[observation],
        )
    )
    with atomic(path) as partial:
        structures.save_as(partial, enforce_file_format=True)
