"""Whose each file of an output folder is, and what happens when someone has changed it."""

import csv
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import trimesh
from dicom_series import make_series, save_series
from helpers import cli, refusal, voxels

from pancreaseg import InputError
from pancreaseg.data.phantom import make_phantom
from pancreaseg.io.jobs import find_jobs
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.progress import as_data
from pancreaseg.results.resume import Resumer
from pancreaseg.results.review import Review

RELEASE = Path(__file__).parent / "fixtures/0.2.0"
OUT, SUMMARY = Path("out"), Path("out/summary.csv")


@pytest.fixture(scope="module")
def ann():
    return make_phantom(100, (5.0, 5.0, 8.0))[0]


@pytest.fixture(scope="module")
def bob():
    return make_phantom(101, (5.0, 5.0, 8.0))[0]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(segmenter):
    """What the command does once its model is loaded. Returns each scan's outcome, by name."""

    def segment(inputs, *extras, settings="first", output=OUT):
        folder, jobs = OutputFolder(output), find_jobs(inputs, output)
        folder.check(jobs, extras)
        folder.open_for_writing()
        outcomes = list(map(Resumer(folder, jobs, segmenter.pipeline, extras, lambda _: settings).run, as_data(jobs)))
        folder.summarise(outcomes)
        return {outcome.name: outcome.error or outcome.note for outcome in outcomes}

    return segment


def put(image, path):
    """As NIfTI, or as a DICOM folder if the path has no suffix."""
    if not Path(path).suffix:
        return save_series(make_series(image), Path(path))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    nib.save(image.slicer[:], path)
    return Path(path)


def rows():
    with SUMMARY.open(newline="", encoding="utf-8-sig") as file:
        found = list(csv.DictReader(file))
    assert len({row["case"] for row in found}) == len(found)
    return {row["case"]: row for row in found}


def contents(folder=OUT):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def refusals(before):
    """How many failures the summary has gained. All else must be as it was."""
    now = contents()
    lines = now["summary.csv"].decode().splitlines()
    assert [line for line in lines if "(refused " not in line] == before["summary.csv"].decode().splitlines()
    assert now | {"summary.csv": before["summary.csv"]} == before
    return sum(",failed," in line for line in lines if "(refused " in line)


def report(name):
    return json.loads((OUT / f"{name}.json").read_text())


def cut_in_half(path):
    """Edit a mask, and return its new volume."""
    image, mask = nib.load(path), voxels(path).copy()
    mask[: int(np.argwhere(mask)[:, 0].mean())] = 0
    nib.save(nib.Nifti1Image(mask, image.affine, image.header), path)
    return mask.sum() * abs(np.linalg.det(image.affine)) / 1000


@pytest.mark.parametrize("name", ["ct.nii.gz", "DICOM"])
def test_another_scan_never_replaces_a_result(ann, bob, run, model, capsys, name):
    run(put(ann, f"ann/{name}"))
    before = contents()
    assert "another scan" in refusal(capsys, "segment", put(bob, f"bob/{name}"), "--output", OUT, "--model", model)
    assert refusals(before) == 1


def test_nor_does_a_damaged_one_or_another_disc_in_the_same_drive(ann, bob, run):
    run([put(ann, "ann/ct.nii"), put(ann, "disc")])
    before = contents()
    shutil.rmtree("disc")
    put(bob, "bob/ct.nii").write_text("damaged")
    said = run(["bob/ct.nii", put(bob, "disc")])
    assert "not a NIfTI" in said["ct"] and "another scan" in said["disc"] and refusals(before) == 2


def test_a_refused_scan_has_a_row_until_it_has_a_result(ann, bob, run):
    run(put(ann, "cohort/ann/ct.nii"))
    before = contents()
    run(put(bob, "cohort/bob/ct.nii")), run("cohort/bob/ct.nii")
    assert refusals(before) == 1
    run("cohort")
    assert rows().keys() == {"ct", "ann_ct", "bob_ct"}


