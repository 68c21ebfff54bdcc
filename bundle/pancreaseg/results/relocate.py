"""Pointing an output folder at scans that have moved, or whose place it never recorded."""

import sys
from collections.abc import Sequence

from tqdm import tqdm

from pancreaseg.data.reviewed import Location
from pancreaseg.errors import InputError, one_line
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.jobs import Job
from pancreaseg.results.case import Case
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.record import StoredReport
from pancreaseg.results.source import Source


def _is_located(case: Case) -> bool:
    location = Location.stored(case.folder, case.name)
    return location is not None and location.is_untouched


def _is_of(case: Case, stored: StoredReport, job: Job, scan: Scan, source: Source) -> bool:
    """By content. A report of 0.2.0 recorded none, so its name must fit, and the HU under its mask."""
    if stored.record.source:
        return stored.record.source.content == source.content
    is_named_so = case.name in (job.name, *job.path.resolve().parts) or job.name.endswith(f"_{case.name}")
    return is_named_so and (stored.record.stamp == job.stamp or case.describes(stored, scan))


def _claim(job: Job, lost: dict[Case, StoredReport]) -> None:
    """Give the scan to each lost result that is of it."""
    location = Location.of(job)
    scan = location.read()
    source = Source.of(scan)
    for case in [case for case, stored in lost.items() if _is_of(case, stored, job, scan, source)]:
        with case.locked():
            case.note_source(case.stored() or lost[case], scan, source, job.stamp)
            location.store(case.folder, case.name)
        del lost[case]


def relocate(folder: OutputFolder, jobs: Sequence[Job]) -> list[str]:
    """Look among these scans for those that the folder has lost. Returns the results that still have none."""
    lost = {case: stored for name, stored in folder.reports() if not _is_located(case := folder.case(name))}
    likely_first = sorted(jobs, key=lambda job: folder.case(job.name) not in lost)
    for job in tqdm(likely_first, unit="scan", disable=None if lost and len(jobs) > 1 else True):
        try:
            if lost:
                _claim(job, lost)
        except InputError as error:
            print(f"pancreaseg: passed over {one_line(error)}", file=sys.stderr)
    return [case.name for case in lost]
