import csv
import json

from helpers import cli, refusal, tiny_preset

from pancreaseg.data.phantom import write_dataset
from pancreaseg.training.run import Run

SPACING_MM = (6.0, 6.0, 9.0)


def test_too_few_patients_are_refused_before_anything_is_written(tmp_path, capsys):
    dataset = write_dataset(tmp_path / "data", 3, spacing_mm=SPACING_MM)
    assert "3 patients are too few" in refusal(capsys, "crossvalidate", dataset, "--output", tmp_path / "cv")
    assert not (tmp_path / "cv").exists()


def test_each_fold_is_kept_out_of_its_own_training_and_resumes(tmp_path, monkeypatch):
    dataset = write_dataset(tmp_path / "data", 5, 0, spacing_mm=SPACING_MM)
    content = json.loads((dataset / "dataset.json").read_text())
    content["unlabelled"] = [content["training"].pop()["image"]]
    (dataset / "dataset.json").write_text(json.dumps(content))
    seen, train, folder = {}, Run.train, tmp_path / "cv"

    def spy(run, fit):
        seen.setdefault(run.folder.name, set()).update(case.patient for case in fit.data)
        train(run, fit)

    monkeypatch.setattr(Run, "train", spy)
    command = ["crossvalidate", dataset, "--output", folder, "--preset", tiny_preset(tmp_path), "--ablations"]
    cli(*command)
    with (folder / "cases.csv").open() as file:
        held_out = {f"fold{row['fold']}": row["patient"] for row in csv.DictReader(file)}
    patients = {f"phantom_00{n}" for n in range(4)}
    assert set(held_out.values()) == patients
    for fold, patient in held_out.items():
        assert seen[fold] - {"phantom_004"} == patients - {patient}
        assert patient not in (folder / fold / "fingerprint.json").read_text()
    summary = json.loads((folder / "summary.json").read_text())
    variants = {"binary guidance", "depth 2", "one direction", "5 sweeps", "true guidance", "out-of-fold guidance"}
    assert variants | {"with model labels"} <= summary["ablations"].keys()
    stored = json.loads((folder / "fold1/ablations.json").read_text())
    del stored["cases"][0]["with model labels"]  # as in a run that began with fewer variants
    (folder / "fold1/ablations.json").write_text(json.dumps(stored))
    seen.clear()
    cli(*command)
    assert list(seen) == ["fold1"] and json.loads((folder / "summary.json").read_text()) == summary
