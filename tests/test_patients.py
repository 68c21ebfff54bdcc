"""One rule for patient identity, in datasets, reviewed output directories and the evaluation of masks."""

import json
import shutil
import warnings

import nibabel as nib
import pytest
from dicom_series import make_series, save_series
from helpers import python
from label_files import AFFINE, ct, save, stripes
from patient_datasets import REGROUPED_DATASETS, VISITS, write_accepted_result, write_listed_dataset

from pancreaseg import InputError
from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.digest import dataset_digest
from pancreaseg.data.masks import MaskSet
from pancreaseg.data.patient_names import infer_patients
from pancreaseg.evaluation.masks import score_masks
from pancreaseg.evaluation.summary import summarise
from pancreaseg.io.jobs import find_jobs

# Computed by release 0.3.0.
RELEASED_DIGESTS = {
    "visits": "d31102a02b685e7d34e1",
    "unlabelled_visit": "5fd6f4fcb04cf5e1913f",
    "split_patient": "d418c0dc7a7d06503fec",
}
PHASES = ("none", "arterial", "portal", "portal_venous", "delayed")


def get_patients(dataset):
    return [case.patient for case in dataset.cases]


def write_series(directory, seed, patient_id, patient_name="Anonymous", number=3):
    series = make_series(nib.Nifti1Image(ct(seed), AFFINE), number=number)
    for image in series:
        image.PatientID = patient_id
        image.PatientName = patient_name
    return save_series(series, directory)


def write_dicom_dataset(directory, patient_ids):
    for seed, (name, patient_id) in enumerate(patient_ids.items()):
        write_series(directory / "images" / name, seed, patient_id)
        save(directory / f"labels/{name}.nii", stripes(1))
    return directory


def write_manifest(directory, patients):
    path = directory / "manifest.csv"
    path.write_text("\n".join(["scan,patient", *(f"{scan},{patient}" for scan, patient in patients.items())]))
    return path


def write_run(directory, folds, patients_by_case):
    directory.mkdir()
    cases = [{"name": name, "patient": patient, "kind": "whole"} for name, patient in patients_by_case.items()]
    (directory / "folds.json").write_text(json.dumps({"format_version": 1, "folds": folds}))
    (directory / "fingerprint.json").write_text(json.dumps({"cases": cases}))
    return directory


def score_patients(directory, **options):
    return [item.row["patient"] for item in score_masks(directory / "out", MaskSet.at(directory / "labels"), **options)]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("ann/baseline ann/followup bob/baseline", "ann ann bob"),
        ("baseline/ann followup/ann baseline/bob", "ann ann bob"),
        ("ann/march ann/june bob/march bob/june", "ann ann bob bob"),
        ("ann/march/thin ann/june/thin bob/march/thin bob/june/thin", "ann ann bob bob"),
        ("ann/2020-01-05/ct ann/20210630/ct", "ann ann"),
        ("ann/abdomen bob/abdomen cy/abdomen", "ann bob cy"),
        ("thin/p1 thick/p1 thin/p2 thick/p2", "p1 p1 p2 p2"),
        ("thin/ann thick/ann thin/bob thin/cy", "ann ann bob cy"),
        ("training/images/p1 validation/images/p1 test/images/p1", "p1 p1 p1"),
        ("p1_follow-up_2_arterial baseline_p1 p1_series3-2 p1_20200105 p1_ct", "p1 p1 p1 p1 p1"),
        ("sub-01_ses-a_ct sub-01_ses-b_ct sub-02_ses-a_ct", "sub-01 sub-01 sub-02"),
        ("scan_0001 pancreas_002 site/scan_3 ct_20200105 t1", "scan_0001 pancreas_002 scan_3 ct_20200105 t1"),
    ],
)
def test_infer_patients_groups_scans_by_their_names(paths, expected):
    assert infer_patients([tuple(path.split("/")) for path in paths.split()]) == expected.split()


def test_dicom_patient_overrides_the_names(tmp_path):
    write_dicom_dataset(tmp_path, {"a": "MRN-1", "b": "MRN-1", "c_arterial": "MRN-2", "c_venous": "MRN-3"})
    shutil.make_archive(tmp_path / "images/b", "zip", tmp_path / "images/b")
    shutil.rmtree(tmp_path / "images/b")
    assert get_patients(read_dataset(tmp_path)) == ["a", "a", "c", "c (2)"]


