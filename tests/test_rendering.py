import json

import nibabel as nib
import numpy as np
import pytest
from helpers import cli, stages, tiny_preset, voxels
from scipy import ndimage

from pancreaseg.data.anatomy import Anatomy
from pancreaseg.data.phantom import VALUES, make_phantom, write_dataset
from pancreaseg.data.rendering.arrangement import morph
from pancreaseg.data.rendering.body import prepare_body
from pancreaseg.data.rendering.fields import blurred, tube
from pancreaseg.data.rendering.renderer import Renderer
from pancreaseg.plan import Plan
from pancreaseg.segment.orientation import organs_contradict
from pancreaseg.segment.state import Neighbours
from pancreaseg.shape.correspondence import gland_volume
from pancreaseg.structures import NEIGHBOURS, STRUCTURES
from pancreaseg.training.cache import GridLabel
from pancreaseg.training.run import Run

SPACING_MM = (5.0, 4.0, 4.0)


@pytest.fixture(scope="module")
def anatomy(tmp_path_factory):
    path = tmp_path_factory.mktemp("anatomy") / "organs.nii"
    nib.save(make_phantom(50, (4.0, 4.0, 4.0), organs=True)[1], path)
    return Anatomy("donor", path, {value: name for name, value in VALUES.items()})


@pytest.fixture(scope="module")
def renderer(anatomy):
    prepare_body(anatomy, body := anatomy.label.with_name("body.npy"))
    small = make_phantom(51, gland_scale=0.8)[1]
    return Renderer.build([body], [gland_volume(voxels(small), small.affine)])


def test_a_scan_depends_on_its_seed_alone(renderer):
    first, other, again = (renderer.render([0, number], SPACING_MM)[0].voxels for number in (1, 2, 1))
    assert np.array_equal(first, again) and np.abs(first - other).mean() > 20


@pytest.mark.parametrize("seed", range(6))
def test_the_labels_lie_on_their_organs_in_an_upright_body(renderer, seed):
    scan, labels = renderer.render([seed], SPACING_MM, length_mm=160)
    masks, hu = labels.masks, scan.voxels
    assert set(masks) == set(STRUCTURES) and sum(masks[name] * 1 for name in ("pancreas", *NEIGHBOURS)).max() == 1
    assert not (masks["lesion"] | masks["duct"])[~masks["pancreas"]].any() and masks["pancreas"].any()
    assert -60 < np.median(hu[masks["pancreas"]]) < 170 and np.median(hu[masks["spine"]]) > 90 and hu.min() < -900
    codes = GridLabel.of(labels, scan.affine, hu.shape).codes
    assert not organs_contradict(Neighbours(NEIGHBOURS, codes, scan.affine))
    for axis in range(3):
        assert organs_contradict(Neighbours(NEIGHBOURS, np.flip(codes, axis), scan.affine))


def test_the_morph_carries_landmarks_onto_the_hosts_and_leaves_far_points_alone():
    landmarks = np.random.default_rng(0).normal(0, 25, (120, 3))
    host, far = landmarks * [1.2, 0.9, 1] + [3, 0, -4], np.array([[300.0, 0, 0]])
    assert np.linalg.norm(morph(landmarks, landmarks, host) - host, axis=1).mean() < 1
    np.testing.assert_allclose(morph(far, landmarks, host), far, atol=1e-3)


def test_a_tube_has_the_volume_of_a_capsule():
    spacing_mm = np.array([1.5, 1.0, 1.0])
    volume = tube((40, 30, 30), spacing_mm, np.array([(10, 12, 12), (30, 18, 16)]), 5).sum() * spacing_mm.prod()
    assert volume == pytest.approx(np.pi * 25 * (np.linalg.norm([30, 6, 4]) + 20 / 3), rel=0.03)


def test_blurring_agrees_with_scipy():
    volume = expected = np.random.default_rng(0).normal(size=(5, 6, 7))
    for axis, weight in enumerate((0.1, 0, 0.3)):
        expected = ndimage.convolve1d(expected, [weight, 1 - 2 * weight, weight], axis, mode="nearest")
    np.testing.assert_allclose(blurred(volume, (0.1, 0, 0.3)), expected, atol=1e-5)


def test_rendered_scans_are_learnt_from_and_enter_nothing_else(anatomy, tmp_path, monkeypatch):
    data = write_dataset(tmp_path / "data", 2, 1, spacing_mm=(4.0, 4.0, 6.0))
    cli("plan", data, "--output", tmp_path / "without")
    content = json.loads((data / "dataset.json").read_text())
    (data / "dataset.json").write_text(
        json.dumps(content | {"anatomy": [{"label": str(anatomy.label), "labels": VALUES}]})
    )
    origins, donors, train, build = [], [], Run.train, Renderer.build
    monkeypatch.setattr(Run, "train", lambda run, fit: origins.extend(c.origin for c in fit.data) or train(run, fit))
    monkeypatch.setattr(Renderer, "build", lambda bodies, glands: donors.extend(glands) or build(bodies, glands))
    cli("train", data, "--output", tmp_path / "run", "--preset", tiny_preset(tmp_path, training={"rendered_scans": 3}))
    assert origins == (["labelled"] * 2 + ["rendered"] * 3) * 2 and len(donors) == 2
    assert (
        Plan.load(tmp_path / "run").neighbours == NEIGHBOURS and "(1)" in stages(tmp_path / "run")["validation"]["mean"]
    )
    for name in ("fingerprint.json", "folds.json"):
        assert (tmp_path / "run" / name).read_text() == (tmp_path / "without" / name).read_text()
