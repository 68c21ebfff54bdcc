"""SEG and RTSTRUCT objects as other tools write them, and ours when they are read back or validated."""

import shutil
import subprocess
import zlib

import highdicom
import imagecodecs
import nibabel as nib
import numpy as np
import pydicom
import pytest
from dicom_series import item, make_series, save_series
from helpers import dice
from label_files import create_contour, save, save_rtstruct
from pydicom import uid
from pydicom.sr.codedict import codes

from pancreaseg import InputError
from pancreaseg.data.masks import MaskSet
from pancreaseg.evaluation.masks import score_masks
from pancreaseg.io.dicom.contours import trace_contours
from pancreaseg.io.dicom.write import write_rtstruct, write_seg
from pancreaseg.io.labels.placement import Grid
from pancreaseg.io.labels.read import read_label_file
from pancreaseg.io.labels.segments import mask_of
from pancreaseg.io.read import read_volume

SHAPE = (21, 19, 30)  # the pixel count of a frame is not a multiple of 8
AFFINE = np.diag([-2.0, -2.0, 2.0, 1.0])
STUDY_KEYWORDS = ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime")
UNEVEN_DEPTHS = {
    "doubled": [*range(12), *range(13, 30, 2)],
    "tripled below": [*range(0, 18, 3), *range(18, 30)],
    "between the planes": [*range(12), *np.arange(12.75, 30, 2.5)],
}


def create_ellipsoid(depths):
    """Return its cross-sections at these fractional slice indices."""
    columns, rows, depths = np.meshgrid(range(SHAPE[0]), range(SHAPE[1]), depths, indexing="ij")
    return ((columns - 9) / 8) ** 2 + ((rows - 10) / 6) ** 2 + ((depths - 14) / 11) ** 2 < 1


MASK = create_ellipsoid(range(SHAPE[2]))


def create_images(depths=range(SHAPE[2]), **attributes):
    images = make_series(nib.Nifti1Image(np.zeros((*SHAPE[:2], len(depths)), np.int16), AFFINE))
    for index, (image, thickness) in enumerate(zip(images, np.gradient(depths))):
        image.ImagePositionPatient = [0, 0, 2 * float(depths[index])]
        image.update({"InstanceNumber": index + 1, "SliceThickness": 2 * float(thickness)})
        image.update(dict.fromkeys(STUDY_KEYWORDS, "") | attributes)
    return images


def read_scan(images, directory):
    return read_volume(save_series(images, directory / "ct"))


def create_seg(images, mask=MASK, segmentation_type="BINARY"):
    description = highdicom.seg.SegmentDescription(1, "Pancreas", codes.SCT.Organ, codes.SCT.Pancreas, "MANUAL")
    identifiers = (uid.generate_uid(), 1, uid.generate_uid(), 1, "test", "test", "1", "1")
    return highdicom.seg.Segmentation(images, mask.T, segmentation_type, [description], *identifiers)


def save_seg(seg, directory):
    is_little_endian = seg.file_meta.TransferSyntaxUID != uid.ExplicitVRBigEndian
    path = directory / "seg.dcm"
    pydicom.dcmwrite(path, seg, implicit_vr=False, little_endian=is_little_endian, force_encoding=True)
    return path


def create_contours(mask, depths):
    return [
        create_contour(np.c_[contour, np.full(len(contour), depth)], AFFINE)
        for plane, depth in zip(np.moveaxis(mask, 2, 0), depths)
        for contour in trace_contours(plane)
    ]


def draw_label(path, scan):
    label = read_label_file(path)
    label.check_on(Grid.of(scan))
    return mask_of(label.segments, Grid.of(scan))


@pytest.fixture(scope="module")
def images():
    return create_images()


@pytest.fixture(scope="module")
def scan(images, tmp_path_factory):
    return read_scan(images, tmp_path_factory.mktemp("scan"))


def pack_bits(frames):
    return np.packbits(np.ravel(frames), bitorder="little").tobytes()


def encode_rle(data):
    return np.array([1, 64, *[0] * 14], "<u4").tobytes() + imagecodecs.packbits_encode(data)


