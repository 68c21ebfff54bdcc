import nibabel as nib
import numpy as np
import pytest
from helpers import dice, voxels
from scipy import ndimage

from pancreaseg.data.cases import Case
from pancreaseg.segment.pipeline import make_pipeline
from pancreaseg.training.cache import cache_case
from pancreaseg.training.self_training import Teacher, consensus, without_fatty_rim
from pancreaseg.training.targets import IGNORED


@pytest.fixture
def cached(segmenter, plan, tmp_path):
    return lambda case: cache_case(case, None, plan, segmenter.pipeline.prepare, tmp_path)


@pytest.fixture
def teacher(segmenter, plan, tmp_path):
    return Teacher(make_pipeline(segmenter.pipeline.network, plan, "recurrent"), (), tmp_path, "test")


def test_a_model_label_finds_the_gland_and_keeps_the_known_lesion(teacher, cached, phantom, scan_path, tmp_path):
    lesion = np.zeros(phantom[1].shape, np.uint8)
    x, y, z = np.argwhere(voxels(phantom[1]))[0]
    lesion[x - 8 : x + 2, y - 3 : y + 3, z - 2 : z + 2] = 1  # it bulges out of the tail
    nib.save(nib.Nifti1Image(lesion, phantom[1].affine), tmp_path / "lesion.nii")
    nib.save(nib.Nifti1Image(lesion | voxels(phantom[1]), phantom[1].affine), tmp_path / "gland.nii")
    given = cached(Case("c", "p", scan_path, lesion=tmp_path / "lesion.nii"))
    (guessed,) = teacher.label([given])
    label, truth = (
        c.read_label().gland > 0.5 for c in (guessed, cached(Case("c", "p", scan_path, tmp_path / "gland.nii")))
    )
    assert guessed.origin == "model-labelled" and 0.4 < guessed.weight < 1
    assert dice(label, truth) > 0.9 and label[given.read_label().gland > 0.5].all()
    rim = ndimage.binary_dilation(given.read_label().gland > 0.5) & ~label
    assert rim.any() and (guessed.read_label().codes[rim] == IGNORED).all()


def test_a_gland_that_the_teacher_missed_is_no_proof_that_there_is_none(teacher, cached, phantom, scan_path, tmp_path):
    nib.save(phantom[0].slicer[:, :, 46:], tmp_path / "missed.nii")
    cases = [
        cached(Case(name, name, path)) for name, path in (("missed", tmp_path / "missed.nii"), ("seen", scan_path))
    ]
    for _ in range(2):  # the second time, from what the first stored
        assert [case.patient for case in teacher.label(cases)] == ["seen"]


def test_fat_is_taken_from_a_model_labels_rim_and_left_in_its_middle():
    hu, probability = np.full((1, 30, 30), -100.0), np.zeros((1, 30, 30))
    hu[:, 6:24, 6:24], hu[:, 13:17, 13:17], probability[:, 4:26, 4:26] = 100, -100, 1
    assert np.array_equal(without_fatty_rim(probability, hu) > 0.5, ndimage.binary_fill_holes(hu[0] > 0)[None])


def test_another_phase_casts_doubt_on_a_leak_wherever_the_breath_has_put_the_gland():
    own, other, unrelated = np.zeros((20, 30, 30)), np.zeros((24, 28, 33)), np.zeros((20, 30, 30))
    own[5:12, 8:16, 4:24] = other[9:16, 6:14, 7:27] = unrelated[2:18, 3:5, 3:5] = 1
    expected = own.copy()
    own[2:5, 8:12, 20:24], expected[2:5, 8:12, 20:24] = 1, 0.5
    assert np.array_equal(consensus(own, [other, unrelated]), expected)
