"""Where the model is uncertain, so that a reviewer can look there first."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import nibabel as nib
import numpy as np
from scipy import ndimage

from pancreaseg.apps.review.case_summary import summarize_case
from pancreaseg.geometry import boxes
from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.read import check_same_grid, read_volume
from pancreaseg.results.case import Case
from pancreaseg.results.record import MODEL

if TYPE_CHECKING:
    from pancreaseg.apps.segmenter import Segmenter

SMOOTHING_MM = 2.0  # every outline has a thin band of probabilities near 0.5, which smoothing suppresses
MIN_UNCERTAINTY = 0.35  # of the smoothed 2 * min(p, 1 - p)
MAX_REGION_ML = 10.0  # a larger region would cover the whole outline, and point nowhere
MAX_PEAK_COUNT = 8
MIN_PEAK_DISTANCE_MM = 20.0


@dataclass(frozen=True)
class Uncertainty:
    """The most uncertain voxels, as (z, y, x) of the scan's canonical view."""

    region: np.ndarray  # binary, over a box
    start: np.ndarray  # the box's first voxel
    peaks: np.ndarray  # (n, 3), most uncertain first


def load_probability(case: Case, scan: Scan, segmenter: "Segmenter") -> np.ndarray:
    """Return the probability map on the scan's grid: the saved one of a model's mask, or else the model's own."""
    if not (case["probability"].is_file() and summarize_case(case).mask_source == MODEL):
        return segmenter.segment(scan).probability
    saved = read_volume(case["probability"])
    check_same_grid(case.name, scan, saved)
    return saved.values(saved.voxels)


def find_uncertainty(probability: np.ndarray, affine: np.ndarray) -> Uncertainty:
    """Find the regions, thicker than an outline, where `probability` is near 0.5.

    Args:
        probability: the model's map, in any axis order.
        affine: from its indices to RAS millimetres.
    """
    view, view_affine = canonical(probability, affine)
    spacing_mm = nib.affines.voxel_sizes(view_affine)
    box = boxes.bounding_box(view > MIN_UNCERTAINTY / 2) or (slice(0, 1),) * 3
    box = boxes.padded(box, np.ceil(2 * SMOOTHING_MM / spacing_mm), view.shape)
    complement: np.ndarray = 1 - view[box]
    error_probability: np.ndarray = np.minimum(view[box], complement)
    uncertainty = ndimage.gaussian_filter(2 * error_probability, SMOOTHING_MM / spacing_mm)
    voxels = np.argwhere(uncertainty > MIN_UNCERTAINTY)
    max_voxel_count = int(MAX_REGION_ML * 1000 / spacing_mm.prod())
    values = uncertainty[uncertainty > MIN_UNCERTAINTY]
    order = np.argsort(-values, kind="stable")
    voxels = voxels[order[:max_voxel_count]]
    region = np.zeros(uncertainty.shape, bool)
    region[tuple(voxels.T)] = True
    peaks: list[np.ndarray] = []
    while len(voxels) and len(peaks) < MAX_PEAK_COUNT:
        peaks.append(voxels[0])
        offsets_mm = (voxels - voxels[0]) * spacing_mm
        distances_mm = np.linalg.norm(offsets_mm, axis=1)
        voxels = voxels[distances_mm >= MIN_PEAK_DISTANCE_MM]
    start = boxes.starts(box)
    return Uncertainty(region, start, np.array(peaks, int).reshape(-1, 3) + start)
