"""Each measurement against a closed form, on a bent rod in fat."""

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from pancreaseg.geometry.scan import Scan
from pancreaseg.measure.density import spleen_hu
from pancreaseg.measure.erosion import ball_radii, eroded
from pancreaseg.measure.gland import Gland
from pancreaseg.measure.measurements import measurements, structure_values
from pancreaseg.measure.names import PARTS
from pancreaseg.measure.plausibility import get_mask_flags

BEND_MM, RADIUS_MM, LENGTH_MM, LESION_MM = 70.0, 12.0, 150.0, 22.0
FIELD_MM = np.array([160.0, 85.0, 70.0])
SHARES = dict(zip(PARTS, (0.4, 0.3, 0.3)))
SECTION_ML = np.pi * RADIUS_MM**2 / 1000
FAT_MM = 12.0  # of the tail's length


def rod(spacing_mm):
    """A tilted arc of a torus, whose HU rise from 60 at the head to 120. Returns the scan, the gland and a lesion."""
    shape = np.rint(FIELD_MM / spacing_mm).astype(int)
    affine = nib.affines.from_matvec(np.diag(spacing_mm), np.array([-80.3, 0.4, -20.2]) + np.divide(spacing_mm, 2))
    x, y, z = np.ix_(*(affine[a, 3] + np.arange(n, dtype=np.float32) * spacing_mm[a] for a, n in enumerate(shape)))
    y, z = y * np.cos(0.35) + z * np.sin(0.35), z * np.cos(0.35) - y * np.sin(0.35)
    along_mm, out_mm = LENGTH_MM / 2 - BEND_MM * np.arctan2(x, y), np.hypot(x, y) - BEND_MM
    gland = (out_mm**2 + z**2 < RADIUS_MM**2) & (along_mm > 0) & (along_mm < LENGTH_MM)
    lesion = x**2 + (y - BEND_MM) ** 2 + z**2 < (LESION_MM / 2) ** 2  # half-way along, and so in the body
    hu = np.where(gland, 60 + 60 * along_mm / LENGTH_MM, -100)
    return Scan(hu.astype(np.float32), affine, "rod"), gland, lesion, along_mm


def measure(scan, mask, **contents):
    return measurements(scan, Gland.of(scan, mask), contents, None)


def with_voxels(scan, voxels, affine=None):
    return Scan(voxels, scan.affine if affine is None else affine, scan.source)


@pytest.fixture(scope="module")
def coarse():
    return rod((2.0, 2.0, 2.5))


def closed_form():
    """The core lacks 3 mm at each end of the rod."""
    expected = {"volume_ml": SECTION_ML * LENGTH_MM, "length_mm": LENGTH_MM, "thickness_mm": 2 * RADIUS_MM}
    expected |= {"hu_mean": 90, "hu_deviation": 60 / 12**0.5}
    for prefix, (start, stop) in {"": (3, 147), "head_": (3, 60), "body_": (60, 105), "tail_": (105, 147)}.items():
        for name, share in {"hu_q1": 0.25, "hu_median": 0.5, "hu_core": 0.5, "hu_q3": 0.75}.items():
            expected[prefix + name] = 60 + 60 * (start + share * (stop - start)) / LENGTH_MM
    for part, share in SHARES.items():
        expected |= {f"{part}_ml": SECTION_ML * LENGTH_MM * share, f"{part}_length_mm": LENGTH_MM * share}
        expected[f"{part}_thickness_mm"] = 2 * RADIUS_MM
    return expected | {
        **{"lesion_ml": np.pi * LESION_MM**3 / 6000, "lesion_diameter_mm": LESION_MM},
        **{"upstream_thickness_mm": 2 * RADIUS_MM, "fat_share": FAT_MM / 144, "tail_fat_share": FAT_MM / 42},
    }


