"""Dice for the lesion, the duct and the adjacent organs."""

import json

import numpy as np
import pytest
from label_files import AFFINE, save, stripes

from pancreaseg.data.masks import MaskSet
from pancreaseg.evaluation.masks import score_masks
from pancreaseg.evaluation.structure_dice import compute_structure_dice
from pancreaseg.evaluation.summary import STRUCTURE_COLUMNS, summarise
from pancreaseg.structures import Labels


def write_masks(directory, names=None, **values_by_case):
    for case, values in values_by_case.items():
        save(directory / f"{case}.nii.gz", stripes(*values))
    if names:
        (directory / "dataset.json").write_text(json.dumps({"labels": dict(enumerate(names.split(), 1))}))


def score_rows(directory, **options):
    return [item.row for item in score_masks(directory / "p", MaskSet.at(directory / "t"), **options)]


def get_structure_scores(row):
    return {structure: row[column] for structure, column in STRUCTURE_COLUMNS.items() if column in row}


def test_structures_on_both_sides_are_scored_by_name(tmp_path):
    write_masks(tmp_path / "t", "pancreas pdac pancreatic_duct liver spleen", a=(1, 2, 2, 3, 4, 5))
    write_masks(tmp_path / "p", "liver pancreatic_duct pdac pancreas stomach", a=(4, 3, 4, 2, 1, 1, 5))
    assert get_structure_scores(score_rows(tmp_path)[0]) == pytest.approx({"lesion": 2 / 3, "duct": 1, "liver": 2 / 3})


def test_missed_and_invented_lesions_score_zero_and_true_negatives_are_blank(tmp_path):
    write_masks(tmp_path / "t", "pancreas tumor", a=(1, 2), b=(1, 2), c=(1, 1), d=(1, 1), e=(1, 2))
    write_masks(tmp_path / "p", a=(1, 2), b=(1, 1), c=(1, 2), d=(1, 1))
    rows = score_rows(tmp_path)
    assert [row["lesion_dice"] for row in rows] == [1, 0, 0, None, 0]
    assert summarise(rows)["metrics"]["lesion_dice"]["mean"] == 0.25


def test_binary_masks_have_no_lesion_dice(tmp_path):
    write_masks(tmp_path / "t", a=(1, 2))
    write_masks(tmp_path / "p", a=(1, 1))
    assert get_structure_scores(score_rows(tmp_path)[0]) == {}


@pytest.mark.parametrize(
    ("predicted_name", "expected"), [("arota", {"arteries": 1}), ("arteries", {}), ("celiac_trunk", {})]
)
def test_incomplete_structure_is_scored_only_against_the_same_parts(tmp_path, predicted_name, expected):
    write_masks(tmp_path / "t", "pancreas aorta", a=(1, 2))
    write_masks(tmp_path / "p", f"pancreas {predicted_name}", a=(1, 2))
    assert get_structure_scores(score_rows(tmp_path)[0]) == expected


def test_lesion_is_read_from_the_structure_map_beside_a_mask(tmp_path):
    write_masks(tmp_path / "t", a=(1, 1, 2, 2))
    write_masks(tmp_path / "p", a=(1, 1, 1, 1), a_structures=(1, 2, 3, 4))
    report = {"versions": {"pancreaseg": "0.3.0"}, "lesion_ml": 11.52, "duct_ml": None}
    (tmp_path / "p/a.json").write_text(json.dumps(report))
    assert get_structure_scores(score_rows(tmp_path)[0]) == pytest.approx({"lesion": 2 / 3})


def test_structure_dice_is_compared_between_tools(tmp_path):
    write_masks(tmp_path / "t", a=(1, 2, 2))
    write_masks(tmp_path / "p", a=(1, 2, 2))
    write_masks(tmp_path / "other", a=(1, 1, 2))
    summary = summarise(score_rows(tmp_path, against=tmp_path / "other"))
    assert summary["by_kind"]["whole"]["against"]["lesion_dice"]["difference"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("seed", range(3))
def test_compute_structure_dice_omits_ignored_voxels_and_incomplete_structures(seed):
    true, predicted, ignored = np.random.default_rng(seed).random((3, 6, 7, 8)) < 0.1
    labels = Labels({"liver": true, "veins": true}, AFFINE, ignored, frozenset({"veins"}))
    expected = 2 * (true & predicted)[~ignored].sum() / (true[~ignored].sum() + predicted[~ignored].sum())
    scores = compute_structure_dice(labels, ["liver", "veins", "spleen"], lambda structure: predicted)
    assert scores == pytest.approx({"liver": expected})