def test_save_replaces_only_the_same_scans_result(ann, bob, segmenter):
    first, second = segmenter.segment(ann), segmenter.segment(bob)
    assert first.save(OUT) == segmenter.segment(ann.slicer[:]).save(OUT) == OUT / "scan.nii.gz"
    with pytest.raises(InputError, match="another scan"):
        second.save(OUT)
    assert (voxels(second.save(OUT, "bob")) == second.mask).all() and (voxels(OUT / "scan.nii.gz") == first.mask).all()
    cut_in_half(OUT / "scan.nii.gz")
    with pytest.raises(InputError, match="was edited"):
        first.save(OUT)


def test_save_keeps_the_commands_summary_true(ann, bob, run, segmenter):
    run(put(ann, "ct.nii"))
    result = segmenter.segment(put(bob, "ct.nii"))
    result.save(OUT)
    assert float(rows()["ct"]["volume_ml"]) == result.report["volume_ml"]


def test_a_copied_cohort_and_output_folder_are_not_done_again(ann, bob, run):
    put(ann, "cohort/ann/ct.nii.gz"), put(bob, "cohort/bob/ct")
    run("cohort")
    for old, new in (("cohort", "copied"), ("out", "results")):
        shutil.copytree(old, new, copy_function=shutil.copy)
        shutil.rmtree(old)
    said = run("copied", output=Path("results"))
    assert said.keys() == {"ann_ct", "bob_ct"} and all("done before" in note for note in said.values())


def test_an_edited_mask_is_measured_and_drawn_again_but_never_replaced(ann, run):
    run(put(ann, "ct"), "mesh", "dicom_seg")
    volume_ml, edited = cut_in_half(OUT / "ct.nii.gz"), contents()["ct.nii.gz"]
    run(put(ann, "other.nii"))
    assert (float(rows()["ct"]["volume_ml"]), rows()["ct"]["hu_mean"]) == (pytest.approx(volume_ml), "")
    assert "kept the edited ct.nii.gz" in run("ct", settings="another model")["ct"]
    row, mask = rows()["ct"], voxels(OUT / "ct.nii.gz")
    assert (row["status"], row["confidence"], row["edited_files"]) == ("done", "", "mask")
    assert float(row["volume_ml"]) == report("ct")["volume_ml"] == pytest.approx(volume_ml)
    assert float(row["hu_mean"]) == pytest.approx(voxels(ann)[::-1, ::-1][mask > 0].mean(), abs=0.06)
    seg = pydicom.dcmread(OUT / "ct_seg.dcm")
    assert seg.pixel_array.sum() == mask.sum() and seg.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"
    assert trimesh.load(OUT / "ct.stl").volume / 1000 == pytest.approx(volume_ml, rel=0.15)
    assert "done before" in run("ct", "probability")["ct"]
    nib.save(nib.load(OUT / "ct.nii.gz").slicer[::-1], OUT / "ct.nii.gz")  # the same voxels, as some editors store them
    edited = contents()["ct.nii.gz"]
    assert "done before" not in run("ct")["ct"] and rows()["ct"] == row
    (OUT / "ct.json").unlink()
    assert "is edited or not pancreaseg's" in run("ct")["ct"] and contents()["ct.nii.gz"] == edited


def test_an_edited_mask_is_not_measured_on_a_scan_that_has_changed(ann, bob, run):
    run(put(ann, "ct.nii"))
    cut_in_half(OUT / "ct.nii.gz")
    assert "has changed since" in run(put(bob, "ct.nii"))["ct"] and rows()["ct"]["status"] == "failed"


def test_an_untouched_mask_needs_no_report(ann, run):
    run(put(ann, "ct.nii"), "mesh")
    (OUT / "ct.json").unlink()
    assert "mL" in run("ct.nii", "mesh")["ct"] and report("ct")["files"] == ["mesh"]


