"""The rule for patient identity: the manifest, then a stated patient, then DICOM's patient, then the names."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from pancreaseg.data.patient_names import NameParts, infer_patients
from pancreaseg.errors import InputError
from pancreaseg.io.manifest import Manifest, read_manifest
from pancreaseg.io.names import case_name

MANIFEST, DATASET_FILE, REPORT, DICOM, NAMES = "the manifest", "dataset.json", "reports", "DICOM", "the names"
ManifestSource = Manifest | str | Path | None


class Patient(NamedTuple):
    """A patient's key, and the evidence that assigned a scan to it. The key never comes from a DICOM header."""

    key: str
    source: str


@dataclass(frozen=True)
class ScanIdentity:
    """All the evidence of whose scan a case is.

    Attributes:
        name: The case's name.
        name_parts: The directories that the user chose, outermost first, and the file's name without its suffix.
        paths: The scan's and the label's paths, by which a manifest may list the case.
        stated_patient: The patient in `dataset.json` or in the case's report.
        dicom_patient: The result of `read_dicom_patient`.
    """

    name: str
    name_parts: NameParts
    paths: tuple[Path, ...] = ()
    stated_patient: Patient | None = None
    dicom_patient: str | None = field(default=None, repr=False)


def _group_values[K: Hashable](pairs: Iterable[tuple[K, str]]) -> dict[K, set[str]]:
    groups = defaultdict(set)
    for key, value in pairs:
        groups[key].add(value)
    return dict(groups)


def _index_unambiguous[K: Hashable](pairs: Iterable[tuple[K, str]]) -> dict[K, str]:
    return {key: values.pop() for key, values in _group_values(pairs).items() if len(values) == 1}


def _list_case_names(scan: Path) -> list[str]:
    """Return each name that `segment` may give the scan: `ct`, `p1_ct` and so on for `p1/ct.nii.gz`."""
    parts = (*scan.parent.parts[1:], case_name(scan))
    return ["_".join(parts[start:]) for start in range(len(parts))]


def _match_manifest(scans: Sequence[ScanIdentity], manifest: Manifest) -> dict[int, Patient]:
    """A case whose scan's path is unknown, such as a mask, matches the row that it is named after."""
    by_name = _index_unambiguous(
        (name, row.patient) for row in manifest.rows if row.patient for name in _list_case_names(row.scan)
    )
    patients = {}
    for index, scan in enumerate(scans):
        rows = (manifest.find_row(path, scan.name) for path in (*scan.paths, None))
        row = next(filter(None, rows), None)
        if key := row.patient if row else by_name.get(scan.name):
            patients[index] = Patient(key, MANIFEST)
    if not patients and any(row.patient for row in manifest.rows):
        raise InputError(f"{manifest.path}: no row's `scan` is the path or name of a case (such as {scans[0].name})")
    return patients


def _match_dicom(
    scans: Sequence[ScanIdentity], name_keys: Sequence[str], assigned: Mapping[int, Patient]
) -> dict[int, Patient]:
    """A DICOM patient takes the key that its other scans were given, or else a key of its own from its scans' names."""
    dicom_patients = {index: scan.dicom_patient for index, scan in enumerate(scans) if scan.dicom_patient}
    keys = _index_unambiguous(
        (dicom_patients[index], assigned[index].key) for index in dicom_patients.keys() & assigned
    )
    unassigned = {index: patient for index, patient in dicom_patients.items() if index not in assigned}
    used_keys = {assigned[index].key for index in dicom_patients.keys() & assigned}
    stated_keys = {patient.key for patient in assigned.values()}
    for patient, names in _group_values((patient, name_keys[index]) for index, patient in unassigned.items()).items():
        if patient not in keys:
            name = min(names & stated_keys or names)
            candidates = (name if number == 1 else f"{name} ({number})" for number in count(1))
            keys[patient] = next(key for key in candidates if key not in used_keys)
            used_keys.add(keys[patient])
    return {index: Patient(keys[patient], DICOM) for index, patient in unassigned.items()}


def assign_patients(scans: Sequence[ScanIdentity], manifest: ManifestSource = None) -> list[Patient]:
    """Return the patient of each scan.

    A scan that has only its name joins the patient whom the manifest, a report or DICOM gives to the other scans of
    that name. A `patient` in `dataset.json` applies to its own entry alone, so that it can separate namesakes.

    Raises:
        InputError: If `manifest` is unreadable, or gives patients and lists none of `scans`.
    """
    if isinstance(manifest, str | Path):
        manifest = read_manifest(manifest)
    name_keys = infer_patients([scan.name_parts for scan in scans])
    patients = {index: scan.stated_patient for index, scan in enumerate(scans) if scan.stated_patient}
    if manifest and scans:
        patients |= _match_manifest(scans, manifest)
    patients |= _match_dicom(scans, name_keys, patients)
    by_name = _index_unambiguous(
        (name_keys[index], patient.key) for index, patient in patients.items() if patient.source != DATASET_FILE
    )
    return [patients.get(index) or Patient(by_name.get(key, key), NAMES) for index, key in enumerate(name_keys)]


def describe_patients(cases: Iterable[tuple[str, Patient]]) -> str:
    """Return the number of patients and its evidence, and a line for each patient with several of the named cases."""
    groups = defaultdict(list)
    source_counts: Counter[str] = Counter()
    for name, patient in cases:
        groups[patient.key].append(name)
        source_counts[patient.source] += 1
    sources = ", ".join(f"{case_count} by {source}" for source, case_count in source_counts.items())
    lines = [f"  {key}: {', '.join(names)}" for key, names in sorted(groups.items()) if len(names) > 1]
    return "\n".join([f"Patients: {len(groups)}. Cases: {source_counts.total()}, grouped {sources}.", *lines])
