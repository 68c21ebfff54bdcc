"""Clicks and redrawn slices. The corrector's weights are set by hand here, so that no test depends on its training."""

import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import cli, dice, stages, tiny_preset
from nibabel import orientations
from scipy import ndimage

from pancreaseg import Segmenter
from pancreaseg.apps.label.clicks import RIGHT_HANDED, ClickedScan
from pancreaseg.errors import InputError
from pancreaseg.geometry.scan import Scan
from pancreaseg.networks.model import load_model, save_model, with_structures
from pancreaseg.plan import Plan
from pancreaseg.segment.marks import axial_axis
from pancreaseg.training.click_batches import ClickLoss
from pancreaseg.training.simulated_user import next_click

AFFINE = np.diag([1.5, 1.5, 3.0, 1.0])
GLAND, LEAK, TWIN = np.s_[20:50, 20:40, 10:20], np.s_[50:62, 24:36, 6:18], np.s_[50:62, 44:52, 6:18]
IN_GLAND, IN_LEAK = (52.5, 45, 45), (84, 45, 36)


def drawn(*parts):
    mask = np.zeros((120, 64, 30), np.uint8)
    for part in parts:
        mask[part] = 1
    return mask


def turned(array, axes="RAS", degrees=0):
    """A scan of the same patient, stored another way."""
    image = nib.Nifti1Image(array, AFFINE)
    image = image.as_reoriented(
        orientations.ornt_transform(nib.io_orientation(AFFINE), orientations.axcodes2ornt(axes))
    )
    tilt = nib.affines.from_matvec(nib.eulerangles.euler2mat(x=np.radians(degrees)))
    return Scan(np.asarray(image.dataobj), tilt @ image.affine, "ct"), tilt


HU = (-100 + 200 * drawn(GLAND).astype(np.int16) + 110 * drawn(LEAK, TWIN)).astype(np.int16)


@pytest.fixture(scope="module")
def clicker(model, plan, tmp_path_factory):
    """A model whose corrector calls every voxel wrong that has about the clicked one's HU."""
    folder, wanted = tmp_path_factory.mktemp("clicks"), plan.changed({"corrector": {"widths": [8, 8], "doubt_mm": 1e3}})
    network = with_structures(load_model(model), plan, wanted)
    with torch.no_grad():
        for parameter in network.corrector.parameters():
            parameter.zero_()
        network.corrector.lateral.weight[0, 1, 1, 4], network.corrector.answer.weight[0, 0] = 1, 10
        network.corrector.answer.bias -= 2
    save_model(network, wanted, folder)
    return Segmenter(folder)


@pytest.fixture
def leaky(clicker):
    return clicker.open_mask(turned(HU)[0], drawn(GLAND, LEAK, TWIN))


@pytest.mark.parametrize(("axes", "degrees"), [("RAS", 0), ("LPI", 0), ("SLA", 20)])
def test_a_click_takes_away_what_joins_it_however_the_scan_is_stored(clicker, axes, degrees):
    scan, tilt = turned(HU, axes, degrees)
    gland, leak, twin = (turned(drawn(part), axes)[0].voxels > 0 for part in (GLAND, LEAK, TWIN))
    before = clicker.open_mask(scan, gland | leak | twin)
    after = before.correct(remove=[nib.affines.apply_affine(tilt, IN_LEAK)])
    assert after.mask[leak].mean() < 0.15 and after.mask[twin].all() and not (after.mask > before.mask).any()
    assert before.mask[leak].all()


def test_a_click_fills_an_empty_mask_and_the_result_is_measured_afresh(clicker, tmp_path):
    result = clicker.open_mask(turned(HU)[0], drawn()).correct(add=[IN_GLAND])
    assert dice(result.mask, drawn(GLAND)) > 0.85
    assert result.report["volume_ml"] == pytest.approx(result.mask.sum() * 1.5 * 1.5 * 3 / 1000, abs=1e-3)
    assert (result.report["mask_source"], result.report["confidence"]) == ("corrected", None)
    saved = result.save(tmp_path, mesh=True, structures=True, probability=True)
    assert (np.asarray(nib.load(saved).dataobj) == result.mask).all()


def test_a_click_changes_nothing_beyond_the_correctors_patch(clicker):
    even = clicker.open_mask(turned(np.full_like(HU, 50))[0], drawn())
    reached_mm = np.argwhere(even.correct(add=[(15, 45, 45)]).mask)[:, 0].max() * 1.5
    assert 15 + 40 < reached_mm <= 15 + 45


