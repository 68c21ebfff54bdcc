"""Distances between two surfaces, in memory that follows their area and not the box round them."""

from itertools import product

import numpy as np
from monai.metrics.utils import get_code_to_measure_table
from scipy.spatial import KDTree

from pancreaseg.geometry import boxes

SURFACE_TOLERANCE_MM = 2.0
INSIDE = 255  # the code of a corner whose eight voxels are all set


def _corner_codes(pair: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """For each corner between two planes, a bit for each of the eight voxels that meet there."""
    _, rows, columns = pair.shape
    codes = np.zeros((rows + 1, columns + 1), np.uint8)
    for z, y, x in product(range(2), repeat=3):
        codes[1 - y : rows + 1 - y, 1 - x : columns + 1 - x] += pair[z] * bits[z, y, x]
    return codes


def surface_elements(mask: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions in mm and the areas of MONAI's surface elements, found two planes at a time."""
    table, kernel = get_code_to_measure_table(spacing_mm.tolist())
    bits, empty = kernel.numpy().reshape(2, 2, 2).astype(np.uint8), np.zeros(mask.shape[1:], bool)
    points, codes = [], []
    for z, planes in enumerate(zip([empty, *mask], [*mask, empty])):
        if box := boxes.bounding_box(planes[0] | planes[1]):
            corners = _corner_codes(np.stack([plane[box] for plane in planes]), bits)
            on_surface = (corners != 0) & (corners != INSIDE)
            points.append(np.insert(np.argwhere(on_surface) + boxes.starts(box), 0, z, axis=1))
            codes.append(corners[on_surface])
    return np.concatenate(points) * spacing_mm, table.numpy().astype(float)[np.concatenate(codes)]


def _percentile(distances: np.ndarray, areas: np.ndarray, share: float) -> float:
    order = distances.argsort()
    return float(distances[order][np.argmax(areas[order].cumsum() / areas.sum() >= share)])


def surface_metrics(predicted: np.ndarray, true: np.ndarray, spacing_mm: np.ndarray) -> dict[str, float]:
    """Each element is weighted by its area. Neither mask may be empty."""
    points, areas = zip(*(surface_elements(mask, spacing_mm) for mask in (predicted, true)))
    directed = [KDTree(points[1 - i], balanced_tree=False).query(points[i])[0] for i in range(2)]
    distances, weights = np.concatenate(directed), np.concatenate(areas)
    return {
        "hausdorff_mm": float(distances.max()),
        "hd95_mm": max(_percentile(d, a, 0.95) for d, a in zip(directed, areas)),
        "mean_surface_mm": float(np.average(distances, weights=weights)),
        "surface_dice": float(np.average(distances <= SURFACE_TOLERANCE_MM, weights=weights)),
    }
