import csv
import json
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
import surface_distance
from helpers import cli, refusal
from label_files import ct, save, save_slicer, stripes
from scipy import ndimage

from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.masks import MaskSet
from pancreaseg.evaluation.images import add_images, scans_by_name
from pancreaseg.evaluation.masks import score_masks, score_masks_on_dataset
from pancreaseg.evaluation.metrics import case_metrics
from pancreaseg.evaluation.report import headline
from pancreaseg.evaluation.summary import bootstrap_interval, volume_icc

AFFINE = np.diag([0.8, 1.1, 2.5, 1])


def cube(start, stop):
    mask = np.zeros((20, 20, 20), bool)
    mask[5:15, 5:15, start:stop] = True
    return mask


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(5))
def test_surface_metrics_agree_with_surface_distance(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 30, 26, 22)), (0, 3, 3, 2))
    true, predicted = noise[0] > 0.02, noise[0] + 0.7 * noise[1] > 0.02
    found, peer = (
        case_metrics(predicted, true, AFFINE),
        surface_distance.compute_surface_distances(true, predicted, AFFINE.diagonal()[:3]),
    )
    areas = [peer["surfel_areas_gt"].sum(), peer["surfel_areas_pred"].sum()]
    expected = {
        "dice": surface_distance.compute_dice_coefficient(true, predicted),
        "hausdorff_mm": surface_distance.compute_robust_hausdorff(peer, 100),
        "hd95_mm": surface_distance.compute_robust_hausdorff(peer, 95),
        "mean_surface_mm": np.average(surface_distance.compute_average_surface_distance(peer), weights=areas),
        "surface_dice": surface_distance.compute_surface_dice_at_tolerance(peer, 2),
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-4)


def test_overlap_metrics_by_hand():
    found = case_metrics(cube(2, 8), cube(4, 12), AFFINE, lesion=cube(7, 11))
    expected = {
        **{
            "dice": 8 / 14,
            "jaccard": 0.4,
            "precision": 4 / 6,
            "recall": 0.5,
            "voe": 0.6,
            "rvd": -0.25,
            "fn": 0.4,
            "fp": 0.2,
        },
        **{
            "rmse": (600 / 8000) ** 0.5,
            "slice_dice": 0.4,
            "poor_slices": 6,
            "lesion_coverage": 0.25,
            "hausdorff_mm": 10,
        },
        "false_positive_ml": 0.44,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)


def test_empty_masks():
    empty, full, diagonal = cube(0, 0), cube(4, 12), np.linalg.norm(20 * AFFINE.diagonal()[:3])
    keys = ("dice", "precision", "recall", "rvd", "hd95_mm", "surface_dice")
    assert [case_metrics(empty, empty, AFFINE)[key] for key in keys] == [1, 1, 1, 0, 0, 1]
    assert [case_metrics(empty, full, AFFINE)[key] for key in keys] == [0, None, 0, -1, diagonal, 0]
    assert [case_metrics(full, empty, AFFINE)[key] for key in keys] == [0, 0, None, None, diagonal, 0]


def test_the_bootstrap_draws_patients_and_not_cases():
    values, patients = np.random.default_rng(0).normal(size=100), [str(n) for n in range(100)]
    low, high = bootstrap_interval(values, patients)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)
    assert bootstrap_interval(np.tile(values, 9), patients * 9) == pytest.approx([low, high])


@pytest.fixture
def write(tmp_path):
    def save(name, mask, affine=AFFINE):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nib.save(nib.Nifti1Image(mask.astype(np.uint8), affine), tmp_path / f"{name}.nii.gz")

    return save


def evaluate(folder, *options):
    cli("evaluate", folder / "p", folder / "t", "--output", folder / "out", *options)
    return json.loads((folder / "out/summary.json").read_text())


def test_a_missing_prediction_is_counted_and_names_stay_text(write, tmp_path):
    write("t/a", cube(4, 12))
    write("t/=<img src=x>", cube(4, 12))
    write("p/a_0000", cube(4, 12))
    summary = evaluate(tmp_path)
    assert summary["missing"] == ["=<img src=x>"] and summary["metrics"]["dice"]["mean"] == 0.5
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<img src=x>" not in page and "&lt;img src=x&gt;" in page and "http:" not in page and "https:" not in page
    with (tmp_path / "out/cases.csv").open() as file:
        assert [(row["case"], row["dice"]) for row in csv.DictReader(file)] == [("'=<img src=x>", "0.0"), ("a", "1.0")]


