"""Cases on the working grid, on disk. Training reads a slice at a time, so memory does not follow the dataset."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import nibabel as nib
import numpy as np
from scipy import ndimage

from pancreaseg.data.dataset import Case
from pancreaseg.files import atomic, file_stamp, read_json, write_json
from pancreaseg.geometry import boxes
from pancreaseg.geometry.resample import resample
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.names import files_under
from pancreaseg.plan import Plan
from pancreaseg.segment.transforms import affine_of
from pancreaseg.structures import GLAND, INSIDE_GLAND, STRUCTURES, Labels
from pancreaseg.training.targets import IGNORED

PAD = 2  # gland slices kept beyond each end of a case, for the deepest guidance
LEAST_SHARE = 0.4  # of a voxel, for a structure to claim it: under a half, so that a thin duct is not lost
Origin = Literal["labelled", "model-labelled", "rendered"]


@dataclass
class GridLabel:
    """A label on the working grid; `training.targets` describes its parts."""

    gland: np.ndarray
    codes: np.ndarray
    known: tuple[str, ...]
    beyond_ends: Sequence[np.ndarray] | None = None  # the gland in PAD slices below and above

    @classmethod
    def of(cls, labels: Labels, affine: np.ndarray, shape: tuple[int, ...]) -> "GridLabel":
        def share(mask: np.ndarray) -> np.ndarray:
            same_grid = mask.shape == shape and np.allclose(labels.affine, affine)
            return mask.astype(np.float32) if same_grid else resample(mask, labels.affine, affine, shape)

        annotated = tuple(name for name in labels.masks if name not in labels.incomplete)
        label = cls(np.zeros(shape, np.float32), np.zeros(shape, np.uint8), annotated)
        for name, mask in labels.masks.items():
            part = share(mask)
            if name in (GLAND, *INSIDE_GLAND):
                label.gland = np.maximum(label.gland, part)
            if name != GLAND:
                label.codes[part > LEAST_SHARE] = STRUCTURES.index(name)
        if labels.ignored is not None:
            label.codes[share(labels.ignored) > 0] = IGNORED
        return label


@dataclass(frozen=True)
class CachedCase:
    """Arrays (z, y, x) beside an index: `image` in HU, `codes`, and `gland` from 0 to 255 with PAD more slices at
    each end. Where the gland is not known, that holds as much of it as is.
    """

    index: Path
    patient: str
    origin: Origin
    image: Path
    gland: Path
    codes: Path
    known: Sequence[str]
    spacing_mm: tuple[float, ...]
    centres: np.ndarray  # of what is labelled in each slice, (y, x); NaN where there is nothing
    known_ends: tuple[bool, bool]  # whether the gland's extra slices are real, below and above
    weight: float = 1.0
    guide: Path | None = None  # an out-of-fold map, laid out like the gland

    @classmethod
    def load(cls, index: Path) -> "CachedCase":
        content = read_json(index)
        files = {key: index.parent / content[key] for key in ("image", "gland", "codes")}
        return cls(index, **{**content, **files, "centres": np.array(content["centres"], np.float32)})

    @property
    def labelled_slices(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.centres[:, 0]))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The image's (z, y, x)."""
        return np.load(self.image, mmap_mode="r").shape

    def get_label_centre(self, slice_index: int) -> np.ndarray:
        """Return the (y, x) centre of the label in the labelled slice nearest to `slice_index`, else of the image."""
        labelled = self.labelled_slices
        if not len(labelled):
            return np.array(self.shape[1:]) / 2
        return self.centres[labelled[np.abs(labelled - slice_index).argmin()]]

    def read_label(self) -> GridLabel:
        gland = np.load(self.gland) / np.float32(255)
        ends = (gland[:PAD], gland[-PAD:]) if all(self.known_ends) else None
        return GridLabel(gland[PAD:-PAD], np.load(self.codes), tuple(self.known), ends)


def save_array(path: Path, array: np.ndarray) -> Path:
    with atomic(path) as partial:
        np.save(partial, np.ascontiguousarray(array))
    return path


@lru_cache(maxsize=8192)
def _layout(path: Path, written_ns: int) -> tuple[int, np.dtype, tuple[int, ...]]:
    array = np.load(path, mmap_mode="r")
    return array.offset, array.dtype, array.shape[1:]