def test_earlier_marks_hold_until_one_is_put_right_on_them(leaky):
    kept, voxel = (84, 45, 45), (56, 30, 15)
    result = leaky.correct(add=[kept], slices={8: leaky.mask[..., 8]}).correct(remove=[IN_LEAK])
    assert result.mask[voxel] and (result.mask[..., 8] == leaky.mask[..., 8]).all() and not result.mask[56, 30, 10]
    result = result.correct(slices={14: drawn(GLAND)[..., 14], 16: drawn(GLAND)[..., 16]})
    assert result.mask[voxel] and (result.mask[..., 8] == leaky.mask[..., 8]).all()
    assert not result.correct(remove=[kept]).mask[voxel] and not result.correct(remove=[(84, 45, 24)]).mask[56, 30, 8]


@pytest.mark.parametrize("axes", ["RAS", "IPL"])
def test_redrawn_slices_spread_between_them_with_any_model(segmenter, axes):
    scan = turned(HU, axes)[0]
    wrong, right = (turned(drawn(np.s_[20:stop, 20:40, :]), axes)[0].voxels for stop in (56, 50))
    axis = axial_axis(scan)
    slices = {k: np.take(right, k, axis) for k in (4, 9)}
    result = np.moveaxis(segmenter.open_mask(scan, wrong).correct(slices=slices).mask, axis, 0)
    wrong, right = np.moveaxis(wrong, axis, 0), np.moveaxis(right, axis, 0)
    assert (result[4:10] == right[4:10]).all() and (result[20:] == wrong[20:]).all()
    assert right[11].sum() < result[11].sum() < wrong[11].sum()


def test_a_redrawn_slices_fine_detail_does_not_spread(segmenter):
    mask = drawn(GLAND)
    plane = mask[:, :, 15].copy()
    plane[35, 14:20] = 1
    result = segmenter.open_mask(turned(HU)[0], mask).correct(slices={15: plane}).mask
    assert (result[:, :, 15] == plane).all() and (result[:, :, 17:] == mask[:, :, 17:]).all()


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_redrawn_slices_change_only_nearby_voxels_and_only_in_their_direction(clicker, adds, seed):
    """The click network would extend each edit over the whole pancreas or background, and then click against that."""
    rng = np.random.default_rng(seed)
    mask = drawn(GLAND)
    redrawn = mask.copy()
    slice_indices = rng.choice(np.arange(11, 19), 2, replace=False).tolist()
    for z in slice_indices:
        x = rng.integers(20, 40)
        redrawn[x : x + 10, 30:50, z] = adds
    slices = {z: redrawn[..., z] for z in slice_indices}
    result = clicker.open_mask(turned(HU)[0], mask).correct(slices=slices).mask
    changed = result != mask
    assert np.array_equal(result[..., slice_indices], redrawn[..., slice_indices])
    assert changed.sum() > (redrawn != mask).sum()
    assert (result[changed] == adds).all()
    assert ndimage.distance_transform_edt(redrawn == mask, AFFINE.diagonal()[:3])[changed].max() <= 15


