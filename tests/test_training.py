import json
import shutil

import monai.bundle
import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, TINY_NETWORK, cli, dice, python, refusal, stages, tiny_preset, voxels

from pancreaseg import Segmenter
from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.phantom import write_dataset
from pancreaseg.networks.model import load_model, model_id
from pancreaseg.plan import Plan
from pancreaseg.shape.model import ShapeModel
from pancreaseg.training import tuning
from pancreaseg.training.handlers import Checkpoint, plateau_factor
from pancreaseg.training.planning import Request
from pancreaseg.training.run import Run
from pancreaseg.training.shape_training import ShapeTraining
from pancreaseg.training.stages import Finish, Prepare, Train, planned_stages, run_stages


def bright(case):
    return (np.load(case.image) > 150).astype(np.float32)


def test_the_demo_learns_the_phantoms(demo):
    assert json.loads((demo / "evaluation/summary.json").read_text())["metrics"]["dice"]["mean"] > 0.9
    assert list(stages(demo / "model")) == ["round0-axial", "round0-refiner", "finishing", "validation"]
    assert list((demo / "model/tensorboard/round0-refiner").glob("events.*"))


def test_the_plateau_schedule_cuts_by_seventy_percent():
    assert plateau_factor([0.5, 0.4, 0.40001]) == 1
    assert plateau_factor([0.5, 0.4, 0.40001, 0.4, 0.3, 0.3, 0.3]) == pytest.approx(0.09)


def test_a_stopped_run_resumes_to_the_same_weights_through_either_interface(small_dataset, tmp_path, monkeypatch):
    preset, stopped, save = tiny_preset(tmp_path, coarse={"steps": 130}), tmp_path / "stopped", Checkpoint.save

    def save_and_stop(self):
        save(self)
        raise SystemExit

    options = {"dataset_dir": str(small_dataset), "preset": str(preset), "output_dir": str(stopped)}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Checkpoint, "save", save_and_stop)
        monai.bundle.run("training", config_file=str(ROOT / "configs/train.yaml"), **options)
    assert not stages(stopped) and (stopped / "checkpoints/round0-axial.pt").exists()
    for run in (stopped, tmp_path / "whole"):
        cli("train", small_dataset, "--output", run, "--preset", preset)
    torch.testing.assert_close(load_model(stopped).state_dict(), load_model(tmp_path / "whole").state_dict())


def test_plain_python_runs_its_own_list_of_stages(small_dataset, tmp_path):
    request = Request(preset=tiny_preset(tmp_path, recurrent={"sweeps": 0}))
    run = Run.open(read_dataset(small_dataset), tmp_path / "run", request, torch.device("cpu"))
    run_stages(run, [Prepare(), Train(round=0, network="axial"), Train(round=1, network="axial"), Finish()])
    assert list(stages(run.folder)) == ["round0-axial", "round1-axial", "finishing"]
    assert torch.equal(load_model(run.folder).coarse["axial"].head.bias, run.model.coarse["axial"].head.bias)


def test_an_override_of_the_train_section_reaches_each_network(small_dataset, tmp_path):
    options = {"dataset_dir": str(small_dataset), "preset": str(tiny_preset(tmp_path))}
    for name, overrides in {"plain": {}, "turned": {"warp#rotation_degrees": 90}}.items():
        config = str(ROOT / "configs/train.yaml")
        monai.bundle.run("training", config_file=config, output_dir=str(tmp_path / name), **options, **overrides)
    plain, turned = (load_model(tmp_path / name).state_dict() for name in ("plain", "turned"))
    for key in ("coarse.axial.head.weight", "refiner.head.weight"):
        assert not torch.equal(plain[key], turned[key])


def test_minutes_end_a_long_schedule(small_dataset, tmp_path):
    preset = tiny_preset(tmp_path, coarse={"steps": 10**7}, refiner={"steps": 10**7})
    cli("train", small_dataset, "--output", tmp_path / "run", "--preset", preset, "--minutes", 0.03)
    assert 0 < stages(tmp_path / "run")["round0-refiner"]["steps"] < 10**5
    assert Segmenter(tmp_path / "run").pipeline.inferer.plan.coarse.steps == 10**7


