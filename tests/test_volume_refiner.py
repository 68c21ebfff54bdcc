"""The refinement network with 3D context: its layers, its patches, and its place in the pipeline."""

import numpy as np
import pytest
import torch
from helpers import cli, dice, tiny_preset, voxels
from torch.nn import functional

from pancreaseg import Segmenter
from pancreaseg.data.dataset import read_dataset
from pancreaseg.geometry import boxes
from pancreaseg.networks.encoders import convolve_3d
from pancreaseg.networks.unet import frozen
from pancreaseg.networks.volume_refiner import VolumeRefiner
from pancreaseg.plan import NetworkPlan
from pancreaseg.segment.context import align_box
from pancreaseg.training.augment import RandLesion, RandSlabCrop, RandSliceThickness, ShiftGuidance, Warp
from pancreaseg.training.augment.batch import Batch, Draws
from pancreaseg.training.cache import cache_case
from pancreaseg.training.targets import IGNORED
from pancreaseg.training.volume_sampling import VolumeBatches

SETTINGS = {"encoder": "volume", "stem_stride": 2, "widths": [8, 16], "patch": [48, 64], "patch_slices": 8, "batch": 3}
IDENTITY_WARP = Warp(rotation_degrees=0, log_zoom=0, log_stretch=0, elastic_mm=(0, 0))


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = VolumeRefiner(3, 4, NetworkPlan(**SETTINGS, steps=1, empty_share=0))
    network(torch.randn(8, 3, 16, 16) * 3 + 1)  # moves the running statistics
    return network.eval()


