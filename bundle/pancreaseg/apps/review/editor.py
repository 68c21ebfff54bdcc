"""An open case. The page owns the list of edits and sends all of it, so a restart of the server loses none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Lock

import numpy as np

from pancreaseg.apps.review.edits import Click, Edit, Stroke
from pancreaseg.errors import InputError
from pancreaseg.geometry.connected import connected_parts
from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.scan import Scan
from pancreaseg.segment.clicks import ClickModel
from pancreaseg.segment.correct import correct
from pancreaseg.segment.marks import Marks, Voxel
from pancreaseg.segment.redraw import MAX_GAP_MM, find_gaps

MAX_CACHED_STATES = 16  # an undo past these replays the edits from the saved mask
_create_empty_set = partial(np.zeros, 0, np.intp)


@dataclass(frozen=True)
class EditState:
    """The mask after a list of edits. Each array is a set of voxels, as flat indices into the canonical view."""

    mask: np.ndarray
    brushed: np.ndarray = field(default_factory=_create_empty_set)  # clicks and spreads leave these as they are
    unspread: np.ndarray = field(default_factory=_create_empty_set)  # inverted by axial strokes since the last spread
    clicks: Mapping[Voxel, bool] = field(default_factory=dict)
    warning: str = ""  # about the last edit


def crop_voxel_set(indices: np.ndarray, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return a set of flat indices as a binary array over its bounding box, and that box's first voxel."""
    if not indices.size:
        return np.zeros((0, 0, 0), bool), np.zeros(3, int)
    voxels = np.array(np.unravel_index(indices, shape))
    start = voxels.min(1)
    cropped = np.zeros(voxels.max(1) - start + 1, bool)
    cropped[tuple(voxels - start[:, None])] = True
    return cropped, start