def test_fine_tuning_starts_from_the_model_and_leaves_it_alone(model, tmp_path, scan_path, phantom, capsys):
    data, before = write_dataset(tmp_path / "data", 1), model_id(model)
    cli("train", data, "--output", tmp_path / "run", "--init", model)
    assert model_id(model) == before != model_id(tmp_path / "run")
    assert "no patient was held out" in capsys.readouterr().err
    result = Segmenter(tmp_path / "run").segment(scan_path)
    assert dice(result.mask, voxels(phantom[1])) > 0.9 and result.report["shape"]["acted"]
    cli("plan", data, "--output", tmp_path / "again", "--init", tmp_path / "run")
    first, once, twice = (Plan.load(f).coarse.learning_rate for f in (model, tmp_path / "run", tmp_path / "again"))
    assert twice == once == pytest.approx(0.15 * first)
    assert "another dataset" in refusal(capsys, "train", data, "--output", model, "--init", model)
    assert "overwrite the model" in refusal(capsys, "train", data, "--output", ROOT / "models")


def test_tuning_and_validation_patients_reach_nothing_that_they_score(tmp_path, monkeypatch):
    data = write_dataset(tmp_path / "data", 10, 1, spacing_mm=(5.0, 5.0, 7.0))
    content = json.loads((data / "dataset.json").read_text())
    content["unlabelled"] = [content["training"].pop()["image"]]
    (data / "dataset.json").write_text(json.dumps(content))
    learnt, shapes, tuned, train, register = {}, [], [], Run.train, ShapeTraining.register

    def spy_on_training(run, fit):
        learnt[fit.name] = {case.patient for case in fit.data}
        train(run, fit)

    def spy_on_tuning(model, plan, cases):
        tuned.append(({case.patient for case in cases}, len(model.shape.shapes), model.refiner.head.bias.clone()))
        return {}

    monkeypatch.setattr(Run, "train", spy_on_training)
    monkeypatch.setattr(ShapeTraining, "register", lambda glands: shapes.extend(glands) or register(glands))
    monkeypatch.setattr(ShapeTraining, "build", lambda self, *_: self.model(np.zeros((8, 3))))
    monkeypatch.setattr(tuning, "tune_confidence", spy_on_tuning)
    monkeypatch.setattr(tuning, "score_strengths", lambda *arguments: spy_on_tuning(*arguments) or np.zeros((0, 5)))
    monkeypatch.setattr("pancreaseg.training.self_training.gland_on_grid", lambda _, case, zoom: bright(case))
    preset = tiny_preset(tmp_path, training={"rounds": 1, "tuning_share": 0.3}, shape={"enabled": True})
    cli("train", data, "--output", tmp_path / "run", "--preset", preset)

    labelled, held = {f"phantom_00{n}" for n in range(9)}, set(stages(tmp_path / "run")["finishing"]["tuning_patients"])
    assert len(held) == 3 and learnt["round0-axial"] == learnt["round0-refiner"] == labelled - held
    assert learnt["round1-axial"] == learnt["round1-refiner"] == labelled - held | {"phantom_009"}
    shipped = load_model(tmp_path / "run")
    assert set(shapes) == labelled and len(ShapeModel.from_buffers(shipped.shape).shapes) == 9 and len(tuned) == 2
    for patients, shape_count, bias in tuned:
        assert patients == held and shape_count == 6 and torch.equal(bias, shipped.refiner.head.bias)


def test_without_a_validation_list_the_curve_is_of_patients_whom_no_round_learns_from(tmp_path, monkeypatch):
    dataset = read_dataset(write_dataset(tmp_path / "data", 6, spacing_mm=(6.0, 6.0, 9.0)))
    request = Request(preset=tiny_preset(tmp_path, training={"rounds": 2, "tuning_share": 0.5}))
    run = Run.open(dataset, tmp_path / "run", request, torch.device("cpu"))
    fits = []
    monkeypatch.setattr(Run, "train", lambda _, fit: fits.append(fit))
    stage_list = planned_stages(run)
    run_stages(run, stage_list[: stage_list.index(Finish())])
    curve_patients = {case.patient for fit in fits for case in fit.unseen}
    assert len(fits) == 6
    assert len(curve_patients) == 3
    assert curve_patients.isdisjoint(case.patient for fit in fits for case in fit.data)