@pytest.mark.parametrize(("upper", "is_joined"), [(14, True), (18, False)])
def test_redrawn_slices_are_joined_up_to_30_mm_apart(segmenter, upper, is_joined):
    mask = drawn(np.s_[20:56, 20:40, :])
    plane = drawn(np.s_[20:50, 20:40, :])[..., 0]
    result = segmenter.open_mask(turned(HU)[0], mask).correct(slices={4: plane, upper: plane}).mask
    expected = plane if is_joined else mask[..., 0]
    assert np.array_equal(result[..., (4 + upper) // 2], expected)


def test_the_click_loss_is_least_at_the_true_chance():
    error, logit = torch.zeros(4, 1000), torch.tensor(1 / 3).log().requires_grad_()
    error[0] = 1  # in one sample of four
    ClickLoss()(logit.expand(4, 1, 1000), torch.stack([error, torch.ones(4, 1000)], 1)).backward()
    assert logit.grad.abs() < 1e-5


def test_with_a_corrector_one_redrawn_slice_takes_a_whole_leak_away(leaky):
    result = leaky.correct(slices={12: drawn(GLAND, TWIN)[..., 12]})
    assert (result.mask[..., 12] == drawn(GLAND, TWIN)[..., 12]).all() and not result.mask[56, 30, 7:17].any()


def test_a_segmentation_can_be_corrected_only_by_a_model_that_was_trained_for_clicks(clicker, reference, scan_path):
    point = nib.affines.apply_affine(reference.affine, np.argwhere(reference.mask)[0])
    with pytest.raises(InputError, match="not trained for clicks"):
        reference.correct(remove=[point])
    automatic = clicker.segment(scan_path)
    assert (automatic.mask == reference.mask).all()
    assert automatic.correct(remove=[point]).report["volume_ml"] < reference.report["volume_ml"]


@pytest.mark.parametrize(
    ("marks", "cause"),
    [
        ({"add": [(500, 0, 0)]}, "outside the scan"),
        ({"add": [(np.nan, 0, 0)]}, "outside the scan"),
        ({"remove": IN_LEAK}, "three numbers"),
        ({"add": [IN_LEAK], "remove": [IN_LEAK]}, "both to add and to remove"),
        ({"add": [IN_LEAK], "slices": {12: drawn()[..., 0]}}, "contradicts"),
        ({"slices": {30: drawn()[..., 0]}}, "no slice 30"),
        ({"slices": {3: drawn()[..., 0].T}}, r"is \(64, 120\)"),
        ({"slices": {3: drawn()[..., 0] + 0.4}}, "only 0 and 1"),
    ],
)
def test_bad_marks_are_refused(leaky, marks, cause):
    with pytest.raises(InputError, match=cause):
        leaky.correct(**marks)


def test_a_viewers_points_are_applied_in_the_order_that_they_came(leaky):
    viewer, kept, removed = ClickedScan(leaky), [56, 30, 15], [56, 30, 12]
    first = viewer.answer({"background": [removed]})
    both = viewer.answer({"foreground": [kept], "background": [removed]})
    assert (both.mask == leaky.correct(remove=[IN_LEAK]).correct(add=[(84, 45, 45)]).mask).all()
    assert (viewer.answer({"background": [removed]}).mask == first.mask).all() and (first.mask != both.mask).any()
    assert viewer.answer({}) is leaky
    with pytest.raises(InputError, match="outside the scan"):
        viewer.answer({"foreground": [[0, 0, 30]]})


def test_slicers_indices_count_the_slices_of_a_left_handed_file_backwards(clicker):
    opened = clicker.open_mask(turned(HU, "LAS")[0], drawn())
    for options, k in (({}, 7), ({RIGHT_HANDED: True}, 22)):
        mask = ClickedScan(opened).answer({"foreground": [[64, 30, k]], **options}).mask
        assert dice(mask, turned(drawn(LEAK), "LAS")[0].voxels) > 0.8


def test_the_simulated_user_clicks_the_deepest_error():
    label, spacing_mm = drawn(np.s_[10:21, 10:21, 10:17]) > 0, np.array([1.5, 1.5, 1.5])
    voxel, adds = next_click(drawn(np.s_[40:100, 5:60, 3:6]) > 0, label, spacing_mm)
    assert adds and voxel[2] == 13 and (abs(voxel[:2] - 15) <= 2).all()
    assert next_click(label, label, spacing_mm) is None


def test_a_run_trains_the_corrector_of_its_plan_and_fine_tuning_keeps_it(small_dataset, tmp_path):
    corrector = {"widths": [8, 8], "patch": [8, 8, 8], "batch": 2, "steps": 3, "cases": 2}
    first, second = tmp_path / "first", tmp_path / "second"
    cli("train", small_dataset, "--output", first, "--preset", tiny_preset(tmp_path, corrector=corrector))
    cli("train", small_dataset, "--output", second, "--init", first, "--minutes", 0.01)
    assert "corrector" in stages(first) and "corrector" not in stages(second) and Plan.load(second).corrector
    trained, kept = (load_model(run).corrector.state_dict() for run in (first, second))
    assert trained["encoder.0.0.1.num_batches_tracked"] == 3
    assert all(torch.equal(tensor, kept[key]) for key, tensor in trained.items())


def test_the_module_with_a_corrector_compiles_with_torchscript(clicker):
    network, hu = clicker.pipeline.network, torch.rand(1, 1, 3, 16, 16) * 100
    assert torch.allclose(torch.jit.script(network)(hu), network(hu))
