"""Output directories as releases 0.2.0 and 0.3.0 wrote them.

The 0.3.0 directory is of two phantoms and a damaged file, segmented with `--structures`. Case 007 was accepted and case
7 corrected, and the columns `patient` and `Site` were added to the summary.
"""

import json
import os
import shutil
from pathlib import Path

import nibabel as nib
import pytest
from helpers import cli, voxels
from output_directory import (
    OUTPUT,
    SUMMARY,
    open_review,
    read_files,
    read_report,
    read_rows,
    rebuild_summary,
    workspace,  # noqa: F401
)

from pancreaseg.data.dataset import read_dataset
from pancreaseg.files import file_digest
from pancreaseg.io.jobs import Job, find_jobs
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.relocate import relocate
from pancreaseg.results.restore import list_versions, restore_version

pytestmark = pytest.mark.usefixtures("workspace")
FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def release_0_3_0():
    """Copy the directory, and point its stored scan paths at the copied scans."""
    shutil.copytree(FIXTURES / "0.3.0/output", OUTPUT)
    for scan in shutil.copytree(FIXTURES / "0.3.0/output_scans", Path("scans").absolute()).iterdir():
        path = OUTPUT / ".pancreaseg" / scan.name.replace(".nii.gz", ".json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"path": str(scan), "stamp": Job("", scan).stamp}))


@pytest.fixture
def release_0_2_0():
    shutil.copytree(FIXTURES / "0.2.0/scans", "scans")
    for path in shutil.copytree(FIXTURES / "0.2.0/output", OUTPUT).iterdir():
        os.utime(path, (1e9, 1e9))


def test_0_3_0_summary_keeps_every_cell(release_0_3_0):
    expected = read_rows()
    expected["broken"]["error"] = expected["broken"]["error"].removeprefix("/data/study/scans/")
    content = SUMMARY.read_bytes()
    rebuild_summary()
    assert {name: {title: row[title] for title in expected[name]} for name, row in read_rows().items()} == expected
    assert (OUTPUT / "summary_edited_1.csv").read_bytes() == content
    assert read_report("7")["patient"] == "bob"


def test_0_3_0_scans_are_found_after_their_paths_leave_the_directory(release_0_3_0):
    rebuild_summary()
    assert not any(bytes(Path.cwd()) in path.read_bytes() for path in OUTPUT.rglob("*") if path.is_file())
    cases = read_dataset(OUTPUT.rename("moved")).training
    assert {case.name: case.read_image().path.name for case in cases} == {"007": "007.nii.gz", "7": "7.nii.gz"}


def test_0_3_0_rerun_keeps_reviewed_masks_and_their_rows(release_0_3_0, model, capsys):
    rows = read_rows()
    masks = {name: content for name, content in read_files().items() if name in ("007.nii.gz", "7.nii.gz")}
    for _ in range(2):
        cli("segment", "scans", "--output", OUTPUT, "--model", model)
    assert capsys.readouterr().out.count("done before") == 2
    assert masks.items() < read_files().items()
    assert all(rows[name].items() <= read_rows()[name].items() for name in ("007", "7"))


def test_0_3_0_mask_from_before_review_can_be_restored(release_0_3_0):
    assert [version.mask_source for version in list_versions(OUTPUT, "7")] == ["model", "corrected"]
    restore_version(OUTPUT, "7")
    original = voxels(FIXTURES / "0.3.0/output/before_review/7.nii.gz")
    assert (voxels(OUTPUT / "7.nii.gz") == original).all()
    assert ((voxels(OUTPUT / "7_structures.nii.gz") > 0) == original).all()
    assert [read_rows()["7"][title] for title in ("mask_source", "verdict", "Site")] == ["model", "", "Besançon"]


def test_0_3_0_lesion_survives_a_correction_through_the_structure_map(release_0_3_0):
    case = OutputFolder(OUTPUT).case("007")
    scan = open_review("007").read_scan()
    structures = voxels(case["structures"]).copy()
    structures[structures == 3] = 4
    nib.save(nib.Nifti1Image(structures, scan.affine), case["structures"])
    stored = case.stored()
    stored.add({"lesion_ml": stored.report["tail_ml"]})
    stored.record.digests["structures"] = file_digest(case["structures"])
    stored.write(case["report"])
    open_review("007").save(scan, case.read_mask(scan))
    assert read_report("007")["lesion_ml"] == stored.report["tail_ml"]


def test_0_2_0_unedited_summary_is_replaced_without_a_copy(release_0_2_0):
    expected = read_rows()["ct"]
    rebuild_summary()
    assert expected.items() <= read_rows()["ct"].items()
    assert not list(OUTPUT.glob("summary_*"))


def test_0_2_0_user_columns_with_our_later_titles_are_carried(release_0_2_0):
    header, row = SUMMARY.read_text().splitlines()
    SUMMARY.write_text(f"{header},Phase,source,verdict\n{row},arterial,PACS,good\n")
    rebuild_summary()
    expected = {"phase": "arterial", "source (yours)": "PACS", "verdict (yours)": "good", "verdict": ""}
    assert expected.items() <= read_rows()["ct"].items()


@pytest.mark.parametrize("is_scan_located", [True, False])
def test_0_2_0_accepted_result_is_measured_again(release_0_2_0, model, is_scan_located):
    mask = (OUTPUT / "ct.nii.gz").read_bytes()
    if is_scan_located:
        relocate(OutputFolder(OUTPUT), find_jobs("scans", OUTPUT))
    open_review("ct").judge("accepted")
    if not is_scan_located:
        cli("segment", "scans", "--output", OUTPUT, "--model", model)
    row = read_rows()["ct"]
    assert sum(float(row[f"{part}_ml"]) for part in ("head", "body", "tail")) == pytest.approx(76.05)
    assert [row[title] for title in ("verdict", "confidence", "pancreaseg_version")] == ["accepted", "0.789", "0.2.0"]
    assert (OUTPUT / "ct.nii.gz").read_bytes() == mask
