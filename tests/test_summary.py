"""`summary.csv` as a pure output, and the manifest as the source of users' columns."""

import csv
import hashlib
import shutil
from pathlib import Path

import pytest
from dicom_series import PATIENT_ID, make_series, save_series
from helpers import cli, refusal, voxels
from output_directory import (
    OUTPUT,
    SUMMARY,
    get_phantom,
    lock_file,
    open_review,
    read_files,
    read_report,
    read_rows,
    rebuild_summary,
    run_measure,
    save_image,
    workspace,  # noqa: F401
    write_cases,
)

from pancreaseg.io.cohort import find_cohort_jobs
from pancreaseg.results.summary import COLUMNS, remove_directories

pytestmark = pytest.mark.usefixtures("workspace")


def edit_summary(added_columns, rename=None, encoding="utf-8", delimiter=","):
    """Save the summary as a spreadsheet does: in another order, with columns added and case names rewritten."""
    rows = list(read_rows().values())
    for title, cells in added_columns.items():
        for row, cell in zip(rows, cells):
            row[title] = cell
    for row in rows:
        row["case"] = (rename or {}).get(row["case"], row["case"])
    with SUMMARY.open("w", newline="", encoding=encoding) as stream:
        writer = csv.DictWriter(stream, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(reversed(rows))
    return SUMMARY.read_bytes()


def read_column(title):
    return {name: row[title] for name, row in read_rows().items()}


def test_manifest_columns_reach_the_summary_and_the_reports(caplog):
    write_cases("007", "7", "unlisted")
    manifest = Path("cohort.csv")
    text = "scan;patient;visit;Phase;source;Site;change\nscans/007.nii;007;1;venous;PACS;Zürich;-5\n"
    manifest.write_text(text + "scans/7.nii;7;;;;=A1;\nscans/gone.nii;8;;;;;\n", encoding="cp1252")
    content = manifest.read_bytes()
    run_measure("--manifest", manifest)
    expected = {"patient": "007", "visit": "1", "phase": "portal", "source": "007.nii", "source (yours)": "PACS"}
    assert read_rows()["007"].items() >= (expected | {"Site": "Zürich", "change": "-5", "edited_files": ""}).items()
    assert read_rows()["7"]["Site"] == "'=A1"
    assert [read_report("007")[name] for name in ("patient", "visit", "phase")] == ["007", "1", "portal"]
    assert "row 4: `scan` 'scans/gone.nii' matches no scan" in caplog.text
    assert "has no row for unlisted" in caplog.text
    assert manifest.read_bytes() == content
    assert SUMMARY.read_bytes().startswith(b"\xef\xbb\xbf")


def test_changed_manifest_updates_finished_cases_and_a_rerun_without_it_keeps_them(capsys):
    write_cases("a")
    Path("cohort.csv").write_text("scan,patient,phase,Name\nscans/a.nii,p1,portal,Secret\n")
    run_measure("--manifest", "cohort.csv")
    Path("cohort.csv").write_text("scan,patient\nscans/a.nii,p2\n")
    cli("measure", "masks", "--manifest", "cohort.csv", "--output", OUTPUT, "--label", "1,2")
    assert "done before" in capsys.readouterr().out
    run_measure("--mesh")
    assert [read_rows()["a"][title] for title in ("patient", "phase", "edited_files")] == ["p2", "", ""]
    assert not any(b"Secret" in path.read_bytes() for path in OUTPUT.rglob("*") if path.is_file())


def test_failed_scan_keeps_its_manifest_columns():
    write_cases("a", "b")
    Path("scans/b.nii").write_text("damaged")
    Path("cohort.csv").write_text("scan,patient\nscans/a.nii,p1\nscans/b.nii,p2\n")
    with pytest.raises(SystemExit):
        run_measure("--manifest", "cohort.csv")
    rebuild_summary()
    assert [(row["status"], row["patient"]) for row in read_rows().values()] == [("done", "p1"), ("failed", "p2")]


def test_manifest_alone_names_scans_as_their_common_directory_does():
    image, _ = get_phantom()
    for path in ("cohort/ann/ct.nii", "cohort/bob/ct.nii", "cohort/cy/2024/ct.nii"):
        save_image(path, voxels(image), image.affine)
    save_series(make_series(image.slicer[:, :, :4]), Path("cohort/di/DICOM"))
    Path("cohort.csv").write_text("scan\ncohort/ann/ct.nii\ncohort/bob/ct.nii\ncohort/cy\ncohort/di\n")
    names = [job.name for job in find_cohort_jobs(None, OUTPUT, None, "cohort.csv")]
    assert names == ["ann_ct", "bob_ct", "cy_2024_ct", "di_DICOM"]
    assert names == [job.name for job in find_cohort_jobs("cohort", OUTPUT)]


def test_result_keeps_its_name_when_the_manifest_grows(model):
    for index, patient in enumerate(("ann", "bob")):
        image, _ = get_phantom(100 + index)
        save_image(f"{patient}/ct.nii", voxels(image), image.affine)
    for text in ("scan,patient\nann/ct.nii,ann\n", "scan,patient\nann/ct.nii,ann\nbob/ct.nii,bob\n"):
        Path("cohort.csv").write_text(text)
        cli("segment", "--manifest", "cohort.csv", "--output", OUTPUT, "--model", model, "--until", "coarse")
    assert read_column("patient") == {"ct": "ann", "bob_ct": "bob"}


def test_manifest_that_matches_no_scan_is_refused_before_any_work(capsys):
    write_cases("a")
    Path("cohort.csv").write_text("scan\nelsewhere/a.nii\n")
    assert "no row matches" in refusal(capsys, "segment", "scans", "--manifest", "cohort.csv", "--output", OUTPUT)
    assert "INPUT or --manifest" in refusal(capsys, "segment", "--output", OUTPUT)
    assert not OUTPUT.exists()


def test_dicom_keys_group_by_patient_and_study_and_depend_on_a_secret(monkeypatch):
    image, label = get_phantom()
    identities = {"a": (PATIENT_ID, "1.2.3"), "b": (PATIENT_ID, "1.2.4"), "c": ("OTHER", "1.2.5"), "d": ("", "1.2.6")}
    for name, (patient_id, study_uid) in identities.items():
        series = make_series(image)
        for dataset in series:
            dataset.update({"PatientID": patient_id, "PatientName": "Anonymous", "StudyInstanceUID": study_uid})
        save_series(series, Path("scans") / name)
        save_image(f"masks/{name}.nii", label, image.affine)
    run_measure()
    patients = read_column("patient")
    assert patients["a"] == patients["b"] == read_report("a")["patient"]
    assert patients["c"] not in ("", patients["a"])
    assert patients["d"] == ""
    assert len(set(read_column("visit").values())) == 4
    content = b"".join(path.read_bytes() for path in OUTPUT.rglob("*") if path.is_file())
    secret = Path("state/secrets/pseudonyms.key").read_bytes()
    for revealing in (secret, PATIENT_ID.encode(), hashlib.sha256(PATIENT_ID.encode()).hexdigest()[:8].encode()):
        assert revealing not in content

    monkeypatch.setenv("PANCREASEG_STATE_DIR", str(Path("other_user").absolute()))
    run_measure()
    assert read_column("patient")["a"] == read_column("patient")["b"] != patients["a"]


def test_unwritable_state_directory_costs_no_result(monkeypatch, caplog):
    write_cases("a")
    Path("state").write_text("a file")
    run_measure()
    assert read_column("status") == {"a": "done"}
    assert "PANCREASEG_STATE_DIR" in caplog.text


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_edited_summary_is_moved_aside_once_and_its_columns_are_carried(caplog, encoding, delimiter):
    write_cases("007", "1-2", "7")
    run_measure()
    before = read_rows()
    added = {"Phase": ["I", "II", "III"], "Source": ["Zürich", "", "a;b"], "patient": ["ann", "bob", "ann"]}
    edited = edit_summary(added, {"007": "7", "1-2": "02-Jan"}, encoding, delimiter)
    open_review("7").judge("accepted")
    run_measure()
    assert [path.read_bytes() for path in OUTPUT.glob("summary_edited*")] == [edited]
    assert caplog.text.count("summary_edited_1.csv") == 1
    assert read_column("Phase (yours)") == {"007": "I", "1-2": "II", "7": "III"}
    assert read_column("Source") == {"007": "Zürich", "1-2": "", "7": "a;b"}
    assert [read_report(name)["patient"] for name in before] == ["ann", "bob", "ann"]
    assert read_column("volume_ml") == {name: row["volume_ml"] for name, row in before.items()}


def test_second_edit_adds_to_the_carried_manifest_and_overwrites_nothing():
    write_cases("a", "b")
    run_measure()
    edit_summary({"Note": ["first", ""]})
    rebuild_summary()
    first_files = {name: content for name, content in read_files().items() if "_1" in name}
    edit_summary({"Note": ["first", "second"], "volume_ml": ["1", "2"]})
    rebuild_summary()
    assert read_column("Note") == {"a": "first", "b": "second"}
    assert float(read_rows()["a"]["volume_ml"]) == read_report("a")["volume_ml"]
    assert first_files.items() < read_files().items()
    (OUTPUT / "summary_manifest_2.csv").write_text("scan,Note\na.json,third\n")
    rebuild_summary()
    assert read_column("Note") == {"a": "third", "b": ""}


def test_trimmed_summary_gets_all_columns_back_and_no_duplicates():
    write_cases("a")
    run_measure()
    SUMMARY.write_text("Case,status,volume_ml,head_ml,mask_source,,note,note\na,done,1,2,given,x,y,z,beyond\n")
    rebuild_summary()
    assert tuple(read_rows()["a"])[: len(COLUMNS)] == COLUMNS
    assert list(read_rows()["a"].values())[len(COLUMNS) :] == ["x", "y", "z", "beyond"]


def test_summary_is_rebuilt_identically_from_the_reports_alone():
    write_cases("a", "b")
    Path("cohort.csv").write_text("scan,patient,Site\nscans/a.nii,p1,Lyon\nscans/b.nii,p2,Bern\n")
    run_measure("--manifest", "cohort.csv")
    before = read_files()
    shutil.rmtree(OUTPUT / ".pancreaseg")
    rebuild_summary()
    assert read_files() == before
    shutil.rmtree(OUTPUT / ".pancreaseg")
    SUMMARY.unlink()
    rebuild_summary()
    assert read_files() == before


def test_review_command_removes_a_lapsed_verdict_from_the_summary(monkeypatch):
    write_cases("a")
    run_measure()
    open_review("a").judge("accepted")
    image, label = get_phantom()
    save_image(OUTPUT / "a.nii.gz", 0 * label, image.affine)
    monkeypatch.setattr("pancreaseg.apps.review.server.serve", lambda *_: None)
    cli("review", OUTPUT)
    assert [read_rows()["a"][title] for title in ("verdict", "volume_ml")] == ["", "0.0"]


@pytest.mark.parametrize("is_edited", [False, True])
def test_locked_summary_costs_no_result_and_no_edit(monkeypatch, caplog, is_edited):
    write_cases("a")
    run_measure()
    content = edit_summary({"Note": ["mine"]}) if is_edited else SUMMARY.read_bytes()
    write_cases("a", "b")
    with monkeypatch.context() as patch:
        lock_file(patch, SUMMARY)
        run_measure()
        open_review("b").judge("accepted")
    assert SUMMARY.read_bytes() == content
    assert "open in another program" in caplog.text
    pending = read_rows(OUTPUT / "summary_pending.csv")
    assert pending["b"]["verdict"] == "accepted"
    rebuild_summary()
    assert read_rows() == pending
    expected = {"summary_edited_1.csv", "summary_manifest_1.csv"} if is_edited else set()
    assert {path.name for path in OUTPUT.glob("summary_*")} == expected


@pytest.mark.parametrize(
    ("message", "scan_path", "expected"),
    [
        ("/data/Doe, Jane/ct.nii: truncated", "/data/Doe, Jane/ct.nii", "ct.nii: truncated"),
        ("in/ct.nii: not a brain/head scan", "in/ct.nii", "ct.nii: not a brain/head scan"),
        ("ct.nii: /mnt/Jane Doe/m.nii is empty", "ct.nii", "ct.nii: m.nii is empty"),
        (r"C:\data\Doe\ct.nii: truncated", None, "ct.nii: truncated"),
    ],
)
def test_remove_directories_keeps_only_file_names(message, scan_path, expected):
    assert remove_directories(message, scan_path and Path(scan_path)) == expected
