"""Properties of contour tracing, rasterisation and interpolation, on seeded random masks."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import polygon2mask
from skimage.measure import find_contours

from pancreaseg.io.dicom.contours import rasterize_contours, trace_contours
from pancreaseg.io.labels.planes import interpolate_masks

SHAPE = (30, 26)
SEEDS = range(12)


def create_mask(seed):
    """Return regions with holes, islands and thin parts. Higher seeds give smoother masks."""
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), 0.4 + seed / 8) > -0.03


def trace_separately(mask, level=0.5):
    """Return a contour for each region and for each hole."""
    return [line[:-1] - 1 for line in find_contours(np.pad(mask, 1), level, fully_connected="high")]


def create_square(first, last):
    return np.array([(first, first), (last, first), (last, last), (first, last)], float)


@pytest.mark.parametrize("seed", SEEDS)
def test_rasterize_contours_inverts_trace_contours(seed):
    mask = create_mask(seed)
    np.testing.assert_array_equal(rasterize_contours(trace_contours(mask), SHAPE), mask)


@pytest.mark.parametrize("seed", SEEDS)
def test_trace_contours_keeps_holes_for_a_reader_that_takes_the_union(seed):
    mask = create_mask(seed)
    filled = [polygon2mask(SHAPE, contour) for contour in trace_contours(mask)]
    np.testing.assert_array_equal(np.any(filled, axis=0), mask)


@pytest.mark.parametrize("use_xor", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_rasterize_contours_keeps_nested_holes_and_islands(seed, use_xor):
    mask = create_mask(seed)
    np.testing.assert_array_equal(rasterize_contours(trace_separately(mask), SHAPE, use_xor), mask)


@pytest.mark.parametrize("seed", SEEDS)
def test_rasterize_contours_includes_a_rounded_path_through_pixel_centers(seed):
    mask = ndimage.binary_fill_holes(create_mask(seed))
    random = np.random.default_rng(seed)
    contours = [np.rint(line) + random.uniform(-0.05, 0.05, line.shape) for line in trace_separately(mask, 0.99)]
    np.testing.assert_array_equal(rasterize_contours(contours, SHAPE), mask)


def test_rasterize_contours_keeps_a_hole_whose_path_touches_the_outer_path():
    expected = np.zeros(SHAPE, bool)
    expected[2:13, 2:13] = True
    expected[3:8, 3:8] = False
    actual = rasterize_contours([create_square(2, 12), create_square(2, 8)[::-1]], SHAPE)
    np.testing.assert_array_equal(actual, expected)


def test_rasterize_contours_draws_a_point_and_a_line():
    actual = rasterize_contours([np.array([[1.0, 5]]), np.array([[4.0, 4], [7, 7]])], SHAPE)
    assert np.argwhere(actual).tolist() == [[1, 5], [4, 4], [5, 5], [6, 6], [7, 7]]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_rasterize_contours_ignores_repeats(seed, direction):
    mask = create_mask(seed)
    contours = trace_separately(mask)
    repeats = [np.roll(contour, 2, axis=0)[::direction] for contour in contours]
    np.testing.assert_array_equal(rasterize_contours(contours + repeats, SHAPE), mask)


@pytest.mark.parametrize("seed", SEEDS)
def test_rasterize_contours_gives_the_union_of_overlapping_parts(seed):
    mask = create_mask(seed)
    rows = np.arange(SHAPE[0])[:, None]
    contours = trace_separately(mask & (rows < 19)) + trace_separately(mask & (rows >= 11))
    np.testing.assert_array_equal(rasterize_contours(contours, SHAPE), mask)


def test_rasterize_contours_removes_an_overlap_under_xor():
    actual = rasterize_contours([create_square(1.5, 7.5), create_square(4.5, 10.5)], SHAPE, use_xor=True)
    assert actual.sum() == 2 * (36 - 9)


@pytest.mark.parametrize("fraction", [0.25, 0.5])
@pytest.mark.parametrize("second", [create_mask(11), np.zeros(SHAPE, bool)])
def test_interpolate_masks_interpolates_the_area_linearly(second, fraction):
    first = create_mask(10)
    expected_area = (1 - fraction) * first.sum() + fraction * second.sum()
    assert interpolate_masks(first, second, fraction).sum() == pytest.approx(expected_area, abs=0.5)


def test_interpolate_masks_gives_a_disk_between_concentric_disks():
    radii = np.hypot(*(np.indices(SHAPE) - 13))
    actual = interpolate_masks(radii <= 4, radii <= 12, 0.5)
    assert radii[actual].max() - radii[~actual].min() < 1
