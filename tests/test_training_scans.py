"""A model's record of its training scans keeps those patients out of its scores."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from helpers import ROOT
from patient_datasets import write_listed_dataset

from pancreaseg import InputError
from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.fingerprint import examine_all, fingerprint
from pancreaseg.data.training_scans import FILE_NAME, find_learned_patients, read_training_scans, write_training_scans
from pancreaseg.evaluation.evaluator import select_held_out_cases

RELEASED = ROOT / "tests/fixtures/0.2.0"


@pytest.fixture
def dataset(tmp_path):
    names = {"training": ["ann_baseline", "ann_followup", "bob", "cy"], "unlabelled": ["dee"]}
    return read_dataset(write_listed_dataset(tmp_path / "data", **names))


def write_model(directory, dataset, initial_model=None):
    """Return a directory that holds only the record, as a shared model does."""
    directory.mkdir()
    (directory / "fingerprint.json").write_text(json.dumps(fingerprint(examine_all(dataset))))
    write_training_scans(directory, dataset, initial_model)
    (directory / "fingerprint.json").unlink()
    return directory


def find_all_learned(model, dataset):
    return find_learned_patients(model, dataset, (case.patient for case in dataset.cases))


def test_record_covers_labelled_and_unlabelled_scans_but_not_the_fold(dataset, tmp_path):
    model = write_model(tmp_path / "model", dataset.holding_out({"bob"}))
    assert find_all_learned(model, dataset) == {"ann", "cy", "dee"}


def test_record_holds_only_digests(dataset, tmp_path):
    content = json.loads((write_model(tmp_path / "model", dataset) / FILE_NAME).read_text())
    assert [len(bytes.fromhex(digest)) for digest in content.pop("digests")] == [8] * 5
    assert content == {"format_version": 1, "is_complete": True}


def test_renamed_and_reoriented_scan_identifies_its_patient(dataset, tmp_path):
    model = write_model(tmp_path / "model", dataset.without({"ann", "cy", "dee"}))
    directory = write_listed_dataset(tmp_path / "other", training=["x_baseline", "y"], unlabelled=["x_followup"])
    image = nib.load(tmp_path / "data/images/bob.nii").as_reoriented([[2, 1], [0, -1], [1, 1]])
    nib.save(nib.Nifti1Image(image.get_fdata(dtype=np.float32), image.affine), directory / "images/x_followup.nii")
    assert find_learned_patients(model, read_dataset(directory), ["x", "y"]) == {"x"}


def test_fine_tuned_model_inherits_the_initial_models_scans(dataset, tmp_path):
    initial = write_model(tmp_path / "initial", dataset.without({"ann", "cy", "dee"}))
    tuned = write_model(tmp_path / "tuned", dataset.without({"ann", "bob", "dee"}), initial)
    assert find_all_learned(tuned, dataset) == {"bob", "cy"}


def test_record_is_incomplete_if_the_initial_model_has_none(dataset, tmp_path):
    assert not read_training_scans(write_model(tmp_path / "tuned", dataset, RELEASED / "model")).is_complete


def test_released_run_is_recorded_by_its_fingerprint():
    assert find_all_learned(RELEASED / "run", read_dataset(RELEASED / "dataset")) == {"phantom_000", "phantom_001"}


def test_released_run_inherits_the_scans_of_its_init(tmp_path):
    run = shutil.copytree(RELEASED / "run", tmp_path / "run")
    (run / "fingerprint.json").write_text('{"cases": []}')
    (run / "run.json").write_text(json.dumps({"init": str(RELEASED / "run")}))
    assert read_training_scans(run).digests == {"e3c4af48213085c7", "256d6d90658efc4d"}


def test_record_of_a_later_format_is_refused(tmp_path):
    (tmp_path / FILE_NAME).write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="upgrade pancreaseg"):
        read_training_scans(tmp_path)


def test_evaluation_without_a_validation_list_scores_only_unlearned_patients(dataset, tmp_path):
    held_out, learned = select_held_out_cases(dataset, write_model(tmp_path / "model", dataset.without({"bob"})))
    assert [case.name for case in held_out] == ["bob"]
    assert [case.name for case in learned] == ["ann_baseline", "ann_followup", "cy"]


def test_evaluation_of_the_training_set_is_refused(dataset, tmp_path):
    with pytest.raises(InputError, match="learned from the patients of all 4 cases"):
        select_held_out_cases(dataset, write_model(tmp_path / "model", dataset))


def test_model_without_a_record_needs_a_validation_list(dataset):
    with pytest.raises(InputError, match="does not record its training scans"):
        select_held_out_cases(dataset, RELEASED / "model")
    held_out, _ = select_held_out_cases(dataset.holding_out({"bob"}), RELEASED / "model")
    assert [case.name for case in held_out] == ["bob"]
