"""Keeping `summary.csv` equal to the reports, without writing over a copy that someone edited."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from filelock import FileLock

from pancreaseg import __version__
from pancreaseg.data.reviewed import WORKING_FOLDER
from pancreaseg.errors import InputError
from pancreaseg.files import atomic, format_csv, write_text
from pancreaseg.results import edited_summary
from pancreaseg.results.annotations import FROM_SUMMARY, Cells
from pancreaseg.results.case import Case
from pancreaseg.results.edited_summary import EDITED_COPY_NAME, get_manifest_key, read_carried_cells, read_summary
from pancreaseg.results.outputs import SUFFIXES
from pancreaseg.results.summary import COLUMNS, Entry, Row, build_rows, get_result_cells, remove_directories

SUMMARY_NAME = "summary.csv"
PENDING_NAME = "summary_pending.csv"  # the current table, while another program locks summary.csv
STATE_VERSION = 1
logger = logging.getLogger(__name__)


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass
class SummaryStore:
    """The state in `.pancreaseg/summary.state`, and the operations on it. Modify it only within `open`.

    Attributes:
        digests: by file name, the digests of what pancreaseg last wrote there. Any other content is a user's.
        failures: the `status` and `error` of each scan whose last run had an error or was interrupted.
        results: a cache of each report's entry, so that one verdict does not read every mask.
    """

    directory: Path
    digests: dict[str, list[str]] = field(default_factory=dict)
    failures: dict[str, Entry] = field(default_factory=dict)
    results: dict[str, Entry] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        """The path of `summary.csv`."""
        return self.directory / SUMMARY_NAME

    @property
    def _state_path(self) -> Path:
        return self.directory / WORKING_FOLDER / "summary.state"

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the state. If it is missing or damaged, the failures are recovered from `summary.csv` itself."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            state = json.loads(cls(directory)._state_path.read_bytes())
            if state["format_version"] == STATE_VERSION:
                entries = ({name: Entry(**e) for name, e in state[key].items()} for key in ("failures", "results"))
                return cls(directory, state["digests"], *entries)
        return cls(directory)

    @classmethod
    @contextmanager
    def open(cls, directory: Path) -> Iterator[Self]:
        """Lock the summary, and yield its state with `results` brought up to date."""
        with FileLock(directory / WORKING_FOLDER / "summary.lock"):
            store = cls.load(directory)
            store._read_results()
            yield store

    def _save(self) -> None:
        state = {"digests": self.digests, "failures": self.failures, "results": self.results}
        write_text(self._state_path, json.dumps({"format_version": STATE_VERSION, **state}, default=vars))

    def _read_results(self) -> None:
        signatures = {}
        for file in os.scandir(self.directory):
            with suppress(FileNotFoundError):
                stat = file.stat()
                signatures[file.name] = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        names = {name.removesuffix(".json") for name in signatures if name.endswith(".json") and name[0] != "."}
        names |= {name for name in self.results if name + SUFFIXES["mask"] in signatures}
        cached = self.results
        self.results = {}
        for name in names:
            signature = repr([__version__, *(signatures.get(name + suffix) for suffix in SUFFIXES.values())])
            if name in cached and cached[name].signature == signature:
                self.results[name] = cached[name]
            elif entry := self._read_entry(Case(self.directory, name), cached.get(name)):
                self.results[name] = replace(entry, signature=signature)

    @staticmethod
    def _read_entry(case: Case, previous: Entry | None) -> Entry | None:
        """A JSON file that is no report gets no row, unless it was one before."""
        with suppress(InputError, OSError):
            if stored := case.stored():
                cells = get_result_cells(case, stored) or {"status": "missing"}
                return Entry(cells, stored.record.annotations, stored.record.hmac_key_id)
        return Entry({"status": "missing"}, previous.annotations) if previous else None

    def get_rows(self) -> dict[str, Row]:
        """Return the table as it should be."""
        carried = read_carried_cells(self.directory)
        entries = {}
        for name in self.results.keys() | self.failures.keys():
            result = self.results.get(name, Entry({}))
            failure = self.failures.get(name, Entry({}))
            cells = failure.cells if failure.cells.get("status") == "failed" else failure.cells | result.cells
            annotations = result.annotations | failure.annotations
            if cells.get("status"):
                entries[name] = Entry(cells, annotations | {FROM_SUMMARY: carried.get(get_manifest_key(name), {})})
        return build_rows(entries)

    def find_outdated_annotations(self) -> dict[str, Cells]:
        """Return the carried cells of each case whose report has other ones."""
        carried = read_carried_cells(self.directory)
        expected = {name: carried.get(get_manifest_key(name), {}) for name in self.results}
        return {n: cells for n, cells in expected.items() if cells != self.results[n].annotations.get(FROM_SUMMARY, {})}

    def is_modified(self, path: Path) -> bool:
        """Return whether `path` exists with content that this state does not know pancreaseg to have written."""
        try:
            return _compute_digest(path.read_bytes()) not in self.digests.get(path.name, ())
        except FileNotFoundError:
            return False

    def check(self) -> None:
        """Raise InputError if `summary.csv` is another program's, or the carried manifest is invalid."""
        read_carried_cells(self.directory)
        with suppress(PermissionError):
            if not self.digests and self.path.exists() and read_summary(self.path) is None:
                raise InputError(
                    f"{self.path}: would be overwritten, and is not pancreaseg's (it has no header with "
                    f"{', '.join(COLUMNS[:3])}); move it, or choose another output"
                )

    def _import_failures(self, edited_rows: list[Cells]) -> None:
        for row in edited_rows:
            if row.get("status") in ("failed", "not reached") and row["case"]:
                cells = {"status": row["status"], "error": remove_directories(row.get("error", ""))}
                self.failures.setdefault(row["case"].removeprefix("'"), Entry(cells))

    def _move_aside(self, path: Path) -> None:
        """Carry the added columns first, so that a kill or a lock between the two steps loses nothing."""
        edited_rows = read_summary(path)
        if edited_rows is not None and not self.digests:  # written by an earlier release, and possibly never edited
            self._import_failures(edited_rows)
            if edited_summary.is_redundant(edited_rows, self.get_rows()):
                self.digests[path.name] = [_compute_digest(path.read_bytes())]
                return
        added = edited_summary.find_added_cells(edited_rows or [], self.get_rows())
        if manifest_path := edited_summary.carry_cells(self.directory, added):
            logger.warning(
                "The columns that were added to %s are now kept in %s. Edit them there.", path, manifest_path
            )
        number = edited_summary.find_last_number(self.directory, EDITED_COPY_NAME) + 1
        copy_path = path.rename(self.directory / EDITED_COPY_NAME.format(number))
        logger.warning("%s was edited, and is rebuilt from the reports. The edited copy is %s.", path, copy_path)

    def protect_edits(self) -> None:
        """Move aside each table that someone edited, unless another program locks it."""
        for path in (self.path, self.directory / PENDING_NAME):
            with suppress(PermissionError):
                if self.is_modified(path):
                    self._move_aside(path)
        self._save()

    def _replace_file(self, path: Path, content: bytes) -> bool:
        """Return whether `path` now has `content`. The digest is stored first, so a kill never looks like an edit."""
        try:
            if self.is_modified(path):
                return False
            previous = [_compute_digest(path.read_bytes())] if path.exists() else []
            self.digests[path.name] = [*previous, _compute_digest(content)]
            self._save()
            if previous != [_compute_digest(content)]:
                with atomic(path) as partial:
                    partial.write_bytes(content)
        except PermissionError:
            return False
        return True

    def write(self) -> dict[str, Row]:
        """Write the table, and return its rows."""
        rows = self.get_rows()
        content = format_csv(list(rows.values()), COLUMNS)
        pending_path = self.directory / PENDING_NAME
        if self._replace_file(self.path, content):
            with suppress(PermissionError):
                if not self.is_modified(pending_path):
                    pending_path.unlink(missing_ok=True)
            return rows
        self._save()
        location = pending_path if self._replace_file(pending_path, content) else "the reports"
        logger.warning(
            "%s is open in another program, so it is out of date until the next run. See %s.", self.path, location
        )
        return rows