def test_another_grid_is_an_error_that_names_the_case(write, tmp_path, capsys):
    write("t/odd", cube(4, 12))
    write("p/odd", cube(4, 12), np.eye(4))
    assert "case odd" in refusal(capsys, "evaluate", tmp_path / "p", tmp_path / "t", "--output", tmp_path / "out")


@pytest.mark.parametrize("sides", ["p", "t", "pt"])
def test_label_picks_the_pancreas_out_of_a_multi_organ_mask(write, tmp_path, capsys, sides):
    for side in "pt":
        write(f"{side}/a", 7 * cube(4, 12) + cube(14, 18) if side in sides else cube(4, 12))
    assert "label" in refusal(capsys, "evaluate", tmp_path / "p", tmp_path / "t", "--output", tmp_path / "out")
    assert evaluate(tmp_path, "--label", 7)["metrics"]["dice"]["mean"] == 1


def test_a_label_value_that_no_mask_has_is_refused(write, tmp_path, capsys):
    for side in "pt":
        write(f"{side}/a", 7 * cube(4, 12) + cube(14, 18))
    options = ["evaluate", tmp_path / "p", tmp_path / "t", "--output", tmp_path / "out", "--label"]
    assert "no mask has 11, only 1, 7" in refusal(capsys, *options, 11)
    assert "no mask has 11" in refusal(capsys, *options, 7, "--true-label", 11)


def scores(folder, *picks):
    return [item.row for item in score_masks(folder / "p", MaskSet.at(folder / "t"), *picks)]


def test_a_label_value_means_the_same_on_both_sides(write, tmp_path):
    for side in "pt":
        write(f"{side}/a", cube(4, 8) + 2 * cube(8, 18))
    assert [(row["dice"], row["volume_ml"]) for row in scores(tmp_path, [1])] == [(1, pytest.approx(0.88))]


def test_masks_are_read_by_their_own_names(write, tmp_path, capsys):
    write("p/a", cube(4, 12))
    segments = [("liver", 0, 1), ("pancreas", 0, 2)]
    save_slicer(tmp_path / "t/a.seg.nrrd", [cube(14, 18) + 2 * cube(4, 12)], segments, AFFINE)
    assert scores(tmp_path)[0]["dice"] == scores(tmp_path, [1])[0]["dice"] == 1
    assert "liver: 1 'liver'" in capsys.readouterr().out
    assert scores(tmp_path, None, ["Liver"])[0]["dice"] == 0
    write("p/a", cube(14, 18) + 2 * cube(4, 12))
    (tmp_path / "p/dataset.json").write_text('{"labels": {"background": 0, "spleen": 1, "pancreas": 2}}')
    assert scores(tmp_path)[0]["dice"] == 1


def test_cases_named_pancreas_are_not_the_organs_of_one_label(write, tmp_path):
    for name in ("pancreas", "pancreas_2"):
        write(f"p/{name}", cube(4, 12))
        write(f"t/{name}", cube(4, 8) + 2 * cube(8, 12))
        assert [row["lesion_coverage"] for row in scores(tmp_path)] == [1] * len(list(tmp_path.glob("t/*")))


def test_masks_are_scored_against_a_dataset_by_its_names(tmp_path):
    case = {"image": save(tmp_path / "a.nii", ct(0)).name, "label": save(tmp_path / "l.nii", stripes(1, 7)).name}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"liver": 1, "pancreas": 7}, "training": [case]}))
    cases = read_dataset(tmp_path).training
    for values, label in (((0, 1), None), ((0, 1), [7]), ((3, 9), [9])):
        masks = save(tmp_path / "p/a.nii", stripes(*values)).parent
        assert [item.row["dice"] for item in score_masks_on_dataset(masks, cases, label)] == [1]


def test_cropped_masks_are_scored_whole(write, tmp_path):
    for side, (start, stop) in {"p": (2, 8), "t": (4, 12)}.items():
        write(
            f"{side}/a", cube(start, stop)[:, :, start:stop], AFFINE @ nib.affines.from_matvec(np.eye(3), [0, 0, start])
        )
    assert scores(tmp_path)[0]["dice"] == pytest.approx(8 / 14)