@pytest.mark.parametrize("stride", [1, 2])
def test_convolve_3d_equals_conv3d(stride):
    volume, weight, bias = torch.randn(1, 3, 5, 6, 7), torch.randn(4, 3, 3, 3, 3), torch.randn(4)
    expected = functional.conv3d(volume, weight, bias, stride, 1)
    torch.testing.assert_close(convolve_3d(volume, weight, bias, stride, 1), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("slice_count", [1, 3, 11])
def test_frozen_and_scripted_copies_agree_at_any_size(network, slice_count):
    slices = torch.randn(slice_count, 3, 37, 50)
    expected = network(slices)
    assert expected.shape == (slice_count, 4, 37, 50)
    for copy in (frozen(network, torch.device("cpu"), torch.float32), torch.jit.script(network)):
        torch.testing.assert_close(copy(slices), expected, atol=1e-4, rtol=1e-4)


def test_encode_mixes_adjacent_slices_but_not_volumes(network):
    image = torch.randn(16, 1, 16, 16)
    changed = image.clone()
    changed[7] += 5  # the last slice of the first volume
    differences = (network.encode(changed, 2) - network.encode(image, 2)).abs().amax((1, 2, 3))
    assert differences[6] > 1e-3
    assert differences[8:].max() == 0


def test_align_box_contains_the_box_and_stays_in_the_volume():
    random = np.random.default_rng(0)
    strides = np.array([8, 16, 16])
    for _ in range(200):
        shape = random.integers(1, 90, 3)
        start = random.integers(shape)
        box = boxes.box_between(start, random.integers(start, shape) + 1, shape)
        aligned = align_box(box, strides, tuple(shape))
        assert boxes.union(box, aligned) == aligned
        assert ((boxes.sizes(aligned) % strides == 0) | (boxes.sizes(aligned) == shape)).all()


@pytest.fixture(scope="module")
def sample_patches(demo, segmenter, plan, tmp_path_factory):
    case = read_dataset(demo / "phantoms").training[0]
    cached = cache_case(case, None, plan, segmenter.pipeline.prepare, tmp_path_factory.mktemp("cache"))
    volume_plan = plan.changed({"refiner": SETTINGS | {"empty_share": 0}})

    def sample(warp, slab_prob=0.0, shift=None):
        dataset = VolumeBatches([cached], volume_plan, 0, warp, RandSlabCrop(slab_prob, 1), torch.device("cpu"), shift)
        return dataset[0]["planes"].unflatten(0, (3, 8))

    return sample


def test_volume_batches_warp_image_and_label_together(sample_patches):
    def get_pancreas_std(planes):
        return planes[:, :, 1][planes[:, :, 2] > 250].std()

    warped = sample_patches(
        Warp(rotation_degrees=25, log_zoom=0.2, log_stretch=0.1, elastic_mm=(5, 5), tilt_degrees=15)
    )
    assert get_pancreas_std(warped) < 1.3 * get_pancreas_std(sample_patches(IDENTITY_WARP))


def test_volume_batches_guide_each_slice_by_its_neighbours(sample_patches):
    planes = sample_patches(IDENTITY_WARP)
    assert planes[:, :, 2].max() > 250
    torch.testing.assert_close(planes[:, 1:, 3], planes[:, :-1, 2])
    torch.testing.assert_close(planes[:, :-1, 4], planes[:, 1:, 2])


def test_volume_batches_never_guide_a_slice_by_itself(sample_patches):
    planes = sample_patches(IDENTITY_WARP, shift=ShiftGuidance(1, [-4, -2, 2, 4])).flatten(0, 1)
    planes = planes[planes[:, 2].amax((1, 2)) > 128]
    assert (planes[:, 3:] - planes[:, 2:3]).abs().amax((2, 3)).min() > 0


def test_volume_batches_give_no_loss_beyond_a_slab(sample_patches):
    has_loss = (sample_patches(IDENTITY_WARP, slab_prob=1)[:, :, 0] != IGNORED).all((2, 3))
    assert set(has_loss.sum(1).tolist()) <= {1, 2, 3}


def create_batch(hu, pancreas, slice_count):
    draws = Draws(torch.Generator().manual_seed(0), len(hu) // slice_count, slice_count)
    return Batch(hu, pancreas, torch.zeros_like(hu, dtype=torch.uint8), None, None, None, 1.5, draws)


def test_rand_slice_thickness_preserves_a_ramp_and_averages_a_stripe():
    ramp = torch.arange(32.0)
    batch = create_batch(torch.stack([ramp, ramp % 2], 1).repeat(20, 1).view(-1, 1, 1, 2), None, 32)
    RandSliceThickness(prob=1, thickness_slices=(2, 2))(batch)
    interior = batch.hu.view(20, 32, 2)[:, 4:-4]
    torch.testing.assert_close(interior[..., 0], ramp[4:-4].expand(20, -1))
    torch.testing.assert_close(interior[..., 1], torch.full((20, 24), 0.5))


def test_rand_lesion_changes_only_the_pancreas():
    pancreas = torch.zeros(16, 1, 30, 30)
    pancreas[:, :, 10:20] = 1
    batch = create_batch(torch.full_like(pancreas, 120), pancreas, 8)
    RandLesion(prob=1, radius_mm=(10, 15), lesion_hu=(20, 40), slice_mm=2.5)(batch)
    assert (batch.hu[pancreas == 0] == 120).all()
    assert batch.hu[batch.codes > 0].max() < 105
    assert batch.codes.view(2, -1).any(1).all()


def test_a_volumetric_model_trains_segments_thick_slices_and_exports(demo, plan, phantom, tmp_path):
    preset = tiny_preset(
        tmp_path,
        coarse=plan.coarse.model_dump(mode="json") | {"steps": 100},
        refiner=SETTINGS | {"steps": 100, "learning_rate": 0.02},
        recurrent={"update_share": 1},
        training={"tuning_share": 0},
    )
    cli("train", demo / "phantoms", "--output", tmp_path / "run", "--preset", preset)
    scan, label = (image.slicer[:, :, ::2] for image in phantom)
    result = Segmenter(tmp_path / "run").segment(scan)
    assert result.outcome.gland.spacing_mm[0] == pytest.approx(plan.spacing_mm[0], rel=0.05)
    assert dice(result.mask, voxels(label)) > 0.8
    cli("export", "--model", tmp_path / "run", "--output", tmp_path / "zoo", "--onnx")  # checks ONNX against torch
