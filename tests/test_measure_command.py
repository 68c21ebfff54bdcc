"""`pancreaseg measure`, and what it shares with `segment`."""

import csv
import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from dicom_series import PATIENT_ID, make_series, save_series
from helpers import ROOT, cli, refusal, voxels
from label_files import save
from scipy import ndimage

from pancreaseg import InputError, measure_mask
from pancreaseg.data.phantom import VALUES, make_phantom
from pancreaseg.measure.names import MEASUREMENTS
from pancreaseg.results.summary import COLUMNS


@pytest.fixture(scope="module")
def case():
    """A CT, and a label with a lesion and the other organs."""
    return make_phantom(100, (5.0, 5.0, 6.0), lesion=True, organs=True)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gland_of(case):
    return np.where(voxels(case[1]) <= 2, voxels(case[1]), 0).astype(np.uint8)


def put(case, name, mask):
    save(Path(f"scans/{name}_0000.nii"), voxels(case[0]), case[0].affine)
    save(Path(f"masks/{name}.nii"), mask, case[0].affine)


def rows():
    with open("out/summary.csv", newline="") as file:
        return {row["case"].removesuffix("_0000"): row for row in csv.DictReader(file)}


def test_one_mask_gives_the_same_numbers_through_segment_and_measure(reference, scan_path):
    path = reference.save("made", structures=True)
    measured = measure_mask(scan_path, path)
    assert {key: measured.report[key] for key in MEASUREMENTS} == {key: reference.report[key] for key in MEASUREMENTS}
    assert (measured.report["confidence"], measured.report["mask_source"]) == (None, "given")
    assert measured.report["lesion_ml"] is None and measured.report["head_ml"] > 0
    parts = voxels("made/ct_structures.nii.gz")
    assert (parts == measured.structure_map()).all() and ((parts > 0) == reference.mask).all()
    assert np.argwhere(parts == 1)[:, 0].mean() > np.argwhere(parts == 3)[:, 0].mean()  # the head is to the right
    with pytest.raises(InputError, match="result of `segment`"):
        measured.save("made")


def test_a_bad_mask_gets_a_line_and_the_rest_finish(case, capsys):
    gland, in_air = gland_of(case), np.zeros_like(gland_of(case))
    in_air[1:3, 1:3, 1:20] = 1
    for name, mask in {"good": gland, "empty": 0 * gland, "air": in_air, "beside": gland, "lone": gland}.items():
        put(case, name, mask)
    save(Path("masks/beside.nii"), gland, np.diag([5, 5, 6, 1]))
    Path("masks/lone.nii").rename("masks/stray.nii")
    with pytest.raises(SystemExit, match="3 of 5 scans failed"):
        cli("measure", "scans", "masks", "--output", "out")
    said, found = capsys.readouterr(), rows()
    assert "the mask is empty" in said.out and "stray.nii, since no scan" in said.err
    for name, cause in {"air": "over air", "beside": "not on the grid", "lone": "no mask named"}.items():
        assert cause in found[name]["error"] and cause in said.err and found[name]["volume_ml"] == ""
    assert tuple(found["good"]) == COLUMNS and found["good"]["source"] == "good_0000.nii"
    assert float(found["good"]["lesion_ml"]) == pytest.approx((gland == 2).sum() * 0.15)
    assert (found["empty"]["volume_ml"], found["empty"]["head_ml"], found["empty"]["lesion_ml"]) == ("0.0", "", "")


def test_a_changed_mask_is_measured_again_and_never_overwritten(case, capsys):
    put(case, "a", gland_of(case))
    for is_changed in (True, False):
        cli("measure", "scans", "masks", "--output", "out")
        assert ("done before" in capsys.readouterr().out) != is_changed
    put(case, "a", (gland_of(case) == 1).astype(np.int16))
    cli("measure", "scans", "masks", "--output", "out")
    assert float(rows()["a"]["volume_ml"]) == pytest.approx((gland_of(case) == 1).sum() * 0.15)
    assert b"model-labelled" not in nib.load("out/a_0000.nii.gz").header["descrip"].item()
    assert "overwrite an input" in refusal(capsys, "measure", "scans", "out", "--output", "out")
    assert "marks no pancreas" in refusal(capsys, "measure", "scans", "masks", "--output", "other", "--label", 7)


def test_a_label_of_many_organs_gives_its_lesion_and_its_spleen(case):
    put(case, "a", voxels(case[1]))
    with pytest.raises(InputError, match="label="):
        measure_mask(*case)
    assert measure_mask(*case, label=1).report["lesion_ml"] is None
    assert measure_mask(case[0], voxels(case[1]), label=[1, 99]).report["lesion_ml"] == 0
    Path("masks/dataset.json").write_text(json.dumps({"labels": VALUES}))
    report = measure_mask(case[0], "masks/a.nii").report
    spleen = voxels(case[0])[ndimage.binary_erosion(voxels(case[1]) == VALUES["spleen"])]
    assert report["spleen_hu"] == pytest.approx(np.median(spleen), abs=2) and report["lesion_ml"] > 10
    assert report["hu_minus_spleen"] == pytest.approx(report["hu_median"] - report["spleen_hu"])
    with pytest.raises(InputError, match="not whole numbers"):
        measure_mask(case[0], gland_of(case) * 0.3)


def test_dicom_is_not_marked_automatic_and_identifies_only_when_asked(case):
    series = make_series(case[0])
    for image in series:
        image.StudyDate, image.SeriesDescription, image.SliceThickness = "20200131", "=portal", 7
    save_series(series, Path("Secret/ct"))
    command = ["measure", "Secret/ct", save(Path("m.nii"), gland_of(case), case[0].affine), "--output", "out"]
    cli(*command, "--dicom-seg", "--rtstruct", "--preview")
    assert pydicom.dcmread("out/ct_seg.dcm").SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"
    assert pydicom.dcmread("out/ct_rtstruct.dcm").StructureSetROISequence[0].ROIGenerationAlgorithm == "SEMIAUTOMATIC"
    text = (Path("out/summary.csv").read_text() + Path("out/ct.json").read_text()).lower()
    assert not any(word in text for word in ("secret", "2020-01", "portal", "patient_id"))
    again = measure_mask("Secret/ct", "out/ct_seg.dcm").report
    assert float(rows()["ct"]["head_ml"]) == again["head_ml"] and again["slice_thickness_mm"] == 7
    cli(*command, "--identify")
    identity = [rows()["ct"][title] for title in ("patient_id", "study_date", "series_description", "edited_files")]
    assert identity == [PATIENT_ID, "2020-01-31", "'=portal", ""]


def test_the_docs_define_every_column():
    page = (ROOT / "docs/measurements.md").read_text(encoding="utf-8")
    assert not [title for title in COLUMNS if f"`{title}`" not in page and f"`PART_{title[5:]}`" not in page]
