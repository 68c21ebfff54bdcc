"""What a review reads from an output folder and writes to it: a case's scan, its verdict and its corrected mask."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from pancreaseg.data.reviewed import Decision, Location
from pancreaseg.errors import InputError
from pancreaseg.files import file_digest, value_digest
from pancreaseg.geometry.scan import Scan
from pancreaseg.measure.names import MEASUREMENTS
from pancreaseg.results.case import Case
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.record import CORRECTED, StoredReport
from pancreaseg.results.remeasure import measure_again, refresh_result
from pancreaseg.results.source import Source


class ConflictError(InputError):
    """The case is no longer as the user saw it."""


@dataclass(frozen=True)
class Review:
    """One case as a user saw it. Nothing is written over a case that has changed since."""

    case: Case
    revision: str  # changes with the mask and with the verdict

    @classmethod
    def of(cls, case: Case) -> "Review":
        """The case as it is now."""
        return cls(case, value_digest([file_digest(case["mask"]), case.decision(_stored(case))]))

    def check(self) -> StoredReport:
        if self != self.of(self.case):
            raise ConflictError(f"{self.case.name}: was changed by another tab or program; reload to see it as it is")
        return _stored(self.case)

    def read_scan(self) -> Scan:
        """Raises InputError if it has moved, or is not the one that the mask is of."""
        case, stored = self.case, self.check()
        scan = Location.find(case.folder, case.name).read()
        if stored.record.source is None or stored.record.source.content != Source.of(scan).content:
            raise InputError(f"{case.name}: {scan.source} has changed since it was segmented; put the scan back")
        return scan

    @contextmanager
    def _writing(self) -> Iterator[StoredReport]:
        folder = OutputFolder(self.case.folder)
        folder.open_for_writing()
        try:
            with self.case.locked():
                yield self.check()
        finally:
            folder.update_row(self.case.name)

    def judge(self, decision: Decision | None) -> None:
        """A corrected mask that is accepted still reads `corrected`. None takes the verdict back."""
        with self._writing() as stored:
            if decision and not (self.case.is_measured(stored) and stored.report.keys() >= set(MEASUREMENTS)):
                with suppress(InputError):  # without its scan, the mask is measured by the next run
                    refresh_result(self.case, stored, self.read_scan())
                stored = _stored(self.case)
            is_corrected = decision == "accepted" and stored.report.get("mask_source") == CORRECTED
            self.case.note_verdict(stored, "corrected" if is_corrected else decision)

    def save(self, scan: Scan, mask: np.ndarray) -> None:
        """Replace the mask with its correction, freshly measured."""
        with self._writing() as stored:
            corrected = measure_again(self.case, stored, scan, mask, CORRECTED)
            self.case.save(corrected, (), False, stored.record.stamp, replaces_edits=True)


def _stored(case: Case) -> StoredReport:
    if stored := case.stored():
        return stored
    raise InputError(f"{case['report']}: is no longer there; segment its scan again")
