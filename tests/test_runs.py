"""A run folder is for one request, and what releases 0.2.0 and 0.3.0 stored in one still opens."""

import json
import shutil

import nibabel as nib
import pytest
import torch
from helpers import ROOT, cli, refusal, stages, tiny_preset, voxels

from pancreaseg.data.dataset import read_dataset
from pancreaseg.networks.model import load_model, model_id
from pancreaseg.plan import Plan
from pancreaseg.training.record import Record

RELEASED = ROOT / "tests/fixtures/0.2.0"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    shutil.copytree(RELEASED / "dataset", folder / "data")
    cli("train", folder / "data", "--output", folder / "run", "--preset", tiny_preset(folder), "--seed", 5)
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved")


def test_a_rerun_of_a_moved_run_is_ready_and_changes_nothing(copy, capsys):
    before = model_id(copy / "run")
    for options in ([], ["--preset", copy / "tiny.yaml", "--seed", 5, "--memory-gb", 4]):
        cli("train", copy / "data", "--output", copy / "run", *options)
        assert "ready" in capsys.readouterr().err and model_id(copy / "run") == before


def replace_image(folder):
    path = folder / "data/training/images/phantom_000.nii.gz"
    nib.save(nib.Nifti1Image(voxels(path)[::-1], nib.load(path).affine), path)
    return []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda folder: ["--seed", 0], "seed 5"),
        (lambda folder: ["--minutes", 9], "no minutes"),
        (lambda folder: ["--memory-gb", 1], "memory_gb 4"),
        (lambda folder: ["--preset", tiny_preset(folder, coarse={"steps": 7})], "a preset that said otherwise"),
        (replace_image, "images or labels that have changed"),
    ],
)
def test_a_rerun_that_asks_for_something_else_is_refused(copy, capsys, change, cause):
    assert cause in refusal(capsys, "train", copy / "data", "--output", copy / "run", *change(copy))


@pytest.mark.parametrize(
    ("change", "cause"), [({"window_hu": [0, 100]}, "window_hu"), ({"refiner": {"steps": 99}}, "refiner.steps")]
)
def test_a_plan_cannot_change_under_its_weights(copy, capsys, change, cause):
    Plan.load(copy / "run").changed(change).save(copy / "run")
    assert f"{cause} changed" in refusal(capsys, "train", copy / "data", "--output", copy / "run")


def test_other_weights_in_the_init_folder_are_noticed(copy, capsys):
    command = ["plan", copy / "data", "--output", copy / "tuned", "--init", copy / "run"]
    cli(*command)
    shutil.copytree(RELEASED / "model", copy / "run", dirs_exist_ok=True)
    assert "other weights" in refusal(capsys, *command)


def test_a_model_of_0_2_0_gives_the_answers_that_it_gave_then():
    hu = torch.linspace(-150, 250, 2 * 32 * 32).view(1, 1, 2, 32, 32).roll(7, 4)
    then = [0.043874, 0.04368, 0.043641, 0.043524, 0.044261, 0.046558, 0.043398, 0.043373]
    assert load_model(RELEASED / "model")(hu)[0, 0, :, ::16, ::16].flatten().tolist() == pytest.approx(then, abs=2e-6)
    assert Plan.load(RELEASED / "model").structures == ("pancreas",)


def test_a_run_of_0_2_0_goes_on_from_its_checkpoint(tmp_path):
    run = shutil.copytree(RELEASED / "run", tmp_path / "run")
    saved = torch.load(run / "checkpoints/round0-refiner.pt")["network"]
    cli("train", RELEASED / "dataset", "--output", run, "--preset", RELEASED / "tiny.yaml")
    model = load_model(run)
    assert stages(run)["round0-axial"].items() >= stages(RELEASED / "run")["round0-axial"].items()
    assert torch.equal(model.coarse["axial"].head.bias, torch.load(run / "stages/round0-axial.pt")["head.bias"])
    assert stages(run)["round0-refiner"]["steps"] == 110
    torch.testing.assert_close(model.refiner.head.bias, saved["head.bias"], atol=2e-3, rtol=0)
    assert json.loads((run / "run.json").read_text())["format_version"] == 2


def test_a_run_of_0_3_0_resumes_from_its_checkpoint(tmp_path):
    stored_run = ROOT / "tests/fixtures/0.3.0/run"
    run = shutil.copytree(stored_run, tmp_path / "run")
    checkpoint = torch.load(run / "checkpoints/round0-refiner.pt")["network"]
    cli("train", RELEASED / "dataset", "--output", run, "--preset", RELEASED / "tiny.yaml")
    assert stages(run)["round0-axial"] == stages(stored_run)["round0-axial"]
    assert stages(run)["round0-refiner"]["steps"] == 110
    torch.testing.assert_close(load_model(run).refiner.head.bias, checkpoint["head.bias"], atol=2e-3, rtol=0)


def test_a_model_of_0_3_0_gives_the_output_of_that_release():
    hu = torch.linspace(-150, 250, 2 * 32 * 32).view(1, 1, 2, 32, 32).roll(7, 4)
    expected = [0.04314, 0.042968, 0.043216, 0.042973, 0.045878, 0.044422, 0.042816, 0.042884]
    output = load_model(ROOT / "tests/fixtures/0.3.0/model")(hu)
    assert output[0, 0, :, ::16, ::16].flatten().tolist() == pytest.approx(expected, abs=2e-6)


def test_a_run_of_0_2_0_does_not_tune_on_patients_that_it_has_learnt_from(tmp_path, monkeypatch):
    monkeypatch.setattr("pancreaseg.training.record.tuning_patients", lambda *_: ["phantom_000"])
    run, dataset = shutil.copytree(RELEASED / "run", tmp_path / "run"), read_dataset(RELEASED / "dataset")
    assert Record.read(run, dataset).tuning == ["phantom_000"]
    (run / "checkpoints/round0-refiner.pt").rename(run / "checkpoints/round1-axial.pt")
    assert Record.read(run, dataset).tuning == []
