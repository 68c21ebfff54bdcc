"""The bundle through MONAI's own tools, from the checkout, from the exported archive and from the wheel."""

import hashlib
import json
import os
import site
import sys
import zipfile

import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, cli, dice, python, refusal, tiny_preset, voxels
from monai.bundle import ConfigParser, ConfigWorkflow

from pancreaseg import Segmenter, __version__
from pancreaseg.networks.digest import compute_model_digest, compute_shape_digest
from pancreaseg.networks.model import load_model

CONFIGS = ROOT / "configs"
pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


def run(workflow, config, **overrides):
    monai.bundle.run(workflow, config_file=str(CONFIGS / config), **{key: str(v) for key, v in overrides.items()})


def test_the_bundle_the_command_and_the_api_give_one_result(model, scan_path, reference, tmp_path):
    run("inference", "inference.yaml", dataset_dir=scan_path.parent, output_dir=tmp_path / "bundle", model_dir=model)
    cli("segment", scan_path, "--output", tmp_path / "command", "--model", model)
    for folder in ("bundle", "command"):
        assert (voxels(tmp_path / folder / "ct.nii.gz") == reference.mask).all()
        assert (
            json.loads((tmp_path / folder / "ct.json").read_text())["ranking_score"]
            == reference.report["ranking_score"]
        )


def test_bundle_takes_its_scans_from_a_manifest(model, scan_path, tmp_path):
    (tmp_path / "cohort.csv").write_text(f"scan,patient\n{scan_path},ann\n")
    options = {"manifest": tmp_path / "cohort.csv", "output_dir": tmp_path / "out", "model_dir": model}
    run("inference", "inference.yaml", until="coarse", **options)
    assert json.loads((tmp_path / "out/ct.json").read_text())["patient"] == "ann"


def test_evaluating_scores_the_validation_list_by_stage(demo, model, tmp_path):
    run("evaluating", "evaluate.yaml", dataset_dir=demo / "phantoms", output_dir=tmp_path, model_dir=model)
    metrics, command = (
        json.loads((f / "summary.json").read_text())["metrics"] for f in (tmp_path, demo / "evaluation")
    )
    assert metrics["dice_coarse"]["mean"] < metrics["dice_shape"]["mean"] == pytest.approx(metrics["dice"]["mean"])
    assert metrics["dice"]["mean"] == pytest.approx(command["dice"]["mean"], abs=1e-3)


@pytest.mark.parametrize(
    ("config", "override", "cause"),
    [
        ("inference.yaml", "ouput_dir", "did you mean --output_dir"),
        ("evaluate.yaml", "lable", "did you mean --label"),
        ("train.yaml", "train#epochs", "unknown option --train#epochs"),
        ("inference.yaml", "preview", "must be True or False"),
        ("inference.yaml", "dataset_dir", "no such file"),
    ],
)
def test_a_bad_override_is_refused_in_one_line(config, override, cause):
    with pytest.raises(SystemExit, match=cause):
        run("run", config, **{override: "nowhere"})


