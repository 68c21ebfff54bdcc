import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from helpers import cli, refusal, voxels

from pancreaseg import InputError
from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.fingerprint import examine_all, fingerprint
from pancreaseg.data.folds import make_folds, tuning_patients
from pancreaseg.data.phantom import write_dataset
from pancreaseg.data.planner import make_plan, training_bytes
from pancreaseg.plan import Plan


def facts_of(folder):
    return fingerprint(examine_all(read_dataset(folder)))


@pytest.fixture
def data(small_dataset, tmp_path):
    return shutil.copytree(small_dataset, tmp_path / "data")


def edit(data, change):
    content = json.loads((data / "dataset.json").read_text())
    change(content)
    (data / "dataset.json").write_text(json.dumps(content))


def test_three_layouts_give_the_same_cases(data, tmp_path):
    raw = tmp_path / "raw"
    shutil.copytree(data / "training/labels", raw / "labelsTr")
    (raw / "imagesTr").mkdir()
    for image in (data / "training/images").iterdir():
        shutil.copy(image, raw / "imagesTr" / image.name.replace(".nii", "_0000.nii"))
    (raw / "imagesTr/._phantom_000_0000.nii.gz").write_bytes(b"clutter")
    (raw / "dataset.json").write_text(
        json.dumps({"labels": {"background": 0, "pancreas": 1}, "file_ending": ".nii.gz"})
    )
    assert facts_of(data) == facts_of(raw) == facts_of(data / "training")


def test_the_plan_follows_spacing_organ_size_and_memory(data, tmp_path):
    facts = facts_of(data)
    finer = make_plan(facts_of(write_dataset(tmp_path / "fine", 1, spacing_mm=(2.0, 2.0, 3.0))))
    smaller = make_plan(facts_of(write_dataset(tmp_path / "small", 1, spacing_mm=(2.0, 2.0, 3.0), gland_scale=0.6)))
    assert (make_plan(facts).spacing_mm, finer.spacing_mm) == ((6, 4, 4), (3, 2, 2))
    assert smaller.refiner.patch[1] < finer.refiner.patch[1] and smaller.organ_volume_ml[1] < finer.organ_volume_ml[1]
    roomy, tight = make_plan(facts).coarse, make_plan(facts, memory_gb=0.02).coarse
    assert tight.batch < roomy.batch and tight.batch * training_bytes(tight) <= 0.02 * 2**30
    with pytest.raises(InputError, match="memory"):
        make_plan(facts, memory_gb=1e-5)


def test_many_clipped_slices_of_one_patient_do_not_sway_the_fingerprint(data):
    before, entries = facts_of(data), []
    image, label = (nib.load(data / f"training/{role}/phantom_000.nii.gz") for role in ("images", "labels"))
    for k in np.flatnonzero(voxels(label).any((0, 1))):
        nib.save(nib.Nifti1Image(voxels(image)[:, :, k : k + 1].clip(0, 60), np.diag([1, 1, 1, 1])), data / f"i{k}.nii")
        nib.save(nib.Nifti1Image(voxels(label)[:, :, k : k + 1], np.diag([1, 1, 1, 1])), data / f"l{k}.nii")
        entries.append({"image": f"i{k}.nii", "label": f"l{k}.nii", "patient": "sliced", "clipped_to_hu": [0, 60]})
    edit(data, lambda content: content["training"].extend(entries))
    after = facts_of(data)
    assert len(entries) > 8 and after["patients"] == before["patients"] + 1
    for key in ("spacing_mm", "organ_extent_mm", "organ_volume_ml", "organ_hu"):
        assert after[key] == before[key]