@pytest.mark.parametrize(("scores", "sweeps"), [([0.8, 0.7, 0.6], 0), ([0.7, 0.8, 0.801], 1), ([0.7, 0.75, 0.8], 2)])
def test_tuning_takes_the_fewest_sweeps_that_do_as_well_as_any(
    segmenter, plan, small_dataset, monkeypatch, scores, sweeps
):
    monkeypatch.setattr(tuning, "dice_by_step", lambda *_: dict(enumerate(scores)))
    assert tuning.tune_sweeps(segmenter.pipeline.network, plan, read_dataset(small_dataset).training[:1])[0] == sweeps


@pytest.mark.parametrize(
    ("name", "trained"), [("paper_pbr", ["axial", "refiner"]), ("paper_bayes", ["axial", "coronal", "sagittal"])]
)
def test_the_papers_presets_train(small_dataset, tmp_path, name, trained):
    preset = {"extends": name, "coarse": TINY_NETWORK, "refiner": TINY_NETWORK}
    (tmp_path / "short.yaml").write_text(yaml.safe_dump(preset))
    cli("train", small_dataset, "--output", tmp_path / "run", "--preset", tmp_path / "short.yaml")
    assert [stage for stage in stages(tmp_path / "run") if "round" in stage] == [f"round0-{n}" for n in trained]
    assert (tmp_path / "run/validation/report.html").exists()


def torchrun(workflow_id, config, *options):
    files = [str(ROOT / "configs" / name) for name in (f"{config}.yaml", f"multi_gpu_{config}.yaml")]
    launcher = ["-m", "torch.distributed.run", "--nproc_per_node", 2, "--standalone", "--local_addr", "127.0.0.1"]
    return [*launcher, *options[:1], "run", workflow_id, "--config_file", repr(files), "--device", "cpu", *options[1:]]


def test_two_ranks_stay_in_step_write_one_checkpoint_and_resume(small_dataset, tmp_path):
    run, preset = tmp_path / "run", tiny_preset(tmp_path, coarse={"steps": 210})
    (tmp_path / "spy.py").write_text(
        "import glob, os, runpy, sys, torch\n"
        "from pancreaseg.training.handlers import Checkpoint\n"
        "save = Checkpoint.save\n"
        "def spy(self):\n"
        "    save(self)\n"
        "    name = f'{self.fit.name}-{self.fit.progress.step}-{os.environ[\"RANK\"]}.seen'\n"
        "    torch.save(list(self.fit.module.parameters()), self.fit.folder / name)\n"
        "    torch.distributed.barrier()\n"
        "    if self.fit.progress.step == 100: os._exit(1)\n"
        "Checkpoint.save = spy\n"
        "runpy.run_module('monai.bundle', run_name='__main__')\n"
        "assert not any('gloo' in open(name).read() for name in glob.glob('/proc/self/task/*/comm'))\n"
    )
    command = torchrun(
        "training",
        "train",
        tmp_path / "spy.py",
        "--dataset_dir",
        small_dataset,
        "--output_dir",
        run,
        "--preset",
        preset,
    )
    assert python(*command, check=False).returncode
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["round0-axial.pt"]
    python(*command)  # it would die again, were it to pass step 100 a second time
    for moment in ("round0-axial-100", "round0-axial-200"):
        torch.testing.assert_close(*(torch.load(run / f"{moment}-{rank}.seen") for rank in (0, 1)), atol=0, rtol=0)
    assert stages(run)["round0-axial"]["steps"] == 210 and (run / "model.pt").exists()


def test_a_sharded_batch_does_each_scan_once(model, scan_path, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(5):
        shutil.copy(scan_path, tmp_path / f"in/scan{number}.nii.gz")
    options = ["--dataset_dir", tmp_path / "in", "--output_dir", tmp_path / "out", "--model_dir", model]
    command = torchrun("inference", "inference", "-m", *options)
    command.insert(command.index("run"), "monai.bundle")
    printed = python(*command).stdout
    assert [printed.count(f"scan{number}: ") for number in range(5)] == [1] * 5
    assert (tmp_path / "out/summary.csv").read_text().count(",done,") == 5
