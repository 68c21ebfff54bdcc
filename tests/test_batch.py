import csv
import gzip
import json
import os
import shutil
import signal

import nibabel as nib
import numpy as np
import pytest
from helpers import cli, python, refusal, voxels

from pancreaseg import InputError, Segmenter, __version__
from pancreaseg.files import file_digest
from pancreaseg.io import nifti
from pancreaseg.results import batch, progress
from pancreaseg.segment.confidence import confidence, fit_confidence


@pytest.fixture
def scans(scan_path, tmp_path):
    (tmp_path / "in").mkdir()
    return [shutil.copy(scan_path, tmp_path / f"in/{name}.nii.gz") for name in "abc"]


@pytest.fixture
def run(model, tmp_path, capsys):
    def segment(*options):
        """The names of the scans that were segmented, and not skipped."""
        capsys.readouterr()
        cli("segment", tmp_path / "in", "--output", tmp_path / "out", "--model", model, *options)
        assert set(statuses(tmp_path / "out")) == {"done"}
        return [line.split(":")[0] for line in capsys.readouterr().out.splitlines() if "(done before)" not in line]

    return segment


def statuses(folder):
    with (folder / "summary.csv").open(newline="") as file:
        return [row["status"] for row in csv.DictReader(file)]


def test_the_report_measures_the_mask(reference, phantom, tmp_path):
    reference.save(tmp_path, probability=True)
    report, inside = json.loads((tmp_path / "ct.json").read_text()), voxels(phantom[0])[reference.mask > 0]
    assert report["volume_ml"] == pytest.approx(inside.size * 12 / 1000)
    assert (report["hu_mean"], report["hu_deviation"]) == pytest.approx((inside.mean(), inside.std()), abs=0.06)
    assert (
        list(report["extent_mm"].values()) == ((np.ptp(np.argwhere(reference.mask), axis=0) + 1) * [2, 2, 3]).tolist()
    )
    assert {"read", "coarse", "recurrent", "shape"} <= report["seconds"].keys() and report["flags"] == []
    probability = voxels(tmp_path / "ct_probability.nii.gz")
    np.testing.assert_allclose(probability, reference.probability, atol=1e-6)
    assert ((probability > 0.5) == reference.mask).all() and 0 <= probability.min() <= probability.max() <= 1


def test_fitted_confidence_follows_the_feature_that_predicts_dice():
    random = np.random.default_rng(0)
    rows = [{"constant": 1, "telling": a, "backwards": b} for a, b in random.random((200, 2))]
    weights = fit_confidence(rows, [0.3 + 0.6 * row["telling"] - 0.2 * row["backwards"] for row in rows])
    assert "backwards" not in weights
    assert [confidence({"constant": 1, "telling": x}, weights) for x in (0.1, 0.9)] == pytest.approx(
        [0.26, 0.74], abs=0.06
    )


@pytest.mark.parametrize(("weights", "expected"), [({}, None), ({"constant": 1.0}, 0.731)])
def test_confidence_is_reported_only_if_it_was_fitted(model, plan, phantom, tmp_path, weights, expected):
    plan.changed({"confidence": weights}).save(tmp_path)
    shutil.copy(model / "model.pt", tmp_path)
    report = Segmenter(tmp_path, until="coarse").segment(phantom[0]).report
    assert report["confidence"] == expected
    assert 0 < report["ranking_score"] < 1


def test_result_with_the_legacy_model_digest_is_not_segmented_again(scans, run, model, tmp_path):
    run("--until", "coarse")
    report = json.loads((tmp_path / "out/a.json").read_text())
    report["record"]["settings"] = f"{__version__} {file_digest(model / 'model.pt', model / 'plan.json')} coarse False"
    (tmp_path / "out/a.json").write_text(json.dumps(report))
    assert run("--until", "coarse") == []


def test_flags_are_printed(phantom, model, tmp_path, capsys):
    nib.save(phantom[0].slicer[:, :, 26:], tmp_path / "cut.nii")
    cli("segment", tmp_path / "cut.nii", "--output", tmp_path / "out", "--model", model)
    assert "CUT BY EDGE" in capsys.readouterr().out


def test_a_rerun_does_only_what_changed(scans, run, tmp_path):
    assert run() == ["a", "b", "c"]
    assert run() == []
    nib.save(nib.load(scans[1]).slicer[:, :, 2:], scans[0])
    os.utime(scans[1], (1, 1))
    (tmp_path / "out/c.nii.gz").unlink()
    assert run() == ["a", "c"]
    assert run("--until", "coarse") == run("--until", "coarse", "--mesh") == ["a", "b", "c"]
    coarse = (tmp_path / "out/a.stl").read_bytes()
    assert run() == ["a", "b", "c"] and (tmp_path / "out/a.stl").read_bytes() != coarse


