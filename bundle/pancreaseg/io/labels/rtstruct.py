"""An RT Structure Set as a label file."""

from dataclasses import dataclass
from typing import Self

import nibabel as nib
import numpy as np
from pydicom import Dataset

from pancreaseg.errors import InputError
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.scan import LPS_TO_RAS, MAX_FIELD_MM, DicomIdentity
from pancreaseg.io.dicom.contours import rasterize_contours
from pancreaseg.io.dicom.write import MANUFACTURER
from pancreaseg.io.labels.placement import Grid, check_identity
from pancreaseg.io.labels.planes import Coverage, draw_planar_label, to_indices
from pancreaseg.io.labels.segments import LabelFile, Segment

XOR_TYPE = "CLOSEDPLANAR_XOR"
CLOSED_TYPES = ("CLOSED_PLANAR", XOR_TYPE)


def _parse_points_mm(contour: Dataset) -> np.ndarray:
    """Parse the raw bytes of ContourData, which pydicom does not convert if it exceeds 64 kB and so has VR UN."""
    text = (contour.get_item("ContourData").value or b"").strip(b"\0 ")
    points = np.array(text.split(b"\\") if text else [], float).reshape(-1, 3)
    return nib.affines.apply_affine(LPS_TO_RAS, points)


@dataclass(frozen=True)
class _Roi:
    contours_mm: list[np.ndarray]
    use_xor: bool
    identity: DicomIdentity
    coverage: Coverage
    source: str

    @classmethod
    def from_items(cls, dataset: Dataset, description: Dataset, roi_contour: Dataset, source: str) -> Self:
        items = roi_contour.get("ContourSequence") or ()
        closed = [item for item in items if item.ContourGeometricType in CLOSED_TYPES and "ContourData" in item]
        contours_mm = [points for points in map(_parse_points_mm, closed) if len(points)]
        if contours_mm and not np.ptp(np.concatenate(contours_mm), axis=0).max() <= MAX_FIELD_MM:
            raise InputError(
                f"{source}: the ContourData of ROI {description.ROINumber} is not finite or spans over "
                f"{MAX_FIELD_MM:.0f} mm; export the label again"
            )
        frame_uids = [description.get("ReferencedFrameOfReferenceUID")]
        return cls(
            contours_mm,
            any(item.ContourGeometricType == XOR_TYPE for item in closed),
            DicomIdentity.from_values([dataset.get("PatientID")], frame_uids),
            Coverage.EVERY_SLICE if dataset.get("Manufacturer") == MANUFACTURER else Coverage.UNKNOWN,
            source,
        )

    def _rasterize_slice(self, indices: list[int], plane: Grid, axis: int) -> np.ndarray:
        contours = [np.delete(to_indices(self.contours_mm[index], plane), axis, 1) for index in indices]
        return rasterize_contours(contours, np.delete(plane.shape, axis).tolist(), self.use_xor)

    def draw(self, grid: Grid) -> tuple[np.ndarray, Box]:
        check_identity(self.identity, self.source, grid)  # each ROI has a frame of reference of its own
        return draw_planar_label(self.contours_mm, self._rasterize_slice, grid, self.source, self.coverage)


def read_rtstruct(dataset: Dataset, source: str) -> LabelFile:
    """Return a segment for each ROI that has a closed contour. The others are points, or unused names of a template."""
    descriptions = {int(item.ROINumber): item for item in dataset.StructureSetROISequence}
    segments = []
    for roi_contour in dataset.ROIContourSequence:
        number = int(roi_contour.ReferencedROINumber)
        roi = _Roi.from_items(dataset, descriptions[number], roi_contour, source)
        if roi.contours_mm:
            name = descriptions[number].get("ROIName") or None
            segments.append(Segment(number, name, roi.draw, np.concatenate(roi.contours_mm)))
    references = dataset.get("ReferencedFrameOfReferenceSequence") or [dataset]
    frame_uids = [reference.get("FrameOfReferenceUID") for reference in references]
    identity = DicomIdentity.from_values([dataset.get("PatientID")], frame_uids)
    return LabelFile(source, tuple(segments), grid=None, by_position=True, identity=identity)