class Editor:
    """Applies edits in order, each to the mask that the user saw when making it.

    Args:
        scan: the CT.
        saved_mask: the mask on disk, on the scan's grid.
        click_model: the click network, if the model has one.
    """

    def __init__(self, scan: Scan, saved_mask: np.ndarray, click_model: ClickModel | None) -> None:
        voxels, affine = canonical(scan.voxels, scan.affine)
        self.scan = scan
        self.view = replace(scan, voxels=voxels, affine=affine)
        self.shape = voxels.shape
        self.saved = EditState(np.flatnonzero(canonical(saved_mask, scan.affine)[0] > 0))
        self._click_model = click_model
        self._states: dict[tuple[Edit, ...], EditState] = {}
        self._lock = Lock()

    def get_plane(self, axis: int, index: int) -> np.ndarray:
        """Return a slice of the canonical view in whole HU, as little-endian int16."""
        if axis > 2 or index >= self.shape[axis]:
            raise InputError(f"{self.scan.source}: has no slice {index} along axis {axis}")
        hu = self.view.values(np.moveaxis(self.view.voxels, axis, 0)[index])
        return np.rint(hu).clip(-(2**15), 2**15 - 1).astype("<i2")

    def apply_edits(self, edits: Sequence[Edit]) -> EditState:
        """Return the state after `edits`, continuing from the longest cached prefix.

        Raises:
            InputError: if an edit is outside the scan, or cannot be applied.
        """
        if any((np.reshape(edit.voxels, (-1, 3)) >= self.shape).any() for edit in edits):
            raise InputError(f"{self.scan.source}: an edit lies outside the scan")
        edits = tuple(edits)
        with self._lock:
            prefix = max((key for key in self._states if key == edits[: len(key)]), key=len, default=())
            state = self._states.get(prefix, self.saved)
            for index in range(len(prefix), len(edits)):
                state = self._apply_edit(replace(state, warning=""), edits[index])
                self._states[edits[: index + 1]] = state
                for oldest in list(self._states)[:-MAX_CACHED_STATES]:
                    del self._states[oldest]
        return state

    def to_scan_grid(self, state: EditState) -> np.ndarray:
        """Return the state's mask with the scan's own shape and axis order."""
        mask = np.zeros(self.scan.voxels.shape, np.uint8, order="F")
        canonical(mask, self.scan.affine)[0][np.unravel_index(state.mask, self.shape)] = 1
        return mask

    def _to_array(self, indices: np.ndarray) -> np.ndarray:
        array = np.zeros(self.shape, np.uint8)
        array.put(indices, 1)
        return array

    def _apply_edit(self, state: EditState, edit: Edit) -> EditState:
        if isinstance(edit, Stroke):
            return self._apply_stroke(state, edit)
        return self._apply_click(state, edit) if isinstance(edit, Click) else self._apply_spread(state)

    def _apply_stroke(self, state: EditState, stroke: Stroke) -> EditState:
        covered = stroke.rasterize(self.view.spacing_mm, self.shape)
        changed = covered[np.isin(covered, state.mask) != stroke.adds]
        update_unspread = np.setxor1d if stroke.axis == 0 else np.setdiff1d
        is_overruled = np.isin([np.ravel_multi_index(voxel, self.shape) for voxel in state.clicks], changed)
        return EditState(
            mask=np.setxor1d(state.mask, changed, assume_unique=True),
            brushed=np.union1d(state.brushed, covered),
            unspread=update_unspread(state.unspread, changed),
            clicks={voxel: adds for (voxel, adds), drop in zip(state.clicks.items(), is_overruled) if not drop},
        )

    def _apply_click(self, state: EditState, click: Click) -> EditState:
        """A click on brushed voxels that contradict it overrules their whole connected component."""
        contradicting = state.brushed[np.isin(state.brushed, state.mask) != click.adds]
        if np.ravel_multi_index(click.voxel, self.shape) in contradicting:
            cropped, start = crop_voxel_set(contradicting, self.shape)
            components = connected_parts(cropped, by_corners=True)[0]
            clicked_component = components[tuple(click.voxel - start)]
            is_overruled = components[cropped] == clicked_component
            overruled = contradicting[is_overruled]
            state = replace(state, brushed=np.setdiff1d(state.brushed, overruled))
        state = self._apply_marks(state, self._to_array(state.mask), Marks({click.voxel: click.adds}))
        return replace(state, clicks={**state.clicks, click.voxel: click.adds})

    def _apply_spread(self, state: EditState) -> EditState:
        if not state.unspread.size:
            raise InputError("There is nothing to spread: first redraw one or more axial slices with the brush.")
        slice_indices = np.unique(np.unravel_index(state.unspread, self.shape)[0]).tolist()
        redrawn = self._to_array(state.mask)
        before_strokes = self._to_array(np.setxor1d(state.mask, state.unspread, assume_unique=True))
        state = self._apply_marks(state, before_strokes, Marks(planes={z: redrawn[z] > 0 for z in slice_indices}))
        return replace(state, unspread=_create_empty_set(), warning=self._describe_gaps(slice_indices))

    def _apply_marks(self, state: EditState, mask: np.ndarray, marks: Marks) -> EditState:
        """Correct the dense `mask` by `marks`, and return `state` with the changes outside its brushed voxels."""
        correct(self.view, mask, Marks(state.clicks), marks, self._click_model)
        changed = np.setxor1d(state.mask, np.flatnonzero(mask.view(bool)), assume_unique=True)
        changed = np.setdiff1d(changed, state.brushed, assume_unique=True)
        corrected = np.setxor1d(state.mask, changed, assume_unique=True)
        return replace(state, mask=corrected, unspread=np.setdiff1d(state.unspread, changed))

    def _describe_gaps(self, slice_indices: list[int]) -> str:
        """Slices are numbered from 1, as on the page."""
        spacing_mm = self.view.spacing_mm[0]
        gaps = [
            f"Slices {lower + 1} and {upper + 1} are {(upper - lower) * spacing_mm:.0f} mm apart and were not joined."
            for lower, upper in find_gaps(slice_indices, spacing_mm)
        ]
        advice = f"To join them, undo, redraw a slice at least every {MAX_GAP_MM:g} mm, and spread again."
        return " ".join([*gaps, advice]) if gaps else ""
