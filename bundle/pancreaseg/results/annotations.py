"""What is known of a case besides its mask: the patient, visit and phase, and the user's own columns."""

from collections.abc import Mapping

from pancreaseg.io.manifest import ManifestRow

Cells = dict[str, str]  # by column title
Annotations = dict[str, Cells]  # by origin
# The origins, in rising precedence: DICOM pseudonyms, columns carried from an edited summary, and `--manifest`.
FROM_DICOM, FROM_SUMMARY, FROM_MANIFEST = ORIGINS = ("dicom", "summary", "manifest")
KEY_TITLES = ("patient", "visit", "phase")


def get_manifest_cells(row: ManifestRow) -> Cells:
    """Return the row's non-blank keys and all of its other columns."""
    return {title: value for title in KEY_TITLES if (value := getattr(row, title))} | dict(row.columns)


def merge_annotations(annotations: Mapping[str, Cells]) -> Cells:
    """Return, for each title, the non-blank cell of the origin with the highest precedence."""
    merged: Cells = {}
    for origin in ORIGINS:
        merged |= {title: cell for title, cell in annotations.get(origin, {}).items() if cell or title not in merged}
    return merged
