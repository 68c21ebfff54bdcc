import tarfile
import zipfile

import highdicom
import nibabel as nib
import numpy as np
import pytest
from dicom_series import make_series, save_series
from label_files import AFFINE, SHAPE, create_rectangle, ct, save, save_rtstruct, save_slicer, stripes
from pydicom import uid
from pydicom.sr.codedict import codes

from pancreaseg import InputError
from pancreaseg.data.dataset import Case
from pancreaseg.data.masks import MaskSet
from pancreaseg.evaluation.masks import score_masks

GLAND, LESION, LIVER = stripes(0, 1, 1) > 0, stripes(0, 0, 1) > 0, stripes(1) > 0
LESION[:, :, 3:7] = False  # so that a SEG omits frames between its two parts
ORGANS = {"Liver": LIVER, "Pancreas": GLAND & ~LESION, "Pancreatic tumour": LESION}


def turned(mask, axes, crop=np.s_[:, :, :]):
    image = nib.Nifti1Image(mask.astype(np.uint8), AFFINE).slicer[crop]
    turn = nib.orientations.ornt_transform(nib.io_orientation(AFFINE), nib.orientations.axcodes2ornt(axes))
    image = image.as_reoriented(turn)
    return np.asanyarray(image.dataobj), image.affine


def nifti(folder):
    return save(folder / "a.nii.gz", *turned(GLAND.astype(int) + LESION, "SLP", np.s_[3:9, 1:, :9]))


def slicer_layers(folder):
    (below, affine), (above, _) = turned(LIVER + 2 * GLAND, "LAS"), turned(LESION, "LAS")
    segments = [("Liver", 0, 1), ("Pancreas", 0, 2), ("Pancreatic tumour", 1, 1)]
    return save_slicer(folder / "a.seg.nrrd", [below, above], segments, affine)


def old_slicer(folder):
    return save_slicer(folder / "a.seg.nrrd", list(ORGANS.values()), [(name,) for name in ORGANS])


def organ_folder(folder):
    for name, mask in ORGANS.items():
        save(folder / f"a/{name.lower()}.nii.gz", *turned(mask, "LPS"))
    return folder / "a"


def seg(folder, kind="BINARY"):
    series = make_series(nib.Nifti1Image(ct(0), AFFINE))
    for image in series:
        image.update(
            dict.fromkeys(
                ["PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"], ""
            )
        )
        image.SliceThickness = 6
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Organ, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(ORGANS, 1)
    ]
    pixels = np.stack([turned(mask, "LPS")[0].T for mask in ORGANS.values()], -1)
    identity = (uid.generate_uid(), 1, uid.generate_uid(), 1, "test", "test", "1", "1")
    highdicom.seg.Segmentation(series, pixels, kind, segments, *identity).save_as(folder / "a.dcm")
    return folder / "a.dcm"


def fractional_seg(folder):
    return seg(folder, "FRACTIONAL")


def labelmap_seg_in_a_folder(folder):
    (folder / "a").mkdir()
    return seg(folder / "a", "LABELMAP").parent


def zipped_rtstruct(folder):
    regions = {
        "Liver": [create_rectangle((2, 4), (2, 10), k) for k in range(2, 8)],
        "Pancreas": [create_rectangle((4, 8), (2, 10), k) for k in range(2, 8)],
        "Pancreatic tumour": [create_rectangle((6, 8), (2, 10), k) for k in (2, 7)],
        "never drawn": [],
    }
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.write(save_rtstruct(folder.parent / "rs.dcm", regions), "study/rs.dcm")
    return folder / "a.zip"


def tarred_seg(folder):
    with tarfile.open(folder / "a.tar.gz", "w:gz") as archive:
        archive.add(seg(folder.parent), "study/seg.dcm")
    return folder / "a.tar.gz"


FORMATS = [
    nifti,
    slicer_layers,
    old_slicer,
    organ_folder,
    seg,
    fractional_seg,
    labelmap_seg_in_a_folder,
    zipped_rtstruct,
    tarred_seg,
]


@pytest.fixture
def labels_on_scan(tmp_path):
    return lambda label: Case("a", "a", save(tmp_path / "ct.nii", ct(0)), label).read_labels().masks


@pytest.mark.parametrize("write", FORMATS)
def test_every_format_is_laid_on_its_scan_and_scored(tmp_path, labels_on_scan, write):
    (tmp_path / "labels").mkdir()
    masks = labels_on_scan(label := write(tmp_path / "labels"))
    assert np.array_equal(masks["pancreas"], GLAND) and np.array_equal(masks["lesion"], LESION)
    assert write is nifti or np.array_equal(masks["liver"], LIVER)
    plain = save(tmp_path / "masks/a.nii", GLAND.astype(np.uint8))
    for predictions, truth in ((plain.parent, label.parent), (label, plain), (plain, label)):
        assert [(s.row["dice"], s.row["kind"]) for s in score_masks(predictions, MaskSet.at(truth))] == [(1, "whole")]


def test_a_seg_is_scored_against_contours_with_no_scan(tmp_path):
    (tmp_path / "labels").mkdir()
    contours = zipped_rtstruct(tmp_path / "labels")
    assert [(s.row["dice"], s.row["kind"]) for s in score_masks(seg(tmp_path), MaskSet.at(contours))] == [(1, "whole")]
    with pytest.raises(InputError, match="no voxels of their own"):
        list(score_masks(contours, MaskSet.at(contours)))


def test_a_contour_within_a_contour_is_a_hole_and_those_beyond_the_scan_are_cut(tmp_path, labels_on_scan):
    contours = [create_rectangle(*sides, k) for k in range(-5, 3) for sides in (((2, 20), (3, 9)), ((4, 6), (5, 7)))]
    expected = np.zeros(SHAPE, bool)
    expected[2:, 3:9, :3], expected[4:6, 5:7] = True, False
    found = labels_on_scan(save_rtstruct(tmp_path / "rs.dcm", {"pancreas": contours}))
    assert np.array_equal(found["pancreas"], expected)


@pytest.mark.parametrize(("slices", "cause"), [([2.5, 3.5], "other slices"), ([1, 3, 5, 7], "skips"), ([40], "beside")])
def test_contours_of_another_series_are_refused(tmp_path, labels_on_scan, slices, cause):
    with pytest.raises(InputError, match=cause):
        labels_on_scan(
            save_rtstruct(tmp_path / "rs.dcm", {"pancreas": [create_rectangle((2, 6), (2, 6), k) for k in slices]})
        )


@pytest.mark.parametrize("write", [slicer_layers, seg])
def test_a_truncated_label_is_named(tmp_path, labels_on_scan, write):
    path = write(tmp_path)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match="truncated or damaged"):
        labels_on_scan(path)


def test_a_ct_series_is_not_a_label(tmp_path, labels_on_scan):
    with pytest.raises(InputError, match="not a label"):
        labels_on_scan(save_series(make_series(nib.Nifti1Image(ct(0), AFFINE)), tmp_path / "series"))
