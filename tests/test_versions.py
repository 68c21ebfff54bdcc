"""Versions of a mask, what a correction keeps, and when a mask is measured again."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from dicom_series import make_series, save_series
from helpers import cli, refusal, voxels
from output_directory import (
    OUTPUT,
    VOXEL_ML,
    get_phantom,
    lock_file,
    open_review,
    read_files,
    read_report,
    read_rows,
    remove_voxels,
    run_measure,
    save_correction,
    save_image,
    workspace,  # noqa: F401
    write_cases,
)

from pancreaseg import InputError
from pancreaseg.results.report import Reportd
from pancreaseg.results.restore import list_versions, restore_version

pytestmark = pytest.mark.usefixtures("workspace")
IMAGE, LABEL = get_phantom()
VOXEL_COUNT = int(np.count_nonzero(LABEL))


def count_voxels(path=OUTPUT / "ct.nii.gz"):
    return int(np.count_nonzero(voxels(path)))


def count_version_voxels():
    return [count_voxels(version.mask_path) for version in list_versions(OUTPUT, "ct")]


@pytest.fixture
def dicom_case():
    save_series(make_series(IMAGE), Path("scans/ct"))
    save_image("masks/ct.nii", LABEL, IMAGE.affine)
    run_measure("--mesh", "--dicom-seg")


@pytest.fixture
def nifti_case():
    write_cases("ct")
    run_measure("--mesh")


def test_restore_brings_back_every_file_and_the_summary_without_the_scan(dicom_case, capsys):
    original = read_files()
    save_correction("ct", 40)
    corrected = read_files()
    assert all(corrected[name] != original[name] for name in original)
    shutil.rmtree("scans")
    cli("restore", OUTPUT, "ct")
    assert read_files() == original
    cli("restore", OUTPUT, "ct", "--to", 2)
    assert read_files() == corrected
    capsys.readouterr()
    cli("versions", OUTPUT, "ct")
    assert capsys.readouterr().out.splitlines() == [
        f"1: {VOXEL_COUNT * VOXEL_ML:.1f} mL (given)",
        f"2: {(VOXEL_COUNT - 40) * VOXEL_ML:.1f} mL (corrected, current)",
    ]


def test_restore_writes_the_extra_files_that_the_version_lacks(dicom_case):
    save_correction("ct", 40)
    run_measure("--structures")
    restore_version(OUTPUT, "ct", 1)
    assert count_voxels(OUTPUT / "ct_structures.nii.gz") == VOXEL_COUNT


def test_restore_names_an_unknown_case_or_version(nifti_case, capsys):
    assert "no case 'other'" in refusal(capsys, "restore", OUTPUT, "other")
    assert "no other version" in refusal(capsys, "restore", OUTPUT, "ct")
    assert "no version 5" in refusal(capsys, "restore", OUTPUT, "ct", "--to", 5)


def test_restore_refuses_a_mask_of_a_scan_that_has_changed(nifti_case):
    image, label = get_phantom(101)
    save_image("scans/ct.nii", voxels(image), image.affine)
    save_image("masks/ct.nii", label, image.affine)
    run_measure()
    with pytest.raises(InputError, match="before it changed"):
        restore_version(OUTPUT, "ct")


def test_rerun_rewrites_the_extra_files_after_a_copy_from_before_review(dicom_case):
    save_correction("ct", 40)
    shutil.copytree(OUTPUT / "before_review", OUTPUT, dirs_exist_ok=True)
    run_measure()
    assert pydicom.dcmread(OUTPUT / "ct_seg.dcm").pixel_array.sum() == VOXEL_COUNT
    assert VOXEL_COUNT - 40 in count_version_voxels()


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_of_operations_loses_a_mask(nifti_case, seed):
    random = np.random.default_rng(seed)
    seen = {count_voxels()}
    for step in range(1, 8):
        operation = random.integers(4)
        if operation == 0:
            save_correction("ct", step)
        elif operation == 1:
            save_image("masks/ct.nii", remove_voxels(LABEL, 11 * step), IMAGE.affine)
            run_measure()
        elif operation == 2:
            save_image(OUTPUT / "ct.nii.gz", remove_voxels(voxels(OUTPUT / "ct.nii.gz"), step), IMAGE.affine)
        else:
            restore_version(OUTPUT, "ct", int(random.integers(len(list_versions(OUTPUT, "ct")))) + 1)
        if operation == 2:  # an editor writes over the current mask, which is beyond pancreaseg's control
            seen &= {count_voxels(path) for path in OUTPUT.glob(".versions/ct/*/ct.nii.gz")}
            run_measure()
        seen.add(count_voxels())
        assert seen <= {count_voxels(path) for path in OUTPUT.rglob("ct.nii.gz")}
        assert float(read_rows()["ct"]["volume_ml"]) == pytest.approx(count_voxels() * VOXEL_ML)


def test_rerun_with_other_settings_archives_the_replaced_result(model, capsys):
    write_cases("ct")
    command = ["segment", "scans", "--output", OUTPUT, "--model", model, "--probability"]
    cli(*command)
    original = read_files()
    cli(*command, "--until", "coarse")
    assert "the earlier result is version 1" in capsys.readouterr().out
    restore_version(OUTPUT, "ct")
    assert read_files() == original


@pytest.mark.parametrize("locked_name", ["ct.nii.gz", "ct.json", "ct.stl"])
def test_locked_file_loses_neither_the_result_nor_the_correction(dicom_case, monkeypatch, locked_name):
    original = read_files()
    with monkeypatch.context() as patch:
        lock_file(patch, OUTPUT / locked_name)
        with pytest.raises(InputError, match=rf"{locked_name}: cannot be replaced.*restore out ct --to 2"):
            save_correction("ct", 40)
    assert read_files() == original
    restore_version(OUTPUT, "ct", 2)
    assert pydicom.dcmread(OUTPUT / "ct_seg.dcm").pixel_array.sum() == count_voxels() == VOXEL_COUNT - 40
    assert read_rows()["ct"]["verdict"] == "corrected"


@pytest.fixture
def result_with_lesion(segmenter, plan, monkeypatch):
    """A model's result with a lesion in the left half of the pancreas, a phase and a suspect orientation."""
    create_report = Reportd.__call__

    def add_findings(transform, data):
        outcome = data["outcome"]
        probability = outcome.gland.probability
        is_left = np.arange(probability.shape[2]) < np.argwhere(probability > 0.5)[:, 2].mean()
        maps = {**outcome.maps, "lesion": outcome.gland._replace(probability=probability * is_left)}
        findings = replace(outcome.findings, phase="portal", misoriented=True)
        return create_report(transform, {**data, "outcome": replace(outcome, maps=maps, findings=findings)})

    monkeypatch.setattr(Reportd, "__call__", add_findings)
    write_cases("ct")
    return segmenter.segment("scans/ct.nii")


