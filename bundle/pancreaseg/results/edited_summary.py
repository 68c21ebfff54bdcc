"""Reading a `summary.csv` that someone edited, and carrying what they added into a manifest."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pancreaseg.errors import InputError
from pancreaseg.files import format_cell, write_csv
from pancreaseg.io.manifest import MISSING_VALUES, parse_phase, read_manifest
from pancreaseg.io.tables import normalize_cell, read_table
from pancreaseg.measure.names import MEASUREMENTS
from pancreaseg.results.annotations import Cells, get_manifest_cells
from pancreaseg.results.identity import IDENTITY
from pancreaseg.results.summary import COLUMNS, FIRST_COLUMNS, USER_SUFFIX, Row

EDITED_COPY_NAME, CARRIED_MANIFEST_NAME = "summary_edited_{}.csv", "summary_manifest_{}.csv"
GENERIC_TITLES = ("source", "verdict", "phase")  # ours since 0.3.0, and likely titles for a user's column too
logger = logging.getLogger(__name__)


def _as_read(value: object) -> str:
    """Return a value as it reads back from a CSV file that we wrote."""
    return normalize_cell(format_cell(value))


def get_manifest_key(case_name: str) -> str:
    """Return a case's `scan` cell in a carried manifest. The suffix stops a spreadsheet from turning 007 into 7."""
    return _as_read(f"{case_name}.json")


def find_last_number(output_directory: Path, name_template: str) -> int:
    """Return the highest number among the files named by `name_template`, or 0."""
    pattern = re.compile(name_template.replace(".", r"\.").format(r"([1-9][0-9]*)"))
    matches = (pattern.fullmatch(path.name) for path in output_directory.glob(name_template.format("*")))
    return max((int(match[1]) for match in matches if match), default=0)


def read_carried_cells(output_directory: Path) -> dict[str, Cells]:
    """Return the cells of the newest carried manifest, by `get_manifest_key`."""
    if not (number := find_last_number(output_directory, CARRIED_MANIFEST_NAME)):
        return {}
    manifest = read_manifest(output_directory / CARRIED_MANIFEST_NAME.format(number))
    return {row.scan_text: get_manifest_cells(row) for row in manifest.rows}


def carry_cells(output_directory: Path, added: Mapping[str, Cells]) -> Path | None:
    """Write a new carried manifest with the previous one's cells and `added`. Returns None if it would be the same."""
    previous = read_carried_cells(output_directory)
    merged = dict(previous)
    for name, cells in added.items():
        merged[get_manifest_key(name)] = previous.get(get_manifest_key(name), {}) | cells
    if merged == previous:
        return None
    number = find_last_number(output_directory, CARRIED_MANIFEST_NAME) + 1
    path = output_directory / CARRIED_MANIFEST_NAME.format(number)
    write_csv(path, [{"scan": key, **cells} for key, cells in merged.items()])
    return path


def read_summary(path: Path) -> list[Cells] | None:
    """Return the rows of a summary of any release, or None if the file is not recognizable as one.

    Our titles are restored to lower case, except `GENERIC_TITLES` and the keys, where case tells ours from a user's.
    """
    with suppress(InputError):
        rows = list(read_table(path, key_column="case", is_strict=False).values())
        titles = list(rows[0]) if rows else list(FIRST_COLUMNS)
        own_titles = set(COLUMNS) - {*GENERIC_TITLES, "patient", "visit", *titles}
        renamed = {title: title.casefold() for title in titles if title.casefold() in own_titles}
        if len({title.casefold() for title in titles} & set(FIRST_COLUMNS)) > 2:
            return [{renamed.get(title, title): cell for title, cell in row.items()} for row in rows]
    return None


def _as_spreadsheet_value(text: str) -> float | str:
    """Equal for two cells that a spreadsheet reads as one value, such as 007 and 7."""
    with suppress(ValueError):
        if not text.isalpha():  # a case may be named nan
            return float(text.replace(",", "."))
    return text.removeprefix("'")


