"""The archived versions of one case: `.versions/NAME/NUMBER/` holds a mask, its report and its extra files."""

from dataclasses import dataclass
from pathlib import Path

from pancreaseg.files import file_digest, value_digest
from pancreaseg.results.case_files import CaseFiles
from pancreaseg.results.outputs import EXTRAS
from pancreaseg.results.record import CORRECTED, EDITED_MASK, StoredReport

VERSIONS_DIRECTORY = ".versions"  # hidden, so that no search for scans or labels enters it
BEFORE_REVIEW_DIRECTORY = "before_review"


def is_same_version(first: CaseFiles, second: CaseFiles) -> bool:
    """Return whether both have the same mask file and the same measurements."""

    def identify(files: CaseFiles) -> tuple[str, str] | None:
        stored = files.stored()
        return (file_digest(files["mask"]), value_digest(stored.report)) if stored and files["mask"].exists() else None

    identity = identify(first)
    return identity is not None and identity == identify(second)


@dataclass(frozen=True)
class History:
    """Adds versions and never removes one. The caller holds the case's lock."""

    case: CaseFiles

    @property
    def directory(self) -> Path:
        """The directory with a subdirectory for each version."""
        return self.case.folder / VERSIONS_DIRECTORY / self.case.name

    @property
    def before_review(self) -> CaseFiles:
        """The mask as it was before it was first corrected."""
        return CaseFiles(self.case.folder / BEFORE_REVIEW_DIRECTORY, self.case.name)

    def _list_numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self.directory.glob("*") if path.name.isdecimal())

    def _get_files(self, number: int) -> CaseFiles:
        return CaseFiles(self.directory / str(number), self.case.name)

    def list_versions(self) -> dict[int, CaseFiles]:
        """Return the complete versions by number, oldest first."""
        versions = {number: self._get_files(number) for number in self._list_numbers()}
        return {n: files for n, files in versions.items() if files["report"].exists() and files["mask"].exists()}

    def contains_file(self, kind: str, digest: str) -> bool:
        """Return whether pancreaseg wrote a file of this `kind` and `digest` for some version."""
        reports = filter(None, (files.stored() for files in self.list_versions().values()))
        return any(stored.record.digests.get(kind) == digest for stored in reports)

    def import_before_review(self) -> None:
        """Make the one earlier mask that release 0.3.0 kept into version 1."""
        if not self.list_versions():
            self._add(self.before_review)

    def archive(self, files: CaseFiles) -> int | None:
        """Copy a result into the history, and return its number. Returns None if it lacks a mask or a report."""
        self.import_before_review()
        return self._add(files)

    def _add(self, files: CaseFiles) -> int | None:
        """A version that is already there is updated, provided that none of its files would change."""
        if not files["mask"].exists() or (stored := files.stored()) is None:
            return None
        digests = files.compute_digests()
        number = max(self._list_numbers(), default=0) + 1
        for existing_number, version in self.list_versions().items():
            if is_same_version(version, files) and all(
                digests.get(kind, digest) == digest for kind, digest in version.compute_digests().items()
            ):
                number = existing_number
        files.copy_to(self._get_files(number), ("mask", *EXTRAS), stored.without_annotations())
        return number

    def update_before_review(self, stored: StoredReport, is_mask_edited: bool) -> None:
        """Copy the current result to `before_review/`, unless it is a person's and a copy is there."""
        is_automatic = stored.report.get("mask_source") not in (CORRECTED, EDITED_MASK) and not is_mask_edited
        if self.case["mask"].exists() and (is_automatic or not self.before_review["mask"].exists()):
            self.case.copy_to(self.before_review, ("probability", "mask"), stored.without_annotations())