@pytest.mark.parametrize("patient_id", ["", "ANON", "Anonymized", "000000"])
def test_dicom_placeholder_is_no_patient(tmp_path, patient_id):
    write_dicom_dataset(tmp_path, {"a": patient_id, "b": patient_id})
    assert get_patients(read_dataset(tmp_path)) == ["a", "b"]


def test_malformed_patient_id_is_read_without_a_warning(tmp_path):
    patient_id = "7" * 80
    with warnings.catch_warnings(action="ignore"):
        write_series(tmp_path, 0, patient_id)
    script = "import sys; from pathlib import Path; from pancreaseg.data.dicom_patient import read_dicom_patient"
    process = python("-c", f"{script}; print(read_dicom_patient(Path(sys.argv[1])))", tmp_path)
    assert process.stdout.strip() == patient_id
    assert process.stderr == ""


def test_manifest_overrides_dicom_and_extends_to_unlisted_scans_of_a_patient(tmp_path):
    write_dicom_dataset(tmp_path, {"a": "MRN-1", "b": "MRN-1", "c": "MRN-2", "d": "MRN-2"})
    save(tmp_path / "images/e_venous.nii", ct(9))
    save(tmp_path / "images/e_arterial.nii", ct(10))
    manifest = write_manifest(tmp_path, {"images/a": "X", "images/b": "Y", "images/c": "Z", "images/e_venous.nii": "W"})
    assert get_patients(read_dataset(tmp_path, manifest)) == ["X", "Y", "Z", "Z", "W", "W"]


def test_manifest_that_lists_no_case_is_refused(tmp_path):
    write_listed_dataset(tmp_path, training=["a"])
    with pytest.raises(InputError, match="no row's `scan` is the path or name of a case"):
        read_dataset(tmp_path, write_manifest(tmp_path, {"other.nii": "X"}))


def test_describe_patients_lists_groups_and_no_dicom_identifier(tmp_path):
    write_dicom_dataset(tmp_path, {"a": "MRN-1", "b": "MRN-1", "c": ""})
    expected = "Patients: 2. Cases: 3, grouped 2 by DICOM, 1 by the names.\n  a: a, b"
    assert read_dataset(tmp_path).describe_patients() == expected


@pytest.fixture
def reviewed_visits(tmp_path):
    for seed, name in enumerate(VISITS):
        save(tmp_path / f"scans/{name}.nii", ct(seed))
    for job in find_jobs(tmp_path / "scans", tmp_path / "out"):
        write_accepted_result(tmp_path / "out", job, stripes(1))
    return tmp_path / "out"


def test_reviewed_visits_are_grouped_by_person(reviewed_visits):
    assert get_patients(read_dataset(reviewed_visits)) == ["ann", "ann", "bob", "bob"]


def test_reviewed_mask_annotates_no_lesion(reviewed_visits):
    assert list(read_dataset(reviewed_visits).training[0].read_labels().masks) == ["pancreas"]


def test_report_patient_overrides_the_names(reviewed_visits, tmp_path):
    job = find_jobs(tmp_path / "scans", reviewed_visits)[0]
    write_accepted_result(reviewed_visits, job, stripes(1), patient="P7")
    assert get_patients(read_dataset(reviewed_visits)) == ["P7", "P7", "bob", "bob"]


def test_series_of_one_archive_are_grouped_by_dicom_patient(tmp_path):
    for number, patient_id in enumerate(["MRN-1", "MRN-2", "MRN-1"]):
        write_series(tmp_path / "export", number, patient_id, number=number)
    archive = shutil.make_archive(tmp_path / "study", "zip", tmp_path / "export")
    for job in find_jobs(archive, tmp_path / "out"):
        write_accepted_result(tmp_path / "out", job, stripes(1))
        save(tmp_path / f"labels/{job.name}.nii", stripes(1))
    assert get_patients(read_dataset(tmp_path / "out")) == ["study", "study (2)", "study"]
    assert score_patients(tmp_path) == ["study", "study (2)", "study"]


