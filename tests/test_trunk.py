import numpy as np
import pytest
import torch

from pancreaseg.data.dataset import read_dataset
from pancreaseg.geometry import boxes
from pancreaseg.geometry.resample import resample
from pancreaseg.paths import STARTER_MODEL
from pancreaseg.plan import Plan
from pancreaseg.segment.transforms import ToWorkingGridd, affine_of
from pancreaseg.segment.trunk import trunk_box


@pytest.mark.parametrize("seed", range(12))
def test_the_box_holds_the_organs_and_leaves_out_the_table(seed):
    random = np.random.default_rng(seed)
    pixel_mm, stride = random.uniform(1, 3.2), int(random.choice([4, 8, 16]))
    y, x = np.ogrid[-300:300:pixel_mm, -300:300:pixel_mm]
    centre, radii = random.uniform(-40, 40, 2), random.uniform((80, 120), (130, 170))
    distance = np.hypot((y - centre[0]) / radii[0], (x - centre[1]) / radii[1])
    plane = np.select([distance < 1, distance < 1.25, distance < 1.27], [60, -100, 40], -150)  # organs, fat, skin
    table = np.broadcast_to(np.abs(y + 280) < 2, plane.shape)
    plane[table | ((np.abs(y + 260) < 5) & (np.abs(np.abs(x) - 280) < 5))] = 300  # its shell and rails
    box = trunk_box(torch.from_numpy(plane).float().expand(3, -1, -1), pixel_mm, stride, 220)
    assert box[0] == slice(0, 3) and not (boxes.starts(box) % stride).any()
    assert (distance < 0.9)[box[1:]].sum() == (distance < 0.9).sum() and not table[box[1:]].any()
    assert boxes.sizes(box)[2] * pixel_mm < 2 * (radii[1] + stride * pixel_mm)


@pytest.mark.parametrize("shape", [(2, 60, 75), (1, 1, 1), (1, 2, 70)])
def test_a_scan_cropped_to_the_gland_is_seen_whole(shape):
    hu = torch.full(shape, -100.0)
    hu[:, :6, :6] = 60
    assert boxes.sizes(trunk_box(hu, 2.8, 16, 220)) == shape


def test_a_scan_with_nothing_solid_is_seen_whole():
    assert boxes.sizes(trunk_box(torch.full((2, 150, 170), -100.0), 2.8, 16, 220)) == (2, 150, 170)


def test_every_real_training_gland_lies_inside(real):
    plan = Plan.load(STARTER_MODEL)
    coarse = plan.changed({"spacing_mm": (2.5, 2.8, 2.8)})
    for case in read_dataset(real / "pancreas").training:
        image, gland = ToWorkingGridd(coarse)({"scan": case.read_image()})["image"], case.read_gland()
        mask = resample(gland.voxels, gland.affine, affine_of(image), image.shape[1:]) > 0.5
        assert (
            mask[trunk_box(image.as_tensor()[0], 2.8, plan.coarse.stride, plan.locate.min_field_mm)].sum() == mask.sum()
        ), case.name
