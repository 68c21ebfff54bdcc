"""Multi-organ label maps, from which scans are rendered."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pancreaseg.data.patient_names import NameParts
from pancreaseg.data.patients import DATASET_FILE, Patient, ScanIdentity


@dataclass(frozen=True)
class Anatomy:
    """An entry of a dataset's `anatomy` list. `names` gives each value the name that the dataset calls it by."""

    patient: str
    label: Path
    names: Mapping[int, str]
    name_parts: NameParts = field(default=(), repr=False)

    def read_identity(self) -> ScanIdentity:
        """Return the evidence for `assign_patients`."""
        stated_patient = Patient(self.patient, DATASET_FILE) if self.patient else None
        return ScanIdentity(self.name_parts[-1], self.name_parts, (self.label,), stated_patient)
