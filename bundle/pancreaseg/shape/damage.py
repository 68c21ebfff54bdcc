"""Masks damaged as networks fail, for setting and measuring the shape stage's strength."""

import numpy as np
from scipy import ndimage

from pancreaseg.shape.correspondence import GLAND_MM

DAMAGED_DICE = 0.7
PADDING = 22  # voxels of room for leaks


def _roughness(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """A smooth factor near 1, so that no damage is a perfect ball."""
    noise = random.normal(size=(np.array(shape) // 8 + 2).tolist()).astype(np.float32)
    return np.exp(0.2 * ndimage.zoom(noise, np.divide(shape, noise.shape), order=1))


def _distance_to(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    z, y, x = (axis.astype(np.float32) for axis in np.ogrid[tuple(map(slice, shape))])
    squares = [(z - a) ** 2 + (y - b) ** 2 + (x - c) ** 2 for a, b, c in points.astype(np.float32)]
    return np.sqrt(np.min(squares, axis=0))


def _missing_seeds(gland: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One to three places; half the time, the first is the tip of the tail."""
    voxels = np.argwhere(gland)
    seeds = voxels[random.integers(len(voxels), size=random.integers(1, 4))]
    if random.random() < 0.5:
        seeds[0] = voxels[voxels[:, 2].argmin()]
    return seeds


def _leak_seeds(gland: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One to three bent tubes that start at the surface, as into bowel or a vein; half the time, one at the head."""
    slope = np.array(np.gradient(ndimage.gaussian_filter(gland.astype(np.float32), 3)))
    surface, seeds = np.argwhere(gland & ~ndimage.binary_erosion(gland)), []
    head = surface[surface[:, 2] >= np.quantile(surface[:, 2], 0.8)]
    for number in range(random.integers(1, 4)):
        places = head if number == 0 and random.random() < 0.5 else surface
        point = places[random.integers(len(places))]
        direction = -slope[:, *point] / (np.linalg.norm(slope[:, *point]) + 1e-9)
        for _ in range(4):
            point = point + direction * 10 / GLAND_MM
            seeds.append(point)
            direction = direction + 0.6 * random.normal(size=3)
            direction /= np.linalg.norm(direction)
    return np.array(seeds)


def damage(gland: np.ndarray, kind: str, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The padded true mask, and a map that is confidently wrong at about DAMAGED_DICE. Kind `none` leaves it whole."""
    truth = np.pad(gland > 0.5, PADDING)
    mask, size = truth, int(truth.sum())
    if kind == "missing":
        distance = _distance_to(_missing_seeds(truth, random), truth.shape) * _roughness(truth.shape, random)
        mask = truth & (distance >= np.quantile(distance[truth], 1 - DAMAGED_DICE / (2 - DAMAGED_DICE)))
    elif kind == "leak":
        distance = _distance_to(_leak_seeds(truth, random), truth.shape) * _roughness(truth.shape, random)
        added = int(size * 2 * (1 / DAMAGED_DICE - 1))
        mask = truth | (distance < np.partition(distance[~truth], added)[added])
    return truth, ndimage.gaussian_filter(mask.astype(np.float32), 0.5)