def test_evaluation_counts_five_phases_as_one_patient(tmp_path):
    for side in ("out", "labels"):
        for phase in PHASES:
            save(tmp_path / f"{side}/p1_{phase}.nii", stripes(1))
    summary = summarise([item.row for item in score_masks(tmp_path / "out", MaskSet.at(tmp_path / "labels"))])
    assert summary["patients"] == 1
    assert summary["metrics"]["dice"]["interval_95"] is None


@pytest.fixture
def unrelated_masks(tmp_path):
    for side in ("out", "labels"):
        for name in ("site_a", "site_b", "site_c"):
            save(tmp_path / f"{side}/{name}.nii", stripes(1))
    return tmp_path


def test_evaluation_matches_masks_to_manifest_rows_by_name(unrelated_masks):
    manifest = write_manifest(unrelated_masks, {"scans/site/a.nii.gz": "X", "site_b": "X"})
    assert score_patients(unrelated_masks, manifest=manifest) == ["X", "X", "site_c"]


def test_evaluation_takes_dicom_patients_from_the_images(unrelated_masks):
    for seed, (name, patient_id) in enumerate({"a": "MRN-1", "b": "MRN-2", "c": "MRN-1"}.items()):
        write_series(unrelated_masks / f"scans/site/{name}", seed, patient_id)
    scans = {job.name: job for job in find_jobs(unrelated_masks / "scans", unrelated_masks / "out")}
    assert score_patients(unrelated_masks, scans=scans) == ["a", "b", "a"]


@pytest.mark.parametrize("name", ["visits", "unlabelled_visit"])
def test_dataset_digest_equals_that_of_release_0_3_0(tmp_path, name):
    dataset = read_dataset(write_listed_dataset(tmp_path, **REGROUPED_DATASETS[name]))
    assert dataset_digest(dataset) == RELEASED_DIGESTS[name]


def test_dataset_digest_changes_with_a_manifest_or_a_subset(tmp_path):
    dataset = read_dataset(write_listed_dataset(tmp_path, training=VISITS))
    regrouped = read_dataset(tmp_path, write_manifest(tmp_path, {"images/ann": "X", "images/bob": "X"}))
    assert len({dataset_digest(variant) for variant in (dataset, regrouped, dataset.without({"ann"}))}) == 3


def test_run_of_release_0_3_0_keeps_its_patients_and_digest(tmp_path):
    directory = write_listed_dataset(tmp_path, **REGROUPED_DATASETS["split_patient"])
    with pytest.raises(InputError, match="patient ann is in both"):
        read_dataset(directory)
    run = write_run(tmp_path / "run", [["baseline"]], {"ann_baseline": "baseline", "bob_baseline": "baseline"})
    dataset = read_dataset(directory, run_directory=run)
    assert get_patients(dataset) == ["baseline", "baseline", "followup"]
    assert dataset_digest(dataset) == RELEASED_DIGESTS["split_patient"]


def test_run_of_release_0_2_0_keeps_its_patients(tmp_path):
    directory = write_listed_dataset(tmp_path, training=["p1_arterial", "p1_venous"])
    run = write_run(tmp_path / "run", [["p1_arterial"], ["p1_venous"]], {"p1_venous": "p1_venous"})
    assert get_patients(read_dataset(directory, run_directory=run)) == ["p1_arterial", "p1_venous"]


def test_current_run_keeps_the_current_patients(tmp_path):
    directory = write_listed_dataset(tmp_path, **REGROUPED_DATASETS["unlabelled_visit"])
    run = write_run(tmp_path / "run", [["p1"], ["p2"]], {"p1": "p1", "p2": "p2"})
    assert get_patients(read_dataset(directory, run_directory=run)) == ["p1", "p2", "p3", "p4"]


def test_digest_changes_if_a_report_regroups_the_patients_of_a_run(reviewed_visits, tmp_path):
    dataset = read_dataset(reviewed_visits)
    run = write_run(tmp_path / "run", [["ann"], ["bob"]], {case.name: case.patient for case in dataset.training})
    job = find_jobs(tmp_path / "scans", reviewed_visits)[0]
    write_accepted_result(reviewed_visits, job, stripes(1), patient="P7")
    assert dataset_digest(read_dataset(reviewed_visits, run_directory=run)) != dataset_digest(dataset)
