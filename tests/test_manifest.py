"""Reading a manifest, as spreadsheet programs save it."""

import csv
import datetime

import pytest
import xlsxwriter

from pancreaseg.errors import InputError
from pancreaseg.io.manifest import read_manifest

TABLE = [
    ["scan", "patient", "visit", "phase", "Site"],
    ["ct/007.nii.gz", "007", "2024-02-01", "portal", "Zürich, Süd"],
    ["ct/7.nii.gz", "7", "", "", "Besançon"],
]


def write_csv(path, rows=TABLE, encoding="utf-8", delimiter=","):
    with path.open("w", newline="", encoding=encoding) as stream:
        csv.writer(stream, delimiter=delimiter).writerows(rows)
    return path


def assert_matches_table(path):
    rows = [(row.scan, row.patient, row.visit, row.phase, row.columns) for row in read_manifest(path).rows]
    assert rows == [
        (path.parent / "ct/007.nii.gz", "007", "2024-02-01", "portal", {"Site": "Zürich, Süd"}),
        (path.parent / "ct/7.nii.gz", "7", None, None, {"Site": "Besançon"}),
    ]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_manifest_accepts_each_encoding_and_delimiter(tmp_path, encoding, delimiter):
    assert_matches_table(write_csv(tmp_path / "cohort.csv", TABLE, encoding, delimiter))


def test_read_manifest_normalizes_titles_paths_phases_and_blank_rows(tmp_path):
    rows = [
        ["Cohort of 2024"],
        [],
        [" Scan", "PATIENT ", "Visit", "Phase", "Site", ""],
        ["ct\\007.nii.gz", " 007", "2024-02-01", "Portal venous phase", "Zürich, Süd", ""],
        ["", "", ""],
        [str(tmp_path / "ct/7.nii.gz"), "7", "NA", "", "Besançon"],
    ]
    assert_matches_table(write_csv(tmp_path / "cohort.csv", rows))


def test_read_manifest_converts_workbook_numbers_and_dates_to_text(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "cohort.xlsx", {"default_date_format": "dd/mm/yyyy"}) as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Approved in 2023")
        sheet = workbook.add_worksheet("Scans")
        for index, row in enumerate(TABLE):
            sheet.write_row(index + 2, 1, row)
        sheet.write(3, 3, datetime.date(2024, 2, 1))
        sheet.write(4, 2, 7)
    assert_matches_table(tmp_path / "cohort.xlsx")


def test_read_manifest_repeats_a_merged_cell_in_each_of_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "cohort.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(1, 1, ["scan", "a.nii", "b.nii", "c.nii"])
        sheet.write(1, 2, "patient")
        sheet.merge_range(2, 2, 3, 2, "ann")
    assert [row.patient for row in read_manifest(tmp_path / "cohort.xlsx").rows] == ["ann", "ann", None]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.csv", "", "column title `scan`"),
        ("m.csv", "file,patient\na,1\n", "column title `scan`"),
        ("m.csv", "scan,patient\n", "no row below"),
        ("m.csv", "scan,patient\n,1\n", "row 2: `scan` is blank"),
        ("m.csv", "scan,phase\na,portal\nb,II\n", "row 3: `phase` is 'II'"),
        ("m.csv", "scan,patient\na,1\n./a,2\n", "rows 2 and 3 differ"),
        ("m.csv", "scan,site\na,Lyon, Sud\n", "row 2: has 3 cells"),
        ("m.csv", 'scan,site\na,"Lyon\nb,Paris\n', "quote"),
        ("m.csv", "scan,site,site\na,1,2\n", "title 'site'"),
        ("m.csv", "scan,patient,Patient\na,1,2\n", "occurs twice"),
        ("m.xlsx", "scan\na\n", "not a readable workbook"),
    ],
)
def test_read_manifest_names_the_cause_of_an_invalid_file(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path / name)


@pytest.mark.parametrize(
    ("scan", "case_name", "expected"),
    [
        ("ann/portal.nii.gz", "ann_portal", "file"),
        ("ann/2024/native.nii.gz", "ann_2024_native", "directory"),
        ("ann", "ann_series3", "name"),
        ("anna/portal.nii.gz", "anna_portal", None),
    ],
)
def test_find_row_returns_the_most_specific_row(tmp_path, scan, case_name, expected):
    rows = [["scan", "patient"], ["ann", "directory"], ["ann/portal.nii.gz", "file"], ["ann_series3", "name"]]
    row = read_manifest(write_csv(tmp_path / "cohort.csv", rows)).find_row(tmp_path / scan, case_name)
    assert (row and row.patient) == expected