def test_ignored_voxels_and_scans_with_no_pancreas_stay_out_of_the_mean(write, tmp_path):
    write("t/a", cube(4, 12) + 2 * cube(14, 18))
    write("p/a", cube(8, 12) | cube(14, 18))
    for side in "pt":
        write(f"{side}/chest", cube(0, 0))
    (tmp_path / "t/dataset.json").write_text('{"labels": {"pancreas": 1, "ignore": 2}}')
    summary = evaluate(tmp_path)
    assert (
        summary["metrics"]["dice"]["mean"] == pytest.approx(2 / 3) and summary["by_kind"]["no_pancreas"]["cases"] == 1
    )
    assert headline(summary) == "Dice 0.667 on whole scans (1); 0.0 mL marked on scans with no pancreas (1)"


def test_stray_voxels_cost_no_memory():
    true = np.zeros((200, 200, 200), bool)
    true[90:110, 90:110, 90:110] = True
    predicted = true.copy()
    predicted[0, 0, 0] = predicted[-1, -1, -1] = True
    tracemalloc.start()
    found = case_metrics(predicted, true, np.eye(4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["hausdorff_mm"] == pytest.approx(90 * 3**0.5) and peak < true.nbytes / 4


def test_no_interval_comes_from_under_five_patients():
    assert bootstrap_interval(np.arange(8.0), list("aabbccdd")) is None and bootstrap_interval(
        np.ones(5), list("abcde")
    )


def test_the_volumes_icc_agrees_with_an_analysis_of_variance():
    random = np.random.default_rng(0)
    table = random.normal(70, 15, (9, 1)) + random.normal((8, 0), 6, (9, 2))
    cases, raters = (table.mean(axis, keepdims=True) - table.mean() for axis in (1, 0))
    error = ((table - table.mean() - cases - raters) ** 2).sum() / 8
    of_cases, of_raters = (2 * (cases**2).sum() / 8 - error) / 2, (9 * (raters**2).sum() - error) / 9
    found = volume_icc([{"volume_ml": first, "true_volume_ml": second} for first, second in table])
    assert found == pytest.approx(of_cases / (of_cases + of_raters + error))


def test_two_tools_are_compared_case_by_case_and_slabs_stay_apart(write, tmp_path):
    for n, name in enumerate("abcde"):
        write(f"t/{name}", cube(4, 12 + n))
        write(f"p/{name}", cube(4, 12 + n))
        write(f"other/{name}", 7 * cube(6, 12 + n) + cube(1, 2))
    write("t/slab", cube(0, 8))
    write("p/slab", cube(4, 12))
    summary = evaluate(tmp_path, "--against", tmp_path / "other", "--label", 7)
    whole, leads = summary["by_kind"]["whole"], [2 / (14 + 2 * n) for n in range(5)]
    paired = whole["against"]["dice"]
    assert (paired["difference"], paired["better"], paired["worse"]) == (pytest.approx(np.mean(leads)), 5, 0)
    assert min(leads) <= paired["interval_95"][0] < paired["difference"] < paired["interval_95"][1] <= max(leads)
    assert summary["metrics"] == whole["metrics"] and whole["metrics"]["dice"]["median"] == whole["volume_icc"] == 1
    assert summary["against_missing"] == ["slab"] and summary["by_kind"]["slab"]["metrics"]["dice"]["mean"] == 0.5
    assert summary["inputs"] == {"predictions": "p", "labels": "t", "against": "other"}


def test_the_worst_cases_are_drawn_over_their_own_scan(write, tmp_path):
    write("t/a", cube(4, 12))
    write("p/a", cube(4, 11))
    hu = nib.Nifti1Image(np.where(cube(11, 12), 90, -90).astype(np.int16), AFFINE)
    nib.save(hu.slicer[::-1, 2:], tmp_path / "a_0000.nii")
    (scored,) = score_masks(tmp_path / "p", MaskSet.at(tmp_path / "t"))
    add_images([scored], scans_by_name(tmp_path / "a_0000.nii", tmp_path / "out", ["a", "b"]))
    (error_slice,) = scored.error_slices
    assert np.count_nonzero(error_slice.true) == 100
    assert np.array_equal(error_slice.hu == 90, error_slice.true)
