"""Where each tissue lies in one rendered scan: a body, warped round another patient's gland."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from torch.nn import functional

from pancreaseg.data.rendering.body import STEPS_PER_MM, Body
from pancreaseg.data.rendering.disease import GlandMaps
from pancreaseg.data.rendering.fields import enlarged, smooth_noise, tube
from pancreaseg.data.rendering.tissues import MOBILE, Tissue
from pancreaseg.shape.correspondence import GLAND_MM

LATTICE_MM = 7.0  # warps are worked out at this spacing
TURN_DEGREES, STRETCH = 6.0, 0.07  # deviations
WARPS_MM = ((130.0, 5.0), (55.0, 2.2), (22.0, 0.8))  # the grain and the deviation of each
GUT_WARPS_MM = ((90.0, 9.0), (35.0, 3.5))
MORPH_REACH_MM, MORPH_RIDGE = 28.0, 0.3
THIN_CHANCE, GROWTH_MM = 0.55, (1.0, 8.0)  # in a thin patient the organs grow into the fat
FILLING_MM = {Tissue.STOMACH: (-7.0, 11.0), Tissue.SMALL_BOWEL: (-1.5, 4.0), Tissue.COLON: (-4.0, 5.0)}
LOOPS, LOOP_RADIUS_MM, LOOP_STEP_MM = (0, 6), (6.0, 11.0), 18.0  # of jejunum, added to the donor's own
LOOP_START_MM, LOOP_SPREAD_MM = (-15.0, 18.0, -50.0), (28.0, 25.0, 32.0)  # under and before the tail
WALL_MM, OUTER_FAT_MM = (7.0, 17.0), (3.0, 32.0)
# The share of a thin patient's growth that each organ takes. What lay where the body's own gland was is fat.
GROWING = {Tissue.LIVER: 1.3, Tissue.SPLEEN: 1, Tissue.KIDNEY: 0.7, Tissue.DUODENUM: 0.6, Tissue.MUSCLE: 1}
GROWING |= {Tissue.LUNG: 1, Tissue.CAVA: 0.25, Tissue.PORTAL: 0.2, Tissue.GLAND: -1}


@dataclass(frozen=True)
class Graft:
    """A real gland, and landmarks on it and on the body's own gland, each from its gland's centre."""

    maps: GlandMaps
    centre: np.ndarray  # in the maps' voxels
    landmarks_mm: np.ndarray
    host_landmarks_mm: np.ndarray


@dataclass(frozen=True)
class Arrangement:
    tissue: np.ndarray
    maps: GlandMaps
    spacing_mm: np.ndarray
    thinness: float  # 0 to 1


def morph(points_mm: np.ndarray, landmarks_mm: np.ndarray, host_landmarks_mm: np.ndarray) -> np.ndarray:
    """Points (n, 3), moved as the landmarks move onto the host's: a Gaussian spline that dies away with distance."""

    def kernel(some: np.ndarray) -> np.ndarray:
        return np.exp(cdist(some, landmarks_mm, "sqeuclidean").astype(np.float32) / (-2 * MORPH_REACH_MM**2))

    gram = kernel(landmarks_mm) + MORPH_RIDGE * np.eye(len(landmarks_mm))
    return points_mm + kernel(points_mm) @ np.linalg.solve(gram, host_landmarks_mm - landmarks_mm)


def _warp(random: np.random.Generator, shape: tuple[int, ...], warps_mm: tuple[tuple[float, float], ...]) -> np.ndarray:
    step = np.full(3, LATTICE_MM)
    axes = [sum(smooth_noise(random, shape, step, grain) * size for grain, size in warps_mm) for _ in range(3)]
    return np.stack(axes, -1)


def _gland_maps(graft: Graft, positions_mm: list[np.ndarray]) -> GlandMaps:
    size = graft.maps.gland.shape
    axes = [(2 * (p / GLAND_MM + float(c)) + 1) / n - 1 for p, c, n in zip(positions_mm, graft.centre, size)]
    near = (np.abs(axes[0]) < 1) & (np.abs(axes[1]) < 1) & (np.abs(axes[2]) < 1)
    grid = torch.from_numpy(np.stack([axis[near] for axis in axes[::-1]], -1)).view(1, 1, 1, -1, 3)
    maps = np.zeros((len(graft.maps), *near.shape), np.float32)
    if near.any():
        source = torch.from_numpy(np.stack(graft.maps).astype(np.float32))[None]
        maps[:, near] = functional.grid_sample(source, grid, align_corners=False)[0, :, 0, 0].numpy()
    return GlandMaps(*maps)


