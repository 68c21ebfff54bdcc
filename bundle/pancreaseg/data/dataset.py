"""Reading a dataset in any layout, so that each scan has one name and no patient is on both sides of the split."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pancreaseg.data.cases import Case, Dataset, saying_how_to_map
from pancreaseg.data.folders import cases_in_folders
from pancreaseg.data.lists import DatasetFile
from pancreaseg.data.patient_names import remove_channel_suffix
from pancreaseg.data.patients import MANIFEST, ManifestSource, assign_patients
from pancreaseg.data.reviewed import is_output_folder, reviewed_cases
from pancreaseg.data.stored_patients import assign_v1_patients, assign_v2_patients, is_planned, matches_run
from pancreaseg.errors import InputError
from pancreaseg.io.labels.find import label_name
from pancreaseg.io.names import case_name
from pancreaseg.structures import GLAND

AMOS_MRI = r"amos_0(5\d\d|600)"


def _changed(dataset: Dataset, change: Callable[[Case], Case]) -> Dataset:
    """The dataset, with a change to each case that has an image."""
    training, validation, unlabelled = (
        tuple(map(change, cases)) for cases in (dataset.training, dataset.validation, dataset.unlabelled)
    )
    return replace(dataset, training=training, validation=validation, unlabelled=unlabelled)


def _joined(listed: Dataset, found: Dataset) -> Dataset:
    """The lists, and those cases of the folders that no list names."""
    named = {case.image.resolve() for case in listed.cases if case.image}

    def unlisted(cases: tuple[Case, ...]) -> tuple[Case, ...]:
        return tuple(case for case in cases if case.image and case.image.resolve() not in named)

    return replace(
        listed,
        training=unlisted(found.training) + listed.training,
        validation=unlisted(found.validation) + listed.validation,
        unlabelled=listed.unlabelled + unlisted(found.unlabelled),
        left_out=listed.left_out + found.left_out,
    )


def _without_mri(dataset: Dataset) -> Dataset:
    """AMOS lists its MRI among its CT, and tells them apart by number alone."""
    mri = [case for case in dataset.cases if re.fullmatch(AMOS_MRI, case.name)]
    validation = tuple(case for case in dataset.validation if case not in mri)
    left_out = (*dataset.left_out, *(f"{case.name}: MRI" for case in mri))
    return replace(dataset.without({case.patient for case in mri}), validation=validation, left_out=left_out)


def _speaks_of_gland(case: Case) -> bool:
    return case.no_pancreas or GLAND in case.values.structures


def _sorted_by_gland(dataset: Dataset) -> Dataset:
    """A training label that speaks only of other structures leaves the gland unlabelled."""
    partly = tuple(case for case in dataset.training if not _speaks_of_gland(case))
    if len(partly) == len(dataset.training) > 0:
        raise InputError(f"{dataset.source}: none of the labels is named pancreas; rename the one that is")
    for case in (*dataset.validation, *dataset.masks):
        if not _speaks_of_gland(case):
            raise InputError(f"case {case.name}: its labels name no pancreas; list it under training")
    training = tuple(filter(_speaks_of_gland, dataset.training))
    return replace(dataset, training=training, unlabelled=partly + dataset.unlabelled)


def _check_listed_once(dataset: Dataset) -> None:
    files = [*(case.image for case in dataset.cases if case.image), *(entry.label for entry in dataset.anatomy)]
    for path, count in Counter(file.resolve() for file in files).items():
        if count > 1:
            raise InputError(f"{dataset.source}: {path} is listed {count} times; list each scan once")


def _stem(case: Case) -> str | None:
    """The image's name before the number of its channel, if it ends in one."""
    name = case_name(case.image) if case.image else ""
    return remove_channel_suffix(name) if remove_channel_suffix(name) != name else None


def _joining_channels(dataset: Dataset) -> Dataset:
    """`c0_0001` is of the same patient as `c0_0000`, where a label named `c0` shows that those are channels."""
    stems = {case.image: _stem(case) for case in dataset.cases if _stem(case)}
    labelled = [case for case in dataset.cases if case.label and label_name(case.label) == stems.get(case.image)]
    patients = {stems[case.image]: str(stems[case.image]) for case in labelled}
    patients |= {stems[case.image]: case.patient for case in labelled if case.patient != case.name}

    def joined(case: Case) -> Case:
        patient = patients.get(stems.get(case.image))
        return replace(case, patient=patient) if patient and case.patient == case.name else case

    return _changed(dataset, joined)