def _get_fingerprint(row: Row) -> tuple[float | str, ...]:
    return tuple(_as_spreadsheet_value(_as_read(row.get(title))) for title in ("status", "volume_ml", "hu_mean"))


def match_cases(edited_rows: Sequence[Cells], rows: Mapping[str, Row]) -> list[str | None]:
    """Return the case of each edited row, or None where that is uncertain.

    A spreadsheet rewrites a name that looks like a number or a date. Such a row is identified by its `source`, or
    else by its measurements.
    """
    names_by_value = defaultdict(list)
    names_by_fingerprint = defaultdict(list)
    for name, row in rows.items():
        names_by_value[_as_spreadsheet_value(_as_read(name))].append(name)
        names_by_fingerprint[_get_fingerprint(row)].append(name)
    name_counts = Counter(row["case"] for row in edited_rows)

    def match_case(row: Cells) -> str | None:
        candidates = names_by_value.get(_as_spreadsheet_value(row["case"]), [])
        if len(candidates) == 1:
            return candidates[0]
        if candidates and all(name_counts[_as_read(name)] == 1 for name in candidates):  # no name was rewritten
            return next((name for name in candidates if _as_read(name) == row["case"]), None)
        by_source = [name for name in candidates if row.get("source") == _as_read(rows[name]["source"]) != ""]
        by_values = names_by_fingerprint.get(_get_fingerprint(row), []) if row.get("hu_mean") else []
        by_values = [name for name in by_values if name in candidates or not (candidates or name_counts[name])]
        return next((found[0] for found in (by_source, by_values) if len(found) == 1), None)

    return [match_case(row) for row in edited_rows]


def _get_carried_titles(edited_rows: Sequence[Cells], has_identity: bool) -> dict[str, str]:
    """Map each column that holds a user's data to its title in a manifest."""
    titles = list(edited_rows[0]) if edited_rows else []
    own_titles = {*COLUMNS, *(IDENTITY if has_identity else ())} - {"patient", "visit"}
    own_titles |= {title + USER_SUFFIX for title in MEASUREMENTS if title != "phase"}  # as 0.3.0 could rename them
    if not {"mask_source", "pancreaseg_version"} & set(titles):
        own_titles -= set(GENERIC_TITLES)
    carried = {}
    for title in (title for title in titles if title not in own_titles):
        key = title.casefold()
        is_phase = key == "phase" and all(
            row[title] in MISSING_VALUES or parse_phase(row[title]) for row in edited_rows
        )
        is_key = is_phase or key in ("patient", "visit")
        carried[title] = key if is_key else title + USER_SUFFIX * (key in ("scan", "phase"))
    return carried


def find_added_cells(edited_rows: Sequence[Cells], rows: Mapping[str, Row]) -> dict[str, Cells]:
    """Return by case the cells of users' columns, `patient` and `visit` that differ from `rows`."""
    titles = _get_carried_titles(edited_rows, any(IDENTITY.keys() <= row.keys() for row in rows.values()))
    added: dict[str, Cells] = {}
    for name, edited in zip(match_cases(edited_rows, rows), edited_rows):
        row = rows[name] if name else {}
        cells = {new: edited[title] for title, new in titles.items() if edited[title] != _as_read(row.get(title))}
        if name and cells:
            added[name] = added.get(name, {}) | cells
        elif cells:
            logger.warning("The edited summary's row %r matches no single case, and is not carried", edited["case"])
    return added


def is_redundant(edited_rows: Sequence[Cells], rows: Mapping[str, Row]) -> bool:
    """Return whether `rows` hold every non-blank cell of `edited_rows`."""
    rows_by_cell = {_as_read(name): row for name, row in rows.items()}
    return all(
        cell in ("", _as_read(rows_by_cell.get(edited["case"], {}).get(title)))
        or (title, edited.get("status")) in (("status", "skipped"), ("error", "failed"))
        for edited in edited_rows
        for title, cell in edited.items()
    )