@pytest.mark.parametrize(("kind", "config"), [("infer", "inference.yaml"), ("train", "train.yaml")])
def test_the_required_properties_exist(kind, config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workflow = ConfigWorkflow(str(CONFIGS / config), workflow_type=kind)
    workflow.initialize()
    assert workflow.check_properties() == []


def test_the_train_section_resolves_by_itself(small_dataset, tmp_path):
    options = {
        "dataset_dir": str(small_dataset),
        "output_dir": str(tmp_path / "run"),
        "preset": str(tiny_preset(tmp_path)),
    }
    workflow = ConfigWorkflow(str(CONFIGS / "train.yaml"), workflow_type="train", **options)
    workflow.initialize()
    assert isinstance(workflow.trainer, monai.engines.SupervisedTrainer) and len(workflow.train_dataset_data) == 4


def test_the_metadata_is_of_this_version():
    assert json.loads((ROOT / "metadata.json").read_text())["version"] == __version__


def test_labels_contract(model, scan_path, reference):
    """What MONAI Label does with a bundle: four ids, a batch axis added and taken away, no handler, no initialize."""
    parser = ConfigParser()
    parser.read_config(CONFIGS / "inference.yaml")
    parser["model_dir"] = str(model)
    network, data = parser.get_parsed_content("network_def"), {"image": str(scan_path)}
    network.load_state_dict(torch.load(model / "model.pt"), strict=True)
    for transform in parser.get_parsed_content("preprocessing").transforms:
        data = transform(data)
    data["pred"] = parser.get_parsed_content("inferer")(data["image"][None], network)[0]
    for transform in parser.get_parsed_content("postprocessing").transforms:
        data = transform(data)
    assert (data["pred"].array[0] == reference.mask).all() and json.loads(json.dumps(data["result"]))["shape"]["acted"]
    assert data["image"].meta["spatial_shape"] == reference.mask.shape
    assert np.array_equal(data["image"].meta["original_affine"], reference.affine)


def test_serve_says_how_to_get_label(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "monailabel", None)
    assert "make serve" in refusal(capsys, "serve", tmp_path)


def uninstalled(*paths):
    """An environment for `python -S` that has the dependencies, but not this checkout."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join([*map(str, paths), *site.getsitepackages()])}


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    cli("export", "--output", folder, "--model", model, "--onnx", "--with-shapes")
    with zipfile.ZipFile(next(folder.glob("*.zip"))) as archive:
        archive.extractall(folder / "zoo")
    return folder / "zoo/pancreaseg_bundle"


def test_the_archive_is_complete_and_names_no_patient(exported):
    sums = dict(line.split("  ")[::-1] for line in (exported / "SHA256SUMS").read_text().splitlines())
    assert {
        "LICENSE",
        "docs/README.md",
        "docs/data_license.txt",
        "configs/metadata.json",
        "models/model.pt",
        "pancreaseg/apps/cli.py",
    } <= sums.keys()
    for name, digest in sums.items():
        content = (exported / name).read_bytes()
        assert hashlib.sha256(content).hexdigest() == digest and b"phantom_00" not in content


def test_the_archive_runs_and_loads_where_pancreaseg_is_not_installed(exported, scan_path, reference, tmp_path):
    options = {"env": uninstalled(), "cwd": tmp_path}
    assert python("-S", "-c", "import pancreaseg", check=False, **options).returncode
    config = exported / "configs/inference.yaml"
    python(
        "-S",
        "-m",
        "monai.bundle",
        "run",
        "--config_file",
        config,
        "--dataset_dir",
        scan_path,
        "--output_dir",
        "out",
        **options,
    )
    assert (voxels(tmp_path / "out/ct.nii.gz") == reference.mask).all()
    code = (
        "import monai.bundle, sys\n"
        "for kind in ('train', 'inference'):\n"
        "    net = monai.bundle.load('pancreaseg_bundle', bundle_dir=sys.argv[1], workflow_type=kind)\n"
        "    print('loaded', type(net).__name__, len(net.shape.shapes))"
    )
    assert python("-S", "-c", code, exported.parent, **options).stdout.count("loaded PancreasNet 9") == 2


def test_the_zoos_checks_pass(exported, tmp_path):
    files = {
        "config_file": str(exported / "configs/inference.yaml"),
        "meta_file": str(exported / "configs/metadata.json"),
    }
    monai.bundle.verify_net_in_out("network_def", bundle_root=str(exported), **files)
    monai.bundle.ckpt_export("network_def", tmp_path / "model.ts", bundle_root=str(exported), **files)
    hu = torch.randn(1, 1, 3, 45, 50) * 100
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.ts")(hu), load_model(exported / "models")(hu))


def test_both_networks_run_in_onnx_runtime(exported):
    model = load_model(exported / "models")
    for name, network, channels in (("coarse_axial", model.coarse["axial"], 1), ("refiner", model.refiner, 3)):
        slices = torch.rand(1, channels, 64, 83)
        logits = onnxruntime.InferenceSession(exported / f"models/{name}.onnx").run(None, {"slices": slices.numpy()})[0]
        np.testing.assert_allclose(logits, network(slices).detach(), atol=1e-3)


def export_model(directory, *options):
    cli("export", "--output", directory, *options)
    with zipfile.ZipFile(next(directory.glob("*.zip"))) as archive:
        archive.extractall(directory)
    return directory / "pancreaseg_bundle/models"


def test_export_keeps_the_model_digest(model, exported, tmp_path):
    released = ROOT / "tests/fixtures/0.2.0/model"
    assert compute_model_digest(exported / "models") == compute_model_digest(model)
    assert compute_model_digest(export_model(tmp_path, "--model", released)) == compute_model_digest(released)


def test_export_keeps_the_public_shapes_of_the_starter(tmp_path):
    assert compute_shape_digest(export_model(tmp_path)) == compute_shape_digest(ROOT / "models") is not None


def test_model_digest_of_a_stored_model_is_constant():
    assert compute_model_digest(ROOT / "tests/fixtures/0.2.0/model") == "36fbebc37e34f261"


def test_model_digest_depends_on_values_and_not_on_serialization(model, tmp_path):
    state = torch.load(model / "model.pt")
    plan = json.loads((model / "plan.json").read_text())

    def compute_digest(tensors, fields):
        torch.save(tensors, tmp_path / "model.pt")
        (tmp_path / "plan.json").write_text(json.dumps(fields, sort_keys=True))
        return compute_model_digest(tmp_path)

    expected = compute_model_digest(model)
    assert compute_digest({name: state[name].double() for name in reversed(state)}, plan) == expected
    assert compute_digest(state, plan | {"coarse_factor": plan["coarse_factor"] + 1}) != expected
    assert compute_digest(state | {"refiner.head.bias": state["refiner.head.bias"] + 0.001}, plan) != expected


def test_export_omits_the_training_surfaces_by_default(model, scan_path, reference, tmp_path):
    shared = export_model(tmp_path, "--model", model)
    assert compute_model_digest(shared) == compute_model_digest(model)
    assert all(value.numel() == 0 for key, value in torch.load(shared / "model.pt").items() if key.startswith("shape."))
    result = Segmenter(shared).segment(scan_path)
    assert "no shape model" in result.report["shape"]["reason"] and dice(result.mask, reference.mask) > 0.98


def test_the_wheel_carries_its_configs_and_weights(scan_path, tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    python(
        "-S",
        "-m",
        "pancreaseg",
        "segment",
        scan_path,
        "--output",
        "out",
        env=uninstalled(tmp_path / "site"),
        cwd=tmp_path,
    )
    assert json.loads((tmp_path / "out/ct.json").read_text())["versions"]["model"] == compute_model_digest(
        ROOT / "models"
    )


def test_a_missing_extra_names_its_install_command(model, tmp_path, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "pancreaseg.io.itk", raising=False)
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    (tmp_path / "scan.nrrd").touch()
    assert 'pip install ".[formats]"' in refusal(
        capsys, "segment", tmp_path / "scan.nrrd", "--output", tmp_path / "out", "--model", model
    )