def encapsulate_frames(seg, syntax, encode):
    seg.PixelData = pydicom.encaps.encapsulate([bytes(encode(frame)) for frame in seg.pixel_array])
    seg["PixelData"].VR = "OB"
    seg["PixelData"].is_undefined_length = True
    seg.file_meta.TransferSyntaxUID = syntax


FRAME_ENCODERS = {
    "deflated": ("1.2.840.10008.1.2.8.1", lambda frame: zlib.compress(pack_bits(frame), wbits=-15)),
    "RLE of bits": (uid.RLELossless, lambda frame: encode_rle(pack_bits(frame))),
    "RLE of bytes": (uid.RLELossless, lambda frame: encode_rle(frame.tobytes())),
    "JPEG 2000": (uid.JPEG2000Lossless, lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k")),
}


@pytest.mark.parametrize("encoding", FRAME_ENCODERS)
def test_read_seg_decodes_compressed_binary_frames(images, scan, tmp_path, encoding):
    seg = create_seg(images)
    encapsulate_frames(seg, *FRAME_ENCODERS[encoding])
    np.testing.assert_array_equal(draw_label(save_seg(seg, tmp_path), scan), MASK)


def test_read_seg_names_an_unsupported_transfer_syntax(images, tmp_path):
    seg = create_seg(images)
    encapsulate_frames(seg, "1.2.840.10008.1.2.4.110", pack_bits)
    with pytest.raises(InputError, match="transfer syntax"):
        read_label_file(save_seg(seg, tmp_path))


@pytest.mark.parametrize("segmentation_type", ["BINARY", "FRACTIONAL"])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian])
def test_read_seg_decodes_other_native_syntaxes(images, scan, tmp_path, syntax, segmentation_type):
    seg = create_seg(images, MASK, segmentation_type)
    seg.file_meta.TransferSyntaxUID = syntax
    np.testing.assert_array_equal(draw_label(save_seg(seg, tmp_path), scan), MASK)


def test_read_seg_accepts_a_replaced_sop_class(images, scan, tmp_path):
    seg = create_seg(images)
    seg.SOPClassUID = "2.25.99"
    np.testing.assert_array_equal(draw_label(save_seg(seg, tmp_path), scan), MASK)


def test_read_seg_detects_frames_padded_to_whole_bytes(images, scan, tmp_path):
    seg = create_seg(images)
    seg.PixelData = b"".join(map(pack_bits, seg.pixel_array))
    np.testing.assert_array_equal(draw_label(save_seg(seg, tmp_path), scan), MASK)


def test_read_seg_refuses_pixel_data_of_unexplained_length(images, tmp_path):
    seg = create_seg(images)
    seg.PixelData = np.packbits(seg.pixel_array, axis=2, bitorder="little").tobytes()  # each row is padded
    with pytest.raises(InputError, match="PixelData has"):
        read_label_file(save_seg(seg, tmp_path))


def create_fractional_seg(images, background, foreground):
    seg = create_seg(images, MASK, "FRACTIONAL")
    seg.PixelData = np.where(seg.pixel_array, foreground, background).astype(np.uint8).tobytes()
    return seg


@pytest.mark.parametrize(("background", "foreground"), [(0, 1), (0, 255), (127, 128)])
def test_read_seg_thresholds_fractional_values(images, scan, tmp_path, background, foreground):
    path = save_seg(create_fractional_seg(images, background, foreground), tmp_path)
    np.testing.assert_array_equal(draw_label(path, scan), MASK)


def test_read_seg_refuses_a_fractional_mask_that_the_threshold_would_erase(images, tmp_path):
    with pytest.raises(InputError, match="MaximumFractionalValue"):
        read_label_file(save_seg(create_fractional_seg(images, 0, 100), tmp_path))


@pytest.mark.parametrize("keyword", ["PatientID", "FrameOfReferenceUID"])
@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
def test_label_with_another_identity_is_refused(scan, tmp_path, write, keyword):
    write(tmp_path / "label.dcm", scan, MASK)
    other_images = create_images(**{"FrameOfReferenceUID": scan.dicom[0].header.FrameOfReferenceUID, keyword: "2.25.7"})
    with pytest.raises(InputError, match=rf"\(different {keyword}\)"):
        draw_label(tmp_path / "label.dcm", read_scan(other_images, tmp_path))


