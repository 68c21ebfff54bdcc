"""Label maps whose names, scaling or values need interpreting, and NIfTI scans whose spacing is contradicted."""

import nibabel as nib
import numpy as np
import pytest
from label_files import AFFINE, SHAPE, ct, save, save_slicer, stripes

from pancreaseg import InputError, measure_mask
from pancreaseg.data.masks import MaskSet
from pancreaseg.io.labels.placement import Grid
from pancreaseg.io.labels.read import list_label_sources
from pancreaseg.io.nifti import from_nibabel
from pancreaseg.io.read import read_labels, read_volume

GRID = Grid(SHAPE, AFFINE, "ct")
PANCREAS = stripes(0, 1) > 0
CARET_XML = (
    b'<?xml version="1.0" encoding="UTF-8"?> <CaretExtension><VolumeInformation Index="0"><LabelTable>\n'
    b'<Label Key="1" Red="0"><![CDATA[liver]]></Label>\n<Label Key="2"><![CDATA[pancreas]]></Label>\n'
    b'<Label Key="3"><![CDATA[an_unknown_organ]]></Label></LabelTable></VolumeInformation></CaretExtension>'
)
ITKSNAP_TABLE = '# ITK-SnAP\n 0 0 0 0 0 0 0 "Clear Label"\n 1 255 0 0 1 1 1 "{}"\n 2 0 255 0 0.5 1 1 "{}"\n'
SLICER_TABLE = "# Color table file\n0 Background 0 0 0 0\n1 {} 255 0 0 255\n2 {} 0 255 0 255\n"


def draw_pancreas(path, picks=None):
    masks = MaskSet.at(path, picks=picks)
    reading = masks.read(next(iter(masks.files)))
    reading.file.check_on(GRID)
    return reading.mask("pancreas", GRID)


def save_with_extension(path, content, image_class=nib.Nifti1Image, endianness="<"):
    image = image_class(stripes(1, 2), AFFINE, image_class.header_class(endianness=endianness))
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"an unrelated extension"))
    image.header.extensions.append(nib.nifti1.Nifti1Extension(0, content))
    nib.save(image, path)
    return path


@pytest.mark.parametrize(
    ("name", "image_class", "endianness"),
    [("a.nii.gz", nib.Nifti1Image, "<"), ("a.nii", nib.Nifti2Image, ">"), ("a.hdr", nib.Nifti1Pair, "<")],
)
def test_names_in_a_nifti_extension_are_used(tmp_path, name, image_class, endianness):
    path = save_with_extension(tmp_path / name, CARET_XML, image_class, endianness)
    np.testing.assert_array_equal(draw_pancreas(path), PANCREAS)


def test_dataset_json_overrides_a_label_table(tmp_path):
    (tmp_path / "dataset.json").write_text('{"labels": {"1": "pancreas", "2": "spleen"}}')
    np.testing.assert_array_equal(draw_pancreas(save_with_extension(tmp_path / "a.nii", CARET_XML)), stripes(1) > 0)


def test_measure_mask_uses_the_label_table_of_an_image_in_memory(tmp_path):
    mask = nib.load(save_with_extension(tmp_path / "a.nii", CARET_XML))
    np.testing.assert_array_equal(measure_mask(nib.Nifti1Image(ct(0), AFFINE), mask).mask, PANCREAS)


def test_malformed_label_table_in_a_nifti_extension_is_refused(tmp_path):
    with pytest.raises(InputError, match="NIfTI extension is malformed"):
        draw_pancreas(save_with_extension(tmp_path / "a.nii", CARET_XML.replace(b'"2"', b'"two"')))


@pytest.mark.parametrize(
    ("name", "table"), [("labels.txt", ITKSNAP_TABLE), ("a.label", ITKSNAP_TABLE), ("a_ColorTable.ctbl", SLICER_TABLE)]
)
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_names_in_a_table_file_are_used(tmp_path, name, table, suffix):
    (tmp_path / name).write_text(table.format("liver", "pancreas"), "utf-8-sig", newline="\r\n")
    (tmp_path / "notes.txt").write_text("1 is not a label table")
    path = tmp_path / f"a{suffix}"
    save_slicer(path, [stripes(1, 2)], [])
    np.testing.assert_array_equal(draw_pancreas(path), PANCREAS)
    assert list_label_sources(path) == [path, tmp_path / name]


def test_table_file_of_another_label_map_is_ignored(tmp_path):
    (tmp_path / "b.txt").write_text(ITKSNAP_TABLE.format("liver", "pancreas"))
    save(tmp_path / "b.nii", stripes(1, 2))
    np.testing.assert_array_equal(draw_pancreas(save(tmp_path / "a.nii", stripes(0, 1))), PANCREAS)


def test_conflicting_table_files_need_the_label_option(tmp_path):
    (tmp_path / "old.txt").write_text(ITKSNAP_TABLE.format("pancreas", "liver"))
    (tmp_path / "new.txt").write_text(ITKSNAP_TABLE.format("liver", "pancreas"))
    path = save(tmp_path / "a.nii", stripes(1, 2))
    with pytest.raises(InputError, match=r"'liver or pancreas'.*--label"):
        draw_pancreas(path)
    np.testing.assert_array_equal(draw_pancreas(path, [2]), PANCREAS)


