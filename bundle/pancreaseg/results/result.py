"""What segmenting a scan gives: a measured mask, and what the model knew on the way to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pancreaseg.errors import InputError
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.grid import to_input_grid
from pancreaseg.geometry.maps import Map
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.nifti import write_nifti
from pancreaseg.measure.gland import Gland
from pancreaseg.measure.measurements import Contents
from pancreaseg.results.measured import NOWHERE, MeasuredMask, carry_provenance, first_report
from pancreaseg.results.record import CORRECTED
from pancreaseg.segment.clicks import ClickModel
from pancreaseg.segment.correct import correct
from pancreaseg.segment.marks import Marks, Points
from pancreaseg.segment.state import Outcome
from pancreaseg.structures import GLAND


@dataclass
class Result(MeasuredMask):
    """`mask` and `probability` are arrays with the input's own shape and axis order."""

    probability_in_box: np.ndarray = field(repr=False)
    model_outcome: Outcome | None = field(repr=False)  # None unless the mask is as the model has just made it
    click_model: ClickModel | None = field(default=None, repr=False)
    marks: Marks = field(default_factory=Marks, repr=False)

    @classmethod
    def of_mask(
        cls,
        name: str,
        scan: Scan,
        mask: np.ndarray,
        source: str,
        spleen_hu: float | None = None,
        contents: Contents | None = None,
    ) -> Self:
        """A mask that is not the model's own answer. Its probability is the mask itself."""
        gland = Gland.of(scan, mask)
        report = first_report(scan, gland, contents or {}, spleen_hu, source)
        box = gland.box if gland else NOWHERE
        return cls(name, mask, report, scan, box, gland, contents or {}, mask[box].astype(np.float32), None)

    def correct(self, add: Points = (), remove: Points = (), slices: Mapping[int, ArrayLike] | None = None) -> Self:
        """A new Result, in which these marks and all earlier ones hold. This one stays as it is.

        Args:
            add: points (x, y, z) in RAS millimetres, in gland that the mask has missed.
            remove: points in what the mask holds and should not.
            slices: redrawn axial slices of `mask`, by their index along its head-to-foot axis.
        """
        new, mask = Marks.read(self.scan, add, remove, slices or {}), np.zeros(self.mask.shape, np.uint8, order="F")
        mask[self.box] = self.mask[self.box]
        correct(self.scan, mask, self.marks, new, self.click_model)
        result = self.of_mask(self.name, self.scan, mask, CORRECTED, self.report["spleen_hu"], self.contents)
        report = carry_provenance(result.report, self.report)
        return replace(result, report=report, click_model=self.click_model, marks=self.marks.then(new))

    @property
    def outcome(self) -> Outcome:
        if self.model_outcome is None:
            raise InputError(f"{self.name}: only a mask that pancreaseg has just made has the model's maps")
        return self.model_outcome

    @cached_property
    def probability(self) -> np.ndarray:
        whole = np.zeros(self.mask.shape, np.float32, order="F")
        whole[self.box] = self.probability_in_box
        return whole

    @cached_property
    def structures(self) -> dict[str, np.ndarray]:
        """A mask like `mask` for each structure that the model outlines: the gland, and any lesion or duct in it."""
        return {GLAND: self.mask} | {name: self.mask & mask for name, mask in self.contents.items()}

    def with_lesions(self) -> Self:
        """Return this result, whose report already counts the lesions and the duct that the model outlines."""
        return self

    def masks_by_step(self) -> dict[str, tuple[np.ndarray, Box]]:
        """The mask after network 1, after each sweep and after the shape stage, each inside its own box."""
        restored = {step: to_input_grid(*stored, self.scan) for step, stored in self.outcome.trace.maps.items()}
        return {step: (probability > 0.5, box) for step, (probability, box) in restored.items()}

    def _surface_map(self) -> Map:
        return self.model_outcome.gland if self.model_outcome else super()._surface_map()

    def write(self, kind: str, path: Path) -> None:
        if kind == "probability":
            write_nifti(path, self.scan, self.probability_in_box.clip(0, 1), self.box)
        else:
            super().write(kind, path)