def test_the_summary_keeps_the_scans_of_earlier_commands(scans, model, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.partial-123-a.nii.gz").write_text("left by a kill")
    for scan in (*scans, scans[0]):
        cli("segment", scan, "--output", tmp_path / "out", "--model", model)
    assert statuses(tmp_path / "out") == ["done"] * 3 and not list(tmp_path.glob("out/.partial*"))


def test_another_model_is_not_skipped(scans, run, model, plan, tmp_path):
    run()
    plan.changed({"recurrent": {"sweeps": 3}}).save(tmp_path / "other")
    shutil.copy(model / "model.pt", tmp_path / "other")
    assert run("--model", tmp_path / "other") == ["a", "b", "c"]


def test_one_bad_scan_does_not_stop_the_rest(scans, run, tmp_path):
    scans[0].write_bytes(scans[0].read_bytes()[:999])
    with pytest.raises(SystemExit, match="1 of 3 scans failed"):
        run()
    assert statuses(tmp_path / "out") == ["failed", "done", "done"]
    assert "a.nii.gz: truncated" in (tmp_path / "out/summary.csv").read_text()


def test_a_full_disk_leaves_no_partial_file(scans, run, tmp_path, monkeypatch):
    def full(self, data):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(nifti.igzip.IGzipFile, "write", full)
        run()
    assert [path.name for path in tmp_path.glob("out/**/*") if path.is_file() and path.suffix != ".lock"] == [
        "summary.csv",
        "summary.state",
    ]
    assert run() == ["a", "b", "c"]


def test_a_killed_batch_resumes_with_nothing_lost_or_done_twice(scans, run, model, tmp_path):
    killed_before_the_second_report = (
        "import os, signal, sys; from pancreaseg.apps.cli import main; from pancreaseg.results import progress\n"
        "progress.MAX_WORKERS, replace = 1, os.replace\n"
        "os.replace = lambda a, b: os.kill(os.getpid(), signal.SIGKILL) if str(b) == 'out/b.json' else replace(a, b)\n"
        "main(['segment', 'in', '--output', 'out', '--model', sys.argv[1]])"
    )
    assert python("-c", killed_before_the_second_report, model, cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    out = tmp_path / "out"
    assert sorted(path.name for path in out.glob("[!.]*")) == ["a.json", "a.nii.gz", "b.nii.gz"]
    written = {path: path.stat().st_mtime_ns for path in out.glob("*.gz")}
    assert run() == ["c"] and all(path.stat().st_mtime_ns == then for path, then in written.items())
    # Unpacked, since about once in 10,000 ISA-L packs the same content differently, by where its state lies in memory.
    assert len({gzip.decompress((out / f"{name}.nii.gz").read_bytes()) for name in "abc"}) == 1


def test_ctrl_c_leaves_a_summary_of_what_is_done_and_what_is_left(scans, run, tmp_path, monkeypatch):
    shutil.copy(scans[0], tmp_path / "in/d.nii.gz")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(progress, "MAX_WORKERS", 1)  # so that d is not even queued when a is done
        patch.setattr(batch.BatchEvaluator, "_iteration", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        run()
    left = [name for name in "abcd" if not (tmp_path / f"out/{name}.json").exists()]
    assert "a" not in left and "d" in left
    assert statuses(tmp_path / "out") == ["not reached" if name in left else "done" for name in "abcd"]
    assert run() == left


def test_nothing_of_the_users_is_overwritten(scans, scan_path, model, reference, tmp_path, capsys):
    def refused(*inputs, output):
        return refusal(capsys, "segment", *inputs, "--output", output, "--model", model)

    (tmp_path / "link").symlink_to(tmp_path / "in")
    assert "overwrite an input" in refused(scans[0], output=tmp_path / "link")
    assert "share the output name" in refused(
        scan_path, shutil.copy(scan_path, tmp_path / "CT.nii.gz"), output=tmp_path / "out"
    )
    assert "must be a folder" in refused(scan_path, output=scans[0] / "out")
    for scan, name in zip(scans, ("a.nii.gz", "b.json", "summary.csv")):
        (tmp_path / name).write_text("{}")
        assert "not pancreaseg's" in refused(scan, output=tmp_path) and (tmp_path / name).read_text() == "{}"
    with pytest.raises(InputError, match="overwrite an input"):
        reference.save(scan_path.parent)
    assert not (tmp_path / "out").exists()


def test_results_inside_the_input_folder_are_not_taken_as_scans(scans, model, tmp_path):
    for _ in range(2):
        cli("segment", tmp_path / "in", "--output", tmp_path / "in/masks", "--model", model)
    assert statuses(tmp_path / "in/masks") == ["done"] * 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--help"], "usage"),
        (["nowhere.nii", "--output", "o"], "no such file"),
        (["a.nii", "--output", "o", "--previw"], "--previw"),
    ],
)
def test_help_and_usage_errors_need_no_torch(arguments, cause, tmp_path):
    done = python("-X", "importtime", "-m", "pancreaseg", "segment", *arguments, check=False, cwd=tmp_path)
    said = [line for line in (done.stdout + done.stderr).splitlines() if not line.startswith("import time")]
    assert " torch" not in done.stderr and cause in said[0] and (len(said) == 1 or cause == "usage")


def test_a_bad_device_or_model_is_named(scan_path, model, tmp_path, capsys):
    common = ["segment", scan_path, "--output", tmp_path]
    assert "cuda:99 is not available" in refusal(capsys, *common, "--model", model, "--device", "cuda:99")
    assert "not a model folder" in refusal(capsys, *common, "--model", tmp_path)


def test_segment_starts_without_the_libraries_that_it_does_not_use(model, scan_path, tmp_path):
    done = python("-X", "importtime", "-m", "pancreaseg", "segment", scan_path, "--model", model, "--output", tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "monai.transforms" in imported and not imported & {"sympy", "pydicom.config", "scipy.optimize._minimize"}
