"""Files with neither qform nor sform. The starter's inference itself is tested on real CT, in test_real_data.py."""

import json
from itertools import product

import nibabel as nib
import numpy as np
import pytest
from helpers import as_ras, cli, dice, voxels

from pancreaseg import InputError, measure_mask
from pancreaseg.data import axis_directions
from pancreaseg.data.axis_directions import read_directions
from pancreaseg.data.cases import Case
from pancreaseg.data.fingerprint import examine

AXIS_CODES = "PLS"
# Liver, spleen, kidneys and spine, as (superior, anterior, right).
CENTRES_MM = np.array([[40.0, 20, 65], [45, -40, -85], [-25, -45, 0], [0, -55, 0]])


@pytest.mark.parametrize("signs", list(product((1, -1), repeat=3)))
def test_read_directions_follows_each_flip(signs):
    expected = "".join(codes[sign > 0] for codes, sign in zip(("IS", "PA", "LR"), signs))
    assert read_directions(CENTRES_MM * signs + 200) == expected


def test_read_directions_rejects_swapped_in_plane_axes():
    assert read_directions(CENTRES_MM[:, [0, 2, 1]]) is None


@pytest.mark.parametrize(("missing_index", "expected"), [(0, None), (1, "SAR"), (2, None), (3, None)])
def test_read_directions_needs_all_landmarks_but_the_spleen(missing_index, expected):
    centres_mm = CENTRES_MM.copy()
    centres_mm[missing_index] = np.nan
    assert read_directions(centres_mm) == expected


@pytest.fixture
def unoriented_paths(phantom, tmp_path, monkeypatch):
    monkeypatch.setattr(axis_directions, "infer_axis_codes", lambda _: AXIS_CODES)
    paths = [tmp_path / "scans/ct.nii.gz", tmp_path / "labels/ct.nii.gz"]
    for image, path in zip(phantom, paths):
        target = nib.orientations.axcodes2ornt(AXIS_CODES)
        stored = image.as_reoriented(nib.orientations.ornt_transform(nib.io_orientation(image.affine), target))
        unoriented = nib.Nifti1Image(voxels(stored), None)
        unoriented.header.set_zooms(stored.header.get_zooms())
        path.parent.mkdir()
        nib.save(unoriented, path)
    return paths


def test_segment_and_evaluate_keep_the_unoriented_grid(unoriented_paths, model, tmp_path):
    scan_path, label_path = unoriented_paths
    cli("segment", scan_path, "--output", tmp_path / "out", "--model", model, "--preview", "--structures", "--mesh")
    cli("evaluate", tmp_path / "out", label_path.parent, "--output", tmp_path / "scores")
    header = nib.load(tmp_path / "out/ct.nii.gz").header
    assert (header["sform_code"], header["qform_code"]) == (0, 0)
    assert json.loads((tmp_path / "out/ct.json").read_text())["inferred_axis_codes"] == AXIS_CODES
    assert dice(voxels(tmp_path / "out/ct.nii.gz"), voxels(label_path)) > 0.9
    assert json.loads((tmp_path / "scores/summary.json").read_text())["metrics"]["dice"]["mean"] > 0.9


def test_measure_mask_equals_that_of_the_oriented_files(unoriented_paths, phantom):
    measured, expected = (measure_mask(*pair).report for pair in (unoriented_paths, phantom))
    for key in ("volume_ml", "head_ml", "tail_ml", "hu_mean"):
        assert measured[key] == pytest.approx(expected[key], rel=1e-3)


def test_a_training_label_takes_its_image_orientation(unoriented_paths, phantom):
    pancreas = Case("ct", "patient", *unoriented_paths).read_gland()
    np.testing.assert_array_equal(
        as_ras(pancreas.voxels, pancreas.affine), as_ras(voxels(phantom[1]) > 0, phantom[1].affine)
    )


def test_a_cropped_label_of_an_unoriented_scan_is_refused(unoriented_paths):
    scan_path, label_path = unoriented_paths
    with pytest.raises(InputError, match="no orientation"):
        measure_mask(scan_path, nib.load(label_path).slicer[2:])


def test_an_unoriented_mask_with_no_image_is_refused(unoriented_paths):
    with pytest.raises(InputError, match="no image to infer it from"):
        examine(Case("ct", "patient", label=unoriented_paths[1]))
