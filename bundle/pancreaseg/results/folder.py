"""An output folder: its cases, and the summary of them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pancreaseg.data.reviewed import WORKING_FOLDER, Location
from pancreaseg.errors import InputError
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.jobs import Job, without_series
from pancreaseg.io.user_state import get_legacy_location_path, get_state_directory
from pancreaseg.results.annotations import FROM_MANIFEST, FROM_SUMMARY, get_manifest_cells
from pancreaseg.results.case import Case, IncompleteError
from pancreaseg.results.outputs import SUFFIXES, check_folder, check_jobs, check_not_inputs
from pancreaseg.results.record import CORRECTED, StoredReport
from pancreaseg.results.source import Source
from pancreaseg.results.summary import Entry, Row, get_result_cells, remove_directories
from pancreaseg.results.summary_store import SUMMARY_NAME, SummaryStore

if TYPE_CHECKING:
    from pancreaseg.results.measured import MeasuredMask

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What one run did for one scan. A `refused` scan wanted a name that is another's, whose row stands."""

    name: str
    status: str  # done, failed, refused or not reached
    error: str = ""
    note: str = ""
    place: str = ""  # a digest of where the scan is, which tells its row from the owner's
    job: Job | None = None

    @property
    def refusal_mark(self) -> str:
        return f"(refused {self.place[:6]})"


def _job_of(name: str, scan: Scan, path: Path) -> Job:
    return Job(name, path, str(scan.dicom[0].header.get("SeriesInstanceUID") or "") or None if scan.dicom else None)


def _create_failure(outcome: Outcome, status: str) -> Entry:
    job = outcome.job
    cells = {"status": status, "error": remove_directories(outcome.error, job.path if job else None)}
    return Entry(cells, {FROM_MANIFEST: get_manifest_cells(job.manifest_row)} if job and job.manifest_row else {})


def _update_failures(store: SummaryStore, outcomes: Sequence[Outcome]) -> None:
    """A failure has a row until its scan is run again. A refused scan has one under a name of its own."""
    finished = [outcome for outcome in outcomes if outcome.status in ("done", "failed")]
    resolved = {outcome.name for outcome in finished}
    resolved |= {without_series(name) for name in resolved} - store.results.keys()  # it is now several stacks
    marks = tuple(outcome.refusal_mark for outcome in outcomes if outcome.status == "done")
    store.failures = {n: e for n, e in store.failures.items() if n not in resolved and not n.endswith(marks)}
    for outcome in outcomes:
        if outcome.status == "refused" and outcome.place:
            store.failures[f"{outcome.name} {outcome.refusal_mark}"] = _create_failure(outcome, "failed")
        elif outcome.status == "not reached" and outcome.name not in store.results:
            store.failures.setdefault(outcome.name, _create_failure(outcome, outcome.status))
        elif outcome.status == "failed":
            store.failures[outcome.name] = _create_failure(outcome, outcome.status)
        elif outcome.status == "done" and outcome.error:
            store.failures[outcome.name] = Entry({"error": _create_failure(outcome, "done").cells["error"]})


def result_row(case: Case) -> Row | None:
    """The summary's cells for the files as they are now, or None if there is no whole result."""
    with suppress(InputError):
        if stored := case.stored():
            return get_result_cells(case, stored)
    return None


def _inherit_provenance(case: Case, measured: "MeasuredMask") -> "MeasuredMask":
    """A correction of a bare mask, as from `open_mask`, takes over what the stored result knows of the scan."""
    is_bare = measured.report["versions"]["model"] is None and not measured.contents
    stored = case.stored() if is_bare and measured.report["mask_source"] == CORRECTED else None
    if stored and case.check_source(stored, measured.scan, Source.of(measured.scan), None):
        return measured.inherit_from(stored.report, case.read_contents(stored, measured.scan))
    return measured


@dataclass(frozen=True)
class OutputFolder:
    path: Path

    @property
    def summary_path(self) -> Path:
        return self.path / SUMMARY_NAME

    def case(self, name: str) -> Case:
        return Case(self.path, name)

    def reports(self) -> Iterator[tuple[str, StoredReport]]:
        """Each case's name and report. Other JSON files are passed over."""
        for path in sorted(self.path.glob("[!.]*.json")):
            with suppress(InputError, OSError):
                if stored := self.case(path.stem).stored():
                    yield path.stem, stored

    def check(self, jobs: Sequence[Job] = (), extras: Sequence[str] = ()) -> None:
        """Every refusal that can be made before a scan is read."""
        check_folder(self.path)
        check_jobs(jobs, self.path, extras)
        SummaryStore.load(self.path).check()

    def open_for_writing(self) -> None:
        """Check the directory, and deal with an edited summary while the reports are still those that it came from."""
        self.check()
        with suppress(PermissionError):  # another program locks the summary
            if SummaryStore.load(self.path).is_modified(self.summary_path):
                self.summarise([])

    def save(self, name: str, measured: "MeasuredMask", extras: Sequence[str], identify: bool) -> Path:
        """Save one result outside a batch, and return its mask's path."""
        case = self.case(name)
        self.open_for_writing()
        check_not_inputs((case[kind] for kind in SUFFIXES), filter(None, [measured.scan.path]))
        try:
            with case.locked():
                case.save(_inherit_provenance(case, measured), extras, identify)
        except IncompleteError:
            self._note_saved(name, measured.scan)
            raise
        self._note_saved(name, measured.scan)
        return case["mask"]

    def _note_saved(self, name: str, scan: Scan) -> None:
        if scan.path and scan.path.exists() and not (scan.dicom and Location.stored(self.path, name)):
            Location.of(_job_of(name, scan, scan.path)).store(self.path, name)  # a batch knows a stack more exactly
        self.update_row(name)

    def recover(self) -> None:
        """Finish each save that a kill cut short."""
        for draft in list((self.path / WORKING_FOLDER).glob("*/[!.]*.json")):
            with self.case(draft.stem).locked():
                pass

    def update_row(self, name: str) -> None:
        """Rebuild the summary after a case has changed. Hold no case's lock.

        Only a batch or `review` creates a summary, so that a loop of saves does not rewrite it each time.
        """
        if self.summary_path.exists():
            self.summarise([Outcome(name, "done")])

    def _move_legacy_locations(self) -> None:
        """Move the scan paths that release 0.3.0 stored in the output directory to the user's state directory."""
        for path in list((self.path / WORKING_FOLDER).glob("*.json")):
            with suppress(InputError, OSError):
                if not self.case(path.stem)["report"].exists():
                    get_legacy_location_path(self.path, path.stem).unlink()
                elif location := Location.stored(self.path, path.stem):
                    location.store(self.path, path.stem)

    def summarise(self, outcomes: Sequence[Outcome]) -> list[Row]:
        """Rebuild `summary.csv` from the reports, and return the rows of the scans that ran. Hold no case's lock."""
        self._move_legacy_locations()
        with SummaryStore.open(self.path) as store:
            store.protect_edits()
            _update_failures(store, outcomes)
            rows = store.write()
            outdated_annotations = store.find_outdated_annotations()
        for name, cells in outdated_annotations.items():
            with suppress(InputError, OSError):  # the next rebuild tries again
                self.case(name).annotate(FROM_SUMMARY, cells)
        if len({entry.hmac_key_id for entry in store.results.values()} - {None}) > 1:
            logger.warning(
                "%s: its DICOM patient keys come from different secrets, so one patient may have two. "
                "Run all its scans again as this user, whose secret is in %s.",
                self.path,
                get_state_directory(),
            )
        return [rows[o.name] for o in outcomes if o.status in ("done", "failed") and o.name in rows]
