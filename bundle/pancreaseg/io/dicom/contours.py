"""Conversion between the planar contours of an RTSTRUCT and 2D masks (PS3.3 C.8.8.6.3).

A contour is a (vertex_count, 2) array of pixel indices whose last vertex is joined to its first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from skimage.measure import find_contours, grid_points_in_poly, points_in_poly

from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box

TOLERANCE_PIXELS = 0.1  # covers coordinates that were rounded to 0.1 mm, for pixels of 0.5 mm or more
INTERIOR = 1  # in the output of grid_points_in_poly, where higher values are on the path
MAX_PAIRS_PER_CHUNK = 2**18  # of a point and an edge


def compute_signed_area(contour: np.ndarray) -> float:
    """Return the shoelace area, which is positive for a counterclockwise contour."""
    following = np.roll(contour, -1, axis=0)
    return float(np.sum(contour[:, 0] * following[:, 1] - contour[:, 1] * following[:, 0]) / 2)


def _snap_to_lattice(contour: np.ndarray) -> np.ndarray:
    """Undo the decimal rounding of a contour that was traced along pixel centres, edges or corners."""
    snapped = np.rint(2 * contour) / 2
    return snapped if np.abs(snapped - contour).max() <= TOLERANCE_PIXELS else contour


def _find_path_pixels(contour: np.ndarray) -> np.ndarray:
    """Return every pixel centre on the edges of a contour with integer vertices."""
    edges = (np.roll(contour, -1, axis=0) - contour).astype(int)
    step_counts = np.gcd(*edges.T).clip(1)
    edge_indices = np.repeat(np.arange(len(contour)), step_counts)
    step_indices = np.arange(len(edge_indices)) - (np.cumsum(step_counts) - step_counts)[edge_indices]
    steps = edges // step_counts[:, None]
    return contour.astype(int)[edge_indices] + steps[edge_indices] * step_indices[:, None]


def _compute_path_distances(points: np.ndarray, contour: np.ndarray) -> np.ndarray:
    """Return the distance from each point to the nearest edge of `contour`."""
    edges = np.roll(contour, -1, axis=0) - contour
    squared_lengths = np.square(edges).sum(1).clip(1e-12)
    distances = []
    for chunk in np.array_split(points, 1 + len(points) * len(contour) // MAX_PAIRS_PER_CHUNK):
        offsets = chunk[:, None] - contour
        fractions = ((offsets * edges).sum(2) / squared_lengths).clip(0, 1)
        distances.append(np.linalg.norm(offsets - fractions[..., None] * edges, axis=2).min(1))
    return np.concatenate(distances)


@dataclass(frozen=True)
class _Polygon:
    """A contour, and the pixels of `box` that are strictly inside it and on its path."""

    vertices: np.ndarray
    signed_area: float
    box: Box
    interior: np.ndarray
    path: np.ndarray

    @classmethod
    def from_contour(cls, contour: np.ndarray, shape: Sequence[int]) -> Self:
        vertices = _snap_to_lattice(contour)
        box = boxes.box_between(np.ceil(vertices.min(0)), np.floor(vertices.max(0)) + 1, shape)
        local_vertices = vertices - boxes.starts(box)
        classes = grid_points_in_poly(boxes.sizes(box), local_vertices, binarize=False)
        path = classes > INTERIOR
        if not (vertices % 1).any():  # a line one pixel wide is traced twice, which the crossing test cancels
            pixels = _find_path_pixels(local_vertices)
            path[tuple(pixels[((pixels >= 0) & (pixels < path.shape)).all(1)].T)] = True
        return cls(vertices, compute_signed_area(vertices), box, (classes == INTERIOR) & ~path, path)

    def encloses(self, other: Self) -> bool:
        """Return whether `other` is nested in this polygon.

        One that touches the path is nested only if it winds in the opposite direction, as a traced hole does.
        Otherwise it is a repeated part of the same region.
        """
        if abs(other.signed_area) >= abs(self.signed_area) * (1 - 1e-3):
            return False
        is_touching = _compute_path_distances(other.vertices, self.vertices) < TOLERANCE_PIXELS
        if not (is_touching | points_in_poly(other.vertices, self.vertices)).all():
            return False
        is_crossed = points_in_poly(self.vertices, other.vertices)
        if (_compute_path_distances(self.vertices[is_crossed], other.vertices) >= TOLERANCE_PIXELS).any():
            return False
        return not is_touching.any() or self.signed_area * other.signed_area < 0


def _fill_nested_polygons(polygons: Sequence[_Polygon], shape: Sequence[int]) -> np.ndarray:
    """Return the union of the polygons at even nesting depth, each without its own holes."""
    polygons = sorted(polygons, key=lambda polygon: -abs(polygon.signed_area))
    extents = np.array([[*-polygon.vertices.min(0), *polygon.vertices.max(0)] for polygon in polygons])
    depths = np.zeros(len(polygons), int)
    children: list[list[_Polygon]] = [[] for _ in polygons]
    for index, polygon in enumerate(polygons):
        candidates = np.flatnonzero((extents[:index] >= extents[index] - TOLERANCE_PIXELS).all(1))
        ancestors = [candidate for candidate in candidates if polygons[candidate].encloses(polygon)]
        depths[index] = 1 + depths[ancestors].max(initial=-1)
        for ancestor in ancestors:
            if depths[ancestor] == depths[index] - 1:
                children[ancestor].append(polygon)
    mask = np.zeros(shape, bool)
    for index in np.flatnonzero(depths % 2 == 0).tolist():
        region = np.zeros(shape, bool)
        region[polygons[index].box] = polygons[index].interior
        for hole in children[index]:
            region[hole.box] &= ~hole.interior
        mask |= region
    return mask


def rasterize_contours(contours: Sequence[np.ndarray], shape: Sequence[int], use_xor: bool = False) -> np.ndarray:
    """Return the pixels whose centres are inside the contours of one ROI on one slice, or on their paths.

    Args:
        contours: at least one contour. They may extend beyond `shape`.
        shape: the size of the mask.
        use_xor: combine the contours as CLOSEDPLANAR_XOR specifies. By default, contours that overlap or are repeated
            give their union, and a contour wholly inside another is a hole.
    """
    polygons = [_Polygon.from_contour(contour, shape) for contour in contours]
    mask = np.zeros(shape, bool) if use_xor else _fill_nested_polygons(polygons, shape)
    for polygon in polygons if use_xor else ():
        mask[polygon.box] ^= polygon.interior
    for polygon in polygons:
        mask[polygon.box] |= polygon.path
    return mask


def trace_contours(mask: np.ndarray) -> list[np.ndarray]:
    """Return one contour per connected region of a 2D mask, half-way between foreground and background pixels.

    Each hole is joined to its region's contour by a keyhole channel of zero width. The channel crosses only foreground
    pixels, so readers get the same mask whether or not they include the path.
    """
    if (box := boxes.bounding_box(mask)) is None:
        return []
    padded = np.pad(mask[box] > 0, 1)
    regions: list[list[tuple[float, ...]]] = []
    region_by_vertex: dict[tuple[float, ...], list[tuple[float, ...]]] = {}
    lines = find_contours(padded, 0.5, positive_orientation="high")
    for line in sorted(lines, key=lambda line: line[:, 0].min()):  # a channel ends on an earlier line
        vertices = list(map(tuple, np.roll(line[:-1], -line[:-1, 0].argmin(), axis=0).tolist()))
        if compute_signed_area(line) > 0:
            region = list(vertices)
            regions.append(region)
        else:
            row, column = map(int, vertices[0])
            channel_end = (np.flatnonzero(~padded[:row, column])[-1] + 0.5, float(column))
            region = region_by_vertex[channel_end]
            index = region.index(channel_end)
            region[index:index] = [channel_end, *vertices, vertices[0]]
        region_by_vertex.update(dict.fromkeys(vertices, region))
    return [np.array(region) - 1 + boxes.starts(box) for region in regions]
