"""The metrics of one case. docs/evaluation.md defines each, and what it is when a mask is empty."""

from typing import Any

import nibabel as nib
import numpy as np

from pancreaseg.evaluation.surfaces import surface_metrics
from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.overlap import dice_of

POOR_SLICE_DICE = 0.4


def box_round(first: np.ndarray, second: np.ndarray) -> Box | None:
    found = [box for mask in (first, second) if (box := boxes.bounding_box(mask))]
    return boxes.union(found[0], found[-1]) if found else None


def slice_counts(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """A row for each slice of two (z, y, x) masks: its agreed, extra and missed voxels."""
    return np.array([[np.count_nonzero(m) for m in (p & t, p & ~t, t & ~p)] for p, t in zip(predicted, true)])


def _dice(hits: int, extra: int, missed: int) -> float:
    return dice_of(hits, 2 * hits + extra + missed)


def _overlap_metrics(hits: int, extra: int, missed: int, voxels: int) -> dict[str, float | None]:
    union = hits + extra + missed

    def share_of(total: int) -> float | None:
        return hits / total if total else None if union else 1.0

    return {
        "dice": _dice(hits, extra, missed),
        "jaccard": share_of(union),
        "precision": share_of(hits + extra),
        "recall": share_of(hits + missed),
        "voe": (extra + missed) / max(union, 1),
        "rvd": (extra - missed) / (hits + missed) if hits + missed else None if extra else 0.0,
        "fn": missed / max(union, 1),
        "fp": extra / max(union, 1),
        "rmse": float(np.sqrt((extra + missed) / voxels)),
    }


def _coverage(predicted: np.ndarray, lesion: np.ndarray | None) -> float | None:
    box = None if lesion is None else boxes.bounding_box(lesion)
    return None if lesion is None or box is None else float(predicted[box][lesion[box]].mean())


def case_metrics(
    predicted: np.ndarray, true: np.ndarray, affine: np.ndarray, lesion: np.ndarray | None = None
) -> dict[str, Any]:
    """All metrics of two boolean masks on one grid. `slices` holds each slice's Dice, for the report."""
    coverage = _coverage(predicted, lesion)
    (predicted, view_affine), (true, _) = canonical(predicted, affine), canonical(true, affine)
    spacing, voxel_ml = nib.affines.voxel_sizes(view_affine), float(abs(np.linalg.det(affine[:3, :3]))) / 1000
    box = box_round(predicted, true) or (slice(0, 1),) * 3
    counts = slice_counts(predicted[box], true[box])
    hits, extra, missed = counts.sum(0).tolist()
    slices = np.array([_dice(*row) for row in counts.tolist() if any(row)])
    if hits + extra and hits + missed:
        surface = surface_metrics(predicted[box], true[box], spacing)
    else:
        worst = float(np.linalg.norm(spacing * true.shape)) if slices.size else 0.0
        surface = {"hausdorff_mm": worst, "hd95_mm": worst, "mean_surface_mm": worst, "surface_dice": float(not worst)}
    return {
        **_overlap_metrics(hits, extra, missed, true.size),
        "slice_dice": float(slices.mean()) if slices.size else 1.0,
        **surface,
        "lesion_coverage": coverage,
        "volume_ml": (hits + extra) * voxel_ml,
        "true_volume_ml": (hits + missed) * voxel_ml,
        "false_positive_ml": extra * voxel_ml,
        "error_ml": (extra + missed) * voxel_ml,
        "poor_slices": int((slices < POOR_SLICE_DICE).sum()),
        "slices": slices.round(3).tolist(),
    }


def dice_by_step(result: Any, gland: np.ndarray, ignored: np.ndarray | None = None) -> dict[str, float]:
    """A Result's Dice on the input's grid after network 1, after each sweep and after the shape stage."""
    size, scores = np.count_nonzero(gland), {}
    for step, (mask, box) in result.masks_by_step().items():
        mask = mask if ignored is None else mask & ~ignored[box]
        scores[step] = dice_of(int(np.count_nonzero(mask & gland[box])), int(size + np.count_nonzero(mask)))
    return scores


def final_dice(result: Any, gland: np.ndarray, ignored: np.ndarray | None = None) -> float:
    return list(dice_by_step(result, gland, ignored).values())[-1]