def test_label_with_a_blank_patient_id_is_accepted(images, scan, tmp_path):
    seg = create_seg(images)
    seg.PatientID = ""
    np.testing.assert_array_equal(draw_label(save_seg(seg, tmp_path), scan), MASK)


def test_roi_in_another_frame_of_reference_is_refused(scan, tmp_path):
    roi = item(ROINumber=1, ROIName="pancreas", ReferencedFrameOfReferenceUID="2.25.7")
    contours = {"pancreas": create_contours(MASK, range(SHAPE[2]))}
    with pytest.raises(InputError, match="different FrameOfReferenceUID"):
        draw_label(save_rtstruct(tmp_path / "label.dcm", contours, StructureSetROISequence=[roi]), scan)


def test_score_masks_refuses_segs_of_two_patients(scan, tmp_path):
    write_seg(tmp_path / "truth.dcm", scan, MASK)
    prediction = save_seg(create_seg(create_images(PatientID="other")), tmp_path)
    with pytest.raises(InputError, match="another patient"):
        list(score_masks(prediction, MaskSet.at(tmp_path / "truth.dcm")))


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_read_rtstruct_parses_contour_data_over_64_kb(scan, tmp_path):
    angles = np.linspace(0, 2 * np.pi, 5000, endpoint=False)
    circle = create_contour(np.c_[10 + 7.3 * np.cos(angles), 9 + 7.3 * np.sin(angles), np.full(5000, 4)], AFFINE)
    path = save_rtstruct(tmp_path / "label.dcm", {"pancreas": [circle]}, uid.ExplicitVRLittleEndian)
    columns, rows = np.indices(SHAPE[:2])
    np.testing.assert_array_equal(draw_label(path, scan)[:, :, 4], np.hypot(columns - 10, rows - 9) < 7.3)


def test_read_rtstruct_refuses_contours_larger_than_a_patient(tmp_path):
    contour = create_contour([(0, 0, 1), (1e8, 0, 1), (0, 1e8, 1)], AFFINE)
    with pytest.raises(InputError, match="spans over 3000 mm"):
        read_label_file(save_rtstruct(tmp_path / "label.dcm", {"pancreas": [contour]}))


def test_contours_that_skip_slices_in_part_are_refused(scan, tmp_path):
    depths = UNEVEN_DEPTHS["doubled"]
    path = save_rtstruct(tmp_path / "label.dcm", {"pancreas": create_contours(create_ellipsoid(depths), depths)})
    with pytest.raises(InputError, match="skips slices"):
        draw_label(path, scan)


@pytest.mark.parametrize("label_format", ["RTSTRUCT", "SEG", "RTSTRUCT on NIfTI"])
@pytest.mark.parametrize("spacing", UNEVEN_DEPTHS)
def test_label_on_uneven_slices_fills_the_interpolated_planes(tmp_path, spacing, label_format):
    depths = UNEVEN_DEPTHS[spacing]
    images = create_images(depths)
    scan = read_scan(images, tmp_path)
    if label_format == "SEG":
        path = save_seg(create_seg(images, create_ellipsoid(depths)), tmp_path)
    else:
        path = save_rtstruct(tmp_path / "label.dcm", {"pancreas": create_contours(create_ellipsoid(depths), depths)})
    if label_format == "RTSTRUCT on NIfTI":
        scan = read_volume(save(tmp_path / "ct.nii", scan.voxels, scan.affine))
    actual = draw_label(path, scan)
    assert actual.sum() == pytest.approx(MASK.sum(), rel=0.03)
    assert dice(actual, MASK[:, :, : actual.shape[2]]) > 0.97


