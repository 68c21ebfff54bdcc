"""What one scan of a batch still needs, given what the output folder holds: nothing, measuring, or segmenting."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from pancreaseg.data.reviewed import Location
from pancreaseg.errors import InputError, one_line
from pancreaseg.files import value_digest
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.jobs import Job, without_series
from pancreaseg.io.user_state import load_pseudonym_secret
from pancreaseg.results.annotations import FROM_MANIFEST, get_manifest_cells
from pancreaseg.results.case import Case, IncompleteError, OtherMakerError, OtherSourceError
from pancreaseg.results.folder import Outcome, OutputFolder
from pancreaseg.results.identity import identity_of
from pancreaseg.results.measured import MeasuredMask, describe
from pancreaseg.results.outputs import possible_extras
from pancreaseg.results.pseudonyms import get_hmac_key_id
from pancreaseg.results.record import GIVEN, StoredReport
from pancreaseg.results.remeasure import refresh_result
from pancreaseg.results.source import Source, place_digest

Data = dict[str, Any]


class MaskMaker(Protocol):
    """A model's pipeline, or a folder of masks."""

    def prepare(self, data: Data) -> Data:
        """Adds the `scan`."""

    def finish(self, data: Data) -> Data:
        """Adds `segmented`, a MeasuredMask."""


def _is_new_given_mask(case: Case, stored: StoredReport, given: MeasuredMask) -> bool:
    """Return whether `given` is not the mask that the reviewed or edited result began as."""
    if stored.record.given_digest:
        return given.compute_digest() != stored.record.given_digest
    # Release 0.3.0 recorded no digest. Reading an uncorrected mask again loses nothing, and keeps its verdict.
    if stored.report["mask_source"] == GIVEN and "mask" not in case.edited(stored):
        return True
    original = Case(case.history.before_review.folder, case.name)
    return original["mask"].exists() and not np.array_equal(original.read_mask(given.scan), given.mask)


def _place(job: Job) -> str:
    return value_digest([place_digest(job.path), job.part])


def _failure(case: Case, job: Job, error: Exception) -> Outcome:
    """A scan that fails must not take the row of another that has its name."""
    if isinstance(error, InputError):
        told = one_line(error)
    else:  # a full disk, too little memory, or a fault of ours
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        told = f"{job.path}: {type(error).__name__}: {one_line(error)}"
    if job.name != without_series(job.name):  # its path is also that of other stacks
        told = f"{job.name}: {told}"
    is_anothers = isinstance(error, OtherSourceError)
    with suppress(InputError, OSError):
        if (stored := case.stored()) and stored.record.source:
            is_anothers |= stored.record.source.place != place_digest(job.path)
    place = "" if isinstance(error, OtherMakerError) else _place(job)
    return Outcome(case.name, "refused" if is_anothers else "failed", told, place=place)


