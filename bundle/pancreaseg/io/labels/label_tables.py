"""The names of a label map's values, from a NIfTI extension or from a text file in the same directory."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

from pancreaseg.errors import InputError
from pancreaseg.io.labels.find import label_name
from pancreaseg.io.names import is_hidden, volumes_in

TABLE_SUFFIXES = (".txt", ".label", ".labels", ".lbl", ".ctbl")
MAX_TABLE_BYTES = 2**20
ROW_PATTERNS = (
    re.compile(r'(\d+)(?:\s+[\d.]+){6}\s+"(.*)"'),  # ITK-SNAP: value, RGBA, visibility, mesh visibility, name
    re.compile(r"(\d+)\s+([^\W\d]\S*)(?:\s+\d{1,3}){4}"),  # 3D Slicer's colour table: value, name, RGBA
)


def parse_extension_names(extensions: Iterable[bytes], source: str) -> dict[int, str]:
    """Return the names in a Caret XML label table, which TotalSegmentator and Connectome Workbench write.

    Raises:
        InputError: if there is such a table, and it is malformed.
    """
    for content in extensions:
        if table := re.search(rb"<LabelTable\b.*</LabelTable>", content, re.DOTALL):
            try:
                labels = ElementTree.fromstring(table[0]).iter("Label")
                return {int(label.attrib["Key"]): (label.text or "").strip() for label in labels}
            except (ElementTree.ParseError, KeyError, ValueError):
                raise InputError(
                    f"{source}: the label table in its NIfTI extension is malformed; save it again"
                ) from None
    return {}


def _parse_table_file(path: Path) -> dict[int, str]:
    """Return the file's names, or none if any line is not a row of a label table."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        return {}
    names = {}
    for line in map(str.strip, path.read_text("utf-8-sig", "replace").splitlines()):
        if line and not line.startswith("#"):
            row = next(filter(None, (pattern.fullmatch(line) for pattern in ROW_PATTERNS)), None)
            if row is None:
                return {}
            names[int(row[1])] = row[2]
    return names


@lru_cache(maxsize=16)
def _list_table_files(directory: Path, modified_ns: int) -> dict[str | None, list[Path]]:
    """Return the label tables by the name of their label map. Those that are shared are under None."""
    paths = (path for path in sorted(directory.iterdir()) if path.suffix.lower() in TABLE_SUFFIXES)
    map_names = set(map(label_name, volumes_in(directory)))
    tables = defaultdict(list)
    for path in paths:
        if path.is_file() and not is_hidden(path) and _parse_table_file(path):
            stems = (path.stem, re.sub(r"[._-]?(labels?|colou?r_?table)$", "", path.stem, flags=re.IGNORECASE))
            tables[next((stem for stem in stems if stem in map_names), None)].append(path)
    return dict(tables)


def find_table_files(label_map: Path) -> list[Path]:
    """Return the label tables named after `label_map`, or else those of its directory that are named after no map."""
    directory = label_map.absolute().parent
    tables = _list_table_files(directory, directory.stat().st_mtime_ns)
    return tables.get(label_name(label_map)) or tables.get(None, [])


def read_table_names(label_map: Path) -> dict[int, str]:
    """Return the names that the label tables beside `label_map` give its values.

    Where tables disagree the name is "liver or pancreas", which matches no structure, so the user is asked to choose.
    """
    names = defaultdict(set)
    for path in find_table_files(label_map):
        for value, name in _parse_table_file(path).items():
            names[value].add(name)
    return {value: " or ".join(sorted(alternatives)) for value, alternatives in names.items()}