def test_edited_and_foreign_extra_files_are_kept(ann, run):
    run(put(ann, "ct"), "mesh", "rtstruct")
    mine = dict.fromkeys(["ct.stl", "ct_rtstruct.dcm", "ct.png"], b"mine")
    for name, content in mine.items():
        (OUT / name).write_bytes(content)
    assert "kept the edited ct.stl" in run("ct", "probability", settings="another model")["ct"]
    assert "ct.png: would be overwritten" in run("ct", "preview")["ct"]
    assert mine.items() <= contents().items() and "ct_probability.nii.gz" in contents()
    assert (rows()["ct"]["status"], rows()["ct"]["edited_files"]) == ("done", "mesh rtstruct")


def test_an_edited_report_is_kept(ann, run):
    run(put(ann, "ct.nii"))
    (OUT / "ct.json").write_text(json.dumps({**report("ct"), "comment": "mine"}), encoding="utf-8-sig")
    os.utime("ct.nii", (1, 1))
    assert "kept the edited ct.json" in run("ct.nii")["ct"]
    assert "was edited" in run("ct.nii", settings="another model")["ct"] and report("ct")["comment"] == "mine"


def test_a_damaged_input_reads_failed_until_it_is_mended(ann, run):
    run(put(ann, "ct.nii"))
    Path("ct.nii").write_text("damaged")
    run("ct.nii"), run(put(ann, "other.nii"))
    assert (rows()["ct"]["status"], rows()["ct"]["volume_ml"]) == ("failed", "")
    assert "done before" in run(put(ann, "ct.nii"))["ct"] and rows()["ct"]["status"] == "done"
    (OUT / "other.nii.gz").unlink()
    run("ct.nii")
    assert rows()["other"]["status"] == "missing"


def test_a_kill_at_any_step_of_a_redo_leaves_no_mixture_and_resumes(ann, bob, run, monkeypatch):
    run(put(ann, "ct.nii"), "mesh")
    old, states = contents(), []

    def watched(step):
        def after_a_copy(*arguments, **options):
            states.append(shutil.copytree(OUT, Path(f"killed{len(states)}")))
            return step(*arguments, **options)

        return after_a_copy

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", watched(os.replace))
        patch.setattr(Path, "unlink", watched(Path.unlink))
        run(put(bob, "ct.nii"))
    assert len({tuple(sorted(contents(state))) for state in states}) > 4
    for state in states:
        assert len({content == old[name] for name, content in contents(state).items() if "ct" in name}) < 2
        assert "edited" not in run("ct.nii", "mesh", output=state)["ct"]
        assert contents(state)["ct.stl"] == contents()["ct.stl"]


def test_two_runs_on_one_folder_lose_nothing(ann, bob, run):
    for name, image in (("ann", ann), ("bob", bob)):
        put(image, f"{name}/ct.nii"), put(image, f"{name}/{name}.nii")
    with ThreadPoolExecutor(2) as pool:
        said = list(pool.map(run, ["ann", "bob"]))
    (winner,) = [name for name, notes in zip(("ann", "bob"), said) if "another scan" not in notes["ct"]]
    assert {name for name, row in rows().items() if row["status"] == "done"} == {"ann", "bob", "ct"}
    assert rows()["ct"]["volume_ml"] == rows()[winner]["volume_ml"]


def test_a_name_does_not_depend_on_what_else_is_there(ann, bob, run):
    put(ann, "cohort/P017/series")
    assert run("cohort").keys() == {"P017_series"}
    put(bob, "cohort/P018/DICOM")
    assert run("cohort/P018").keys() == {"P018_DICOM"}
    save_series(make_series(bob, number=7), Path("cohort/P017/series"))
    run("cohort"), run(Path("cohort").rename("moved"))
    assert rows().keys() == {"P017_series", "P017_series_series7", "P018_DICOM"}