def _with_unique_names(dataset: Dataset) -> Dataset:
    """Tell apart files of one name by their folders."""
    counts = Counter(case.name for case in dataset.cases if case.image)

    def renamed(case: Case) -> Case:
        return (
            replace(case, name=f"{case.image.parent.name}_{case.name}")
            if case.image and counts[case.name] > 1
            else case
        )

    dataset = _changed(dataset, renamed)
    for name, count in Counter(case.name for case in dataset.cases if case.image).items():
        if count > 1:
            raise InputError(f"{dataset.source}: {count} scans share the name {name}; rename them")
    return dataset


def _check_split(dataset: Dataset) -> None:
    held = {case.patient: case for case in dataset.validation}
    for case in dataset.training:
        if case.patient in held:
            raise InputError(
                f"case {case.name}: patient {case.patient} is in both training and validation "
                f"({held[case.patient].name}), according to {case.patient_source}; move one, or if they are two "
                'people, give each a "patient" in dataset.json or in a manifest'
            )


def _read_layout(path: Path) -> Dataset:
    """Return every case of the layout. Only those with a `patient` in dataset.json have one."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if is_output_folder(path):
        return reviewed_cases(path)
    file = DatasetFile.read(path if path.is_file() else path / "dataset.json")
    with saying_how_to_map():
        return file.lists() if file.has_training_list else _joined(file.lists(), cases_in_folders(file))


def _validate_dataset(dataset: Dataset, path: Path) -> Dataset:
    """Check a dataset whose entries have patients, and remove the validation patients from the other lists."""
    if not is_output_folder(path):  # its case names are unique, and several series may share one path
        dataset = _sorted_by_gland(_without_mri(dataset))
        if all(case.no_pancreas for case in dataset.training):
            raise InputError(f"{path}: no labelled training case was found")
        _check_listed_once(dataset)
        dataset = _with_unique_names(_joining_channels(dataset))
    _check_split(dataset)
    return dataset.without({case.patient for case in dataset.validation})


def _group_as_release_0_3_0(listed: Dataset, path: Path) -> Dataset | None:
    """Return None if that release refused the dataset, so that no run has its digest."""
    with suppress(InputError):
        return _validate_dataset(assign_v2_patients(listed), path)
    return None


def _group_as_stored_run(grouped: Dataset, v2_dataset: Dataset, path: Path, run_directory: Path) -> Dataset | None:
    """Return the dataset under the latest rule that gives the run's patient keys, or None if no rule does."""
    rules = (lambda: _validate_dataset(grouped, path), lambda: v2_dataset, lambda: assign_v1_patients(v2_dataset))
    for apply_rule in rules:
        with suppress(InputError):
            if matches_run(dataset := apply_rule(), run_directory):
                return dataset
    return None


def read_dataset(path: str | Path, manifest: ManifestSource = None, run_directory: Path | None = None) -> Dataset:
    """Read a dataset, and group its cases by patient. No validation patient is in another list.

    Args:
        path: A dataset's directory, its JSON file, or a reviewed output directory.
        manifest: A manifest or its path. Its `patient` column overrides all other evidence.
        run_directory: The run that the dataset is read for. A run that an earlier release planned keeps its patient
            keys, because its folds and tuning patients are stored by key.

    Raises:
        InputError: If the layout is unknown, a file is missing, or a patient is in both training and validation.
    """
    path = Path(path).absolute()
    listed = _read_layout(path)
    patients = assign_patients([entry.read_identity() for entry in listed.entries], manifest)
    grouped = listed.with_patients(patients)
    has_manifest_patients = any(patient.source == MANIFEST for patient in patients)
    v2_dataset = None if has_manifest_patients else _group_as_release_0_3_0(listed, path)
    if not (v2_dataset and run_directory and is_planned(run_directory)):
        return _validate_dataset(grouped, path).with_v2_dataset(v2_dataset)
    if dataset := _group_as_stored_run(grouped, v2_dataset, path, run_directory):
        return dataset.with_v2_dataset(v2_dataset)
    return _validate_dataset(grouped, path)  # its digest has the changed patient keys, so the run refuses it