def save_scaled(path, values, dtype=np.uint8):
    image = nib.Nifti1Image(values.astype(float), AFFINE)
    image.set_data_dtype(dtype)
    nib.save(image, path)
    return path


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize("maximum", [12, 117, 200])
def test_read_labels_restores_integers_under_scl_slope(tmp_path, maximum, dtype):
    expected = np.arange(np.prod(SHAPE)).reshape(SHAPE) % (maximum + 1)
    np.testing.assert_array_equal(read_labels(save_scaled(tmp_path / "a.nii", expected, dtype)).voxels, expected)


def test_read_labels_refuses_probabilities_under_scl_slope(tmp_path):
    with pytest.raises(InputError, match="not whole numbers"):
        read_labels(save_scaled(tmp_path / "a.nii", stripes(1, 3) / 3))


@pytest.mark.parametrize("segments", [[], [("pancreas", 0, 1)]])
def test_empty_slicer_segmentation_is_an_empty_mask(tmp_path, segments):
    path = save_slicer(tmp_path / "a.seg.nrrd", [np.zeros((1, 1, 1))], segments, np.eye(4))
    assert not draw_pancreas(path).any()


def save_organ_directory(directory, pancreas):
    save(directory / "liver.nii", stripes(1))
    save(directory / "pancreas.nii", pancreas)
    return directory


ORGAN_MAPS = {
    "0 to 255": stripes(127, 255, 3),
    "0 to 255, low confidence": stripes(40, 140, 3),
    "0 to 255, separate false positive": stripes(0, 200, 0, 20),
    "0 to 100": stripes(50, 100, 3),
    "0 to 1": stripes(49, 51, 3) / 100,
    "mask of 255": stripes(0, 255),
    "mask of 17": stripes(0, 17),
    "three parts": (PANCREAS * (1 + np.arange(SHAPE[1])[:, None] % 3)).astype(np.uint8),
    "NaN background": np.where(PANCREAS, 1, np.nan),
}


@pytest.mark.parametrize("kind", ORGAN_MAPS)
def test_organ_file_is_thresholded_by_its_scale(tmp_path, kind):
    np.testing.assert_array_equal(draw_pancreas(save_organ_directory(tmp_path, ORGAN_MAPS[kind])), PANCREAS)


def test_organ_file_of_numbered_instances_keeps_them_all(tmp_path):
    instances = np.zeros(SHAPE, np.uint8)
    instances[::2, ::2, 0] = np.arange(1, 57).reshape(8, 7)
    np.testing.assert_array_equal(draw_pancreas(save_organ_directory(tmp_path, instances)), instances > 0)


@pytest.mark.parametrize("values", [stripes(10, 70, 30), stripes(1, 9) - 4.5, stripes(1, 9) * 999.0])
def test_organ_file_of_unknown_scale_is_refused(tmp_path, values):
    with pytest.raises(InputError, match=r"pancreas\.nii: its values, from"):
        draw_pancreas(save_organ_directory(tmp_path, values))


def create_image_with_two_forms(sform, qform=AFFINE):
    image = nib.Nifti1Image(ct(0), sform)
    image.set_qform(qform, 1)
    image.set_sform(sform, 1)
    return image


@pytest.mark.parametrize("scales", [(1, 1, 4 / 3), (1, 1, 0.95), (1.1, 1.1, 1)])
def test_scan_whose_forms_contradict_in_spacing_is_refused(tmp_path, scales):
    image = create_image_with_two_forms(AFFINE @ np.diag([*scales, 1]))
    nib.save(image, tmp_path / "ct.nii")
    with pytest.raises(InputError, match="4 x 5 x 6 by the qform"):
        read_volume(tmp_path / "ct.nii")
    with pytest.raises(InputError, match="4 x 5 x 6 by the qform"):
        from_nibabel(image)


def test_mask_whose_forms_contradict_in_spacing_still_opens(tmp_path):
    nib.save(create_image_with_two_forms(AFFINE @ np.diag([1, 1, 2, 1])), tmp_path / "mask.nii")
    assert read_labels(tmp_path / "mask.nii").spacing_mm.tolist() == [4, 5, 12]


@pytest.mark.parametrize(("shear_mm", "qform"), [(3, AFFINE), (0, np.eye(4))], ids=["gantry tilt", "default qform"])
def test_scan_whose_forms_differ_for_a_known_reason_uses_the_sform(tmp_path, shear_mm, qform):
    sform = AFFINE.copy()
    sform[1, 2] = shear_mm
    nib.save(create_image_with_two_forms(sform, qform), tmp_path / "ct.nii")
    np.testing.assert_allclose(read_volume(tmp_path / "ct.nii").affine, sform)


@pytest.mark.parametrize(
    ("original", "equalized"),
    [("ct.nii", "ct_Eq_1.nii.gz"), ("ct.nii.gz", "ct_Tilt_Eq_1.nii"), ("ct_Tilt_1.nii", "ct_Tilt_Eq_1.nii")],
)
def test_uneven_dcm2niix_original_is_refused_beside_its_equalized_copy(tmp_path, original, equalized):
    save(tmp_path / original, ct(0))
    assert read_volume(save(tmp_path / equalized, ct(0))).voxels.shape == SHAPE
    with pytest.raises(InputError, match=f"use {equalized}"):
        read_volume(tmp_path / original)
