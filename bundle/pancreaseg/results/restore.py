"""Listing the versions of a case's mask, and going back to one."""

import logging
from dataclasses import dataclass
from pathlib import Path

from pancreaseg.errors import InputError, one_line
from pancreaseg.files import file_digest
from pancreaseg.results.case import Case
from pancreaseg.results.case_files import CaseFiles
from pancreaseg.results.folder import OutputFolder, result_row
from pancreaseg.results.history import is_same_version
from pancreaseg.results.outputs import EXTRAS
from pancreaseg.results.remeasure import refresh_result
from pancreaseg.results.review import Review

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MaskVersion:
    """One archived version of a case.

    Attributes:
        number: from 1, in the order of archiving.
        mask_path: the archived mask. Its report and extra files are beside it.
        mask_source: as in the summary. Likewise `volume_ml`, `verdict` and `model_version`.
        is_current: whether the output directory holds this version now.
    """

    number: int
    mask_path: Path
    mask_source: str
    volume_ml: float
    verdict: str | None
    model_version: str | None
    is_current: bool


def _open_case(output_directory: str | Path, case_name: str) -> Case:
    case = Case(Path(output_directory), case_name)
    is_name = case_name == Path(case_name).name and not case_name.startswith(".") and bool(case_name)
    if not is_name or not (case["report"].exists() or case.history.directory.is_dir()):
        raise InputError(f"{output_directory}: has no case {case_name!r}; give a name from summary.csv")
    return case


def _describe_version(case: Case, number: int, files: CaseFiles) -> MaskVersion:
    row = result_row(Case(files.folder, files.name))
    if row is None:
        raise InputError(f"{files.folder}: the mask or the report of version {number} is damaged")
    cells = {title: row[title] for title in ("mask_source", "volume_ml", "verdict", "model_version")}
    return MaskVersion(number, files["mask"], is_current=is_same_version(files, case), **cells)


def list_versions(output_directory: str | Path, case_name: str) -> list[MaskVersion]:
    """Return a case's versions, oldest first. The current mask is archived first, so that it has a number.

    Raises:
        InputError: if `output_directory` has no such case.
    """
    case = _open_case(output_directory, case_name)
    with case.locked():
        case.history.archive(case)
        return [_describe_version(case, number, files) for number, files in case.history.list_versions().items()]


def _select_version(case: Case, number: int | None) -> int:
    versions = case.history.list_versions()
    if number is None:
        current_digest = file_digest(case["mask"]) if case["mask"].exists() else None
        others = [number for number, files in versions.items() if file_digest(files["mask"]) != current_digest]
        if not others:
            raise InputError(f"{case['mask']}: has no other version")
        return others[-1]
    if number not in versions:
        raise InputError(f"{case['mask']}: has no version {number}; its versions are {list(versions)}")
    return number


def _complete_result(case: Case, extras: list[str]) -> None:
    """Write what the restored version lacks. Only this step needs the scan."""
    stored = case.stored()
    if stored and not (case.is_measured(stored) and case.has_extras(stored, extras)):
        try:
            refresh_result(case, stored, Review.of(case).read_scan(), extras)
        except InputError as error:
            logger.warning("%s was restored, and some of its files await a rerun: %s", case.name, one_line(error))


def restore_version(output_directory: str | Path, case_name: str, number: int | None = None) -> MaskVersion:
    """Make a version the current result: its mask, report, verdict, extra files and summary row.

    The result that it replaces is archived.

    Args:
        output_directory: an output directory of `segment` or `measure`.
        case_name: the `case` in its summary.
        number: from `list_versions`. By default, the newest version whose mask is not the current one.

    Raises:
        InputError: if there is no such case or version, the scan has changed since, or a file cannot be replaced.
    """
    case = _open_case(output_directory, case_name)
    output = OutputFolder(case.folder)
    output.open_for_writing()
    with case.locked():
        case.history.archive(case)
        number = _select_version(case, number)
        version = case.history.list_versions()[number]
        current = case.stored()
        extras = [kind for kind in EXTRAS if current and kind in current.record.digests and kind != "probability"]
        case.restore(version)
        _complete_result(case, extras)
    output.update_row(case_name)
    return _describe_version(case, number, version)
