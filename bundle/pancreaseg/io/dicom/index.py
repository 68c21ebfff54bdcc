"""The stacks that a folder or an archive holds: what each is called, and which of them a user means."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pancreaseg.errors import InputError
from pancreaseg.files import value_digest
from pancreaseg.io.archives import File, on_disk
from pancreaseg.io.dicom.slices import Slice, survey
from pancreaseg.io.dicom.stacks import find_stacks
from pancreaseg.io.names import FORMATS, is_hidden

LISTED = 20


@dataclass
class Stack:
    slices: list[Slice] = field(repr=False)
    home: Path  # the directory or archive that holds them
    label: str  # the series number, and more where that is not enough in its folder
    is_alone: bool  # in its folder
    private_name: str = field(default="", repr=False)  # by its path inside an archive; never to be displayed

    @property
    def uid(self) -> str:
        return self.slices[0].identity.series

    @property
    def key(self) -> str:
        """Finds this stack again among any files that include its own."""
        return value_digest([str(self.slices[0].file.private_path.absolute()), self.slices[0].number])

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(sorted({one.file.path for one in self.slices}))

    def name(self, root: Path) -> str:
        """Its path below the root, and its label if that is not enough."""
        return "_".join([*self.home.relative_to(root).parts, *([] if self.is_alone else [f"series{self.label}"])])

    def matches(self, wanted: str | None, root: Path) -> bool:
        """Return whether `wanted`, a value of `--series`, selects this stack."""
        selectors = (self.key, self.uid, self.slices[0].identity.series_number, self.label, self.name(root))
        return wanted in (None, *selectors, self.private_name or None)


def _suffixes(stacks: Sequence[list[Slice]]) -> list[str]:
    """What tells apart stacks that have one series number: their acquisition numbers, UIDs, or else their order."""
    if len(stacks) == 1:
        return [""]
    firsts = [stack[0] for stack in stacks]
    if len({one.identity.series for one in firsts}) == len(stacks):
        return ["-" + hashlib.sha256(one.identity.series.encode()).hexdigest()[:6] for one in firsts]
    acquisitions = [one.acquisition[0] for one in firsts]
    are_numbered = all(map(str.isdecimal, acquisitions)) and len(set(acquisitions)) == len(stacks)
    return [f"-{number}" for number in (acquisitions if are_numbered else range(1, len(stacks) + 1))]


def _find_directory(slices: list[Slice]) -> Path:
    return Path(os.path.commonpath(list({frame.file.private_path.parent for frame in slices})))


def _label_stacks(found: list[list[Slice]], get_home: Callable[[list[Slice]], Path]) -> list[Stack]:
    namesakes = defaultdict(list)
    for slices in found:
        home = get_home(slices)
        namesakes[home, int(slices[0].identity.series_number or 0)].append(slices)
    in_home = Counter(home for (home, _), group in namesakes.items() for _ in group)
    return [
        Stack(slices, home, f"{number}{suffix}", in_home[home] == 1)
        for (home, number), group in sorted(namesakes.items())
        for slices, suffix in zip(group, _suffixes(group))
    ]


def _create_stacks(found: list[list[Slice]], root: Path) -> list[Stack]:
    """The stacks of an archive are labelled as if it had no directories, whose names may identify the patient."""
    stacks = _label_stacks(found, _find_directory)
    if not root.is_file():
        return stacks
    private_names = {stack.slices[0]: stack.name(root) for stack in stacks}
    flattened = _label_stacks([stack.slices for stack in stacks], lambda _: root)
    return [replace(stack, private_name=private_names[stack.slices[0]]) for stack in flattened]


class Index:
    """`root` is the folder or archive that the files are in. `passed_over` names the other scans among them."""

    def __init__(self, files: Iterable[File], root: Path, keep_headers: bool = False) -> None:
        found = survey(files, keep_headers)
        stacks, strays = find_stacks(found.slices)
        self.root, self.slices, self.stacks = root, found.slices, _create_stacks(stacks, root)
        others = found.others + Counter((one.file.path.parent, "that belong to no stack") for one in strays)
        self.passed_over = [
            f"{count} DICOM images {kind} in {folder}"
            for (folder, kind), count in others.items()
            if count > 1 or not stacks
        ]

    @classmethod
    def beside(cls, paths: Sequence[Path], keep_headers: bool = False) -> "Index":
        """The stacks that these files of one folder belong to. A copy or a key image stands for its series."""
        folder, given = paths[0].parent, set(paths)
        files = {path for path in folder.iterdir() if path.is_file() and not is_hidden(path)} | given
        index = cls(on_disk(sorted(files)), folder, keep_headers)
        identities = {one.identity for one in index.slices if one.file.path in given}
        own = [stack for stack in index.stacks if given.intersection(stack.paths)]
        index.stacks = own or [stack for stack in index.stacks if stack.slices[0].identity in identities]
        return index

    def _listing(self) -> str:
        are_distinct = len({stack.label for stack in self.stacks}) == len(self.stacks)
        names = [stack.label if are_distinct else stack.name(self.root) or stack.key for stack in self.stacks]
        listed = [f"{name} ({len(stack.slices)} slices)" for name, stack in zip(names, self.stacks[:LISTED])]
        return ", ".join(listed) + (f" and {len(names) - LISTED} more" if len(names) > LISTED else "")

    def matching(self, wanted: str | None, source: Path) -> list[Stack]:
        """At least one stack."""
        if not self.stacks:
            only = f", only {self.passed_over[0]}" if self.passed_over else ""
            raise InputError(f"{source}: no CT found{only}; give {FORMATS}")
        if not (found := [stack for stack in self.stacks if stack.matches(wanted, self.root)]):
            raise InputError(f"{source}: has no series {wanted}, but {self._listing()}; pick one with --series")
        return found

    def choose(self, wanted: str | None, source: Path) -> Stack:
        first, *others = self.matching(wanted, source)
        if others:
            raise InputError(f"{source}: holds the CT series {self._listing()}; pick one with --series")
        return first
