"""A report as it is stored: the measurements, and a record of the scan and the files that they belong to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pancreaseg.data.reviewed import Verdict
from pancreaseg.errors import InputError
from pancreaseg.files import read_json, value_digest, write_json
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.user_state import load_pseudonym_secret
from pancreaseg.results.annotations import FROM_DICOM, KEY_TITLES, Annotations, merge_annotations
from pancreaseg.results.identity import IDENTITY
from pancreaseg.results.outputs import EXTRAS, SUFFIXES
from pancreaseg.results.packed_mask import PackedMask
from pancreaseg.results.pseudonyms import compute_pseudonyms, get_hmac_key_id
from pancreaseg.results.source import Source

REPORT_VERSION = 3
MEASUREMENT_VERSION = 1  # increment it when a measurement or flag changes, so that reviewed masks are measured again
MODEL, EDITED_MASK, GIVEN, CORRECTED = "model", "edited", "given", "corrected"  # a report's `mask_source`
# Version 1 kept no digest of an extra file. These stand in for one.
UNVERIFIED, EDITED = "unverified", "edited"
CLOCK_SLACK_S = 2.0  # FAT stores times to two seconds, and a copy gives files new times in any order


class Record(BaseModel):
    source: Source | None  # version 1 kept none
    stamp: str | None  # of the input's files, so that a rerun need not read them
    settings: str | None  # all else that the mask depends on
    is_given: bool = False  # the mask came from `measure`, whether or not it has been edited since
    digests: dict[str, str]  # of each kind of file, as pancreaseg wrote it
    measured: str  # the digest of the mask that the report describes, which may be an edited one
    verdict: Verdict | None = None
    measurement_version: int = 0
    contents: dict[str, PackedMask] = {}  # the lesions and the duct, each only if it was looked for
    given_digest: str | None = None  # of the mask that `measure` last read, whatever has become of it
    annotations: Annotations = {}
    hmac_key_id: str | None = None  # of the secret behind the DICOM pseudonyms
    overridden: dict[str, Any] = {}  # the report's own values for the fields that annotations replace in the file

    def get_annotated_fields(self) -> dict[str, Any]:
        """Return the fields that the annotations add to the report's file."""
        cells = merge_annotations(self.annotations)
        keys = {title: cells.pop(title) for title in KEY_TITLES if title in cells}
        return {**keys, "manifest": cells} if cells else keys

    def set_pseudonyms(self, scan: Scan) -> None:
        """Derive the patient and visit keys of a DICOM scan."""
        if scan.dicom and (secret := load_pseudonym_secret()):
            self.annotations = self.annotations | {FROM_DICOM: compute_pseudonyms(scan, secret)}
            self.hmac_key_id = get_hmac_key_id(secret)


@dataclass
class StoredReport:
    report: dict[str, Any]
    record: Record

    @property
    def is_edited(self) -> bool:
        return value_digest(self.report) != self.record.digests.get("report")

    @property
    def is_reviewed(self) -> bool:
        return self.record.verdict is not None or self.report.get("mask_source") == CORRECTED

    @property
    def is_outdated(self) -> bool:
        """Whether an earlier release measured the mask, and the report may be rewritten."""
        return self.record.measurement_version < MEASUREMENT_VERSION and not self.is_edited

    @property
    def is_identified(self) -> bool:
        return IDENTITY.keys() <= self.report.keys()

    def add(self, fields: dict[str, Any]) -> None:
        """Add to a report, unless its user has edited it."""
        if not self.is_edited:
            self.report |= fields
            self.record.digests["report"] = value_digest(self.report)

    def without_annotations(self) -> "StoredReport":
        """Return a copy to archive, from which a column that is dropped from the manifest need not be removed."""
        return StoredReport(self.report, self.record.model_copy(update={"annotations": {}, "hmac_key_id": None}))

    def get_fields(self) -> dict[str, Any]:
        """Return the report with its annotations, which replace no field of a report that its user has edited."""
        fields = self.record.get_annotated_fields()
        return fields | self.report if self.is_edited else self.report | fields

    def write(self, path: Path) -> None:
        """Write `get_fields()`, the kinds of extra file and the record."""
        extras = [kind for kind in EXTRAS if kind in self.record.digests]
        annotated = self.record.get_annotated_fields()
        self.record.overridden = {name: self.report[name] for name in annotated if name in self.report}
        write_json(path, {**self.get_fields(), "files": extras, "record": self.record.model_dump()})


def _from_version_3(report: dict[str, Any], record: Record) -> StoredReport:
    for name, value in record.get_annotated_fields().items():
        if name in report and report[name] == value:
            del report[name]
            report |= {name: record.overridden[name]} if name in record.overridden else {}
    return StoredReport(report, record)


def _from_version_2(report: dict[str, Any], record: Record) -> StoredReport:
    """Version 3 only adds fields."""
    stored = StoredReport(report, record)
    stored.add({"format_version": REPORT_VERSION})
    stored.report["format_version"] = REPORT_VERSION
    return stored


def _from_version_1(report: dict[str, Any], path: Path) -> StoredReport:
    """Its report was written last, so an extra file that is newer than the report has been edited."""
    stamp, _, settings = report.pop("job", "").partition(" ")
    digests = {"mask": report.pop("mask_digest")}
    for kind in report.pop("files"):
        extra = path.with_name(path.stem + SUFFIXES[kind])
        is_newer = extra.exists() and extra.stat().st_mtime > path.stat().st_mtime + CLOCK_SLACK_S
        digests[kind] = EDITED if is_newer else UNVERIFIED
    report["format_version"] = REPORT_VERSION
    digests["report"] = value_digest(report)
    record = Record(source=None, stamp=stamp or None, settings=settings, digests=digests, measured=digests["mask"])
    return StoredReport(report, record)


def read_report(path: Path) -> StoredReport:
    """A report of any version, as the present one."""
    report = read_json(path)
    if not isinstance(report, dict) or "pancreaseg" not in str(report.get("versions")):
        raise InputError(f"{path}: would be overwritten, and is not pancreaseg's; choose another output")
    if (version := report.get("format_version")) not in range(1, REPORT_VERSION + 1):
        raise InputError(f"{path}: has format version {version}, which this release cannot read; upgrade pancreaseg")
    try:
        if version == 1:
            return _from_version_1(report, path)
        del report["files"]
        record = Record.model_validate(report.pop("record"))
        return _from_version_2(report, record) if version == 2 else _from_version_3(report, record)
    except (KeyError, ValidationError):
        raise InputError(f"{path}: no longer says which scan it is of; move it, or choose another output") from None
