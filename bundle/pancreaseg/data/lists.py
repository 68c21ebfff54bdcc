"""A `dataset.json`: its names for label values, and its lists of cases."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError, model_validator

from pancreaseg.data.anatomy import Anatomy
from pancreaseg.data.cases import Case, Dataset
from pancreaseg.data.legend import Legend
from pancreaseg.data.patients import assign_patients
from pancreaseg.data.vocabulary import MEANINGS
from pancreaseg.errors import InputError
from pancreaseg.files import read_json
from pancreaseg.io.labels.find import label_name
from pancreaseg.io.names import case_name, pairing_name
from pancreaseg.structures import LESION, STRUCTURES

# Each list, and the files that its entries need.
LISTS = {
    "training": ("image", "label"),
    "validation": ("image", "label"),
    "masks": ("label",),
    "lesion_only": ("image", "lesion"),
    "unlabelled": ("image",),
    "no_pancreas": ("image",),
    "anatomy": ("label",),
}
SHORT_NAMES = {"training": ("train",), "validation": ("val", "valid")}  # as other tools write them


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True)
    image: str | None = None
    label: str | None = None
    lesion: str | None = None
    patient: str | None = None
    clipped_to_hu: tuple[FiniteFloat, FiniteFloat] | None = None
    labels: dict[str, Any] | str | None = None  # names for this label's values, or a JSON file of them
    structures: list[str] | None = None  # what the label speaks of, if not all that is named
    no_pancreas: bool = False
    fold: int | None = None  # MONAI's data lists carry it; pancreaseg makes its own folds

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"image": value} if isinstance(value, str) else value


def value_names(labels: Any, where: str) -> list[tuple[int, str]]:
    """Read the Decathlon's {"1": "pancreas"}, or nnU-Net's {"pancreas": 1} and {"pancreas": [1, 2]}."""
    try:
        pairs = [(v, [k]) if k.strip().isdigit() else (k, np.ravel(v)) for k, v in labels.items()]
        return [(int(value), str(name)) for name, values in pairs for value in values]
    except (AttributeError, TypeError, ValueError):
        raise InputError(f'{where}: labels must look like {{"0": "background", "1": "pancreas"}}') from None


def _as_path(text: str) -> Path:
    return Path(text.replace("\\", "/"))


@dataclass
class DatasetFile:
    path: Path
    content: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "DatasetFile":
        """A dataset of folders needs no such file."""
        content = read_json(path) if path.is_file() else {}
        if not isinstance(content, dict):
            raise InputError(f"{path}: expected an object with a training list")
        for key in content.keys() - LISTS.keys():
            meant = key.strip().lower().replace("unlabeled", "unlabelled").replace("-", "_").replace(" ", "_")
            if meant in LISTS:
                raise InputError(f"{path}: write the list {key!r} as {meant!r}")
        return cls(path, content)

    @cached_property
    def _given(self) -> dict[str, str]:
        given = self.content.get("meanings") or {}
        if not isinstance(given, dict) or any(meaning not in MEANINGS for meaning in given.values()):
            raise InputError(f"{self.path}: meanings must map each name to one of {', '.join(MEANINGS)}")
        return given

    @cached_property
    def channels(self) -> dict[int, str]:
        """nnU-Net's names for the files of one scan, or its first version's."""
        named = self.content.get("channel_names") or self.content.get("modality")
        return {int(k): str(name) for k, name in named.items() if k.isdigit()} if isinstance(named, dict) else {}

    @cached_property
    def ct_channel(self) -> int:
        is_ct = re.compile(r"(?<![a-z])(ce)?ct(?![a-z])", re.IGNORECASE).search
        return min((number for number, name in self.channels.items() if is_ct(name)), default=0)

    @property
    def has_training_list(self) -> bool:
        return any(key in self.content for key in ("training", *SHORT_NAMES["training"]))

    def _image(self, name: str, where: str) -> Path:
        """nnU-Net's first version lists `NAME.nii.gz`, and keeps `NAME_0000.nii.gz`."""
        path = self.path.parent / _as_path(name)
        channel = path.with_name(path.name.replace(case_name(path), f"{case_name(path)}_{self.ct_channel:04}", 1))
        return channel if channel.exists() and not path.exists() else self.file(name, where)

    def file(self, name: str, where: str) -> Path:
        path = self.path.parent / _as_path(name)
        if not path.exists():
            raise InputError(f"{where}: {path} does not exist")
        return path

    def _names(self, labels: Any, where: str) -> list[tuple[int, str]]:
        labels = read_json(self.file(labels, where)) if isinstance(labels, str) else labels
        return [] if labels is None else value_names(labels, where)

    def _legend_of(self, labels: Any, where: str) -> Legend:
        return Legend.from_names(self._names(labels, where), self._given, where)

    @cached_property
    def legend(self) -> Legend:
        """For every label whose entry gives no names of its own."""
        return self._legend_of(self.content.get("labels"), str(self.path))

    def _entry_legend(self, entry: Entry, key: str, where: str) -> Legend:
        if entry.labels is not None or "label" not in LISTS[key]:
            legend = self._legend_of(entry.labels, where)
        else:
            legend = self.legend
        if entry.structures is None:
            return legend
        # A lesion may be absent, so listing it with no value of its own asserts that the scan has none.
        possible = [name for name in STRUCTURES if not legend.values or name in (*legend.structures, LESION)]
        if not entry.structures or not set(entry.structures) <= set(possible):
            raise InputError(f"{where}: structures must list one or more of: {', '.join(possible)}")
        return legend.speaking_of(entry.structures)

    def entries(self, key: str) -> list[tuple[Entry, str]]:
        """Each entry of a list, and how a message refers to it."""
        listed, found = self.content.get(key) or [], []
        if not isinstance(listed, list):
            raise InputError(f"{self.path}: {key} must be a list of cases")
        for number, raw in enumerate(listed, 1):
            where = f"{self.path}: {key} entry {number}"
            try:
                found.append((Entry.model_validate(raw), where))
            except ValidationError as error:
                first = error.errors()[0]
                raise InputError(f"{where}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        return found

    def _files(self, entry: Entry, roles: tuple[str, ...], where: str) -> dict[str, Any]:
        for role in roles:
            if not getattr(entry, role):
                raise InputError(f"{where} has no {role}")
        return {role: (self._image if role == "image" else self.file)(getattr(entry, role), where) for role in roles}

    def _case(self, entry: Entry, key: str, where: str) -> Case:
        no_pancreas = entry.no_pancreas or key == "no_pancreas"
        if no_pancreas and key not in ("training", "validation", "no_pancreas"):
            raise InputError(f"{where}: a scan with no pancreas goes in the no_pancreas list")
        key = key if not no_pancreas else "training" if entry.label else "no_pancreas"
        files = self._files(entry, LISTS[key], where)
        listed = _as_path(getattr(entry, LISTS[key][0]))
        name = _name(listed, files.get("label"))
        return Case(
            name,
            entry.patient or "",
            clipped_to_hu=entry.clipped_to_hu,
            values=self._entry_legend(entry, key, where),
            no_pancreas=no_pancreas,
            name_parts=(*listed.parent.parts, name),
            **files,
        )

    def _read_cases(self, key: str) -> tuple[Case, ...]:
        entries = (found for name in (key, *SHORT_NAMES.get(key, ())) for found in self.entries(name))
        return tuple(self._case(entry, key, where) for entry, where in entries)

    def cases(self, key: str) -> tuple[Case, ...]:
        """Return one list on its own, grouped by patient. `lists` leaves the grouping to `read_dataset`."""
        cases = self._read_cases(key)
        return Dataset(cases).with_patients(assign_patients([case.read_identity() for case in cases])).training

    def anatomy(self) -> tuple[Anatomy, ...]:
        found = []
        for entry, where in self.entries("anatomy"):
            label = self._files(entry, LISTS["anatomy"], where)["label"]
            if not self._entry_legend(entry, "anatomy", where).values:
                raise InputError(f"{where} has no labels; name its values, or give a JSON file that does")
            names = dict(self._names(entry.labels or self.content.get("labels"), where))
            name_parts = (*_as_path(str(entry.label)).parent.parts, case_name(label))
            found.append(Anatomy(entry.patient or "", label, names, name_parts))
        return tuple(found)

    def _left_out(self) -> Iterator[str]:
        if self.content.get("test"):
            yield "the test list, which is never learnt from"
        if self.has_training_list:
            yield from (
                f"channel {n} ({name}) of each scan" for n, name in self.channels.items() if n != self.ct_channel
            )

    def lists(self) -> Dataset:
        return Dataset(
            training=(*self._read_cases("training"), *self._read_cases("no_pancreas")),
            validation=self._read_cases("validation"),
            masks=self._read_cases("masks"),
            unlabelled=(*self._read_cases("lesion_only"), *self._read_cases("unlabelled")),
            anatomy=self.anatomy(),
            source=self.path,
            left_out=tuple(self._left_out()),
        )


def _name(first: Path, label: Path | None) -> str:
    """The image's name. Where that is the label's name, `_0000` is part of it, and no channel."""
    return label_name(label) if label and label_name(label) == label_name(first) else pairing_name(first)
