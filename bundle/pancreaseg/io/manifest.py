"""The manifest: a user's table of scans, with the patient, visit, phase and any other columns of each."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pancreaseg.errors import InputError
from pancreaseg.io.tables import read_table

KEY_COLUMNS = ("scan", "patient", "visit", "phase")
PHASE_PATTERNS = {
    "none": r"none|native|plain|unenhanced|(no|non|pre)contrast",
    "arterial": r"(early|late)?arterial",
    "portal": r"portal|(portal)?venous",
    "delayed": r"delayed",
}
MISSING_VALUES = ("", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL")  # as R, pandas and Excel write them


@dataclass(frozen=True)
class ManifestRow:
    """What a manifest states about one scan, or about every scan in one directory or archive.

    Attributes:
        scan: the absolute path, with symbolic links resolved. It need not exist.
        patient: the patient's key, or None where the cell is blank. Likewise `visit`.
        phase: "none", "arterial", "portal", "delayed", or None where the cell is blank.
        columns: every other cell as text, by its column's title.
        unresolved_scan: the absolute path, with its symbolic links.
        scan_text: the `scan` cell as written.
        row_number: the row's number in a spreadsheet, from 1.
    """

    scan: Path
    patient: str | None
    visit: str | None
    phase: str | None
    columns: Mapping[str, str]
    unresolved_scan: Path = field(compare=False)
    scan_text: str = field(compare=False)
    row_number: int = field(compare=False)


@dataclass(frozen=True)
class Manifest:
    """The rows of a manifest file, in its order, with one row for each `scan`."""

    path: Path
    rows: Sequence[ManifestRow]

    @cached_property
    def _rows_by_path(self) -> dict[str, ManifestRow]:
        return {_normalize_name(row.scan): row for row in self.rows}

    @cached_property
    def _rows_by_text(self) -> dict[str, ManifestRow]:
        return {_normalize_name(row.scan_text): row for row in self.rows}

    def find_row(self, scan: Path | None, case_name: str | None = None) -> ManifestRow | None:
        """Return the most specific row for a scan, or None.

        In order: the row with the path `scan`, the row whose `scan` cell is `case_name`, and the row of the nearest
        directory above `scan`. A row for `case_name` precedes one for an archive or directory of several series.
        """
        by_name = self._rows_by_text.get(_normalize_name(case_name)) if case_name else None
        if scan is None:
            return by_name
        by_path = self._rows_by_path.get(_normalize_name(scan.resolve()))
        if by_path and not (by_name and not by_name.scan.exists()):
            return by_path
        parents = (self._rows_by_path.get(_normalize_name(parent.resolve())) for parent in scan.absolute().parents)
        return by_name or next(filter(None, parents), None)


def _normalize_name(name: str | Path) -> str:
    """macOS decomposes the accents in file names, and Windows ignores their case."""
    return os.path.normcase(unicodedata.normalize("NFC", str(name)))


def parse_phase(text: str) -> str | None:
    """Return the key of `PHASE_PATTERNS` that `text` spells, as "Portal venous phase" does "portal", or None."""
    letters = re.sub(r"[\s_-]", "", text.casefold()).removesuffix("phase")
    return next((phase for phase, pattern in PHASE_PATTERNS.items() if re.fullmatch(pattern, letters)), None)


def _parse_row(path: Path, row_number: int, cells: Mapping[str, str]) -> ManifestRow:
    keys = {
        title.casefold(): cell
        for title, cell in cells.items()
        if title.casefold() in KEY_COLUMNS and cell not in MISSING_VALUES
    }
    if "scan" not in keys:
        raise InputError(f"{path}, row {row_number}: `scan` is blank; give the scan's path, or delete the row")
    phase = parse_phase(keys.get("phase", ""))
    if "phase" in keys and phase is None:
        raise InputError(
            f"{path}, row {row_number}: `phase` is {keys['phase']!r}; use {', '.join(PHASE_PATTERNS)} or a blank cell"
        )
    scan = Path(os.path.expanduser(keys["scan"].strip('"').replace("\\", "/")))  # Windows' "Copy as path" adds quotes
    return ManifestRow(
        scan=(path.parent / scan).resolve(),
        patient=keys.get("patient"),
        visit=keys.get("visit"),
        phase=phase,
        columns={title: cell for title, cell in cells.items() if title.casefold() not in KEY_COLUMNS},
        unresolved_scan=Path(os.path.abspath(path.parent / scan)),
        scan_text=keys["scan"],
        row_number=row_number,
    )


def read_manifest(path: str | Path) -> Manifest:
    """Read a CSV file or a workbook with a `scan` column. A relative `scan` is relative to the manifest.

    Raises:
        InputError: if the file is unreadable, has no row, has an unknown `phase`, or has two different rows for a scan.
    """
    path = Path(path)
    rows: dict[Path, ManifestRow] = {}
    for row_number, cells in read_table(path, key_column="scan").items():
        if sum(title.casefold() in KEY_COLUMNS for title in cells) > len({*map(str.casefold, cells)} & {*KEY_COLUMNS}):
            raise InputError(f"{path}: one of the columns {', '.join(KEY_COLUMNS)} occurs twice; rename one")
        row = _parse_row(path, row_number, cells)
        first = rows.setdefault(row.scan, row)
        if first != row:
            raise InputError(
                f"{path}: rows {first.row_number} and {row_number} differ, and both have `scan` {row.scan_text!r}"
            )
    if not rows:
        raise InputError(f"{path}: has no row below its header")
    return Manifest(path, list(rows.values()))
