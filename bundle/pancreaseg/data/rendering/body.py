"""A multi-organ label map, prepared so that any warp of it needs only a look-up."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from pancreaseg.data.anatomy import Anatomy
from pancreaseg.data.rendering.tissues import MOBILE, Tissue, tissue_named
from pancreaseg.data.rendering.vessels import add_vessels
from pancreaseg.errors import InputError
from pancreaseg.files import atomic, read_json, write_json
from pancreaseg.geometry import boxes
from pancreaseg.geometry.grid import canonical
from pancreaseg.io.read import read_labels

FINEST_MM = 1.4
REACH_MM = (280.0, 220.0, 240.0)  # what is kept round the gland
MARGIN_MM = 45.0  # room for the abdominal wall
STEPS_PER_MM = 2  # distances are stored in a byte
HULL_DIRECTIONS = 32
# Each voxel's nearest organ that stays in place and nearest one that moves, its distance from each, and its distance
# from the convex hull of its slice's organs. A distance is negative inside a mobile organ and inside the hull.
VOXEL = np.dtype([("fixed", "u1"), ("to_fixed", "i1"), ("mobile", "u1"), ("to_mobile", "i1"), ("to_hull", "i1")])


@dataclass(frozen=True)
class Body:
    voxels: np.ndarray  # of VOXEL, mapped from its file
    spacing_mm: np.ndarray
    centre: np.ndarray  # of the gland, in voxels

    @classmethod
    def load(cls, path: Path) -> "Body":
        facts = read_json(path.with_suffix(".json"))
        return cls(np.load(path, mmap_mode="r"), np.array(facts["spacing_mm"]), np.array(facts["centre"]))

    def at(self, positions_mm: list[np.ndarray]) -> np.ndarray:
        """The nearest voxels. Beyond the map, its edge is repeated."""
        flat = np.zeros(positions_mm[0].shape, np.int32)
        for along, mm, centre, size in zip(positions_mm, self.spacing_mm, self.centre, self.voxels.shape):
            flat = flat * size + (along / float(mm) + float(centre + 0.5)).astype(np.int32).clip(0, size - 1)
        return np.asarray(self.voxels).reshape(-1).take(flat)

    def gland(self) -> np.ndarray:
        return (self.voxels["fixed"] == Tissue.GLAND) & (self.voxels["to_fixed"] == 0)


def _tissue_map(anatomy: Anatomy) -> tuple[np.ndarray, np.ndarray]:
    """The part of the map round the gland as (z, y, x) tissues, and its spacing."""
    labels = read_labels(anatomy.label)
    view, affine = canonical(labels.voxels, labels.affine)
    steps = np.ceil(FINEST_MM / nib.affines.voxel_sizes(affine) - 0.1).astype(int)
    view, spacing_mm = view[:: steps[0], :: steps[1], :: steps[2]], nib.affines.voxel_sizes(affine) * steps
    table = np.array([tissue_named(anatomy.names.get(value, "")) for value in range(int(view.max()) + 1)], np.uint8)
    tissue = table[view]
    if not (tissue == Tissue.GLAND).any():
        raise InputError(f"{anatomy.label}: marks nothing that is named pancreas; take it off the anatomy list")
    centre, reach = np.argwhere(tissue == Tissue.GLAND).mean(0), REACH_MM / spacing_mm
    tissue = tissue[boxes.box_between(centre - reach, centre + reach, tissue.shape)]
    margins = [(0, 0), *([int(MARGIN_MM / mm)] * 2 for mm in spacing_mm[1:])]
    return np.pad(tissue[boxes.bounding_box(tissue)], margins), spacing_mm


def _nearest(tissue: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's nearest tissue that is not fat, and how far that is."""
    if not tissue.any():
        return tissue, np.full(tissue.shape, np.inf)
    distance, index = ndimage.distance_transform_edt(tissue == Tissue.FAT, spacing_mm, return_indices=True)
    return tissue[tuple(index)], distance


def _distance_to_hull(organs: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """By the hull's support lines, which are smoothed along z to bridge the gaps between ribs."""
    angles = np.linspace(0, 2 * np.pi, HULL_DIRECTIONS, endpoint=False)
    y, x = np.indices(organs.shape[1:]) * spacing_mm[1:, None, None]
    along = (np.sin(angles)[:, None, None] * y + np.cos(angles)[:, None, None] * x).astype(np.float32)
    support = np.array([along[:, plane].max(1, initial=-np.inf) for plane in organs])
    support = ndimage.maximum_filter1d(support, int(30 / spacing_mm[0]), axis=0)
    support = ndimage.gaussian_filter1d(support.clip(-1000), 8 / spacing_mm[0], axis=0, mode="nearest")
    return np.array([(along - lines[:, None, None]).max(0) for lines in support])


def prepare_body(anatomy: Anatomy, path: Path) -> None:
    """Write the body to `path`, unless it is there."""
    if path.with_suffix(".json").exists():
        return
    tissue, spacing_mm = _tissue_map(anatomy)
    add_vessels(tissue, ndimage.distance_transform_edt(tissue == Tissue.FAT, spacing_mm), spacing_mm)
    moves, voxels = np.isin(tissue, MOBILE), np.empty(tissue.shape, VOXEL)
    voxels["fixed"], to_fixed = _nearest(tissue * ~moves, spacing_mm)
    voxels["mobile"], to_mobile = _nearest(tissue * moves, spacing_mm)
    for name, distance_mm in {
        "to_fixed": to_fixed,
        "to_mobile": to_mobile - ndimage.distance_transform_edt(moves, spacing_mm),
        "to_hull": _distance_to_hull(tissue > 0, spacing_mm),
    }.items():
        voxels[name] = np.rint(distance_mm * STEPS_PER_MM).clip(-127, 127)
    with atomic(path) as partial:
        np.save(partial, voxels)
    centre = np.argwhere(tissue == Tissue.GLAND).mean(0)
    write_json(path.with_suffix(".json"), {"spacing_mm": spacing_mm.tolist(), "centre": centre.tolist()})
