"""The columns and rows of `summary.csv`, as a function of the reports, the failures and the manifests."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pancreaseg.errors import InputError
from pancreaseg.io.read import read_labels
from pancreaseg.measure.names import MEASUREMENTS
from pancreaseg.results.annotations import KEY_TITLES, Annotations, merge_annotations
from pancreaseg.results.case import Case
from pancreaseg.results.identity import IDENTITY
from pancreaseg.results.record import EDITED_MASK, MODEL, StoredReport

FIRST_COLUMNS = ("case", "status", "volume_ml", "confidence", "hu_mean", "hu_deviation", "flags", "error")  # 0.2.0's
ORIGIN = ("edited_files", "source", "mask_source", "verdict", "model_version", "pancreaseg_version")
COLUMNS = tuple(dict.fromkeys([*FIRST_COLUMNS, *ORIGIN, *MEASUREMENTS, "patient", "visit"]))
USER_SUFFIX = " (yours)"  # for a user's column that has the title of one of ours
Row = dict[str, Any]


@dataclass
class Entry:
    """What one report, or one failure, contributes to a row.

    Attributes:
        cells: by title, from `COLUMNS` and `IDENTITY`.
        annotations: as in a report's record. Likewise `hmac_key_id`.
        signature: the sizes and times of the case's files when they were read.
    """

    cells: Row
    annotations: Annotations = field(default_factory=dict)
    hmac_key_id: str | None = None
    signature: str = ""


def _compute_volume_ml(path: Path) -> float:
    mask = read_labels(path)
    return round(int(np.count_nonzero(mask.voxels)) * mask.voxel_ml, 3)


def get_result_cells(case: Case, stored: StoredReport) -> Row | None:
    """Return the cells for the case's files as they are now, or None if its mask is missing or unreadable."""
    versions = {f"{name}_version": version for name, version in stored.report["versions"].items()}
    fields = {"mask_source": MODEL, **stored.report, **versions}
    cells = {title: fields.get(title) for title in COLUMNS[2:]} | {t: fields[t] for t in IDENTITY if t in fields}
    cells = {title: " ".join(cell) if isinstance(cell, list) else cell for title, cell in cells.items()}
    with suppress(InputError, FileNotFoundError):
        if not case.is_measured(stored):  # the other measurements need the scan
            cells |= dict.fromkeys({*MEASUREMENTS, "confidence", "flags"} - {"phase"})
            cells |= {"volume_ml": _compute_volume_ml(case["mask"]), "mask_source": EDITED_MASK}
        edited_files = " ".join(case.edited(stored))
        return cells | {"status": "done", "edited_files": edited_files, "verdict": case.decision(stored)}
    return None


def remove_directories(message: str, scan_path: Path | None = None) -> str:
    """Remove from an error message the directories above `scan_path`, and those of any other absolute path."""
    paths = (scan_path, scan_path.absolute(), scan_path.resolve()) if scan_path else ()
    parents = {" ".join(str(parent).split()) for path in paths for parent in path.parents if parent.name}
    prefixes = [re.escape(parent + os.sep) for parent in sorted(parents, key=len, reverse=True)]
    any_absolute = r"(?:[A-Za-z]:)?[/\\](?:[^/\\:;,']+[/\\])+"
    return re.sub(rf"(?<![^\s'\"(])(?:{'|'.join([*prefixes, any_absolute])})", "", message)


def build_rows(entries: Mapping[str, Entry]) -> dict[str, Row]:
    """Return each case's row, sorted by name. All rows have the same titles, in the order of the file's columns."""
    titles = [*COLUMNS, *(title for title in IDENTITY if any(title in entry.cells for entry in entries.values()))]
    reserved = set(titles) - set(KEY_TITLES)
    rows = {}
    for name in sorted(entries):
        annotations = {
            origin: {title + USER_SUFFIX * (title in reserved): cell for title, cell in cells.items()}
            for origin, cells in entries[name].annotations.items()
        }
        rows[name] = {**entries[name].cells, **merge_annotations(annotations), "case": name}
    titles = list(dict.fromkeys([*titles, *(title for row in rows.values() for title in row)]))
    return {name: {title: row.get(title) for title in titles} for name, row in rows.items()}