def read_planes(path: Path, rows: Sequence[int]) -> list[np.ndarray]:
    """Some slices of a saved array. Mapping the file for each sample cost more than all the augmentation."""
    with path.open("rb", buffering=0) as file:
        offset, dtype, shape = _layout(path, os.fstat(file.fileno()).st_mtime_ns)
        planes = [np.empty(shape, dtype) for _ in rows]
        for row, plane in zip(rows, planes):
            file.seek(offset + row * plane.nbytes)
            file.readinto(plane.data)
    return planes


def as_bytes(probability: np.ndarray) -> np.ndarray:
    return np.rint(probability * 255).astype(np.uint8)


def stamps(*paths: Path | None) -> list[Any]:
    """What changes when one of these files does, or a file in one of these folders."""
    return file_stamp(*(file for path in paths if path for file in (files_under(path) if path.is_dir() else [path])))


def cache_key(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def store(
    index: Path,
    image: Path,
    label: GridLabel,
    spacing_mm: Sequence[float],
    patient: str,
    origin: Origin,
    weight: float = 1.0,
) -> CachedCase:
    """Write a label for a cached image, and then the index that marks the case as cached."""
    gland = label.gland > 0.5
    below, above = label.beyond_ends or [np.zeros((PAD, *gland.shape[1:]), np.float32)] * 2
    marked = gland if GLAND in label.known else gland | ((label.codes > 0) & (label.codes != IGNORED))
    places = [boxes.bounding_box(plane) for plane in marked]
    padded = as_bytes(np.concatenate([below, label.gland, above]))
    content = {
        "patient": patient,
        "origin": origin,
        "image": os.path.relpath(image, index.parent),
        "gland": save_array(index.with_suffix(".gland.npy"), padded).name,
        "codes": save_array(index.with_suffix(".codes.npy"), label.codes).name,
        "known": label.known,
        "spacing_mm": list(spacing_mm),
        "centres": [((boxes.starts(b) + boxes.stops(b)) / 2).tolist() if b else [None, None] for b in places],
        "known_ends": [label.beyond_ends is not None or not gland[end].any() for end in (0, -1)],
        "weight": weight,
    }
    write_json(index, content)
    return CachedCase.load(index)


def store_image(index: Path, hu: np.ndarray) -> Path:
    return save_array(index.with_suffix(".image.npy"), hu.astype(np.float16))


def _beyond_ends(whole: Scan, affine: np.ndarray, shape: tuple[int, ...], step: float) -> list[np.ndarray]:
    """The patient's whole mask in the PAD planes below the case and the PAD above, `step` slices apart."""
    planes = []
    for first in (-PAD * step, shape[0] - 1 + step):
        matrix = np.linalg.solve(whole.affine, affine @ nib.affines.from_matvec(np.diag([step, 1, 1]), [first, 0, 0]))
        mask = whole.voxels.astype(np.float32)
        planes.append(ndimage.affine_transform(mask, matrix, output_shape=(PAD, *shape[1:]), order=1))
    return planes


def cache_case(case: Case, mask: Case | None, plan: Plan, prepare: Callable[..., Any], folder: Path) -> CachedCase:
    """`mask` is the patient's whole gland, if the dataset has it. `prepare` is inference's own preprocessing."""
    files = stamps(case.image, case.label, case.lesion, mask.label if mask else None)
    index = folder / f"{cache_key(case, files, plan.spacing_mm, plan.window_hu, plan.refiner.is_volumetric)}.json"
    if index.exists():
        return CachedCase.load(index)
    image = prepare({"image": (scan := case.read_image())})["image"]
    affine, shape, spacing_mm = affine_of(image), tuple(image.shape[1:]), nib.affines.voxel_sizes(affine_of(image))
    label = GridLabel.of(case.read_labels(scan), affine, shape)
    if mask and label.gland[[0, -1]].any():
        # A single slice is usually thinner than the plan's step; its neighbours lie one step away all the same.
        label.beyond_ends = _beyond_ends(mask.read_gland(), affine, shape, max(plan.spacing_mm[0] / spacing_mm[0], 1))
    stored = store_image(index, image.as_tensor()[0].numpy())
    return store(index, stored, label, spacing_mm.tolist(), case.patient, "labelled")
