"""The owner of one result's files. It alone writes them, and it knows whose they are and who has changed them."""

import gzip
import os
import shutil
import zlib
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock

from pancreaseg.data.reviewed import WORKING_FOLDER, Decision, Verdict
from pancreaseg.errors import InputError
from pancreaseg.files import file_digest, move_files, value_digest
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.labels.placement import Grid, check_nested, laid_on
from pancreaseg.io.read import check_same_grid, read_labels
from pancreaseg.measure.names import STRUCTURE_VALUES
from pancreaseg.results.annotations import Cells
from pancreaseg.results.case_files import CaseFiles
from pancreaseg.results.history import History
from pancreaseg.results.identity import IDENTITY
from pancreaseg.results.outputs import EXTRAS, SUFFIXES, possible_extras
from pancreaseg.results.packed_mask import PackedMask
from pancreaseg.results.record import CORRECTED, GIVEN, MEASUREMENT_VERSION, UNVERIFIED, Record, StoredReport
from pancreaseg.results.source import Source
from pancreaseg.structures import INSIDE_GLAND

if TYPE_CHECKING:
    from pancreaseg.results.measured import MeasuredMask

Writer = Callable[[str, Path], None]  # writes one kind of file to a path


class OtherSourceError(InputError):
    """The name is taken by another scan's result, which stands."""


class OtherMakerError(OtherSourceError):
    """The result is of the same name, and was made by the other of `segment` and `measure`."""


class IncompleteError(InputError):
    """The mask and the report were saved, but an extra file could not be made."""