@pytest.mark.parametrize(("write", "min_dice"), [(write_seg, 1), (write_rtstruct, 0.97)])
@pytest.mark.parametrize("depths", [*UNEVEN_DEPTHS.values(), [*range(0, 26, 2), *range(26, 30)]])
def test_own_output_on_uneven_slices_reads_back_with_or_without_the_scan(tmp_path, depths, write, min_dice):
    scan = read_scan(create_images(depths), tmp_path)
    mask = MASK[:, :, : scan.voxels.shape[2]]
    write(tmp_path / "label.dcm", scan, mask)
    assert dice(draw_label(tmp_path / "label.dcm", scan), mask) >= min_dice
    truth = MaskSet.at(save(tmp_path / "mask.nii", mask.astype(np.uint8), scan.affine))
    (score,) = score_masks(tmp_path / "label.dcm", truth)
    assert score.row["dice"] >= min_dice


def test_write_rtstruct_encodes_a_hole_in_one_contour_per_slice(scan, tmp_path):
    mask = MASK.copy()
    mask[8:11, 9:12, 10:18] = False
    write_rtstruct(tmp_path / "label.dcm", scan, mask)
    contours = pydicom.dcmread(tmp_path / "label.dcm").ROIContourSequence[0].ContourSequence
    assert len(contours) == mask.any((0, 1)).sum()
    np.testing.assert_array_equal(draw_label(tmp_path / "label.dcm", scan), mask)


def test_write_rtstruct_omits_the_contour_sequence_of_an_empty_mask(scan, tmp_path):
    write_rtstruct(tmp_path / "label.dcm", scan, np.zeros_like(MASK))
    assert "ContourSequence" not in pydicom.dcmread(tmp_path / "label.dcm").ROIContourSequence[0]
    assert not draw_label(tmp_path / "label.dcm", scan).any()


def test_write_seg_refers_to_a_replaced_sop_class_as_ct(tmp_path):
    write_seg(tmp_path / "seg.dcm", read_scan(create_images(SOPClassUID="2.25.99"), tmp_path), MASK)
    references = pydicom.dcmread(tmp_path / "seg.dcm").SourceImageSequence
    assert {reference.ReferencedSOPClassUID for reference in references} == {uid.CTImageStorage}


def test_write_seg_is_not_lossy_for_a_lossless_scan(scan, tmp_path):
    write_seg(tmp_path / "seg.dcm", scan, MASK)
    assert pydicom.dcmread(tmp_path / "seg.dcm").LossyImageCompression == "00"


LOSSY_ATTRIBUTES = {
    "LossyImageCompression": "01",
    "LossyImageCompressionRatio": 8,
    "LossyImageCompressionMethod": "ISO_15444_1",
}


def test_write_seg_copies_the_lossy_attributes_of_any_slice(tmp_path):
    images = create_images()
    images[12].update(LOSSY_ATTRIBUTES)
    write_seg(tmp_path / "seg.dcm", read_scan(images, tmp_path), MASK)
    seg = pydicom.dcmread(tmp_path / "seg.dcm")
    assert {keyword: seg.get(keyword) for keyword in LOSSY_ATTRIBUTES} == LOSSY_ATTRIBUTES


def test_write_seg_is_lossy_for_a_lossy_syntax_with_no_attributes(tmp_path):
    images = create_images()
    for image in images:
        frame = imagecodecs.jpeg8_encode(image.pixel_array, bitspersample=12)
        image.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
        image.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    write_seg(tmp_path / "seg.dcm", read_scan(images, tmp_path), MASK)
    assert pydicom.dcmread(tmp_path / "seg.dcm").LossyImageCompression == "01"


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dciodvfy, of dicom3tools, is not installed")
@pytest.mark.parametrize("attributes", [{}, {"SOPClassUID": "2.25.99"}, LOSSY_ATTRIBUTES])
@pytest.mark.parametrize("mask", [MASK, np.zeros_like(MASK)], ids=["ellipsoid", "empty"])
@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
def test_dciodvfy_accepts_the_output(tmp_path, write, mask, attributes):
    write(tmp_path / "label.dcm", read_scan(create_images(**attributes), tmp_path), mask)
    output = subprocess.run(["dciodvfy", tmp_path / "label.dcm"], capture_output=True, text=True, timeout=60).stderr
    assert {"Segmentation", "RTStructureSet"} & set(output.splitlines())
    assert [line for line in output.splitlines() if "Error" in line] == []