def test_a_failure_goes_once_its_input_is_read_as_several_stacks(ann, run):
    Path("study.zip").write_text("half copied")
    assert "cannot be read" in run("study.zip")["study"]
    put(ann, "files/a"), save_series(make_series(ann, number=7), Path("files/a"))
    run(shutil.make_archive("study", "zip", "files/a"))
    assert rows().keys() == {"study_series3", "study_series7"}


def test_dicom_outputs_are_made_where_they_can_be(ann, bob, model):
    put(ann, "in/a"), put(bob, "in/b.nii")
    cli("segment", "in", "--output", OUT, "--model", model, "--dicom-seg")
    assert [row["status"] for row in rows().values()] == ["done", "done"]
    assert contents().keys() == {"a.json", "a.nii.gz", "a_seg.dcm", "b.json", "b.nii.gz", "summary.csv"}


def test_no_folder_above_the_input_reaches_the_outputs(ann, run):
    put(ann, "Secret folder/damaged.nii").write_text("damaged")
    put(ann, "Secret folder/ct.nii")
    put(ann, "Secret folder/series")
    run(Path("Secret folder").absolute() / "damaged.nii")
    run(["Secret folder/ct.nii", Path("Secret folder/series").absolute()])
    content = b"".join(bytes(path) + path.read_bytes() for path in OUT.rglob("*") if path.is_file())
    assert b"Secret folder" not in content
    assert bytes(Path.cwd()) not in content
    assert rows()["damaged"]["error"].startswith("damaged.nii: ")
    assert Review.of(OutputFolder(OUT).case("series")).read_scan().voxels.shape == ann.shape


@pytest.fixture
def released():
    """A folder that 0.2.0 wrote with --probability, copied with its scan. Returns the settings that it ran with."""
    shutil.copytree(RELEASE / "scans", "scans")
    for path in shutil.copytree(RELEASE / "output", OUT).iterdir():
        os.utime(path, (1e9, 1e9))
    return report("ct")["job"].split(" ", 1)[1]


def test_a_folder_of_release_0_2_0_opens_whole_and_resumes(released, run):
    old, row, files = report("ct"), rows()["ct"], contents()
    assert "done before" in run("scans", "probability", settings=released)["ct"]
    kept = old.keys() - {"format_version", "job", "mask_digest"}
    assert all(report("ct")[key] == old[key] for key in kept) and report("ct")["format_version"] > 1
    assert row.items() <= rows()["ct"].items() and contents()["ct.nii.gz"] == files["ct.nii.gz"]


@pytest.mark.parametrize("edited_after_s", [0, 60])
def test_a_redo_loses_no_extra_file_of_release_0_2_0(released, run, edited_after_s):
    path = OUT / "ct_probability.nii.gz"
    path.write_text("mine")
    os.utime(path, (1e9 + edited_after_s,) * 2)
    assert "done before" not in run("scans", settings="another model")["ct"] and rows()["ct"]["status"] == "done"
    assert (path if edited_after_s else OUT / ".versions/ct/1" / path.name).read_text() == "mine"


def test_a_result_of_release_0_2_0_is_not_replaced_by_another_scan(released, run):
    image, files = nib.load("scans/ct.nii.gz"), contents()
    put(nib.Nifti1Image(np.roll(voxels(image), 1, 0), image.affine), "other/ct.nii.gz")
    assert "another scan" in run("other")["ct"]
    assert all(contents()[name] == files[name] for name in ("ct.json", "ct.nii.gz"))


def test_a_lone_series_that_release_0_2_0_named_after_its_cohort_is_counted_once(released, run):
    save_series(make_series(nib.load("scans/ct.nii.gz"), "RAS"), Path("ct/P017/series"))
    assert "done before" in run("ct", settings=released)["ct"] and rows().keys() == {"ct"}


def test_a_report_of_a_later_release_is_left_alone(released, run):
    (OUT / "ct.json").write_text(json.dumps({**report("ct"), "format_version": 99}))
    assert "format version 99" in run("scans")["ct"] and report("ct")["format_version"] == 99