def test_an_organ_of_implausible_size_is_named(data, tmp_path, capsys):
    for role in ("images", "labels"):
        path = data / f"training/{role}/phantom_001.nii.gz"
        nib.save(nib.Nifti1Image(voxels(path), nib.load(path).affine @ np.diag([1, 1, 4, 1])), path)
    cli("plan", data, "--output", tmp_path / "run")
    assert "implausible size: phantom_001" in capsys.readouterr().err
    assert Plan.load(tmp_path / "run").organ_extent_mm[0] < 120


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda v, a: (v, a @ np.diag([1.1, 1, 1, 1])), "grid"),
        (lambda v, a: (v, a @ nib.affines.from_matvec(np.eye(3), [3, 0, 0])), "grid"),
        (lambda v, a: (v, a @ np.diag([-1, 1, 1, 1])), "grid"),
        (lambda v, a: (v * 0, a), "no pancreas"),
        (lambda v, a: (v * 7, a), "values"),
    ],
)
def test_a_bad_label_is_found_by_plan(data, tmp_path, capsys, change, cause):
    path = data / "training/labels/phantom_002.nii.gz"
    nib.save(nib.Nifti1Image(*change(voxels(path), nib.load(path).affine)), path)
    message = refusal(capsys, "plan", data, "--output", tmp_path / "run")
    assert "case phantom_002" in message and cause in message
    assert not (tmp_path / "run").exists()


def test_one_patient_on_both_sides_is_found(data, tmp_path, capsys):
    shutil.copy(data / "training/images/phantom_000.nii.gz", data / "validation/images/phantom_004.nii.gz")
    assert "one scan under two patients" in refusal(capsys, "plan", data, "--output", tmp_path / "run")
    edit(data, lambda content: content["validation"][0].update(patient="phantom_003"))
    assert "phantom_003 is in both" in refusal(capsys, "plan", data, "--output", tmp_path / "run")


def test_a_validation_scan_cannot_slip_into_self_training(data, tmp_path, capsys):
    shutil.copy(data / "validation/images/phantom_004.nii.gz", data / "other.nii.gz")
    edit(data, lambda content: content.update(unlabelled=["other.nii.gz"]))
    assert "phantom_004 and other are one scan" in refusal(capsys, "plan", data, "--output", tmp_path / "run")


def test_validation_patients_leave_every_other_list(data):
    label, image = "validation/labels/phantom_004.nii.gz", data / "other.nii.gz"
    image.touch()
    extra = {"masks": [{"label": label}], "unlabelled": [{"image": image.name, "patient": "phantom_004"}]}
    edit(data, lambda content: content.update(extra))
    assert read_dataset(data).masks == read_dataset(data).unlabelled == ()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_list_saved_on_windows_reads_the_same(data, encoding):
    clean, text = read_dataset(data), (data / "dataset.json").read_text()
    (data / "dataset.json").write_bytes(text.replace("/", "\\\\").replace("\n", "\r\n").encode(encoding))
    assert read_dataset(data) == clean


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"validation":', '"Validation":', "write the list"),
        ('"validation":', '"training":', "twice"),
        ('"label":', '"lable":', "lable"),
        ("]\n}", "],}", "line"),
    ],
)
def test_a_slip_in_the_list_is_named(data, old, new, cause):
    (data / "dataset.json").write_text((data / "dataset.json").read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_dataset(data)


def test_folds_keep_patients_whole_and_spread_the_whole_scans():
    cases = [
        {"patient": f"{kind}{n}", "kind": kind}
        for kind, count in (("whole", 4), ("slab", 13), ("slice", 9))
        for n in range(count)
    ]
    folds = make_folds(cases * 2)
    assert sorted(patient for fold in folds for patient in fold) == sorted(case["patient"] for case in cases)
    assert [sum(patient.startswith("whole") for patient in fold) for fold in folds] == [1] * 4
    assert [patient[:4] for patient in tuning_patients(cases, 0.15)] == ["slab", "slab", "whol"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "empty"), ("coarse: {steps: 5}\ncoarse: {batch: 2}", "twice"), ("coarse: {step: 5}", "coarse.step")],
)
def test_a_slip_in_a_preset_is_named(small_dataset, tmp_path, capsys, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    options = ["--output", tmp_path / "run", "--preset", tmp_path / "mine.yaml"]
    assert cause in refusal(capsys, "plan", small_dataset, *options)


@pytest.mark.parametrize("is_declared", [True, False])
def test_the_window_stays_within_what_clipped_images_hold(data, is_declared):
    assert make_plan(facts_of(data)).window_hu[0] < -100
    for path in (data / "training/images").iterdir():
        image = nib.load(path)
        nib.save(nib.Nifti1Image(voxels(image).clip(-100, 140), image.affine), path)
    if is_declared:
        edit(data, lambda content: [entry.update(clipped_to_hu=[-100, 140]) for entry in content["training"]])
    assert make_plan(facts_of(data)).window_hu == (-100, 140)
