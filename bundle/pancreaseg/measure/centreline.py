"""Where each voxel lies along the gland.

The centreline is a principal curve (Hastie and Stuetzle, 1989): each of its points is the mean of the gland's
cross-section there. The distance from the tail's tip, within the gland, gives the first guess.
"""

from itertools import combinations
from typing import NamedTuple

import nibabel as nib
import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

CELL_MM = 3.3  # the curve is fitted to cells of at least this size, so its cost does not grow with the resolution
MIN_PIECE_SHARE = 0.05  # of the largest piece; a smaller one is a stray, and does not steer the curve
KNOT_MM, SMOOTHING_MM = 2.0, 8.0
STRAIGHT_END_MM = 14.0  # a curve that was fitted up to a blunt end would turn into a corner of it
REFITS = 3
TIP_SHARE = 0.002  # of the volume lies beyond each end, so that a thin spur adds no length
MIN_LENGTH_MM = 20.0
MAX_GAP_MM = 40.0  # between cell centres; the centreline does not extend to a component beyond a wider gap
MIN_COMPONENT_ML, MAX_COMPONENT_COUNT = 0.5, 20  # the components whose gaps are measured


class Course(NamedTuple):
    """Positions along the centreline.

    Attributes:
        position_mm: each voxel's distance from the head's end.
        length_mm: the centreline's length.
        gap_mm: the widest gap that must be crossed to join the mask's components, or 0 if it has one.
        excluded_fraction: the fraction of the mask's volume that the centreline was not fitted to.
    """

    position_mm: np.ndarray
    length_mm: float
    gap_mm: float
    excluded_fraction: float


class Curve(NamedTuple):
    knots: np.ndarray
    tangents: np.ndarray
    arc_mm: np.ndarray

    def nearest(self, points: np.ndarray) -> np.ndarray:
        return ((self.knots**2).sum(1) - 2 * points @ self.knots.T).argmin(1)

    def position_mm(self, points: np.ndarray, knot: np.ndarray) -> np.ndarray:
        """Along the tangent at each point's knot, so the curve runs straight on beyond its ends."""
        at_origin = self.arc_mm - (self.knots * self.tangents).sum(1)
        return at_origin[knot] + np.einsum("ij,ij->i", points, self.tangents.take(knot, 0))


