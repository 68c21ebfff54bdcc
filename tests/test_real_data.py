"""The starter weights on real CT."""

import json
from contextlib import suppress

import nibabel as nib
import numpy as np
import pytest
from helpers import as_ras, cli, dice, voxels

from pancreaseg import InputError, Segmenter
from pancreaseg.data.axis_directions import infer_axis_codes
from pancreaseg.data.dataset import read_dataset
from pancreaseg.evaluation.cases import score_model
from pancreaseg.geometry.scan import Scan
from pancreaseg.segment.pipeline import make_pipeline


@pytest.fixture(scope="module")
def starter():
    return Segmenter()


@pytest.fixture(scope="module")
def whole(real):
    image = nib.load(real / "pancreas/whole/images/nih_0001.nii.gz")
    return nib.Nifti1Image(voxels(image), image.affine)


def test_validation_dice(real, starter):
    scan, *slabs = (score_model(starter.pipeline, case).row for case in read_dataset(real / "pancreas").validation)
    assert scan["dice"] > 0.74 and scan["shape_acted"] and "suspect_orientation" not in scan["flags"]
    assert np.mean([slab["dice"] for slab in slabs]) > 0.7
    assert all("cut_by_edge" in slab["flags"] for slab in slabs)


def test_another_layout_gives_the_same_mask(starter, whole):
    turned = whole.as_reoriented([[2, -1], [0, 1], [1, -1]])
    assert dice(*(as_ras(starter.segment(image).mask, image.affine) for image in (whole, turned))) > 0.995


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 1), (1, 2)])
def test_a_mirrored_scan_is_flagged(starter, whole, axes):
    assert (
        "suspect_orientation"
        in starter.segment(nib.Nifti1Image(np.flip(voxels(whole), axes), whole.affine)).report["flags"]
    )


@pytest.mark.parametrize("axis_codes", ["LAS", "RPI", "ALS", "PRI"])
def test_infer_axis_codes_recovers_the_storage_order(whole, axis_codes):
    transform = nib.orientations.ornt_transform(
        nib.io_orientation(whole.affine), nib.orientations.axcodes2ornt(axis_codes)
    )
    stored = whole.as_reoriented(transform)
    assert infer_axis_codes(Scan(voxels(stored), np.diag([*stored.header.get_zooms(), 1]), "scan")) == axis_codes


def test_infer_axis_codes_does_not_take_coronal_slices_for_axial_ones(whole):
    stored = whole.as_reoriented([[0, 1], [2, 1], [1, 1]])
    scan = Scan(voxels(stored), np.diag([*stored.header.get_zooms(), 1]), "scan")
    with suppress(InputError):  # a refusal is allowed, and a wrong answer is not
        assert infer_axis_codes(scan) == "".join(nib.aff2axcodes(stored.affine))


@pytest.mark.parametrize("part", [slice(0, 80), slice(195, 240)], ids=["chest", "under the gland"])
def test_no_pancreas_in_view_gives_an_empty_mask(starter, whole, part):
    assert not starter.segment(whole.slicer[:, :, part]).mask.any()


def test_the_phases_of_one_visit_agree_and_are_upright(real, starter):
    reports = [starter.segment(real / f"more/unlabelled/hcc_007_{part}.nii.gz").report for part in ("pre", "1", "2")]
    volumes = [report["volume_ml"] for report in reports]
    assert max(volumes) < min(1.2 * min(volumes), 115) and [reports[0]["phase"], reports[2]["phase"]] == [
        "none",
        "portal",
    ]
    assert not any("suspect_orientation" in report["flags"] for report in reports)


@pytest.mark.parametrize("path", ["unlabelled/crc_01068.nii.gz", "anatomy/images/s0003.nii.gz"])
def test_an_unseen_chest_and_neck_give_empty_masks(real, starter, path):
    assert starter.segment(real / "more" / path).report["flags"] == ["nothing_found", "low_confidence"]


def test_a_click_takes_a_leak_away_with_the_starter_weights(real, starter, whole):
    truth = voxels(real / "pancreas/whole/labels/nih_0001.nii.gz") > 0
    x, y, z = np.argwhere(truth).mean(0).astype(int) + np.array([0, 0, 75])
    leaking = truth.copy()
    leaking[x - 10 : x + 10, y - 10 : y + 10, z - 8 : z + 8] = True
    mended = starter.open_mask(whole, leaking).correct(remove=[nib.affines.apply_affine(whole.affine, (x, y, z))])
    assert dice(leaking, truth) < 0.97 < 0.99 < dice(mended.mask, truth)


def test_a_real_dicom_series(real, tmp_path):
    cli("segment", real / "philips_ct.zip", "--output", tmp_path, "--dicom-seg", "--rtstruct")
    report = json.loads((tmp_path / "philips_ct.json").read_text())
    assert nib.load(tmp_path / "philips_ct.nii.gz").shape == (512, 512, 79)
    assert 40 < report["volume_ml"] < 130 and 40 < report["hu_mean"] < 140
    assert "suspect_orientation" not in report["flags"] and report["files"] == ["dicom_seg", "rtstruct"]


def test_looking_only_at_the_trunk_leaves_the_mask_as_it_is(starter, whole):
    plan = starter.pipeline.inferer.plan.changed({"locate": {"min_field_mm": 1000}})
    everywhere = make_pipeline(starter.pipeline.network, plan)(whole)["segmented"]
    assert dice(everywhere.mask, starter.segment(whole).mask) > 0.97
