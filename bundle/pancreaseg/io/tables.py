"""Reading a table as text, from a CSV file or a workbook as spreadsheet programs save them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook

from pancreaseg.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls")
DELIMITERS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MAX_TABLE_MB = 64
INVISIBLE_CHARACTERS = str.maketrans("\xa0", " ", "\0\u200b\ufeff")


def normalize_cell(value: object) -> str:
    """Return a cell as text in NFC, without padding. A workbook stores the integer 7 as 7.0."""
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    return unicodedata.normalize("NFC", text).translate(INVISIBLE_CHARACTERS).strip()


def _read_sheets(path: Path) -> Iterator[Iterable[Sequence[object]]]:
    """Yield each sheet's rows. A cell that is merged over several rows has its value in each of them."""
    try:
        with path.open("rb") as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
            rows = sheet.to_python(skip_empty_area=False)
            for (first_row, column), (last_row, _) in sheet.merged_cell_ranges or ():
                for row in rows[first_row + 1 : last_row + 1]:
                    row[column : column + 1] = rows[first_row][column : column + 1]
            yield rows
    except CalamineError as error:
        raise InputError(f"{path}: not a readable workbook ({error}); save it again as .xlsx or CSV") from None


def _read_with_each_delimiter(path: Path) -> Iterator[Iterable[Sequence[object]]]:
    decoded = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1.0).best()
    if decoded is None:
        raise InputError(f'{path}: not text in UTF-8, UTF-16 or Windows-1252; save it again as "CSV UTF-8"')
    for delimiter in DELIMITERS:
        text = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', str(decoded))  # `strict` refuses a space after a quote
        yield csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)


def _find_header(rows: Iterable[Sequence[object]], key_column: str) -> list[tuple[int, list[str]]]:
    """Return the numbered non-blank rows from the header on, or none if no row has the title `key_column`."""
    numbered: list[tuple[int, list[str]]] = []
    for row_number, row in enumerate(rows, start=1):
        cells = [normalize_cell(value) for value in row]
        if any(cells) and (numbered or key_column in map(str.casefold, cells)):
            numbered.append((row_number, cells))
    return numbered


def read_table(path: Path, key_column: str, is_strict: bool = True) -> dict[int, dict[str, str]]:
    """Return each row's cells by column title, keyed by its row number from 1.

    Blank rows and rows above the header are skipped. A column that has cells but no title is named `column_N`.

    Args:
        path: a CSV file with any of `DELIMITERS` and `ENCODINGS`, or a workbook with one of `WORKBOOK_SUFFIXES`.
        key_column: a lower-case title that identifies the header row, its delimiter and its sheet.
        is_strict: if False, cells beyond the header get untitled columns, and a repeated title gets the suffix `_N`.

    Raises:
        InputError: if the file is unreadable, lacks `key_column`, repeats a title, or has a row that is too long.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if path.stat().st_size > MAX_TABLE_MB * 1e6:
        raise InputError(f"{path}: is larger than the limit for a table, {MAX_TABLE_MB} MB")
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    tables = []
    for rows in _read_sheets(path) if is_workbook else _read_with_each_delimiter(path):
        with suppress(csv.Error):  # the wrong delimiter, or an unclosed quote
            tables.append(_find_header(rows, key_column))
    tables = [table for table in tables if table]
    if not tables:
        cause = "" if is_workbook else ", or a quote is not closed"
        raise InputError(f"{path}: no row has the column title `{key_column}`{cause}")
    if is_workbook and len(tables) > 1:
        raise InputError(f"{path}: {len(tables)} sheets have a `{key_column}` column; keep it in one sheet")
    (_, header), *body = max(tables, key=lambda table: len(table[0][1]))
    if not is_strict:
        header += [""] * (max((len(cells) for _, cells in body), default=0) - len(header))
        header = [f"{title}_{i + 1}" if title and title in header[:i] else title for i, title in enumerate(header)]
    for row_number, cells in body:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, row {row_number}: has {len(cells)} cells, and the header has {len(header)}; "
                "put quotes round a cell that contains the delimiter"
            )
        cells += [""] * (len(header) - len(cells))
    titles = {
        index: title or f"column_{index + 1}"
        for index, title in enumerate(header)
        if title or any(cells[index] for _, cells in body)
    }
    title, count = Counter(titles.values()).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path}: {count} columns have the title {title!r}; rename one")
    return {
        number: {title: cells[index] for index, title in titles.items()} for number, cells in body if cells != header
    }