def _cells(indices: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's cell, and each cell's place on the grid of cells."""
    steps = np.ceil(CELL_MM / spacing_mm).astype(int)
    places = [(along - along.min()) // step for along, step in zip(indices, steps)]
    shape = [along.max() + 1 for along in places]
    flat = np.ravel_multi_index(places, shape)
    is_filled = np.bincount(flat) > 0
    return (is_filled.cumsum() - 1)[flat], np.column_stack(np.unravel_index(np.flatnonzero(is_filled), shape))


def _graph(links: np.ndarray, centres: np.ndarray) -> coo_array:
    first, second = centres[links.T]
    lengths_mm = np.linalg.norm(first - second, axis=1)
    return coo_array((lengths_mm, links.T.astype(np.int32)), (len(centres),) * 2)


def _bridge(first: np.ndarray, second: np.ndarray, centres: np.ndarray) -> list[int]:
    """The nearest two cells of two pieces."""
    gaps, partners = KDTree(centres[second]).query(centres[first])
    return [first[gaps.argmin()], second[partners[gaps.argmin()]]]


def _select_components(
    links: np.ndarray, centres: np.ndarray, volumes_ml: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the cells that the centreline follows, the links that bridge their components, and `Course.gap_mm`."""
    labels = csgraph.connected_components(_graph(links, centres), directed=False)[1]
    sizes_ml = np.bincount(labels, volumes_ml)
    order = np.argsort(-sizes_ml)[:MAX_COMPONENT_COUNT]
    order = order[sizes_ml[order] >= min(MIN_COMPONENT_ML, MIN_PIECE_SHARE * sizes_ml.max())]
    components = [np.flatnonzero(labels == label) for label in order]
    bridges = {(i, j): _bridge(components[i], components[j], centres) for i, j in combinations(range(len(order)), 2)}
    gaps_mm = np.zeros((len(order), len(order)))
    for pair, (first, second) in bridges.items():
        gaps_mm[pair] = np.linalg.norm(centres[first] - centres[second])
    is_large = sizes_ml[order] >= MIN_PIECE_SHARE * sizes_ml.max()
    is_bridged = (gaps_mm > 0) & (gaps_mm <= MAX_GAP_MM) & np.outer(is_large, is_large)
    groups = csgraph.connected_components(is_bridged, directed=False)[1]
    group = np.bincount(groups, sizes_ml[order] * is_large).argmax()
    cells = np.concatenate([components[index] for index in np.flatnonzero(groups == group)])
    all_links = np.vstack([links, *(bridge for pair, bridge in bridges.items() if is_bridged[pair])])
    return cells, all_links, float(csgraph.minimum_spanning_tree(gaps_mm).max())


def _distance_from_tail(cells: np.ndarray, links: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Infinite outside `cells`. The tail's tip is the cell that is farthest from the rightmost one."""
    graph = _graph(links, centres).tocsr()
    from_right = csgraph.dijkstra(graph, directed=False, indices=cells[centres[cells, 0].argmax()])
    return csgraph.dijkstra(graph, directed=False, indices=cells[from_right[cells].argmax()])


def _fit_curve(centres: np.ndarray, weights: np.ndarray, position_mm: np.ndarray) -> Curve:
    """A local linear regression of the cells' centres on their positions."""
    end_mm = min(STRAIGHT_END_MM, np.ptp(position_mm) / 3)
    first, last = position_mm.min() + end_mm, position_mm.max() - end_mm
    offsets = position_mm - np.linspace(first, last, int((last - first) / KNOT_MM) + 2)[:, None]
    kernel = weights * (np.exp(-0.5 * (offsets / SMOOTHING_MM) ** 2) + 1e-9)  # the floor carries it over a gap
    kernel /= kernel.sum(1, keepdims=True)
    mean = (kernel * offsets).sum(1, keepdims=True)
    offsets -= mean
    slopes = (kernel * offsets) @ centres / (kernel * offsets**2).sum(1, keepdims=True)
    knots = kernel @ centres - mean * slopes
    arc_mm = np.r_[0, np.linalg.norm(np.diff(knots, axis=0), axis=1).cumsum()]
    return Curve(knots, slopes / np.linalg.norm(slopes, axis=1, keepdims=True), arc_mm)


def _centreline(centres: np.ndarray, weights: np.ndarray, position_mm: np.ndarray) -> Curve:
    curve = _fit_curve(centres, weights, position_mm)
    for _ in range(REFITS):
        curve = _fit_curve(centres, weights, curve.position_mm(centres, curve.nearest(centres)))
    return curve


def course_of(indices: np.ndarray, affine: np.ndarray) -> Course | None:
    """`indices` is (3, voxels). None if the mask is too small to have a direction."""
    spacing_mm = nib.affines.voxel_sizes(affine)
    points, (cell, places) = indices.T @ affine[:3, :3].T, _cells(indices, spacing_mm)
    weights = np.bincount(cell)
    centres = np.column_stack([np.bincount(cell, along) for along in points.T]) / weights[:, None]
    links = KDTree(places).query_pairs(1.8, output_type="ndarray")  # all 26 neighbours
    cells, links, gap_mm = _select_components(links, centres, weights * abs(np.linalg.det(affine[:3, :3])) / 1000)
    from_tail = _distance_from_tail(cells, links, centres)
    is_gland = np.isfinite(from_tail)
    if from_tail[is_gland].max() < MIN_LENGTH_MM:
        return None
    curve = _centreline(centres[is_gland], weights[is_gland], -from_tail[is_gland])
    position_mm = curve.position_mm(points, curve.nearest(centres)[cell])
    in_gland_mm = position_mm[is_gland[cell]]
    start, stop = np.quantile(in_gland_mm, [TIP_SHARE, 1 - TIP_SHARE])
    excluded_fraction = 1 - len(in_gland_mm) / len(position_mm)
    return Course(position_mm.clip(start, stop) - start, float(stop - start), gap_mm, excluded_fraction)
