"""One tool's masks, and the structures that the tool predicts."""

from dataclasses import dataclass
from functools import cached_property

from pancreaseg.data.legend import Meaning, Reading
from pancreaseg.data.masks import MaskSet
from pancreaseg.data.reviewed import read_case_report
from pancreaseg.io.labels.read import read_label_file
from pancreaseg.measure.names import STRUCTURE_VALUES
from pancreaseg.results.outputs import SUFFIXES
from pancreaseg.structures import INSIDE_GLAND


@dataclass
class Predictions:
    """A `MaskSet` whose files are paired with the cases."""

    masks: MaskSet

    def read(self, name: str) -> Reading | None:
        """Return a case's prediction, or None if it has no file."""
        return self.masks.read(name) if name in self.masks.files else None

    def read_structure_map(self, name: str) -> Reading | None:
        """Return the lesion and the duct that `segment --structures` wrote beside a case's mask, if it did."""
        mask_path = self.masks.files.get(name)
        if mask_path is None:
            return None
        stem = mask_path.name.removesuffix(SUFFIXES["mask"])
        report = read_case_report(mask_path.parent, stem)
        structures = tuple(structure for structure in INSIDE_GLAND if report.get(f"{structure}_ml") is not None)
        path = mask_path.with_name(stem + SUFFIXES["structures"])
        if not structures or not path.is_file():
            return None
        file = read_label_file(path)
        taken = tuple(
            (segment, Meaning(segment.value, None, structure))
            for segment in file.segments
            for structure in structures
            if segment.value == STRUCTURE_VALUES[structure]
        )
        return Reading(file, taken, structures)

    @cached_property
    def annotated_parts(self) -> dict[str, frozenset[str] | None]:
        """Each structure that any file annotates, with `Reading.incomplete`'s parts, or None if it is complete.

        A tool that marks a lesion in one case has looked for one in all, so its other files are misses or negatives.
        """
        parts: dict[str, frozenset[str] | None] = {}
        for name in self.masks.files:
            for reading in filter(None, (self.read(name), self.read_structure_map(name))):
                for structure in reading.speaks_of:
                    previous = parts.get(structure, frozenset())
                    named = reading.incomplete.get(structure)
                    parts[structure] = None if previous is None or named is None else previous | named
        return parts