def all_figures(spacing_mm):
    scan, gland, lesion, along_mm = rod(spacing_mm)
    plain, diseased = measure(scan, gland), measure(scan, gland, lesion=lesion)
    fatty = measure(with_voxels(scan, np.where(abs(along_mm - 125) < FAT_MM / 2, -80, scan.voxels)), gland)
    assert (diseased["lesion_part"], diseased["lesion_count"], plain["lesion_ml"]) == ("body", 1, None)
    assert plain["fat_share"] == fatty["head_fat_share"] == 0
    assert plain["thickness_profile_mm"] == pytest.approx([2 * RADIUS_MM] * 10, rel=0.04)
    source = {"lesion": diseased, "upstream": diseased, "fat": fatty}
    return {key: next((r for word, r in source.items() if word in key), plain)[key] for key in closed_form()}


def test_each_measurement_has_its_closed_form_at_1_mm_and_at_2_5_mm():
    fine, resampled = all_figures((1.0,) * 3), all_figures((2.5,) * 3)
    assert fine == pytest.approx(closed_form(), rel=0.025) and resampled == pytest.approx(fine, rel=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_axis_order_changes_nothing(coarse, seed):
    scan, gland, lesion, _ = coarse
    random = np.random.default_rng(seed)
    turn = np.c_[random.permutation(3), random.choice([-1, 1], 3)]
    voxels, mask, inside = (nib.apply_orientation(array, turn) for array in (scan.voxels, gland, lesion))
    turned = with_voxels(scan, voxels, scan.affine @ nib.orientations.inv_ornt_aff(turn, gland.shape))
    assert measure(turned, mask, lesion=inside) == measure(scan, gland, lesion=lesion)
    cut_out = Gland.of(turned, mask)
    assert ((cut_out.on_scan(structure_values(cut_out, {"lesion": inside})) == 4) == inside[cut_out.box]).all()


def test_a_stent_the_rim_and_a_lesion_leave_the_density_as_it_is(coarse):
    scan, gland, lesion, along_mm = coarse
    stent = (abs(along_mm - 30) < 3) & ndimage.binary_erosion(gland, iterations=3)
    hu = np.where(gland & ~lesion, 80, np.where(lesion, 20, -100)) + ndimage.gaussian_filter(3000.0 * stent, 0.4)
    found = measure(with_voxels(scan, hu), gland, lesion=lesion)
    assert hu[gland].std() > 170 and found["hu_deviation"] < 3 and found["hu_mean"] == pytest.approx(80, abs=0.5)
    generous = measure(with_voxels(scan, hu), ndimage.binary_dilation(gland), lesion=lesion)
    assert generous["hu_mean"] < 50 and generous["fat_share"] == 0
    assert [generous[key] for key in ("hu_q1", "head_hu_core", "body_hu_core")] == pytest.approx([80] * 3, abs=0.5)


def test_a_gap_and_a_stray_do_not_move_the_parts(coarse):
    scan, gland, _, along_mm = coarse
    broken = gland & (abs(along_mm - 85) > 4)
    broken[2, 2, -3] = True
    found, whole = measure(scan, broken), measure(scan, gland)
    assert [found[key] for key in ("length_mm", "head_ml", "tail_ml")] == pytest.approx(
        [whole[key] for key in ("length_mm", "head_ml", "tail_ml")], rel=0.02
    )


@pytest.mark.parametrize(
    ("kept", "missing"), [(slice(16, None), ["tail"]), (slice(None, 64), ["head"]), (slice(None, 44), ["head", "body"])]
)
def test_a_cut_gland_says_which_parts_are_missing_and_gives_none(coarse, kept, missing):
    scan, gland, lesion, _ = coarse
    found = measure(with_voxels(scan, scan.voxels[kept]), gland[kept], lesion=lesion[kept])
    assert found["missing_parts"] == missing and found["hu_median"] and found["lesion_ml"]
    assert {found[key] for key in ("head_ml", "body_ml", "tail_ml", "length_mm", "lesion_part")} == {None}


def pad_rod(coarse, slice_count):
    scan, pancreas, _, _ = coarse
    mask = np.pad(pancreas, [(0, 0), (0, 0), (0, slice_count)])
    return with_voxels(scan, np.zeros(mask.shape)), mask


@pytest.mark.parametrize("seed", range(4))
def test_distant_blob_is_flagged_and_adds_no_length(coarse, seed):
    scan, mask = pad_rod(coarse, 200)
    assert get_mask_flags(Gland.of(scan, mask)) == []
    x, y, z = np.random.default_rng(seed).integers([2, 2, 50], [68, 30, 210])
    mask[x : x + 8, y : y + 8, z : z + 7] = True  # 4.5 mL
    assert get_mask_flags(Gland.of(scan, mask)) == ["detached_component"]
    assert measure(scan, mask)["length_mm"] == pytest.approx(LENGTH_MM, rel=0.025)


def test_two_distant_halves_have_no_length_or_parts(coarse):
    scan, mask = pad_rod(coarse, 60)
    mask[:40] = np.roll(mask[:40], 55, axis=2)
    assert "detached_component" in get_mask_flags(Gland.of(scan, mask))
    assert [measure(scan, mask)[name] for name in ("length_mm", "head_ml")] == [None, None]


@pytest.mark.parametrize(
    ("radii_mm", "expected"),
    [
        ((90, 60, 50), ["implausible_volume", "implausible_shape"]),  # a liver, of 1,131 mL
        ((50, 32, 30), ["implausible_shape"]),  # a spleen or kidney, of 201 mL
        ((8, 8, 8), ["implausible_volume", "implausible_shape"]),
        ((80, 14, 14), []),
    ],
)
def test_get_mask_flags_recognizes_other_organs(radii_mm, expected):
    axes_mm = np.ogrid[-99:99:3, -66:66:3, -57:57:3]
    mask = sum((axis / radius) ** 2 for axis, radius in zip(axes_mm, radii_mm)) < 1
    scan = Scan(np.zeros(mask.shape), np.diag([3.0, 3, 3, 1]), "ellipsoid")
    assert get_mask_flags(Gland.of(scan, mask)) == expected


def test_the_largest_of_two_lesions_gives_the_diameter_and_the_part(coarse):
    scan, gland, lesion, along_mm = coarse
    found = measure(scan, gland, lesion=lesion | (gland & (abs(along_mm - 20) < 3)))
    assert (found["lesion_count"], found["lesion_part"]) == (2, "body")
    assert found["lesion_diameter_mm"] == pytest.approx(LESION_MM, rel=0.05)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_the_parts_of_any_mask_add_up(seed):
    random = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(random.normal(size=random.integers(1, 16, 3)), random.uniform(0, 2))
    mask = np.pad(noise >= np.quantile(noise, random.uniform(0, 1)), 1)
    scan = Scan(np.zeros(mask.shape), np.diag([*random.uniform(0.5, 9, 3), 1]), "blobs")
    found = measure(scan, mask, lesion=mask & (random.random(mask.shape) < 0.2))
    assert found["volume_ml"] == pytest.approx(mask.sum() * scan.voxel_ml, abs=1e-3)
    if found["length_mm"]:
        assert sum(found[f"{part}_ml"] for part in PARTS) == pytest.approx(found["volume_ml"], abs=3e-3)


@pytest.mark.parametrize("seed", range(5))
def test_erosion_agrees_with_scipy(seed):
    random = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(random.normal(size=(3 + 4 * seed, 24, 30)), 3) > -0.02
    radii = ball_radii(random.uniform(0.6, 2 + seed, 3), 3.0)
    ball = sum((axis / r) ** 2 for axis, r in zip(np.ogrid[-5:6, -5:6, -5:6], radii)) <= 1
    expected = ndimage.binary_erosion(mask, ball, border_value=1)
    assert (eroded(mask, radii) == expected).all() and 0 < expected.sum() < mask.sum()


def test_the_spleen_is_read_under_the_core_of_a_mask_on_another_grid():
    hu = np.full((60, 50, 40), -100)
    hu[14:40, 10:34, 10:30] = 130
    scan, spleen = Scan(hu, np.diag([2, 2, 2, 1]), "box"), np.zeros((20, 25, 30), bool)
    spleen[3:17, 3:19, 5:22] = True  # (z, y, x), and so much too large that most of it is fat
    affine = np.diag([4.0, 4, 4, 1])[:, [2, 1, 0, 3]]
    assert spleen_hu(scan, spleen, affine) == 130 and spleen_hu(scan, spleen[:5], affine) is None
