"""What the MONAI Label app does with submitted labels. None of it needs Label itself."""

import shutil

import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import voxels

from pancreaseg.apps.label import models as label_models
from pancreaseg.apps.label.models import Models
from pancreaseg.apps.label.submissions import check_submitted, entry_of
from pancreaseg.data.fingerprint import fingerprint
from pancreaseg.files import write_json
from pancreaseg.networks.model import model_id


def copy_model(source, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("model.pt", "plan.json"):
        shutil.copy(source / name, folder)
    return folder


@pytest.fixture
def entries(small_dataset):
    images = sorted((small_dataset / "training/images").iterdir())
    return [entry_of(str(image), str(image.parents[1] / "labels" / image.name), {}) for image in images]


@pytest.fixture
def models(model, tmp_path):
    return Models(copy_model(model, tmp_path / "base"), tmp_path / "app")


def train_as(monkeypatch, change):
    """Fine-tuning gives the base model with a change to its weights."""

    def train(self, labels, run, minutes, device):
        present, weights = self.current(), torch.load(self.base / "model.pt")
        torch.save({key: change(key, value) for key, value in weights.items()}, copy_model(self.base, run) / "model.pt")
        write_json(run / "fingerprint.json", fingerprint([label.facts for label in labels]))
        assert self.current() == present

    monkeypatch.setattr(Models, "_train", train)


def test_a_worse_model_is_not_adopted_and_one_that_is_no_worse_is(models, entries, monkeypatch):
    train_as(monkeypatch, lambda key, value: value * 0 if key.endswith("weight") else value)
    stats = models.fine_tune(entries[:2], 1, "cpu")
    assert stats == models.stats() and stats["fine_tuned_dice"] < 0.2 < 0.6 < stats["present_dice"]
    assert not stats["adopted"] and models.current() == models.base
    train_as(monkeypatch, lambda key, value: value)
    stats = models.fine_tune(entries[:2], 1, "cpu")
    assert stats["adopted"] and models.current().name == "0002"
    assert sorted([*stats["trained_on"], stats["held_out"][0]["case"]]) == ["phantom_000", "phantom_001"]


def test_slabs_alone_cannot_show_that_a_model_is_no_worse(models, entries, monkeypatch, tmp_path):
    train_as(monkeypatch, lambda key, value: value)
    slabs = [{role: str(tmp_path / f"{role}{n}.nii") for role in ("image", "label")} for n in range(2)]
    for slab, entry in zip(slabs, entries):
        for role, path in slab.items():
            nib.save(nib.load(entry[role]).slicer[:, :, 10:15], path)
    stats = models.fine_tune(slabs, 1, "cpu")
    assert stats["fine_tuned_dice"] == stats["present_dice"] and not stats["adopted"]
    assert models.fine_tune([*slabs, entries[2]], 1, "cpu")["adopted"]


def test_a_model_that_0_2_0_stored_is_served_and_never_judged_on_its_own_labels(models, entries, monkeypatch):
    old = copy_model(models.base, models.app_dir / "model" / model_id(models.base) / "0001")
    learnt = [{"digest": label.facts.digest} for label in check_submitted(entries[:3])[0]]
    write_json(old / "fingerprint.json", {"format_version": 1, "cases": learnt})
    assert models.current() == old and models.stats() == {}
    assert "learnt from every label" in models.fine_tune(entries[:3], 1, "cpu")["message"] and models.current() == old
    train_as(monkeypatch, lambda key, value: value)
    assert [row["case"] for row in models.fine_tune(entries, 1, "cpu")["held_out"]] == ["phantom_003"]


def test_fine_tunings_of_the_starter_outlive_new_starter_weights(models, monkeypatch):
    old = copy_model(models.base, models.app_dir / "model/e6f05bc34a59566e/0001")
    assert models.current() == models.base
    monkeypatch.setattr(label_models, "STARTER_MODEL", models.base)
    assert models.current() == old


def test_an_empty_label_is_left_out_and_named(models, entries, tmp_path):
    label = nib.load(entries[0]["label"])
    nib.save(nib.Nifti1Image(voxels(label) * 0, label.affine), tmp_path / "empty.nii")
    stats = models.fine_tune([entries[0] | {"label": str(tmp_path / "empty.nii")}, entries[1]], 1, "cpu")
    assert "marks no pancreas" in stats["left_out"]["phantom_000.nii.gz"] and "two patients" in stats["message"]


def test_label_info_names_the_values(entries, tmp_path):
    label = nib.load(entries[0]["label"])
    gland = voxels(label)
    nib.save(
        nib.Nifti1Image(np.where(gland, 2, np.roll(gland, 9, 0)).astype(np.uint8), label.affine), tmp_path / "a.nii"
    )

    def submit(*names):
        info = {"label_info": [{"name": name, "idx": idx} for idx, name in enumerate(names, 1)]}
        return check_submitted([entry_of(entries[0]["image"], str(tmp_path / "a.nii"), info)])

    assert np.array_equal(submit("liver", "pancreas")[0][0].case.read_gland().voxels, gland)
    assert "'Segment_1'" in submit("Segment_1", "pancreas")[1]["phantom_000.nii.gz"]