def test_structures_option_changes_no_measurement(result_with_lesion):
    plain, full = (
        json.loads(result_with_lesion.save(directory, structures=is_on).with_name("ct.json").read_text())
        for directory, is_on in (("plain", False), ("full", True))
    )
    assert [name for name in plain if plain[name] != full[name]] == ["files", "record"]
    assert plain["lesion_ml"] == pytest.approx((voxels("full/ct_structures.nii.gz") == 4).sum() * VOXEL_ML)
    assert plain["lesion_ml"] > 10


@pytest.mark.parametrize("route", ["correct", "open_mask", "review", "editor"])
def test_correction_keeps_provenance_and_the_lesion(result_with_lesion, segmenter, model, route):
    result = result_with_lesion
    result.save(OUTPUT)
    index = int(np.argwhere(result.mask)[:, 2].mean())
    if route in ("correct", "open_mask"):
        start = result if route == "correct" else segmenter.open_mask("scans/ct.nii", result.mask)
        start.correct(slices={index: result.mask[:, :, index]}).save(OUTPUT)
    elif route == "review":
        save_correction("ct", 1)
    else:
        save_image(OUTPUT / "ct.nii.gz", remove_voxels(result.mask, 1), IMAGE.affine)
        cli("segment", "scans", "--output", OUTPUT, "--model", model)
    report = read_report("ct")
    assert report["mask_source"] == ("edited" if route == "editor" else "corrected")
    assert report["phase"] == "portal"
    assert "suspect_orientation" in report["flags"]
    assert report["versions"] == result.report["versions"]
    assert report["ranking_score"] is None
    assert report["lesion_ml"] == pytest.approx(result.report["lesion_ml"], rel=0.05)
    assert report["hu_median"] == pytest.approx(result.report["hu_median"], abs=1)


def test_save_of_a_correction_archives_the_correction_from_review(nifti_case, segmenter):
    save_correction("ct", 40)
    mask = (LABEL > 0).astype(np.uint8)
    index = int(np.argwhere(mask)[:, 2].mean())
    segmenter.open_mask("scans/ct.nii", mask).correct(slices={index: mask[:, :, index]}).save(OUTPUT)
    assert count_version_voxels() == [VOXEL_COUNT, VOXEL_COUNT - 40, count_voxels()]


@pytest.mark.parametrize("verdict", ["accepted", "rejected", "corrected"])
def test_given_mask_is_measured_again_only_if_it_changed(nifti_case, verdict):
    if verdict == "corrected":
        save_correction("ct", 40)
    else:
        open_review("ct").judge(verdict)
    reviewed = read_rows()
    save_image("masks/ct.nii", LABEL.astype(np.int16), IMAGE.affine)
    run_measure()
    assert read_rows() == reviewed
    save_image("masks/ct.nii", remove_voxels(LABEL, 100), IMAGE.affine)
    run_measure()
    assert float(read_rows()["ct"]["volume_ml"]) == pytest.approx((VOXEL_COUNT - 100) * VOXEL_ML)
    assert read_rows()["ct"]["verdict"] == ""
    assert restore_version(OUTPUT, "ct").verdict == verdict
    run_measure()
    assert read_rows() == reviewed


def test_accepting_an_edited_mask_measures_it(nifti_case):
    original = (OUTPUT / "ct.nii.gz").read_bytes()
    before = read_rows()["ct"]
    save_image(OUTPUT / "ct.nii.gz", remove_voxels(voxels(OUTPUT / "ct.nii.gz"), 100), IMAGE.affine)
    open_review("ct").judge("accepted")
    assert read_rows()["ct"]["verdict"] == "accepted"
    assert read_rows()["ct"]["hu_median"] not in ("", before["hu_median"])
    (OUTPUT / "ct.nii.gz").write_bytes(original)
    run_measure()
    assert read_rows()["ct"]["hu_median"] == before["hu_median"]
