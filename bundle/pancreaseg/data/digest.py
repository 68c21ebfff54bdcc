"""Digests that tell whether a dataset is still the one that a run was planned with."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pancreaseg.data.cases import Case, Dataset
from pancreaseg.data.lists import LISTS, DatasetFile, value_names
from pancreaseg.io.names import data_files, files_under


def _file_content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _content(path: Path | None) -> list[tuple[str, str]]:
    """Of a file, a header with its data, or a folder, where a file's name may be its meaning."""
    if path is None:
        return []
    if path.is_dir():
        return [(file.relative_to(path).as_posix(), _file_content(file)) for file in files_under(path)]
    return [("", _file_content(file)) for file in (path, *data_files(path))]


def _facts(dataset: Dataset) -> Iterator[object]:
    yield [len(cases) for cases in (dataset.training, dataset.validation, dataset.masks, dataset.unlabelled)]
    for case in dataset.cases:
        meanings = [(meaning.value, meaning.structure) for meaning in case.values.values]
        yield case.name, case.patient, case.clipped_to_hu, case.no_pancreas
        yield meanings, case.values.given, case.values.only
        yield [_content(path) for path in (case.image, case.label, case.lesion)]
    for entry in dataset.anatomy:
        yield entry.patient, sorted(entry.names.items()), _content(entry.label)


def dataset_digest(dataset: Dataset) -> str:
    """Changes with the lists, the values' meaning and each file's content, but not when the dataset is moved.

    A patient key that was inferred, and not stated, enters as release 0.3.0 inferred it, so stored digests stay valid.
    """
    return hashlib.sha256(repr(list(_facts(dataset.v2_dataset or dataset))).encode()).hexdigest()[:20]


# Runs of format 1 stored a digest of the dataset as 0.2.0 read it, so its rules for names and values are fixed here.

V1_VOLUME = r"\.(nii\.gz|nii|nrrd|nhdr|mha|mhd)$"


def _v1_name(path: Path) -> str:
    return re.sub(rf"{V1_VOLUME}|\.(zip|dcm)$", "", path.name, count=1, flags=re.IGNORECASE)


def _v1_gland(file: DatasetFile) -> tuple[int, ...]:
    if not isinstance(labels := file.content.get("labels"), dict):
        return 1, 2
    named: dict[str, list[int]] = {}
    for key, value in labels.items():
        pairs = value_names({key: value}, str(file.path))
        named |= {name.lower(): [number for number, _ in pairs] for _, name in pairs}
    organs = {name: values for name, values in named.items() if values != [0]}
    if sum(not re.search("lesion|cancer|tumou?r|mass|cyst", name) for name in organs) > 1:
        organs = {name: values for name, values in organs.items() if "pancrea" in name}
    return tuple(sorted({value for values in organs.values() for value in values}))


def _v1_listed(file: DatasetFile, key: str) -> Iterator[Case]:
    for entry, where in file.entries(key):
        paths = {role: file.file(getattr(entry, role), where) for role in LISTS[key] if getattr(entry, role)}
        name, label = _v1_name(paths[LISTS[key][0]]), paths.get("label")
        name = name if label and _v1_name(label) == name else name.removesuffix("_0000")
        yield Case(name, entry.patient or name, paths.get("image"), label, paths.get("lesion"), entry.clipped_to_hu)


def _v1_volumes(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if re.search(V1_VOLUME, p.name.lower()) and not p.name.startswith("."))


def _v1_paired(folder: Path) -> Iterator[Case]:
    tags = [tag for tag in ("Tr", "") if (folder / f"images{tag}").is_dir() and (folder / f"labels{tag}").is_dir()]
    for tag in tags[:1]:
        labels = {_v1_name(path): path for path in _v1_volumes(folder / f"labels{tag}")}
        for image in _v1_volumes(folder / f"images{tag}"):
            name = _v1_name(image) if _v1_name(image) in labels else _v1_name(image).removesuffix("_0000")
            yield Case(name, name, image, labels.get(name))


def read_v1_dataset(file: DatasetFile) -> Dataset:
    """Return the cases, with the names and patients that release 0.2.0 gave them."""
    if "training" in file.content:
        lists = [list(_v1_listed(file, key)) for key in ("training", "validation", "masks", "lesion_only")]
        lists[3] += _v1_listed(file, "unlabelled")
    else:
        paired = list(_v1_paired(file.path.parent))
        lists = [[case for case in paired if case.label], [], [], [case for case in paired if not case.label]]
    counts = Counter(case.name for cases in lists for case in cases if case.image)

    def renamed(case: Case) -> Case:
        name = f"{case.image.parent.name}_{case.name}" if case.image and counts[case.name] > 1 else case.name
        return replace(case, name=name, patient=name if case.patient == case.name else case.patient)

    training, validation, masks, unlabelled = (tuple(map(renamed, cases)) for cases in lists)
    return Dataset(training, validation, masks, unlabelled).without({case.patient for case in validation})


def digest_v1(dataset: Dataset) -> str:
    """What 0.2.0 stored for the whole dataset that this one was read from."""
    assert dataset.source is not None
    file = DatasetFile.read(dataset.source)
    old, gland = read_v1_dataset(file), _v1_gland(file)
    digest = hashlib.sha256(repr([len(old.training), len(old.validation), len(old.masks)]).encode())
    for case in old.cases:
        size = case.image.stat().st_size if case.image and case.image.is_file() else None
        digest.update(repr((case.name, case.patient, case.clipped_to_hu, gland, size)).encode())
        for path in (case.label, case.lesion):
            digest.update(path.read_bytes() if path and path.is_file() else b"")
    return digest.hexdigest()[:20]
