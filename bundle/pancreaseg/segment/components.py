"""Which connected parts of a map are the gland."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from pancreaseg.geometry import boxes
from pancreaseg.geometry.connected import connected_parts
from pancreaseg.plan import Plan


def gland_parts(probability: np.ndarray, spacing_mm: Sequence[float], plan: Plan) -> np.ndarray:
    """The part above 0.5 with the most probability, and the sizeable others that could lie in one gland with it.

    Others are kept because a thin neck or the edge of a slab can part the head from the tail.
    """
    labels, count = connected_parts(probability > 0.5, by_corners=True)
    if count < 2:
        return labels > 0
    places = ndimage.find_objects(labels)
    weights = np.array([(probability[box][labels[box] == n] - 0.5).sum() for n, box in enumerate(places, 1)])
    order = np.argsort(-weights)
    keep, span = np.zeros(count + 1, bool), places[order[0]]
    keep[order[0] + 1], largest_mm = True, np.multiply(plan.organ_extent_mm, plan.locate.extent_slack)
    large_parts = np.count_nonzero(weights >= plan.locate.min_part_share * weights.max())
    for part in order[1:large_parts]:
        joined = boxes.union(span, places[part])
        limit = np.maximum(largest_mm, np.multiply(boxes.sizes(span), spacing_mm))
        if (np.multiply(boxes.sizes(joined), spacing_mm) <= limit).all():
            keep[part + 1], span = True, joined
    return keep[labels]


def without_strays(probability: np.ndarray, spacing_mm: Sequence[float], plan: Plan) -> np.ndarray:
    """The map, with the parts that are not the gland set to zero."""
    result, mask = probability.copy(), probability > 0.5
    if box := boxes.bounding_box(mask):
        result[box][mask[box] & ~gland_parts(probability[box], spacing_mm, plan)] = 0
    return result
