"""What can happen to a gland: atrophy, a tumour with a dilated duct, a stent, a resection."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pancreaseg.data.rendering.fields import smooth_noise, tube
from pancreaseg.shape.correspondence import GLAND_MM

SPACING_MM = np.full(3, GLAND_MM)
CHANCE = {"tumour": 0.3, "atrophy": 0.2, "stent": 0.2, "resection": 0.05}  # a stent only beside a tumour
TUMOUR_RADIUS_MM = (7.0, 38.0)  # small ones are commoner
DUCT_RADIUS_MM = {"normal": (0.3, 1.2), "dilated": (1.5, 4.0)}
BILE_DUCT_RADIUS_MM = {"normal": (1.0, 3.0), "dilated": (3.0, 6.5)}
STENT_RADIUS_MM = (2.0, 5.0)


class GlandMaps(NamedTuple):
    """The share of each voxel that each part fills."""

    gland: np.ndarray
    lesion: np.ndarray
    duct: np.ndarray
    bile_duct: np.ndarray
    stent: np.ndarray


def _thinned(gland: np.ndarray, amount: np.ndarray | float) -> np.ndarray:
    """An amount of 1 leaves about half of the gland."""
    return gland * ((ndimage.gaussian_filter(gland, 1.6) - 0.65 * amount) * 8 + 0.5).clip(0, 1)


def _duct_path(points: np.ndarray) -> np.ndarray:
    """From the tail to the head, through the middle of the gland's sagittal sections."""
    sections: list[np.ndarray] = [points[points[:, 2] == x] for x in np.unique(points[:, 2])[2:-4:2]]
    middles = np.array([np.quantile(section, (0.65, 0.5), axis=0) for section in sections]).reshape(-1, 2, 3)
    return ndimage.gaussian_filter1d(np.c_[middles[:, 0, 0], middles[:, 1, 1:]], 1, axis=0, mode="nearest")


def _bile_duct_path(points: np.ndarray) -> np.ndarray:
    """Down the back of the head, from the liver's side."""
    head = points[points[:, 2] >= np.quantile(points[:, 2], 0.72)]
    low, high = np.quantile(head[:, 0], (0.15, 0.9))
    y, x = np.quantile(head[:, 1], 0.25), np.quantile(head[:, 2], 0.65)
    return np.array([(low, y, x + 3), ((low + high) / 2, y, x), (high + 8, y + 2, x + 2)])


def _tumour(shape: tuple[int, ...], centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    distance_mm = np.linalg.norm(np.indices(shape, np.float32) - centre[:, None, None, None], axis=0) * GLAND_MM
    typical_mm = np.exp(random.uniform(*np.log(TUMOUR_RADIUS_MM)))
    radius_mm = typical_mm * np.exp(0.11 * smooth_noise(random, shape, SPACING_MM, 8 + 0.7 * typical_mm))
    return ((radius_mm - distance_mm) / GLAND_MM + 0.5).clip(0, 1).astype(np.float32)


def diseased(gland: np.ndarray, random: np.random.Generator) -> GlandMaps:
    """`gland` is a whole one at GLAND_MM, with room round it. Many come back healthy."""
    has = {name: random.random() < chance for name, chance in CHANCE.items()}
    points, x = np.argwhere(gland > 0.5), np.arange(gland.shape[2])
    lesion, stent, duct_path, ducts = np.zeros_like(gland), np.zeros_like(gland), _duct_path(points), "normal"
    if has["atrophy"]:
        gland = _thinned(gland, random.uniform(0.6, 1.1))
    if has["tumour"]:
        centre, ducts = points[random.integers(len(points))], "dilated"
        upstream = ((centre[2] - x) / 8).clip(0, 1).astype(np.float32)
        lesion, duct_path = _tumour(gland.shape, centre, random), duct_path[duct_path[:, 2] < centre[2]]
        gland = np.maximum(_thinned(gland, upstream * random.uniform(0, 1.1)), lesion)
    duct = tube(gland.shape, SPACING_MM, duct_path, random.uniform(*DUCT_RADIUS_MM[ducts])) * gland * (1 - lesion)
    bile_duct = tube(gland.shape, SPACING_MM, _bile_duct_path(points), random.uniform(*BILE_DUCT_RADIUS_MM[ducts]))
    if has["tumour"] and has["stent"]:
        stent = tube(gland.shape, SPACING_MM, _bile_duct_path(points), random.uniform(*STENT_RADIUS_MM))
    maps = GlandMaps(gland, lesion, duct, bile_duct * (1 - lesion), stent)
    if has["resection"]:  # of the tail, or of the head
        kept = (x > np.quantile(points[:, 2], random.uniform(0.3, 0.55))) ^ (random.random() < 0.4)
        return GlandMaps(*(part * kept for part in maps))
    return maps
