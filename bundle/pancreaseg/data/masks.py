"""A folder of any tool's masks, by case name, and how to find the pancreas in them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from pancreaseg.data.legend import Legend, Meaning, Picks, Reading, UnknownLabel, describe
from pancreaseg.data.lists import DatasetFile
from pancreaseg.errors import InputError
from pancreaseg.io.labels.find import labels_by_name
from pancreaseg.io.labels.read import read_label_file
from pancreaseg.io.labels.segments import LabelFile
from pancreaseg.structures import GLAND, LESION


def as_picks(label: int | str | Picks | None) -> Picks | None:
    return None if label is None else [label] if isinstance(label, int | str) else list(label)


@dataclass
class Survey:
    """What a set of masks holds, taken together."""

    keys: set[int | str] = field(default_factory=set)  # each value and name
    named: bool = False
    understood: bool = True  # with no help from the user


@dataclass
class MaskSet:
    path: Path
    files: dict[str, Path]
    option: str = "--label"  # the one that picks the pancreas in these masks
    picks: Picks | None = None
    taken: dict[Meaning, None] = field(default_factory=dict)

    @classmethod
    def at(cls, path: Path, option: str = "--label", picks: Picks | None = None) -> "MaskSet":
        return cls(path, labels_by_name(path), option, picks)

    def paired_with(self, names: Sequence[str], what: str) -> "MaskSet":
        """The masks of these cases, each under its case's name. nnU-Net's `_0000` may be on either side."""
        files = {name.removesuffix("_0000"): file for name, file in self.files.items()} | self.files
        if len(names) == 1 and (self.path in files.values() or list(files) == [GLAND]):  # one mask, whatever its name
            files = {names[0]: next(iter(files.values()))}
        paired = {name: file for name in names if (file := files.get(name) or files.get(name.removesuffix("_0000")))}
        if not paired:
            raise InputError(f"{self.path}: no mask is named like a {what} (such as {names[0]}); check the folders")
        return replace(self, files=paired, taken={})

    @property
    def legend(self) -> Legend:
        return Legend.picking(self.picks) if self.picks else self._legend

    @property
    def listed(self) -> list[str]:
        """The structures that these masks are said to mark, so that a mask without one says that there is none."""
        if self.picks:
            return [GLAND, LESION][: len(self.picks)]
        return [meaning.structure for meaning in self._legend.values]

    @cached_property
    def _legend(self) -> Legend:
        """nnU-Net keeps a `dataset.json` among its predictions, and a dataset has one beside its labels' folder."""
        if not self.files:  # a mask in memory has no folder
            return Legend()
        folder = self.path.absolute() if self.path.is_dir() else self.path.absolute().parent
        if folder.name.startswith("labels") and not (folder / "dataset.json").is_file():
            folder = folder.parent
        return DatasetFile.read(folder / "dataset.json").legend

    @cached_property
    def survey(self) -> Survey:
        found = Survey()
        for file in map(read_label_file, self.files.values()):
            found.keys |= {key for segment in file.segments for key in segment.keys}
            try:
                found.named |= any(meaning.name for meaning in self._legend.read(file).meanings)
            except UnknownLabel:
                found.understood = False
        return found

    def holds(self, picks: Picks) -> bool:
        return Legend.picking(picks).picks[0] in self.survey.keys

    def pick(self, picks: Picks, option: str) -> None:
        """Take these for the pancreas, and all else for background."""
        if not self.holds(picks):
            found = ", ".join(map(str, sorted(self.survey.keys, key=lambda key: (isinstance(key, str), key))[:20]))
            raise InputError(f"{self.path}: no mask has {picks[0]}, only {found or 'zeros'}; check {option}")
        self.picks = picks

    def read(self, name: str) -> Reading:
        return self.reading_of(read_label_file(self.files[name]))

    def reading_of(self, file: LabelFile) -> Reading:
        try:
            reading = self.legend.read(file)
        except UnknownLabel as error:
            raise InputError(f"{error}; say which value or name is the pancreas with {self.option}") from None
        self.taken |= dict.fromkeys(reading.meanings)
        return reading

    def describe(self) -> str:
        return f"The values in {self.path} were taken as:\n{describe(self.taken)}"
