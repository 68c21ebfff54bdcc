"""Infer the axis directions of a scan whose header has none, from the organs that the starter finds in it."""

from functools import cache
from itertools import permutations

import numpy as np
import torch

from pancreaseg.errors import InputError
from pancreaseg.geometry import boxes
from pancreaseg.geometry.connected import largest_part
from pancreaseg.geometry.grid import rescaled
from pancreaseg.geometry.resample import resample
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.checks import check_hounsfield
from pancreaseg.networks.model import load_model, normalise
from pancreaseg.networks.unet import UNet, frozen
from pancreaseg.paths import STARTER_MODEL
from pancreaseg.plan import Plan

LANDMARKS = ("liver", "spleen", "kidneys", "spine")
MIN_SECTION_MM2 = np.array([2500.0, 600.0, 600.0, 400.0])  # of each landmark, in its largest slice
MIN_OFFSET_MM = 15.0  # between two landmarks, for their order along an axis to count as evidence
MIN_SPINE_FRACTION = 0.7  # of the slices that show liver or kidneys
SLICE_INTERVAL_MM = 25.0
MIN_PANCREAS_ML = 5.0  # weighted by certainty
MIN_PANCREAS_FRACTION = 0.7  # of the most in any flip, where the spleen confirms the other landmarks
MIN_LEAD = 2.0  # as a ratio of pancreas volumes
FLIPS = {"AR": (), "AL": (-1,), "PR": (-2,), "PL": (-2, -1)}  # that make a slice with these (y, x) directions upright
TISSUE_HU = 0.0


@cache
def _load_coarse_network() -> tuple[UNet, Plan]:
    """Always the starter's, on the CPU, so that every command and model orients a file in the same way."""
    plan = Plan.load(STARTER_MODEL)
    return frozen(load_model(STARTER_MODEL, plan).views()["axial"], torch.device("cpu"), torch.float32), plan


