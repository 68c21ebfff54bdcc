import itertools

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from pancreaseg.geometry import boxes
from pancreaseg.geometry.grid import canonical, rescaled, to_input_grid, working_grid
from pancreaseg.geometry.resample import resample
from pancreaseg.geometry.scan import Scan


def random_affine(random):
    matrix = np.diag(random.uniform(0.6, 3, 3) * random.choice([-1, 1], 3))[:, random.permutation(3)]
    return nib.affines.from_matvec(matrix, random.normal(0, 50, 3))


def ramp(shape, affine):
    return (nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)) @ [0.3, -0.2, 0.5]).astype(
        np.float32
    )


@pytest.mark.parametrize("seed", range(8))
def test_enlarging_is_linear_interpolation(seed):
    random = np.random.default_rng(seed)
    source, shape = random.normal(size=random.integers(1, 12, 3)), random.integers(12, 70, 3)
    affine = rescaled(np.eye(4), source.shape, shape)
    expected = ndimage.affine_transform(source, affine, output_shape=shape, order=1, mode="nearest")
    np.testing.assert_allclose(resample(source, np.eye(4), affine, shape), expected, atol=1e-5)


@pytest.mark.parametrize("order", "CF")
def test_shrinking_is_the_block_mean(order):
    source = np.asarray(np.random.default_rng(0).normal(size=(20, 120, 140)), order=order)
    shrunk = resample(source, np.eye(4), rescaled(np.eye(4), source.shape, (10, 40, 35)), (10, 40, 35))
    np.testing.assert_allclose(shrunk, source.reshape(10, 2, 40, 3, 35, 4).mean((1, 3, 5)), atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_a_ramp_in_patient_space_survives_the_round_trip(seed):
    random = np.random.default_rng(seed)
    affine = random_affine(random)
    scan = Scan(ramp(random.integers(25, 40, 3), affine), affine, "ramp")
    grid, shape = working_grid(scan, (2.5, 1.5, 1.5))
    assert nib.aff2axcodes(grid) == ("S", "A", "R")
    working = resample(scan.voxels, affine, grid, shape)
    crop = tuple(slice(2, n - 2) for n in shape)
    np.testing.assert_allclose(working[crop], ramp(shape, grid)[crop], atol=0.15)
    restored, box = to_input_grid(working[crop], boxes.box_affine(grid, crop), scan)
    np.testing.assert_allclose(restored[3:-3, 3:-3, 3:-3], scan.voxels[box][3:-3, 3:-3, 3:-3], atol=0.25)


def test_canonical_keeps_every_voxel_in_its_place():
    random = np.random.default_rng(0)
    for affine in (random_affine(random) for _ in range(30)):
        view, view_affine = canonical(ramp((4, 5, 6), affine), affine)
        np.testing.assert_allclose(view, ramp(view.shape, view_affine), atol=1e-4)


def test_thick_slices_are_kept():
    assert working_grid(Scan(np.zeros((40, 40, 7)), np.diag([1, 1, 5, 1.0]), "thick"), (2.5, 2, 2))[1] == (7, 20, 20)


def test_bounding_box_agrees_with_scipy():
    random = np.random.default_rng(1)
    for order in itertools.permutations(range(3)):
        mask = (random.random((9, 10, 11)) > 0.996).transpose(order)[::-1]
        assert boxes.bounding_box(mask) == next(iter(ndimage.find_objects(mask.astype(int))), None)
    assert boxes.bounding_box(np.zeros((2, 2, 2))) is None