def _tissues(fixed: np.ndarray, mobile: np.ndarray, growth_mm: float, random: np.random.Generator) -> np.ndarray:
    """From the outside in: air, skin, fat, the muscular wall, the gut, and the organs that stay in place."""
    to_hull = fixed["to_hull"] / np.float32(STEPS_PER_MM)
    wall_mm = random.uniform(*WALL_MM)
    skin_mm = wall_mm + random.uniform(*OUTER_FAT_MM)
    layers = np.array([Tissue.FAT, Tissue.MUSCLE, Tissue.FAT, Tissue.SOFT, Tissue.AIR], np.uint8)
    tissue = layers[np.digitize(to_hull, [-growth_mm / 2, wall_mm, skin_mm, skin_mm + 2])]
    reach = np.zeros(len(Tissue), np.float32)
    for organ, share in GROWING.items():
        reach[organ] = share * growth_mm * random.uniform(0.4, 1) if share > 0 else share
    for organ in MOBILE:
        reach[organ] = random.uniform(*FILLING_MM[organ]) + growth_mm / 2
    reach = np.floor(reach * STEPS_PER_MM).astype(np.int8)
    organs = fixed["to_fixed"] <= reach[fixed["fixed"]]
    np.copyto(tissue, fixed["fixed"], where=organs & (to_hull < 2))
    gut = (mobile["to_mobile"] <= reach[mobile["mobile"]]) & (to_hull < -2)
    np.copyto(tissue, mobile["mobile"], where=gut & ~(organs & (fixed["to_fixed"] <= STEPS_PER_MM)))
    return tissue


def _loops(
    shape: tuple[int, ...], corner_mm: np.ndarray, spacing_mm: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Winding lengths of small bowel. Collapsed, they are what is most easily taken for the tail."""
    loops = np.zeros(shape, bool)
    for _ in range(random.integers(*LOOPS)):
        headings = np.cumsum(random.normal(size=(5, 3)) * (0.5, 1, 1), axis=0)
        steps_mm = headings / np.linalg.norm(headings, axis=1, keepdims=True) * LOOP_STEP_MM
        path_mm = random.normal(LOOP_START_MM, LOOP_SPREAD_MM) + np.cumsum(steps_mm, axis=0) - steps_mm[:2].sum(0)
        loops |= tube(shape, spacing_mm, (path_mm - corner_mm) / spacing_mm, random.uniform(*LOOP_RADIUS_MM)) > 0.5
    return loops


def arrange(
    body: Body,
    gut_donor: Body,
    graft: Graft,
    corner_mm: np.ndarray,
    shape: tuple[int, ...],
    spacing_mm: np.ndarray,
    random: np.random.Generator,
) -> Arrangement:
    """A grid of this shape from `corner_mm`. The stomach and the bowel are `gut_donor`'s, and move by themselves."""
    span_mm = (np.array(shape) - 1) * spacing_mm
    axes = [np.linspace(start, start + mm, int(mm / LATTICE_MM) + 2) for start, mm in zip(corner_mm, span_mm)]
    lattice = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    turn = Rotation.from_rotvec(random.normal(0, TURN_DEGREES, 3), degrees=True).as_matrix()
    lattice = lattice @ turn * np.exp(random.normal(0, STRETCH, 3)) + _warp(random, lattice.shape[:3], WARPS_MM)
    in_host = morph(lattice.reshape(-1, 3), graft.landmarks_mm, graft.host_landmarks_mm).reshape(lattice.shape)
    in_gut = in_host + _warp(random, lattice.shape[:3], GUT_WARPS_MM) * random.uniform(0.2, 1)

    def everywhere(positions: np.ndarray) -> list[np.ndarray]:
        return [enlarged(positions[..., axis], shape) for axis in range(3)]

    growth_mm = random.uniform(*GROWTH_MM) * (random.random() < THIN_CHANCE)
    fixed = body.at(everywhere(in_host))
    tissue = _tissues(fixed, gut_donor.at(everywhere(in_gut)), growth_mm, random)
    in_mesentery = (tissue == Tissue.FAT) & (fixed["to_hull"] < 0) & (fixed["to_fixed"] > STEPS_PER_MM)
    tissue[in_mesentery & _loops(shape, corner_mm, spacing_mm, random)] = Tissue.SMALL_BOWEL
    maps = _gland_maps(graft, everywhere(lattice))
    yielding = ~np.isin(tissue, (Tissue.VERTEBRA, Tissue.ARTERY, Tissue.KIDNEY, Tissue.AIR), kind="table")
    return Arrangement(tissue, GlandMaps(*(part * yielding for part in maps)), spacing_mm, growth_mm / GROWTH_MM[1])