def _unpacked(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def _same_content(first: Path, second: Path) -> bool:
    try:
        return first.read_bytes() == second.read_bytes() or _unpacked(first) == _unpacked(second)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False


def _check_free(path: Path, draft: Path) -> None:
    """A file that no report vouches for gives way only to the same content."""
    if path.exists() and not _same_content(path, draft):
        raise InputError(
            f"{path}: would be overwritten, and is edited or not pancreaseg's; move it, or choose another output"
        )


class Case(CaseFiles):
    """The files of one name in an output directory."""

    @property
    def _draft(self) -> CaseFiles:
        """Where new files wait until all of them are written."""
        return CaseFiles(self.folder / WORKING_FOLDER / value_digest(self.name.casefold()), self.name)

    @property
    def history(self) -> History:
        """The archived versions."""
        return History(self)

    def _differs(self, kind: str, digest: str) -> bool:
        return self[kind].is_file() and file_digest(self[kind]) != digest

    def edited(self, stored: StoredReport | None) -> list[str]:
        """The kinds of file that are not as pancreaseg wrote them."""
        if stored is None:
            return []
        known = {k: digest for k, digest in stored.record.digests.items() if k != "report" and digest != UNVERIFIED}
        kinds = [kind for kind in SUFFIXES if kind in known and self._differs(kind, known[kind])]
        return [*kinds, "report"] if stored.is_edited else kinds

    def decision(self, stored: StoredReport) -> Decision | None:
        """The verdict on the mask as it is now."""
        verdict = stored.record.verdict
        return verdict.decision if verdict and verdict.holds_for(self["mask"]) else None

    def is_measured(self, stored: StoredReport) -> bool:
        """Return whether the report describes the mask file as it is now."""
        return self["mask"].is_file() and file_digest(self["mask"]) == stored.record.measured

    def is_protected(self, stored: StoredReport) -> bool:
        """Return whether a person has edited or reviewed the mask, so that no model may replace it."""
        return self["mask"].exists() and (stored.is_reviewed or self._differs("mask", stored.record.digests["mask"]))

    def _find_stale_extras(self, stored: StoredReport) -> set[str]:
        """Return the extra files that belong to another version, as after a mask and report were copied back."""
        if not self.history.directory.exists():
            return set()
        changed = set(self.edited(stored)) & set(EXTRAS)
        return {kind for kind in changed if self.history.contains_file(kind, file_digest(self[kind]))}

    def has_extras(self, stored: StoredReport, extras: Iterable[str]) -> bool:
        """Return whether each of `extras` exists, and no extra file belongs to another version."""
        is_complete = all(kind in stored.record.digests and self[kind].exists() for kind in extras)
        return is_complete and not self._find_stale_extras(stored)

    def is_finished(self, stored: StoredReport, settings: Collection[str], extras: Iterable[str]) -> bool:
        """Return whether a run on the same scan, with any of these equivalent `settings`, has nothing to add."""
        if not self.is_measured(stored):
            return False
        is_same_settings = stored.record.settings in settings
        if not self.is_protected(stored):
            return is_same_settings and self.has_extras(stored, extras)
        has_extras = self.has_extras(stored, set(extras) - {"probability"})
        return has_extras and not stored.is_outdated and (is_same_settings or not stored.record.is_given)

    def read_contents(self, stored: StoredReport, scan: Scan) -> dict[str, np.ndarray]:
        """Return the lesion and duct masks on the scan's grid. Release 0.3.0 kept them only in the structure map."""
        if stored.record.contents:
            return {name: mask.to_array(scan.voxels.shape) for name, mask in stored.record.contents.items()}
        names = [name for name in INSIDE_GLAND if stored.report.get(f"{name}_ml") is not None]
        if not names or self.compute_digests().get("structures", "") != stored.record.digests.get("structures"):
            return {}
        values = read_labels(self["structures"]).voxels
        return {name: values == STRUCTURE_VALUES[name] for name in names}

    def read_mask(self, scan: Scan) -> np.ndarray:
        """On the scan's grid, even if an editor has saved it flipped or cropped."""
        saved, mask = read_labels(self["mask"]), np.zeros(scan.voxels.shape, np.uint8, order="F")
        check_nested(Grid.of(saved), Grid.of(scan))
        part, box = laid_on(saved.voxels > 0, Grid.of(saved), Grid.of(scan))
        mask[box] = part
        return mask

    def describes(self, stored: StoredReport, scan: Scan) -> bool:
        """For a report that names no source: whether its mask lies on this scan, over the HU that it gives."""
        if "mask" in self.edited(stored):
            return False
        try:
            mask = read_labels(self["mask"])
            check_same_grid(self.name, scan, mask)
        except InputError:
            return False
        hu = scan.values(scan.voxels[mask.voxels > 0])
        reported = [stored.report["hu_mean"], stored.report["hu_deviation"]]
        return hu.size == 0 or bool(np.allclose([hu.mean(), hu.std()], reported, rtol=0, atol=0.06))

    def check_source(self, stored: StoredReport, scan: Scan, source: Source, stamp: str | None) -> bool:
        """Refuse a scan that these files are not of. Returns whether it is also unchanged since they were made."""
        earlier = stored.record.source
        if earlier is None:
            if (stamp is not None and stamp == stored.record.stamp) or self.describes(stored, scan):
                return True
        elif earlier.content == source.content:
            return True
        elif earlier.is_earlier_version_of(scan):
            if edited := self.edited(stored):
                raise InputError(f"{self[edited[0]]}: was edited, and {scan.source} has changed since; move the file")
            if stored.is_reviewed:
                raise InputError(f"{self['report']}: was reviewed, and {scan.source} has changed since; move its files")
            return False
        raise OtherSourceError(
            f"{scan.source}: {self['report']} is the result of another scan, or of one that has changed; "
            "choose another output or name, or give the folder that holds both scans"
        )

    def check_maker(self, stored: StoredReport, is_given: bool) -> None:
        """A model's mask and a given one never take each other's place."""
        if stored.record.is_given != is_given:
            command = "measure" if stored.record.is_given else "segment"
            raise OtherMakerError(f"{self['report']}: is a result of `{command}`; choose another output")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other threads and processes off this case, and clear up after one that was killed."""
        with FileLock(self._draft.folder.with_suffix(".lock")):
            self._clear_draft()
            try:
                yield
            finally:
                self._clear_draft()

    def _clear_draft(self) -> None:
        """A whole draft takes over if the old files have begun to go, so that a kill loses no corrected mask."""
        if self._draft["report"].exists() and not (self["mask"].exists() and self["report"].exists()):
            for kind in ("mask", *EXTRAS, "report"):
                if self._draft[kind].exists():
                    os.replace(self._draft[kind], self[kind])
        shutil.rmtree(self._draft.folder, ignore_errors=True)

    def note_source(self, stored: StoredReport, scan: Scan, source: Source, stamp: str | None) -> None:
        """Record where the scan is now, and its pseudonyms. Hold the lock."""
        stored.record.source = source
        stored.record.stamp = stamp
        stored.record.set_pseudonyms(scan)
        self._rewrite(stored)

    def annotate(self, origin: str, cells: Cells) -> None:
        """Replace the report's annotations from one origin. Takes the lock."""
        with self.locked():
            stored = self.stored()
            if stored and stored.record.annotations.get(origin, {}) != cells:
                stored.record.annotations[origin] = cells
                self._rewrite(stored)

    def note_verdict(self, stored: StoredReport, decision: Decision | None) -> None:
        """Record a verdict on the mask that is there, or take it back. Hold the lock."""
        stored.record.verdict = Verdict(decision=decision, mask=file_digest(self["mask"])) if decision else None
        self._rewrite(stored)

    def _rewrite(self, stored: StoredReport) -> None:
        stored.write(self._draft["report"])
        os.replace(self._draft["report"], self["report"])

    def save(
        self,
        measured: "MeasuredMask",
        extras: Iterable[str],
        identify: bool,
        stamp: str | None = None,
        settings: str | None = None,
        keeps_mask: bool = False,
        replaces_edits: bool = False,
    ) -> None:
        """Replace the result, and archive the one that is replaced. Hold the lock.

        The earlier result's extra files are written again, except those that someone has edited.

        Args:
            measured: the new result.
            extras: further kinds of file to write.
            identify: whether to add DICOM's identifiers to the report.
            stamp: of the scan's files.
            settings: all else that the mask depends on. By default a kept or corrected mask has the earlier ones.
            keeps_mask: `measured` is of the mask file that is there, which is left as it is.
            replaces_edits: the mask may replace one that was edited or reviewed.

        Raises:
            IncompleteError: if all was saved but an extra file.
            InputError: if the result was left as it was.
        """
        scan = measured.scan
        stored = self.stored()
        is_correction = measured.report["mask_source"] == CORRECTED and not keeps_mask
        record = self._create_record(measured, stored, stamp, settings, is_derived=keeps_mask or is_correction)
        earlier = {kind: d for kind, d in stored.record.digests.items() if self[kind].exists()} if stored else {}
        kept = self._get_kept_kinds(stored, keeps_mask, is_correction, replaces_edits)
        requested = possible_extras((kind for kind in EXTRAS if kind in {*extras, *earlier}), bool(scan.dicom))
        kinds = [kind for kind in ("mask", *requested) if kind not in kept]
        kinds = [kind for kind in kinds if kind != "probability" or hasattr(type(measured), kind)]
        saved = measured.as_saved(self.name, identify or bool(stored and stored.is_identified))
        drafted, refusals = self._write_drafts(kinds, saved.write, earlier)

        record.digests = {kind: digest for kind, digest in earlier.items() if kind in kept}
        record.digests |= {kind: file_digest(self._draft[kind]) for kind in drafted}
        record.digests["report"] = value_digest(saved.report)
        record.measured = file_digest(self["mask"]) if keeps_mask else record.digests["mask"]
        is_same_mask = keeps_mask or (self["mask"].exists() and _same_content(self["mask"], self._draft["mask"]))
        if is_correction:
            record.verdict = Verdict(decision="corrected", mask=record.measured)
        elif stored and keeps_mask:
            record.verdict = stored.record.verdict
        elif stored and is_same_mask and (decision := self.decision(stored)):
            record.verdict = Verdict(decision=decision, mask=record.measured)
        StoredReport(saved.report, record).write(self._draft["report"])

        is_same_result = (
            is_same_mask and stored and stored.record.contents == record.contents and not stored.is_outdated
        )
        if is_correction or not is_same_result or UNVERIFIED in earlier.values():
            self.history.archive(self)
        if is_correction:  # archived at once, so that no other program can destroy the only copy
            self.history.archive(self._draft)
            if stored:
                self.history.update_before_review(stored, "mask" in self.edited(stored))
        self._swap([kind for kind in earlier if kind not in kept], drafted)
        if refusals:
            raise IncompleteError(f"{refusals[0]} (the mask was saved)")

    def _create_record(
        self,
        measured: "MeasuredMask",
        stored: StoredReport | None,
        stamp: str | None,
        settings: str | None,
        is_derived: bool,
    ) -> Record:
        """Return a new result's record, without its digests. `is_derived` says that its mask began as `stored`'s."""
        record = Record(
            source=Source.of(measured.scan),
            stamp=stamp,
            settings=settings,
            is_given=measured.report["mask_source"] == GIVEN,
            digests={},
            measured="",
            measurement_version=MEASUREMENT_VERSION,
            contents={name: PackedMask.from_array(mask) for name, mask in measured.contents.items()},
        )
        if record.is_given:
            record.given_digest = measured.compute_digest()
        if stored and record.source:
            is_same_scan = self.check_source(stored, measured.scan, record.source, stamp)
            if is_derived:
                record.is_given = stored.record.is_given
                record.given_digest = stored.record.given_digest
                record.settings = settings or stored.record.settings
            if is_derived and is_same_scan:
                record.source = stored.record.source or record.source
            self.check_maker(stored, record.is_given)
            record.annotations = stored.record.annotations
        record.set_pseudonyms(measured.scan)
        return record

    def _get_kept_kinds(
        self, stored: StoredReport | None, keeps_mask: bool, is_correction: bool, replaces_edits: bool
    ) -> set[str]:
        """Return the kinds of file that a save leaves as they are. Refuses a save that would undo someone's work."""
        if stored is None:
            return set()
        edited = set(self.edited(stored)) - self._find_stale_extras(stored) - ({"mask"} if replaces_edits else set())
        if conflicts := edited & ({"report"} if keeps_mask else {"report", "mask"}):
            raise InputError(
                f"{self[min(conflicts)]}: was edited since it was written; move it, or choose another output"
            )
        if stored.is_reviewed and self["mask"].exists() and not (keeps_mask or is_correction or replaces_edits):
            raise InputError(f"{self['mask']}: was reviewed; move it, or choose another output")
        if not keeps_mask:
            return edited
        valid = {kind for kind in stored.record.digests if self[kind].exists()} if self.is_measured(stored) else set()
        valid -= self._find_stale_extras(stored) | ({"structures", "preview"} if stored.is_outdated else set())
        return edited | valid | {"mask", "probability"}

    def restore(self, version: CaseFiles) -> None:
        """Replace all the files with a version's. What is known of the scan stays as it is now. Hold the lock."""
        restored = version.stored()
        current = self.stored()
        if restored is None or (current is None and self["mask"].exists()):
            raise InputError(f"{self['mask']}: has no report, so it cannot be archived; move it away first")
        if current:
            sources = [stored.record.source for stored in (current, restored)]
            if len({source.content for source in sources if source}) > 1:
                raise InputError(f"{version['mask']}: is of the scan as it was before it changed; copy it from there")
            shared = ("source", "stamp", "annotations", "hmac_key_id", "given_digest")
            shared_values = {name: getattr(current.record, name) for name in shared}
            shared_values |= {"settings": current.record.settings} if current.record.is_given else {}
            restored.record = restored.record.model_copy(update=shared_values)
            restored.add({name: current.report[name] for name in IDENTITY if name in current.report})
        kinds = [kind for kind in ("mask", *EXTRAS) if kind in restored.record.digests and version[kind].exists()]
        self.history.archive(self)
        version.copy_to(self._draft, kinds, restored)
        self._swap(list(current.record.digests) if current else [], kinds)

    def _write_drafts(self, kinds: list[str], write: Writer, ours: Container[str]) -> tuple[list[str], list[str]]:
        """The kinds that were written, and why the others were not. Only an extra file may be left out."""
        drafted, refusals = [], []
        for kind in kinds:
            try:
                write(kind, self._draft[kind])
                if kind not in ours:
                    _check_free(self[kind], self._draft[kind])
                drafted.append(kind)
            except InputError as error:
                if kind == "mask":
                    raise
                refusals.append(str(error))
        return drafted, refusals

    def _swap(self, old_kinds: list[str], new_kinds: list[str]) -> None:
        """Move all old files out before any new one comes in, so that a kill never leaves a mixture.

        If a file is locked, the moves are undone and the new result is archived instead.
        """
        replaced = CaseFiles(self._draft.folder / "replaced", self.name)
        replaced.folder.mkdir(exist_ok=True)
        outgoing = [kind for kind in (*EXTRAS, "mask", "report") if kind in {*old_kinds, *new_kinds, "report"}]
        moves = [(self[kind], replaced[kind]) for kind in outgoing if self[kind].exists()]
        moves += [(self._draft[kind], self[kind]) for kind in (*new_kinds, "report")]
        try:
            move_files(moves)
        except PermissionError as error:
            number = self.history.archive(self._draft)
            remedy = f"run: pancreaseg restore {self.folder} {self.name} --to {number}" if number else "try again"
            raise InputError(
                f"{error.filename or self['mask']}: cannot be replaced, and may be open in another program. "
                f"Nothing was lost; close it, and {remedy}"
            ) from None
