"""What the Label app does with a folder of scans and with a viewer's masks. It needs no MONAI Label."""

import shutil
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from dicom_series import make_series, save_series
from helpers import as_ras, voxels
from label_files import AFFINE, ct, save, save_slicer, stripes

from pancreaseg.apps.label.studies import convert_studies, converted_folder, study_of
from pancreaseg.apps.label.viewer import label_on_scan, write_mask
from pancreaseg.data.cases import Case
from pancreaseg.io.read import read_volume

QFORM = nib.affines.from_matvec(np.eye(3), [32, 0, 0]) @ AFFINE


def series(seed, number=3):
    return make_series(nib.Nifti1Image(ct(seed), AFFINE), number=number)


def copies(studies):
    convert_studies(studies)
    return {path.name.removesuffix(".nii.gz"): path for path in converted_folder(studies).iterdir()}


def test_dicom_is_copied_once_and_follows_its_source(tmp_path):
    arterial, portal = series(0), series(1, number=4)
    for image in portal:
        image.StudyInstanceUID = arterial[0].StudyInstanceUID
    save_series(arterial + portal, tmp_path / "a")
    save_series(series(2), tmp_path / "b")
    found = copies(tmp_path)
    assert found.keys() == {"a_series3", "a_series4", "b"}
    assert study_of(found["a_series3"]) == study_of(found["a_series4"]) != study_of(found["b"])
    assert np.array_equal(as_ras(voxels(found["b"]), nib.load(found["b"]).affine), ct(2))

    written = found["a_series3"].stat().st_ino
    shutil.rmtree(tmp_path / "b")
    save_series(series(5), tmp_path / "b")
    assert copies(tmp_path)["a_series3"].stat().st_ino == written
    assert np.array_equal(as_ras(voxels(found["b"]), nib.load(found["b"]).affine), ct(5))
    shutil.rmtree(tmp_path / "a")
    assert copies(tmp_path).keys() == {"b"}


def test_what_cannot_be_listed_is_named(tmp_path, capsys):
    save_series(series(0), tmp_path / "taken")
    save(tmp_path / "taken.nii.gz", ct(1))
    with_gap = series(2)
    save_series(with_gap[:5] + with_gap[6:], tmp_path / "gap")
    save(tmp_path / "deep/ct.nii.gz", ct(3))
    save(tmp_path / "labels/final/taken.nii.gz", stripes(1))
    assert not copies(tmp_path)
    nested, gap, taken = capsys.readouterr().err.splitlines()
    assert "deep" in nested and "missing" in gap and "also named taken" in taken


@pytest.fixture
def two_forms(tmp_path):
    image = nib.Nifti1Image(ct(0), AFFINE)
    image.set_qform(QFORM, "scanner", update_affine=False)
    nib.save(image, tmp_path / "ct.nii.gz")
    assert SimpleITK.ReadImage(tmp_path / "ct.nii.gz").GetOrigin()[0] == -32  # ITK goes by the qform
    return tmp_path / "ct.nii.gz"


@pytest.mark.parametrize("suffix", [".nrrd", ".nii", None])
def test_a_mask_lies_on_its_scan_in_the_viewer_and_again_when_it_comes_back(two_forms, tmp_path, suffix):
    result = SimpleNamespace(scan=read_volume(two_forms), mask=stripes(1), box=np.s_[1:9, 1:12, 1:9])
    served = shutil.move(write_mask(result, suffix), tmp_path / f"label{suffix or '.nii.gz'}")
    mask = SimpleITK.ReadImage(served)
    assert mask.IsSameImageGeometryAs(SimpleITK.ReadImage(two_forms))
    assert np.array_equal(SimpleITK.GetArrayFromImage(mask).T, stripes(1))
    case = Case("a", "a", two_forms, label_on_scan(served, two_forms, tmp_path / "moved"))
    assert np.array_equal(case.read_labels().masks["pancreas"], stripes(1))


@pytest.mark.parametrize("affine", [QFORM, AFFINE])
def test_a_slicer_segmentation_keeps_its_layers_and_names(two_forms, tmp_path, affine):
    segments = [("Liver", 0, 1), ("Pancreas", 1, 1)]
    label = save_slicer(tmp_path / "a.seg.nrrd", [stripes(1), stripes(0, 1)], segments, affine)
    masks = Case("a", "a", two_forms, label_on_scan(label, two_forms, tmp_path / "moved")).read_labels().masks
    assert np.array_equal(masks["pancreas"], stripes(0, 1)) and np.array_equal(masks["liver"], stripes(1))
