"""The few scans and the thumbnails that the server holds, so that its memory does not grow with the cases seen."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from threading import Lock, Semaphore
from typing import TYPE_CHECKING

import numpy as np

from pancreaseg.apps.review.case_summary import list_cases
from pancreaseg.apps.review.editor import Editor
from pancreaseg.apps.review.edits import Edit
from pancreaseg.apps.review.thumbnail import render_thumbnail
from pancreaseg.apps.review.uncertainty import Uncertainty, find_uncertainty, load_probability
from pancreaseg.data.reviewed import Location
from pancreaseg.errors import InputError
from pancreaseg.files import file_digest
from pancreaseg.geometry.scan import Scan
from pancreaseg.results.case import Case
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.review import ConflictError, Review

if TYPE_CHECKING:
    from pancreaseg.apps.segmenter import Segmenter

MAX_OPEN_CASES = 2
MAX_CONCURRENT_THUMBNAILS = 2  # each reads a scan
PREFETCHED_THUMBNAIL_COUNT = 8
MAX_CACHED_THUMBNAILS = 500  # of about 100 kB each
MAX_CACHED_UNCERTAINTIES = 16
MaskVersion = tuple[Case, str]  # a case, and the digest of its mask file


def _get_review(case: Case, mask_digest: str) -> Review:
    """Return the case's present revision, whatever its verdict. Raises ConflictError if it has another mask."""
    review = Review.of(case)
    if file_digest(case["mask"]) != mask_digest:
        raise ConflictError(f"{case.name}: another tab or program has changed the mask; reload to see it as it is")
    return review


class SessionCache:
    """Everything is cached by the mask's digest, so a verdict in another tab does not invalidate unsaved edits."""

    def __init__(self, segmenter: "Segmenter") -> None:
        self._segmenter = segmenter
        self._editors: dict[MaskVersion, Editor] = {}
        self._verified: set[MaskVersion] = set()
        self._editors_lock = Lock()
        self._model_lock = Lock()
        self._thumbnail_semaphore = Semaphore(MAX_CONCURRENT_THUMBNAILS)
        self._get_cached_thumbnail = lru_cache(MAX_CACHED_THUMBNAILS)(self._render_thumbnail)
        self._get_cached_uncertainty = lru_cache(MAX_CACHED_UNCERTAINTIES)(self._compute_uncertainty)

    def _read_case(self, case: Case, mask_digest: str) -> tuple[Scan, np.ndarray]:
        scan = _get_review(case, mask_digest).read_scan()
        mask = case.read_mask(scan)
        self._verified.add((case, mask_digest))
        return scan, mask

    def verify_case(self, case: Case, mask_digest: str) -> None:
        """Raise InputError unless the mask is readable and its scan is still the one that was segmented."""
        if (case, mask_digest) not in self._verified or not Location.find(case.folder, case.name).is_untouched:
            self._read_case(case, mask_digest)

    def get_editor(self, case: Case, mask_digest: str) -> Editor:
        """Return the open case, opening it in place of the least recently used one if necessary."""
        with self._editors_lock:
            editor = self._editors.pop((case, mask_digest), None)
            for oldest in list(self._editors)[: len(self._editors) + 1 - MAX_OPEN_CASES]:
                del self._editors[oldest]
            editor = editor or Editor(*self._read_case(case, mask_digest), self._segmenter.pipeline.click_model)
            self._editors[case, mask_digest] = editor
            return editor

    def save_edits(self, case: Case, mask_digest: str, edits: Sequence[Edit]) -> None:
        """Save the edited mask as a correction. The case stays open, so its scan need not be read again.

        Raises:
            InputError: if the edits change no voxel, or the mask or the scan has changed on disk.
        """
        editor = self.get_editor(case, mask_digest)
        state = editor.apply_edits(edits)
        if np.array_equal(state.mask, editor.saved.mask):
            raise InputError(f"{case.name}: the edits change no voxel, so there is no correction to save")
        self.verify_case(case, mask_digest)
        mask = editor.to_scan_grid(state)
        _get_review(case, mask_digest).save(editor.scan, mask)
        with self._editors_lock:
            if self._editors.pop((case, mask_digest), None):
                saved_editor = Editor(editor.scan, mask, self._segmenter.pipeline.click_model)
                self._editors[case, file_digest(case["mask"])] = saved_editor

    def get_uncertainty(self, case: Case, mask_digest: str) -> Uncertainty:
        """Return where the model is uncertain. The model runs on one scan at a time."""
        self.get_editor(case, mask_digest)
        with self._model_lock:
            return self._get_cached_uncertainty(case, mask_digest)

    def _compute_uncertainty(self, case: Case, mask_digest: str) -> Uncertainty:
        """A request that waited while the user moved on is dropped: reopening its case would evict the present one."""
        if (editor := self._editors.get((case, mask_digest))) is None:
            raise InputError(f"{case.name}: was closed before the model ran on it; try again")
        return find_uncertainty(load_probability(case, editor.scan, self._segmenter), editor.scan.affine)

    def get_thumbnail(self, case: Case, mask_digest: str) -> bytes:
        """Return the case's gallery picture as JPEG."""
        with self._thumbnail_semaphore:
            thumbnail = self._get_cached_thumbnail(case, mask_digest)
            self.verify_case(case, mask_digest)
        return thumbnail

    def _render_thumbnail(self, case: Case, mask_digest: str) -> bytes:
        return render_thumbnail(*self._read_case(case, mask_digest))

    def prefetch_thumbnails(self, output_directory: OutputFolder) -> None:
        """Render the gallery's first pictures while the user is still opening the page."""
        for summary in list_cases(output_directory)[:PREFETCHED_THUMBNAIL_COUNT]:
            if summary.mask_digest:
                with suppress(InputError, OSError):  # the page requests it again, and shows the error
                    self.get_thumbnail(output_directory.case(summary.name), summary.mask_digest)