class Resumer:
    def __init__(
        self,
        folder: OutputFolder,
        jobs: Sequence[Job],
        maker: MaskMaker,
        extras: Sequence[str],
        settings: Callable[[Job], str],
        identify: bool = False,
        is_given: bool = False,
        legacy_settings: str | None = None,
    ) -> None:
        """`settings` gives all that a mask depends on besides its scan. `is_given` says that no model makes it.

        A result that was made with `legacy_settings` counts as made with `settings`.
        """
        self.folder, self.maker, self.extras, self.settings = folder, maker, extras, settings
        self.identify, self.is_given = identify, is_given
        self.legacy_settings = [legacy_settings] if legacy_settings else []
        self.hmac_key_id = get_hmac_key_id(load_pseudonym_secret()) if any(job.is_dicom for job in jobs) else None
        self.earlier_names: dict[str | None, list[str]] = defaultdict(list)  # by stamp, and by content
        self.without_source: set[str] = set()
        self.claimed = {job.name for job in jobs}
        for name, stored in folder.reports() if any(job.is_dicom or job.is_listed for job in jobs) else ():
            self.earlier_names[stored.record.stamp].append(name)
            if stored.record.source:
                self.earlier_names[stored.record.source.content].append(name)
            else:
                self.without_source.add(name)

    def _choose(self, job: Job, earlier: list[str]) -> str:
        return job.name if job.name in earlier else next((n for n in earlier if n not in self.claimed), job.name)

    def name_of(self, job: Job) -> str:
        """A scan can need a longer name once another joins its directory or manifest, but a result keeps its name."""
        with suppress(OSError):
            return self._choose(job, self.earlier_names.get(job.stamp, []) if job.is_dicom or job.is_listed else [])
        return job.name

    def _name_after_move(self, job: Job, scan: Scan, source: Source) -> str:
        """The same by content, among the names that this stack can have had."""
        stem = without_series(job.name)
        # Release 0.3.0 named the stacks of an archive after the paths inside it.
        stems = (stem, without_series(f"{stem}_{job.part}"))
        earlier = [name for name in self.earlier_names.get(source.content, []) if without_series(name) in stems]
        # Release 0.2.0 recorded no content, and named a lone series after any folder above it.
        for name in {without_series(job.name), *job.path.resolve().parts} & self.without_source:
            case = self.folder.case(name)
            if (stored := case.stored()) and case.describes(stored, scan):
                earlier.append(name)
        return self._choose(job, earlier)

    def _is_finished(self, case: Case, stored: StoredReport, job: Job, extras: Sequence[str]) -> bool:
        case.check_maker(stored, self.is_given)
        has_pseudonyms = not job.is_dicom or self.hmac_key_id in (None, stored.record.hmac_key_id)
        has_identity = stored.is_identified or not self.identify
        settings = [self.settings(job), *self.legacy_settings]
        return has_pseudonyms and has_identity and case.is_finished(stored, settings, extras)

    def run(self, item: dict[str, Any]) -> Outcome:
        """Do what one scan still needs. An error becomes the outcome, and is not raised."""
        return replace(self._run(item), job=replace(item["job"], reading=None))

    def _run(self, item: dict[str, Any]) -> Outcome:
        job: Job = item["job"]
        case, extras = self.folder.case(self.name_of(job)), possible_extras(self.extras, job.is_dicom)
        try:
            stamp, stored = job.stamp, case.stored()
            is_known = stored and stored.record.source and stored.record.stamp == stamp
            if stored and is_known and self._is_finished(case, stored, job, extras):
                return self._done(case, job, extras, ["done before"])
            data = self.maker.prepare(item)
            source = Source.of(data["scan"])
            if job.is_dicom and case.name == job.name and not (stored and stored.record.stamp == stamp):
                case = self.folder.case(self._name_after_move(job, data["scan"], source))
            try:
                with case.locked():
                    notes = self._finish(case, data, source, stamp, extras)
            except IncompleteError as error:
                return replace(self._done(case, job, extras, []), error=one_line(error))
            return self._done(case, job, extras, notes)
        except Exception as error:
            return _failure(case, job, error)

    def _finish(self, case: Case, data: Data, source: Source, stamp: str, extras: Sequence[str]) -> list[str]:
        """Write what is missing, and return notes for the user. Hold the lock."""
        scan, job, stored = data["scan"], data["job"], case.stored()
        settings = self.settings(job)
        if stored and case.check_source(stored, scan, source, stamp):
            case.check_maker(stored, self.is_given)
            stored.add(identity_of(scan) if self.identify else {})
            case.note_source(stored, scan, source, stamp)
            if self._is_finished(case, stored, job, extras):  # the scan has only been moved
                return ["done before"]
        earlier_versions = case.history.list_versions()
        if not (stored and case.is_protected(stored)):
            case.save(self.maker.finish(data)["segmented"], extras, self.identify, stamp, settings)
        elif (
            self.is_given
            and stored.record.settings != settings
            and _is_new_given_mask(case, stored, given := self.maker.finish(data)["segmented"])
        ):
            case.save(given, extras, self.identify, stamp, settings, replaces_edits=True)
        else:
            refresh_result(case, stored, scan, extras, self.identify, settings if self.is_given else None)
        archived = case.history.list_versions().keys() - earlier_versions.keys()
        return [f"the earlier result is version {max(archived)}"] if archived else []

    def _done(self, case: Case, job: Job, extras: Sequence[str], notes: list[str]) -> Outcome:
        if job.manifest_row:
            case.annotate(FROM_MANIFEST, get_manifest_cells(job.manifest_row))
        stored = case.stored()
        if stored is None:
            raise InputError(f"{case['report']}: was removed during the run; run the same command again")
        Location.of(job).store(case.folder, case.name)
        notes += [f"{decision} in review"] if (decision := case.decision(stored)) else []
        notes += [f"kept the edited {case[kind].name}" for kind in case.edited(stored)]
        notes += ["no DICOM output, since the scan is not DICOM"] if len(extras) < len(self.extras) else []
        said = describe(stored.report) + "".join(f" ({note})" for note in notes)
        return Outcome(case.name, "done", note=said, place=_place(job))
