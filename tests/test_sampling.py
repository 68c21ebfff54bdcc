import pickle
from dataclasses import replace
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import voxels

from pancreaseg import ranks
from pancreaseg.bundle_config import load_config, resolve
from pancreaseg.data.cases import Case
from pancreaseg.data.dataset import read_dataset
from pancreaseg.networks.model import PancreasNet
from pancreaseg.plan import TrainingPlan
from pancreaseg.training.cache import PAD, cache_case
from pancreaseg.training.fit import NetworkFit
from pancreaseg.training.sampling import neighbour_rows
from pancreaseg.training.weighting import case_weights


def configured(case, plan, network, seed=0):
    fit = NetworkFit("fit", PancreasNet(plan), network, plan, case.index.parent, [case], seed=seed)
    return load_config("train.yaml", fit=fit)


def batch_of(config, step=0):
    patches = resolve(config, "train#dataset")[step]
    return dict(zip(("image", "label"), resolve(config, "train#prepare_batch")(patches, torch.device("cpu"))))


@pytest.fixture
def single_slice(phantom, tmp_path):
    """One 1 mm slice, and its patient's whole mask, in which slice k is a bar k voxels long."""
    affine, mask = np.diag([2.0, 2.0, 1.0, 1.0]), np.zeros((*phantom[0].shape[:2], 40), np.uint8)
    for k in range(40):
        mask[60 : 60 + k, 60, k] = 1
    nib.save(nib.Nifti1Image(mask, affine), tmp_path / "mask.nii")
    nib.save(nib.Nifti1Image(mask, affine).slicer[:, :, 20:21], tmp_path / "label.nii")
    nib.save(nib.Nifti1Image(voxels(phantom[0])[:, :, :40], affine).slicer[:, :, 20:21], tmp_path / "image.nii")
    return Case("s", "p", tmp_path / "image.nii", tmp_path / "label.nii"), Case("m", "p", label=tmp_path / "mask.nii")


@pytest.fixture(scope="module")
def whole(demo, segmenter, plan, tmp_path_factory):
    case = read_dataset(demo / "phantoms").training[0]
    return cache_case(case, None, plan, segmenter.pipeline.prepare, tmp_path_factory.mktemp("cache"))


def test_neighbours_of_a_single_slice_come_from_the_whole_mask_a_fixed_distance_away(
    single_slice, segmenter, plan, tmp_path
):
    assert plan.spacing_mm == (3, 2, 2)
    case = cache_case(*single_slice, plan, segmenter.pipeline.prepare, tmp_path)
    lengths = np.load(case.gland).sum((1, 2)) / 255
    assert lengths[neighbour_rows(case, 0, depth=2)].round().tolist() == [14, 17, 23, 26]
    assert lengths[PAD].round() == 20


def test_a_slice_never_guides_itself(single_slice, whole, segmenter, plan, tmp_path):
    case = cache_case(single_slice[0], None, plan, segmenter.pipeline.prepare, tmp_path)
    batch = batch_of(configured(case, plan.changed({"training": {"guidance": "exact"}}), "refiner"))
    assert batch["label"].sum() > 0 and batch["image"][:, [0, 2]].sum() == 0
    for depth in (1, 2):
        assert all(PAD + 20 not in neighbour_rows(whole, 20, depth, shift) for shift in range(-4, 5))
    assert neighbour_rows(whole, 20, 1, shift=3) == [PAD + 22, PAD + 24]


def test_training_honours_binary_guidance(whole, plan):
    soft, binary = (
        batch_of(configured(whole, plan.changed({"recurrent": {"binary_guidance": wanted}}), "refiner"))["image"][
            :, ::2
        ]
        for wanted in (False, True)
    )
    assert len(soft.unique()) > 2 and torch.equal(binary, (soft > 0.5).float())


def test_batches_are_seeded_and_hold_the_planned_share_of_empty_slices(whole, plan):
    changes = {"coarse": {"empty_share": 0.7, "batch": 100, "patch": [96, 96]}}
    first, again, other = (batch_of(configured(whole, plan.changed(changes), "axial", seed), 3) for seed in (0, 0, 1))
    assert torch.equal(first["image"], again["image"]) and not torch.equal(first["image"], other["image"])
    assert 55 < (first["label"].amax((1, 2, 3)) < 0.5).sum() < 85


def test_a_spawned_loader_draws_the_batches_of_its_own_rank(whole, plan, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ranks, "rank", lambda: 1)
        second = resolve(configured(whole, plan, "axial"), "train#dataset")
        expected = second[0]["planes"]
    spawned = pickle.loads(pickle.dumps(second))  # it arrives by pickle, in a process that has no process group
    assert torch.equal(spawned[0]["planes"], expected)
    assert not torch.equal(resolve(configured(whole, plan, "axial"), "train#dataset")[0]["planes"], expected)


def test_loader_processes_draw_the_same_clicks_and_are_sent_no_network(whole, plan):
    clicks = plan.changed({"corrector": {"widths": [8, 8], "patch": [8, 8, 8], "batch": 2, "steps": 3}})
    config = configured(whole, clicks, "corrector")
    config["loaders"] = 1
    loader = resolve(config, "corrector#trainer#train_data_loader")
    assert b"UNet" not in pickle.dumps(loader.dataset)
    loader.dataset.attempts["labelled"] = [
        replace(attempt, maps=attempt.maps.clone()) for attempt in loader.dataset.attempts["labelled"] * 300
    ]
    assert torch.equal(next(iter(loader))["image"], loader.dataset[0]["image"])


def test_cases_that_no_person_labelled_get_the_plans_shares():
    def case(number, origin, whole=True):
        facts = {"known": ["pancreas"], "known_ends": (whole, whole), "centres": range(9), "spacing_mm": (2, 1, 1)}
        return SimpleNamespace(patient=number, origin=origin, weight=1, **facts)

    kinds = [("labelled",)] * 2 + [("model-labelled",)] * 2 + [("model-labelled", False)] * 50 + [("rendered",)] * 3
    plan = TrainingPlan(rendered_share=0.5, model_labelled_share=0.4)
    weights = case_weights([case(n, *kind) for n, kind in enumerate(kinds)], np.full(len(kinds), 9.0), plan)
    assert np.add.reduceat(weights, [0, 2, 4, 54]) == pytest.approx([0.3, 0.06, 0.14, 0.5])


def test_a_side_view_of_a_scan_with_no_gland_is_sampled(whole, plan):
    empty = replace(whole, centres=whole.centres * np.nan)
    assert (
        batch_of(configured(empty, plan.changed({"views": ["axial", "coronal"]}), "coronal"))["image"].isfinite().all()
    )
