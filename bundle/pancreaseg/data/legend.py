"""The one place where a label's values get their meaning."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pancreaseg.data.vocabulary import IGNORE, MEANINGS, OTHER, find_named_parts, meanings_of
from pancreaseg.errors import InputError
from pancreaseg.io.labels.placement import Grid
from pancreaseg.io.labels.segments import LabelFile, Segment, is_placeholder, mask_of
from pancreaseg.structures import GLAND, INSIDE_GLAND, LESION, STRUCTURES, Labels

Picks = Sequence[int | str]  # values or names: the pancreas, and then its lesions


class UnknownLabel(InputError):
    """A name or a value with no meaning. Whoever catches it adds how their user can give it one."""


@dataclass(frozen=True)
class Meaning:
    value: int | None
    name: str | None
    structure: str  # or OTHER, or IGNORE
    # The parts of the structure that the label set names, or None if it names all. Stored settings hash the repr.
    named_parts: frozenset[str] | None = field(default=None, repr=False)


UNNAMED = (Meaning(1, None, GLAND), Meaning(2, None, LESION))


def _has_names(names: Iterable[str | None], given: Mapping[str, str]) -> bool:
    return any(name and (name in given or not is_placeholder(name)) for name in names)


def _named(pairs: list[tuple[int | None, str]], given: Mapping[str, str], source: str) -> list[Meaning]:
    found = meanings_of([name for _, name in pairs], given)
    if unknown := [name for name, structure in found.items() if structure is None]:
        raise UnknownLabel(f"{source}: cannot tell which structure is meant by {', '.join(map(repr, unknown))}")
    named_parts = {
        structure: find_named_parts(str(structure), (name for name in found if found[name] == structure))
        for structure in set(found.values())
    }
    return [Meaning(value, name, str(found[name]), named_parts[found[name]]) for value, name in pairs]


@dataclass(frozen=True)
class Reading:
    """A label file, with the meaning of each segment."""

    file: LabelFile
    taken: tuple[tuple[Segment, Meaning], ...]
    speaks_of: tuple[str, ...]
    incomplete: Mapping[str, frozenset[str]] = field(default_factory=dict)  # `Meaning.named_parts`, by structure

    @property
    def meanings(self) -> list[Meaning]:
        return [meaning for _, meaning in self.taken]

    def segments(self, structure: str) -> list[Segment]:
        wanted = (GLAND, *INSIDE_GLAND) if structure == GLAND else (structure,)
        return [segment for segment, meaning in self.taken if meaning.structure in wanted]

    def mask(self, structure: str, grid: Grid) -> np.ndarray:
        return mask_of(self.segments(structure), grid)

    def labels(self, grid: Grid, structures: Iterable[str] = STRUCTURES) -> Labels:
        """Those of the structures that the label speaks of, on this grid."""
        masks = {name: self.mask(name, grid) for name in structures if name in self.speaks_of}
        ignored = self.mask(IGNORE, grid) if self.segments(IGNORE) else None
        return Labels(masks, grid.affine, ignored, frozenset(self.incomplete.keys() & masks))


@dataclass(frozen=True)
class Legend:
    """What is known of a label before its file is read. The names in the file itself come first."""

    values: tuple[Meaning, ...] = ()
    given: tuple[tuple[str, str], ...] = ()  # the user's own meanings, by name
    only: tuple[str, ...] | None = None  # the structures that the label speaks of, if not all that it names
    any_value: str | None = None  # the structure that a file with no names marks, whatever its values
    picks: tuple[int | str, ...] = ()  # these overrule all names, and the rest is background

    @classmethod
    def picking(cls, picks: Picks) -> "Legend":
        return cls(picks=tuple(pick.casefold() if isinstance(pick, str) else pick for pick in picks))

    @classmethod
    def from_names(cls, names: Iterable[tuple[int, str]], given: Mapping[str, str], source: str) -> "Legend":
        pairs: list[tuple[int | None, str]] = [(value, name) for value, name in sorted(names) if value]
        meanings = _named(pairs, given, source) if _has_names((name for _, name in pairs), given) else []
        return cls(tuple(meanings), tuple(sorted(given.items())))

    @property
    def structures(self) -> tuple[str, ...]:
        """What a file with no names of its own speaks of."""
        return self._spoken(self.values or UNNAMED)

    def _spoken(self, meanings: Iterable[Meaning]) -> tuple[str, ...]:
        spoken = {meaning.structure for meaning in meanings} if self.only is None else self.only
        return tuple(name for name in STRUCTURES if name in spoken)

    def _create_reading(
        self, file: LabelFile, taken: Iterable[tuple[Segment, Meaning]], annotated: Sequence[Meaning]
    ) -> Reading:
        incomplete = {
            meaning.structure: meaning.named_parts for meaning in annotated if meaning.named_parts is not None
        }
        return Reading(file, tuple(taken), self._spoken(annotated), incomplete)

    def _by_value(self, file: LabelFile) -> Reading:
        found = [segment.value for segment in file.segments]
        known = self.values or UNNAMED
        if not self.values and (self.any_value or found == [255]):
            known = tuple(Meaning(value, None, self.any_value or GLAND) for value in found)
        if unknown := [value for value in found if value not in {meaning.value for meaning in known}]:
            raise UnknownLabel(f"{file.source}: has the values {unknown[:8]}, which have no name")
        taken = tuple((s, meaning) for s in file.segments for meaning in known if meaning.value == s.value)
        # Without a name for it, the absence of the value 2 does not show that anyone looked for a lesion.
        annotated = [
            meaning for meaning in known if self.values or meaning.structure == GLAND or meaning.value in found
        ]
        return self._create_reading(file, taken, annotated)

    def _by_name(self, file: LabelFile) -> Reading:
        pairs = [(segment.value, segment.name or str(segment.value)) for segment in file.segments]
        meanings = _named(pairs, dict(self.given), file.source)
        return self._create_reading(file, zip(file.segments, meanings), meanings)

    def _picked(self, segment: Segment) -> Meaning:
        structure = GLAND if self.picks[0] in segment.keys else LESION if segment.keys & {*self.picks} else OTHER
        return Meaning(segment.value, segment.name, structure)

    def read(self, file: LabelFile) -> Reading:
        if self.picks:
            taken = tuple((segment, self._picked(segment)) for segment in file.segments)
            return Reading(file, taken, (GLAND, LESION)[: len(self.picks)])
        numbered = len({segment.value for segment in file.segments} - {None}) == len(file.segments)
        if file.has_table_names and self.values:  # a label table may be left over from before a renumbering
            return self._by_value(file)
        if numbered and not _has_names((segment.name for segment in file.segments), dict(self.given)):
            return self._by_value(file)
        return self._by_name(file)

    def of_lesion_mask(self) -> "Legend":
        return replace(self, only=(LESION,), any_value=LESION)

    def speaking_of(self, structures: Iterable[str]) -> "Legend":
        return replace(self, only=tuple(name for name in STRUCTURES if name in set(structures)))


def describe(meanings: Iterable[Meaning]) -> str:
    """A line for each structure, with the values and names that were taken for it."""
    taken: dict[str, dict[str, None]] = {structure: {} for structure in MEANINGS}
    for meaning in meanings:
        name = repr(meaning.name) if meaning.name else "(no name)"
        name += "" if meaning.named_parts is None else " (only part of the structure)"
        taken[meaning.structure][name if meaning.value is None else f"{meaning.value} {name}"] = None
    titles = {OTHER: "background", IGNORE: "not labelled"}
    return "\n".join(f"  {titles.get(key, key)}: {', '.join(names)}" for key, names in taken.items() if names)
