"""A case, and a dataset's lists of them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from pancreaseg.data.anatomy import Anatomy
from pancreaseg.data.dicom_patient import read_dicom_patient
from pancreaseg.data.legend import Legend, Reading, UnknownLabel
from pancreaseg.data.orientation import orient_scan
from pancreaseg.data.patient_names import NameParts
from pancreaseg.data.patients import DATASET_FILE, Patient, ScanIdentity, describe_patients
from pancreaseg.data.vocabulary import MEANINGS
from pancreaseg.errors import InputError
from pancreaseg.files import file_stamp
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.labels.placement import Grid
from pancreaseg.io.labels.read import read_label_file
from pancreaseg.io.labels.segments import mask_of
from pancreaseg.io.read import read_volume
from pancreaseg.structures import GLAND, INSIDE_GLAND, STRUCTURES, Labels


@contextmanager
def saying_how_to_map() -> Iterator[None]:
    try:
        yield
    except UnknownLabel as error:
        raise InputError(
            f'{error}; in dataset.json, name each value under "labels", and map a name with "meanings": '
            f'{{"NAME": "lesion"}}, to one of {", ".join(MEANINGS)}'
        ) from None


@contextmanager
def naming_case(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"case {name}: {str(error).removeprefix(f'case {name}: ')}") from None


@cache
def _grid_of(image: Path, stamp: str) -> Grid:
    return Grid.of(orient_scan(read_volume(image)))


@dataclass(frozen=True)
class Case:
    name: str
    patient: str  # a layout's reader leaves it empty unless dataset.json states it; `read_dataset` assigns the rest
    image: Path | None = None
    label: Path | None = None
    lesion: Path | None = None
    clipped_to_hu: tuple[float, float] | None = None
    values: Legend = field(default_factory=Legend)
    no_pancreas: bool = False  # then it needs no label
    name_parts: NameParts = ()  # as in `ScanIdentity`
    patient_source: str = field(default=DATASET_FILE, repr=False, compare=False)

    def read_identity(self) -> ScanIdentity:
        """Return the evidence for `assign_patients`."""
        paths = tuple(path for path in (self.image, self.label) if path)
        stated_patient = Patient(self.patient, DATASET_FILE) if self.patient else None
        dicom_patient = read_dicom_patient(paths[0])
        return ScanIdentity(self.name, self.name_parts or (self.name,), paths, stated_patient, dicom_patient)

    def read_image(self) -> Scan:
        assert self.image is not None
        return orient_scan(replace(read_volume(self.image), clipped_to_hu=self.clipped_to_hu))

    def read_meanings(self) -> Reading | None:
        """The label's segments and what each is taken for, or None if there is no label."""
        path = self.label or self.lesion
        legend = self.values if self.label else self.values.of_lesion_mask()
        with saying_how_to_map():
            return legend.read(read_label_file(path)) if path else None

    def _grid(self, reading: Reading | None, scan: Scan | None) -> Grid:
        if self.image:
            return Grid.of(scan) if scan else _grid_of(self.image, repr(file_stamp(self.image)))
        if reading is None or reading.file.grid is None:
            raise InputError(f"{self.label}: contours have no grid of their own; list them with their image")
        return reading.file.grid

    def lay(self, reading: Reading | None, scan: Scan | None, structures: Iterable[str] = STRUCTURES) -> Labels:
        """The second half of `read_labels`."""
        if reading is None and not self.no_pancreas:
            return Labels({}, np.eye(4))
        grid = self._grid(reading, scan)
        if reading:
            reading.file.check_on(grid)
        labels = reading.labels(grid, structures) if reading else Labels({}, grid.affine)
        absent = {name: mask_of((), grid) for name in (GLAND, *INSIDE_GLAND) if self.no_pancreas and name in structures}
        return replace(labels, masks={**absent, **labels.masks})

    def read_labels(self, scan: Scan | None = None, structures: Iterable[str] = STRUCTURES) -> Labels:
        """All that the label speaks of, on the image's grid. Pass the image as `scan` if it is read already."""
        return self.lay(self.read_meanings(), scan, structures)

    def read_gland(self, scan: Scan | None = None) -> Scan:
        labels = self.read_labels(scan, [GLAND])
        if GLAND not in labels.masks:
            raise InputError(f"case {self.name}: {self.label} names no pancreas")
        return Scan(labels.masks[GLAND], labels.affine, str(self.label or self.image))


@dataclass(frozen=True)
class Dataset:
    training: tuple[Case, ...]  # each speaks of the gland, if only to say that there is none
    validation: tuple[Case, ...] = ()
    masks: tuple[Case, ...] = ()  # whole glands with no image
    unlabelled: tuple[Case, ...] = ()  # the gland is unknown; some have a `lesion`, or a `label` of other structures
    anatomy: tuple[Anatomy, ...] = ()  # multi-organ maps to render scans from
    source: Path | None = field(default=None, compare=False)  # its dataset.json, which need not exist
    left_out: tuple[str, ...] = ()  # each with its reason
    # The same files as release 0.3.0 grouped them, for `dataset_digest`. `replace` drops it from a derived dataset.
    v2_dataset: "Dataset | None" = field(default=None, init=False, repr=False, compare=False)

    @property
    def cases(self) -> tuple[Case, ...]:
        return (*self.training, *self.validation, *self.masks, *self.unlabelled)

    @property
    def entries(self) -> tuple[Case | Anatomy, ...]:
        """All that belongs to a patient."""
        return (*self.cases, *self.anatomy)

    def with_patients(self, patients: Iterable[Patient]) -> "Dataset":
        """Return a copy in which each of `entries` has the corresponding one of `patients`."""
        remaining = iter(patients)
        training, validation, masks, unlabelled = [
            tuple(replace(case, patient=key, patient_source=source) for case, (key, source) in zip(cases, remaining))
            for cases in (self.training, self.validation, self.masks, self.unlabelled)
        ]
        anatomy = tuple(replace(entry, patient=key) for entry, (key, _) in zip(self.anatomy, remaining, strict=True))
        return replace(
            self, training=training, validation=validation, masks=masks, unlabelled=unlabelled, anatomy=anatomy
        )

    def with_v2_dataset(self, v2_dataset: "Dataset | None") -> "Dataset":
        """Return a copy with that field set, which `__init__` does not accept."""
        dataset = replace(self)
        object.__setattr__(dataset, "v2_dataset", v2_dataset)
        return dataset

    def describe_patients(self) -> str:
        """Return the groups of cases that share a patient, for printing."""
        return describe_patients((case.name, Patient(case.patient, case.patient_source)) for case in self.cases)

    def without(self, patients: set[str]) -> "Dataset":
        """Nothing of these patients is left to learn from. The validation list stays."""
        training, masks, unlabelled = (
            tuple(case for case in cases if case.patient not in patients)
            for cases in (self.training, self.masks, self.unlabelled)
        )
        anatomy = tuple(entry for entry in self.anatomy if entry.patient not in patients)
        return replace(self, training=training, masks=masks, unlabelled=unlabelled, anatomy=anatomy)

    def holding_out(self, patients: set[str]) -> "Dataset":
        """These training patients become the validation list."""
        return replace(self.without(patients), validation=tuple(c for c in self.training if c.patient in patients))
