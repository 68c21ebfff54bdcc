"""A DICOM SEG: binary, fractional or a label map. Each frame is laid by its own position, so any may be omitted."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import highdicom
import nibabel as nib
import numpy as np
from pydicom import Dataset, uid

from pancreaseg.errors import InputError
from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.scan import LPS_TO_RAS, DicomIdentity, checked_shape
from pancreaseg.io.dicom.write import MANUFACTURER
from pancreaseg.io.labels.placement import Grid, laid_on
from pancreaseg.io.labels.planes import Coverage, draw_planar_label, to_indices
from pancreaseg.io.labels.seg_frames import iter_seg_frames
from pancreaseg.io.labels.segments import LabelFile, Segment, draw_empty, is_placeholder

LABEL_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"


@dataclass(frozen=True)
class Piece:
    """What one frame marks of one segment, cropped, as (column, row, 1)."""

    mask: np.ndarray
    affine: np.ndarray
    source: str

    @property
    def corners_mm(self) -> np.ndarray:
        return nib.affines.apply_affine(
            self.affine, np.indices((2, 2, 1)).reshape(3, -1).T * self.mask.shape - [0.5, 0.5, 0]
        )

    def project_onto(self, plane: Grid, axis: int) -> np.ndarray:
        """Return the mask on `plane`, a grid that is one voxel thick along `axis`."""
        affine = self.affine.copy()
        affine[:, 2] = plane.affine[:, axis]
        affine[:, 3] -= affine[:, 2] * to_indices(affine[:3, 3], plane)[axis]
        part, box = laid_on(self.mask, Grid(self.mask.shape, affine, self.source), plane)
        mask = np.zeros(plane.shape, bool)
        mask[box] = part
        return mask.squeeze(axis)


def _draw_pieces(pieces: list[Piece], coverage: Coverage, grid: Grid) -> tuple[np.ndarray, Box]:
    def rasterize_slice(indices: list[int], plane: Grid, axis: int) -> np.ndarray:
        return np.any([pieces[index].project_onto(plane, axis) for index in indices], axis=0)

    if not pieces:
        return draw_empty(grid)
    corners = [piece.corners_mm for piece in pieces]
    return draw_planar_label(corners, rasterize_slice, grid, pieces[0].source, coverage)


def _group(seg: Dataset, index: int, name: str) -> Any:
    """A frame's functional group, its own or the shared one."""
    return (seg.PerFrameFunctionalGroupsSequence[index].get(name) or seg.SharedFunctionalGroupsSequence[0][name])[0]


def _frame_affine(seg: Dataset, index: int) -> np.ndarray:
    return LPS_TO_RAS @ highdicom.spatial.create_affine_matrix_from_attributes(
        _group(seg, index, "PlanePositionSequence").ImagePositionPatient,
        _group(seg, index, "PlaneOrientationSequence").ImageOrientationPatient,
        _group(seg, index, "PixelMeasuresSequence").PixelSpacing,
    )


def _find_threshold(seg: Dataset, source: str) -> float:
    """Return the stored value above which a pixel is foreground. Some writers store a 0 or 1 mask as FRACTIONAL."""
    if seg.SegmentationType != "FRACTIONAL":
        return 0
    values = {value for frame in iter_seg_frames(seg, source) for value in np.unique(frame[frame > 0]).tolist()}
    full_scale = seg.get("MaximumFractionalValue") or 1
    if values <= {1}:
        return 0
    is_binary = len(values) == 1
    if (is_binary and max(values) <= full_scale / 2) or (not is_binary and max(values) > full_scale):
        raise InputError(
            f"{source}: its highest value is {max(values)}, which does not fit its MaximumFractionalValue of "
            f"{full_scale}; export it as a BINARY SEG"
        )
    return full_scale / 2


def _read_pieces(seg: Dataset, source: str) -> dict[int, list[Piece]]:
    """Return the non-empty pieces by segment number."""
    pieces = defaultdict(list)
    threshold = _find_threshold(seg, source)
    described = {int(description.SegmentNumber) for description in seg.SegmentSequence}
    for index, frame in zip(range(int(seg.NumberOfFrames)), iter_seg_frames(seg, source), strict=True):
        stored = frame.T[:, :, None]
        if seg.SegmentationType == "LABELMAP":
            masks = {number: stored == number for number in described.intersection(np.unique(stored).tolist())}
        else:
            number = int(_group(seg, index, "SegmentIdentificationSequence").ReferencedSegmentNumber)
            masks = {number: stored > threshold}
        for number, mask in masks.items():
            if box := boxes.bounding_box(mask):
                pieces[number].append(Piece(mask[box].copy(), boxes.box_affine(_frame_affine(seg, index), box), source))
    return pieces


def _name(seg: highdicom.seg.Segmentation, number: int) -> str | None:
    """Its label, or its coded type where nobody gave it one."""
    description = seg.get_segment_description(number)
    label, coded = str(description.get("SegmentLabel") or ""), description.segmented_property_type.meaning
    return coded if is_placeholder(label) and coded.lower() != "tissue" else label or None


def _grid(seg: highdicom.seg.Segmentation, source: str) -> Grid | None:
    """The frames as a stack, and a slice more at each end, since empty frames are often omitted."""
    geometry = seg.get_volume_geometry(allow_missing_positions=True)
    if geometry is None:
        return None
    slices, rows, columns = geometry.spatial_shape
    stack = Grid((columns, rows, slices), LPS_TO_RAS @ geometry.affine[:, [2, 1, 0, 3]], source)
    return stack.cropped((slice(0, columns), slice(0, rows), slice(-1, slices + 1)))


def _parse_metadata(dataset: Dataset) -> highdicom.seg.Segmentation:
    """Convert `dataset` in place, without its pixels. highdicom refuses some transfer syntaxes and replaced classes."""
    is_label_map = dataset.SegmentationType == "LABELMAP"
    dataset.SOPClassUID = LABEL_MAP_STORAGE if is_label_map else uid.SegmentationStorage
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    del dataset.PixelData
    return highdicom.seg.Segmentation.from_dataset(dataset, copy=False)


def read_seg(dataset: Dataset, source: str) -> LabelFile:
    """Return the segments of a SEG. `dataset` is modified."""
    checked_shape((dataset.Columns, dataset.Rows, 1), source)
    pieces = _read_pieces(dataset, source)
    seg = _parse_metadata(dataset)
    coverage = Coverage.EVERY_PLANE if seg.get("Manufacturer") == MANUFACTURER else Coverage.UNKNOWN
    segments = []
    for number in seg.segment_numbers:
        members = pieces.get(number, [])
        corners = np.reshape([piece.corners_mm for piece in members], (-1, 3))
        segments.append(Segment(number, _name(seg, number), partial(_draw_pieces, members, coverage), corners))
    identity = DicomIdentity.from_values([seg.get("PatientID")], [seg.get("FrameOfReferenceUID")])
    grid = _grid(seg, source)
    grid = replace(grid, identity=identity) if grid else None
    return LabelFile(source, tuple(segments), grid, by_position=True, identity=identity)