def _locate_organs(scan: Scan, axes: tuple[int, ...]) -> tuple[np.ndarray, dict[str, float]]:
    """Find the landmarks and the pancreas, taking the scan's `axes` as (z, y, x) in unknown directions.

    Each slice is segmented in all four flips and the landmarks' probabilities are averaged, so that the network's
    expectation of where an organ lies is no evidence.

    Returns:
        The centres (LANDMARKS, 3) in mm, NaN for a landmark that was not found; and the mL of pancreas that the network
        is certain of in each of FLIPS. It was trained to find the pancreas in upright slices only.
    """
    network, plan = _load_coarse_network()
    slice_step = max(round(SLICE_INTERVAL_MM / scan.spacing_mm[axes[0]]), 1)
    slices = scan.voxels.transpose(axes)[slice_step // 2 :: slice_step]
    spacing_mm = scan.spacing_mm[list(axes)] * [slice_step, 1, 1]
    in_plane_shape = np.rint(slices.shape[1:] * spacing_mm[1:] / (plan.spacing_mm[1] * plan.coarse_factor))
    shape = (len(slices), *in_plane_shape.astype(int).tolist())
    if not all(shape):
        return np.full((len(LANDMARKS), 3), np.nan), dict.fromkeys(FLIPS, 0.0)
    affine = np.diag([*spacing_mm, 1])
    coarse_affine = rescaled(affine, slices.shape, shape)
    hu = resample(
        slices, affine, coarse_affine, shape, lambda part: torch.from_numpy(scan.values(part).clip(*plan.window_hu))
    )
    box = boxes.bounding_box(hu > TISSUE_HU) or tuple(slice(0, length) for length in shape)
    image = normalise(torch.from_numpy(hu[box]), *plan.window_hu)[:, None]
    channels = [plan.structures.index(name) for name in LANDMARKS]
    probabilities = torch.stack([network(image.flip(flip)).sigmoid().flip(flip) for flip in FLIPS.values()])
    masks = (probabilities[:, :, channels].mean(0) > 0.5).transpose(0, 1).numpy()
    voxel_mm = coarse_affine.diagonal()[:3]
    is_found = masks.sum((2, 3)).max(1) * voxel_mm[1:].prod() >= MIN_SECTION_MM2
    # Only in axial slices does the spine accompany the liver and the kidneys throughout.
    is_present = masks.sum((2, 3)) * voxel_mm[1:].prod() >= MIN_SECTION_MM2[:, None] / 2
    has_liver, _, has_kidneys, has_spine = is_present
    is_abdominal = has_liver | has_kidneys
    is_found &= np.count_nonzero(has_spine & is_abdominal) >= MIN_SPINE_FRACTION * np.count_nonzero(is_abdominal)
    masks[1] = largest_part(masks[1])  # the spleen is small enough for false positives to move its centre
    centres = [np.argwhere(mask).mean(0) if found else np.full(3, np.nan) for mask, found in zip(masks, is_found)]
    pancreas_ml = (probabilities[:, :, 0] ** 4).sum((1, 2, 3)).numpy() * voxel_mm.prod() / 1000
    return np.array(centres) * voxel_mm, dict(zip(FLIPS, pancreas_ml.tolist()))


def read_directions(centres_mm: np.ndarray) -> str | None:
    """Return the codes of the (z, y, x) axes, such as `SAL`, or None if `centres_mm` (LANDMARKS, 3) do not show them.

    The liver lies above the kidneys, in front of the spine, and to the right of the spine, whereas the spleen lies to
    its left. Taken with y and x swapped, those offsets would have the wrong proportions.
    """
    liver, spleen, kidneys, spine = centres_mm
    offsets_mm = np.array([liver[0] - kidneys[0], liver[1] - spine[1], liver[2] - spine[2]])
    if not (np.abs(offsets_mm) >= MIN_OFFSET_MM).all():
        return None
    spleen_offset_mm = spleen - spine
    if spleen_offset_mm[2] * offsets_mm[2] > 0 or abs(spleen_offset_mm[1]) > abs(spleen_offset_mm[2]):
        return None
    return "".join(codes[int(offset > 0)] for codes, offset in zip(("IS", "PA", "LR"), offsets_mm))


def infer_axis_codes(scan: Scan) -> str:
    """Return the direction in which each axis of `scan.voxels` increases, such as `LAS`.

    Two kinds of evidence must agree: where the landmarks lie, and in which orientation the most pancreas is found.

    Raises:
        InputError: If an organ is not found, or the evidence disagrees.
    """
    check_hounsfield(scan)
    evidence_ml = {}
    last_axis_ml = 0.0
    for axes in permutations(range(3)):
        centres_mm, pancreas_ml = _locate_organs(scan, axes)
        codes = read_directions(centres_mm)
        has_all_landmarks = not np.isnan(centres_mm).any()
        required_fraction = MIN_PANCREAS_FRACTION if has_all_landmarks else 1
        if codes and pancreas_ml[codes[1:]] >= required_fraction * max(pancreas_ml.values()):
            evidence_ml["".join(codes[axes.index(axis)] for axis in range(3))] = pancreas_ml[codes[1:]]
        if axes[0] == 2:
            last_axis_ml = max(last_axis_ml, *pancreas_ml.values())
    if evidence_ml:
        best_codes = max(evidence_ml, key=evidence_ml.__getitem__)
        best_ml = evidence_ml.pop(best_codes)
        # Nearly every scan is stored as axial slices along its last axis. Any other answer needs a clear lead.
        required_ml = 0 if best_codes[2] in "SI" else MIN_LEAD * max([last_axis_ml, *evidence_ml.values()])
        if best_ml >= max(required_ml, MIN_PANCREAS_ML):
            return best_codes
    raise InputError(
        f"{scan.source}: the header has no orientation (no qform or sform), and the scan shows too little of the "
        "pancreas, liver, kidneys and spine to infer it; convert the scan again from its DICOM"
    )
