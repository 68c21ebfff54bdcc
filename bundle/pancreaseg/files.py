"""Writing files so that a kill or a full disk leaves nothing partial under a final name."""

import csv
import hashlib
import io
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pancreaseg.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path with the same suffixes, which takes the final name once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def move_files(moves: Sequence[tuple[Path, Path]]) -> None:
    """Rename each (source, target) in order. If one fails, as for a locked file, undo the earlier ones and raise."""
    for index, (source, target) in enumerate(moves):
        try:
            os.replace(source, target)
        except OSError:
            for original, moved in reversed(moves[:index]):
                with suppress(OSError):
                    os.replace(moved, original)
            raise


def remove_partials(folder: Path, names: Collection[str]) -> None:
    """Clear away what a killed process left of these files."""
    for path in folder.glob(".partial-*-*"):
        if path.name.split("-", 2)[2] in names:
            path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def file_stamp(*paths: Path | None) -> list[Any]:
    """What changes when one of these files is replaced or edited."""
    return [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path]


def file_digest(*paths: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def value_digest(value: Any) -> str:
    """Of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r} is given twice")
    return content


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_no_repeats)
    except ValueError as error:
        raise InputError(f"{path}: not valid JSON ({error}); mend it in a text editor") from None


def as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and re.match(r" *(?!-\d+([.,]\d+)?\Z)[=+\-@\t\r\n]", cell)
    return f"'{cell}" if is_formula else cell


def format_cell(value: Any) -> str:
    """Return the text of a CSV cell. Bytes of a file name that are not UTF-8 are escaped."""
    return "" if value is None else str(as_text(value)).encode(errors="backslashreplace").decode()


def format_csv(rows: Sequence[Mapping[str, Any]], first_columns: Sequence[str] = ()) -> bytes:
    """Return a table as UTF-8. Unless it is ASCII it has a byte order mark, without which Excel garbles accents."""
    columns = list(dict.fromkeys([*first_columns, *(title for row in rows for title in row)]))
    stream = io.StringIO(newline="")
    writer = csv.writer(stream)
    writer.writerow(map(format_cell, columns))
    writer.writerows([format_cell(row.get(title)) for title in columns] for row in rows)
    text = stream.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `format_csv(rows)` atomically."""
    with atomic(path) as partial:
        partial.write_bytes(format_csv(rows))
