"""The gallery's list: every case of an output directory, including those that cannot be reviewed."""

import csv
from collections import defaultdict
from dataclasses import dataclass, field, replace

from pancreaseg.errors import InputError, one_line
from pancreaseg.files import as_text, file_digest
from pancreaseg.results.case import Case
from pancreaseg.results.folder import OutputFolder, result_row
from pancreaseg.results.record import EDITED_MASK, MODEL
from pancreaseg.results.review import Review

REPORT_FIELDS = ("volume_ml", "confidence", "ranking_score", "flags", "mask_source", "patient", "visit", "phase")


@dataclass(frozen=True)
class CaseSummary:
    """What the page shows of a case. One with an `error` cannot be reviewed."""

    name: str
    revision: str | None = None  # changes with the mask and with the verdict
    mask_digest: str | None = None
    verdict: str | None = None
    volume_ml: float | None = None
    confidence: float | None = None
    ranking_score: float | None = None
    flags: list[str] = field(default_factory=list)
    mask_source: str = MODEL
    patient: str | None = None
    visit: str | None = None
    phase: str | None = None
    error: str | None = None


def summarize_case(case: Case) -> CaseSummary:
    """Describe the case's files as they are now.

    Raises:
        InputError: if its mask or report is missing or unreadable.
    """
    if not case["mask"].is_file():
        raise InputError(f"{case['mask'].name} is missing; restore it, or segment the scan again")
    review = Review.of(case)
    stored = review.check()
    fields = {key: value for key, value in stored.get_fields().items() if key in REPORT_FIELDS and value is not None}
    summary = CaseSummary(case.name, review.revision, file_digest(case["mask"]), case.decision(stored), **fields)
    if summary.mask_digest == stored.record.measured:
        return summary
    if (row := result_row(case)) is None:
        raise InputError(f"{case['mask'].name} is truncated or damaged; restore it, or delete it and segment again")
    return replace(
        summary, volume_ml=row["volume_ml"], confidence=None, ranking_score=None, flags=[], mask_source=EDITED_MASK
    )


def _find_case_names(output_directory: OutputFolder) -> list[str]:
    """Return the names that have a readable report, or any JSON file beside a mask."""
    candidates = (output_directory.case(path.stem) for path in output_directory.path.glob("[!.]*.json"))
    names = {case.name for case in candidates if case["mask"].exists()}
    return sorted(names | {name for name, _ in output_directory.reports()})


def _list_scans_without_result(output_directory: OutputFolder, case_names: list[str]) -> list[CaseSummary]:
    """Return the other rows of summary.csv: scans that failed or were not reached, and results that were removed."""
    if not output_directory.summary_path.is_file():
        return []
    known_cells = {as_text(name).strip() for name in case_names}
    with output_directory.summary_path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        rows = [row for row in csv.DictReader(file) if row.get("case") and row["case"].strip() not in known_cells]
    return [CaseSummary(row["case"], error=row.get("error") or "It has no result; segment it again") for row in rows]


def _get_priority(summary: CaseSummary) -> tuple[bool, bool, bool, float]:
    """Return a key that sorts the most urgent case first. A pancreas that the scan's edge cuts is no likelier wrong."""
    is_flagged = any(flag != "cut_by_edge" for flag in summary.flags)
    score = summary.ranking_score if summary.confidence is None else summary.confidence
    return summary.error is not None, summary.verdict is not None, not is_flagged, 1.0 if score is None else score


def list_cases(output_directory: OutputFolder) -> list[CaseSummary]:
    """Return all cases: unreviewed ones first, of those the flagged and then the least confident, and errors last.

    The scans of one patient's visit stay together, at the position of the most urgent of them.
    """
    names = _find_case_names(output_directory)
    summaries = _list_scans_without_result(output_directory, names)
    for name in names:
        try:
            summaries.append(summarize_case(output_directory.case(name)))
        except (InputError, OSError) as error:
            summaries.append(CaseSummary(name, error=one_line(error)))
    visits = defaultdict(list)
    for summary in sorted(summaries, key=_get_priority):
        visits[(summary.patient, summary.visit) if summary.patient else summary.name].append(summary)
    return [summary for visit in visits.values() for summary in sorted(visit, key=lambda summary: summary.name)]
