import json
import shutil
from pathlib import Path

import pytest
import torch

from pancreaseg import InputError, Segmenter
from pancreaseg.devices import has_fast_bfloat16
from pancreaseg.networks.model import initial_model, load_model, with_structures
from pancreaseg.networks.unet import UNet, frozen
from pancreaseg.plan import NetworkPlan
from pancreaseg.training.optimizer import orthogonalised


@pytest.mark.parametrize(
    "changes",
    [{}, {"stem_stride": 2}, {"encoder": "dense", "decoder": "transposed"}, {"encoder": "resnet18", "stem_stride": 2}],
)
def test_folding_batch_norm_changes_nothing_at_any_size(changes):
    torch.manual_seed(0)
    network = UNet(3, 4, NetworkPlan(widths=(8, 16, 24), patch=(32, 32), batch=1, steps=1, empty_share=0, **changes))
    slices = torch.randn(2, 3, 37, 50)
    network(slices * 3 + 1)  # moves the running statistics
    logits = frozen(network, torch.device("cpu"), torch.float32)(slices)
    assert logits.shape == (2, 4, 37, 50)
    torch.testing.assert_close(logits, network.eval()(slices), atol=1e-4, rtol=1e-4)


def test_muon_keeps_the_directions_and_levels_the_singular_values():
    matrix = torch.randn(16, 72, generator=torch.Generator().manual_seed(0)) * torch.linspace(1, 5, 16)[:, None]
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(core, torch.eye(16), atol=0.35, rtol=0)


def test_bfloat16_is_off_where_the_cpu_is_capped(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    assert has_fast_bfloat16(torch.device("cpu"))
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert not has_fast_bfloat16(torch.device("cpu"))


@pytest.mark.parametrize("stem_stride", [1, 2])
def test_a_model_keeps_its_answers_when_its_structures_change(plan, stem_stride):
    before = plan.changed({"structures": ["pancreas", "lesion", "liver"], "refiner": {"stem_stride": stem_stride}})
    after = before.changed({"structures": ["pancreas", "duct", "stomach", "liver"]})
    model, slices = initial_model(before, 0).eval(), torch.randn(2, 3, 32, 32)
    adapted = with_structures(model, before, after)
    torch.testing.assert_close(adapted.refiner(slices)[:, [0, 3]], model.refiner(slices)[:, [0, 2]])


def test_the_modules_own_forward_honours_binary_guidance(plan):
    model, seen = initial_model(plan.changed({"recurrent": {"binary_guidance": True}}), 0).eval(), []
    model.refiner.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    model(torch.randn(1, 1, 3, 32, 32) * 100)
    assert set(seen[0][:, [0, 2]].unique().tolist()) <= {0, 1} and len(seen[0][:, 1].unique()) > 2


@pytest.fixture
def copied(model, tmp_path):
    for name in ("model.pt", "plan.json"):
        shutil.copy(model / name, tmp_path)
    return tmp_path


def test_weights_saved_on_a_gpu_load_without_one(copied, model, monkeypatch):
    state = torch.load(copied / "model.pt")
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(state, copied / "model.pt")
    assert b"cuda:0" in (copied / "model.pt").read_bytes()
    assert torch.equal(load_model(copied).refiner.head.weight, load_model(model).refiner.head.weight)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (Path("a path"), "more than tensors"),
        ([1, 2], "flat dictionary"),
        ({"weight": torch.ones(1)}, "do not fit"),
        ({"format_version": torch.tensor(2)}, "upgrade"),
    ],
)
def test_other_weights_are_refused(copied, content, cause):
    torch.save(content, copied / "model.pt")
    with pytest.raises(InputError, match=cause):
        Segmenter(copied)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"views": ["axial", "coronal"]}, "do not fit"),
        ({"sweps": 3}, "sweps"),
        ({"format_version": 9}, "upgrade"),
        ({"window_hu": [5, 1]}, "low, high"),
    ],
)
def test_other_plans_are_refused(copied, change, cause):
    (copied / "plan.json").write_text(json.dumps(json.loads((copied / "plan.json").read_text()) | change))
    with pytest.raises(InputError, match=cause):
        Segmenter(copied)
