"""The evaluation's page: its worst cases, their slices, and the CT that it embeds."""

import io
import json
import re

import matplotlib.colors
import matplotlib.image
import nibabel as nib
import numpy as np
import pytest
from helpers import cli
from label_files import AFFINE, ct, save, stripes

from pancreaseg.data.dataset import read_dataset
from pancreaseg.evaluation.cases import score_model
from pancreaseg.evaluation.error_slices import select_error_slices
from pancreaseg.evaluation.figures import LESION_COLOUR, draw_error_slice
from pancreaseg.evaluation.masks import score_masks_on_dataset
from pancreaseg.evaluation.report import WORST_CASES


def decode_png(png):
    return matplotlib.image.imread(io.BytesIO(png))[..., :3]


def count_lesion_pixels(error_slice):
    distances = np.abs(decode_png(draw_error_slice(error_slice)) - matplotlib.colors.to_rgb(LESION_COLOUR))
    return np.count_nonzero(distances.max(2) < 0.01)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    """One bad mask, one large false positive, and more specks in scans with no pancreas than the page has room for."""
    directory = tmp_path_factory.mktemp("report")
    speck = stripes(0)
    speck[5, 5, 5] = 1
    cases = {f"chest_{index}": (stripes(0), speck) for index in range(WORST_CASES + 1)}
    cases |= {"poor": (stripes(1, 1, 1), stripes(1)), "spill": (stripes(0), stripes(1, 1, 1))}
    for name, (true, predicted) in cases.items():
        save(directory / f"t/{name}.nii", true)
        save(directory / f"p/{name}.nii", predicted)
        save(directory / f"scans/{name}.nii", ct(0))
    (directory / "scans/spill.nii").write_bytes((directory / "scans/poor.nii").read_bytes()[:500])
    cli("evaluate", directory / "p", directory / "t", "--output", directory / "out", "--images", directory / "scans")
    return directory / "out"


@pytest.fixture(scope="module")
def page(report_directory):
    return (report_directory / "report.html").read_text(encoding="utf-8")


def test_specks_do_not_hide_the_worst_cases(page):
    assert re.findall(r'alt="Errors in (\w+)"', page)[:2] == ["poor", "spill"]


def test_every_link_has_a_target(page):
    targets = set(re.findall(r'href="#([\w-]+)"', page))
    assert {"worst", "figure-8", "row-8"} <= targets
    assert targets <= set(re.findall(r'id="([\w-]+)"', page))


def test_damaged_backdrop_costs_no_score(report_directory, page):
    summary = json.loads((report_directory / "summary.json").read_text())
    assert summary["by_kind"]["no_pancreas"]["metrics"]["error_ml"]["worst_case"] == "spill"
    assert "The scan of spill is damaged" in page
    assert str(report_directory.parent) not in page


@pytest.mark.parametrize("seed", range(6))
def test_slice_number_and_position_locate_the_error_in_any_axis_order(seed):
    generator = np.random.default_rng(seed)
    true = stripes(1, 1)
    predicted = true.copy()
    predicted[:, :, 6] = 0
    orientation = np.c_[generator.permutation(3), generator.choice([-1, 1], 3)]
    images = [nib.Nifti1Image(mask, AFFINE).as_reoriented(orientation) for mask in (predicted, true)]
    predicted, true = (np.asarray(image.dataobj) > 0 for image in images)
    (error_slice,) = select_error_slices(predicted, true, None, images[0].affine, None)
    assert np.count_nonzero((predicted != true).take(error_slice.number - 1, orientation[2, 0])) == 32
    assert error_slice.position_mm == pytest.approx(36)


def test_lesion_off_the_worst_slice_is_outlined_on_a_slice_of_its_own():
    true = stripes(1, 1) > 0
    predicted = true.copy()
    predicted[:, :, 2] = False
    lesion = np.zeros_like(true)
    lesion[3:5, 4:7, 5] = True
    worst_slice, lesion_slice = select_error_slices(predicted, true, lesion, AFFINE, None)
    assert (worst_slice.number, lesion_slice.number) == (3, 6)
    assert count_lesion_pixels(worst_slice) == 0
    assert count_lesion_pixels(lesion_slice) > 50


@pytest.mark.parametrize(("options", "has_ct"), [({}, False), ({"include_ct": True}, True)])
def test_scores_of_a_model_hold_ct_only_on_request(segmenter, small_dataset, options, has_ct):
    scored = score_model(segmenter.pipeline, read_dataset(small_dataset).validation[0], **options)
    assert (scored.error_slices[0].hu is not None) == has_ct


@pytest.fixture
def dataset_directory(tmp_path):
    save(tmp_path / "images/a.nii", ct(0))
    save(tmp_path / "labels/a.nii", stripes(1, 1, 1))
    save(tmp_path / "p/a.nii", stripes(1))
    return tmp_path


@pytest.mark.parametrize(("options", "has_ct"), [({}, False), ({"include_ct": True}, True)])
def test_scores_of_masks_on_a_dataset_hold_ct_only_on_request(dataset_directory, options, has_ct):
    (scored,) = score_masks_on_dataset(dataset_directory / "p", read_dataset(dataset_directory).training, **options)
    assert (scored.error_slices[0].hu is not None) == has_ct


def test_damaged_image_of_a_dataset_costs_no_score(dataset_directory):
    (dataset_directory / "images/a.nii").write_bytes(b"damaged")
    (scored,) = score_masks_on_dataset(dataset_directory / "p", read_dataset(dataset_directory).training)
    assert scored.row["dice"] == 0.5
    assert scored.is_scan_unreadable
