"""The paths of one result's files, in an output directory or in an archived version."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pancreaseg.files import atomic, file_digest
from pancreaseg.results.outputs import SUFFIXES
from pancreaseg.results.record import StoredReport, read_report


@dataclass(frozen=True)
class CaseFiles:
    """Maps each kind of file, a key of `SUFFIXES`, to its path."""

    folder: Path
    name: str

    def __getitem__(self, kind: str) -> Path:
        return self.folder / f"{self.name}{SUFFIXES[kind]}"

    def stored(self) -> StoredReport | None:
        """Read the report, or return None if there is none."""
        try:
            return read_report(self["report"])
        except FileNotFoundError:
            return None

    def compute_digests(self) -> dict[str, str]:
        """Return the digest of each file that exists, except the report."""
        return {kind: file_digest(self[kind]) for kind in SUFFIXES if kind != "report" and self[kind].is_file()}

    def copy_to(self, target: "CaseFiles", kinds: Iterable[str], stored: StoredReport) -> None:
        """Copy the files of these `kinds` that exist, and then write `stored` as the target's report."""
        for kind in kinds:
            if self[kind].is_file():
                with atomic(target[kind]) as partial:
                    shutil.copyfile(self[kind], partial)
        stored.write(target["report"])
