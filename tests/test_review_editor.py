"""The review page's edits, uncertainty and front view, on arrays. Voxels are (z, y, x)."""

import nibabel as nib
import numpy as np
import pytest
from review_folder import BallClickModel
from scipy import ndimage

from pancreaseg.apps.review.editor import Editor
from pancreaseg.apps.review.edits import Click, Spread, Stroke
from pancreaseg.apps.review.thumbnail import reformat_along_mask
from pancreaseg.apps.review.uncertainty import find_uncertainty
from pancreaseg.geometry.scan import Scan

SHAPE = (30, 40, 44)
SPACING_MM = np.array([3.0, 1.5, 1.5])
AFFINE = np.diag([*SPACING_MM[::-1], 1])
MASK = np.zeros(SHAPE, np.uint8)
MASK[2:28, 10:30, 10:30] = 1


def create_editor():
    return Editor(Scan(np.zeros(SHAPE[::-1], np.int16), AFFINE, "ct"), MASK.T, BallClickModel())


def apply_edits(editor, *edits):
    return editor.to_scan_grid(editor.apply_edits(edits)).T


def create_stroke(adds, *voxels, axis=0, radius_mm=5):
    return Stroke(kind="stroke", adds=adds, axis=axis, radius_mm=radius_mm, voxels=voxels)


def create_click(adds, voxel):
    return Click(kind="click", adds=adds, voxel=voxel)


@pytest.mark.parametrize("seed", range(5))
def test_editor_changes_voxels_only_in_each_edits_direction(seed):
    rng = np.random.default_rng(seed)
    editor = create_editor()
    edits = []
    before = MASK
    for _ in range(20):
        adds = bool(rng.integers(2))
        voxel = rng.integers((12, 24, 24), (17, 36, 36)).tolist()
        is_click = rng.integers(2)
        edits.append(create_click(adds, voxel) if is_click else create_stroke(adds, voxel, axis=int(rng.integers(3))))
        after = apply_edits(editor, *edits)
        assert after[*voxel] == adds
        assert (after[after != before] == adds).all()
        before = after
    assert np.array_equal(apply_edits(create_editor(), *edits), after)  # as after a restart of the server


@pytest.mark.parametrize("adds", [False, True])
def test_click_on_a_stroke_overrules_it_without_an_island_or_hole(adds):
    y = 20 if adds else 35
    strokes = [create_stroke(not adds, (15, y, x), (15, y, x + 3)) for x in (17, 20)]
    assert np.array_equal(
        apply_edits(create_editor(), *strokes, create_click(adds, (15, y, 17)))[15, y, 14:26], MASK[15, y, 14:26]
    )


def test_click_beside_a_stroke_leaves_exactly_the_stroke():
    editor = create_editor()
    stroke = create_stroke(False, (15, 20, 22))
    erased = apply_edits(editor, stroke) != MASK
    first_click = create_click(False, (15, 20, 18))
    result = apply_edits(editor, stroke, first_click, create_click(True, (15, 20, 18)))
    assert np.array_equal(result != MASK, erased)


def test_spread_does_not_repeat_an_earlier_click_or_stroke():
    editor = create_editor()
    earlier = [create_stroke(False, (5, 10, 10)), Spread(kind="spread"), create_click(True, (20, 34, 34))]
    before = apply_edits(editor, *earlier)
    after = apply_edits(editor, *earlier, create_stroke(False, (20, 10, 12), (20, 10, 20)), Spread(kind="spread"))
    assert after[19].sum() < before[19].sum()
    assert (after <= before).all()
    assert np.array_equal(after[:14], before[:14])


@pytest.mark.parametrize(("upper", "expected"), [(15, ""), (19, "Slices 6 and 20 are 42 mm apart and were not joined")])
def test_spread_warns_of_slices_that_it_did_not_join(upper, expected):
    strokes = [create_stroke(False, (z, 10, 20)) for z in (5, upper)]
    assert create_editor().apply_edits([*strokes, Spread(kind="spread")]).warning.partition(".")[0] == expected


@pytest.mark.parametrize("axis_codes", ["RAS", "ILP"])
def test_uncertainty_finds_a_thick_region_and_not_the_outline(axis_codes):
    probability = ndimage.gaussian_filter(MASK.astype(np.float32), 0.5)
    probability[20:25, 31:38, 31:38] = 0.5
    image = nib.Nifti1Image(probability.T, AFFINE)
    image = image.as_reoriented(
        nib.orientations.ornt_transform(nib.io_orientation(AFFINE), nib.orientations.axcodes2ornt(axis_codes))
    )
    uncertainty = find_uncertainty(np.asarray(image.dataobj), image.affine)
    assert uncertainty.peaks.tolist() == [[22, 34, 34]]
    assert np.abs(np.argwhere(uncertainty.region) + uncertainty.start - [22, 34, 34]).max() <= 5


def test_uncertainty_of_an_empty_map_is_empty():
    uncertainty = find_uncertainty(np.zeros(SHAPE, np.float32), AFFINE)
    assert not uncertainty.region.any()
    assert not len(uncertainty.peaks)


def test_front_view_follows_a_curved_mask_and_keeps_its_contrast():
    z, y, x = np.indices(SHAPE)
    mask = (np.abs(y - 8 - (x - 22) ** 2 / 25) <= 4) & (np.abs(z - 15) <= 5) & (np.abs(x - 22) <= 18)
    hu = np.where(mask, 100 + 50 * (x % 2), -100).astype(np.float32)
    front = reformat_along_mask(hu, mask, SPACING_MM)
    assert np.allclose(front, hu.max(1))
