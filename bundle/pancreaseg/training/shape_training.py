"""Building the shape model, and setting its diagnosis on glands that it has not seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from pancreaseg.data.dataset import Dataset
from pancreaseg.data.fingerprint import PLAUSIBLE_EXTENT_MM, PLAUSIBLE_ML
from pancreaseg.geometry.overlap import dice
from pancreaseg.plan import ShapePlan
from pancreaseg.regression import fit_softmax
from pancreaseg.shape import stage
from pancreaseg.shape.correspondence import GLAND_MM, corresponding_shapes, fit_dice, gland_volume
from pancreaseg.shape.damage import damage
from pancreaseg.shape.model import MAX_SHAPES, ShapeModel

GROUPS = 4
MAX_DAMAGED = 120  # glands that fit the diagnosis
SPACING_MM = np.full(3, GLAND_MM)


def whole_glands(dataset: Dataset) -> dict[str, np.ndarray]:
    """One gland a patient: uncut, of a plausible size, and never a validation patient's."""
    glands: dict[str, np.ndarray] = {}
    for case in (*dataset.masks, *dataset.training):
        if case.patient not in glands and len(glands) < MAX_SHAPES:
            mask = case.read_gland()
            gland = gland_volume(mask.voxels, mask.affine)
            if gland is not None:
                fits = (np.multiply(gland.shape, GLAND_MM) <= np.add(PLAUSIBLE_EXTENT_MM, 30)).all()
                if fits and PLAUSIBLE_ML[0] <= (gland > 0.5).sum() * GLAND_MM**3 / 1000 <= PLAUSIBLE_ML[1]:
                    glands[case.patient] = gland
    return glands


@dataclass(frozen=True)
class Trial:
    """A mask, damaged or not, and the fit of a model that has not seen it. There is no image: it is flat."""

    kind: str
    truth: np.ndarray
    probability: np.ndarray
    proposal: stage.Proposal

    @classmethod
    def make(
        cls, model: ShapeModel, gland: np.ndarray, kind: str, plan: ShapePlan, random: np.random.Generator
    ) -> "Trial":
        truth, probability = damage(gland, kind, random)
        return cls(
            kind, truth, probability, stage.propose(model, np.zeros_like(probability), probability, SPACING_MM, plan)
        )

    def dice(self, gate: np.ndarray, strength: float) -> float:
        corrected = stage.correct(self.proposal, gate, np.zeros_like(self.probability), self.probability, strength)
        return dice(corrected > 0.5, self.truth)


@dataclass
class ShapeTraining:
    patients: list[str]
    glands: list[np.ndarray]
    registered: np.ndarray
    faces: np.ndarray

    @classmethod
    def register(cls, glands: dict[str, np.ndarray]) -> "ShapeTraining":
        return cls(list(glands), list(glands.values()), *corresponding_shapes(list(glands.values())))

    def correspondence_dice(self) -> list[float]:
        return [fit_dice(shape, self.faces, gland) for shape, gland in zip(self.registered, self.glands)]

    def model(self, gate: np.ndarray | None = None, without: Sequence[str] | set[str] = ()) -> ShapeModel:
        kept = np.array([patient not in without for patient in self.patients])
        return ShapeModel.build(self.registered[kept], self.faces, np.zeros((0, 3)) if gate is None else gate)

    def trials(self, plan: ShapePlan, count: int, seed: int = 0) -> Iterator[Trial]:
        """Each gland whole, with a part missing and with a leak, fitted by a model of the other groups' glands."""
        random, count = np.random.default_rng(seed), min(len(self.glands), count)
        models = [self.model(without=self.patients[group::GROUPS]) for group in range(GROUPS)]
        for number in tqdm(range(count), "damaging masks", leave=False, disable=None):
            for kind in stage.DIAGNOSES:
                yield Trial.make(models[number % GROUPS], self.glands[number], kind, plan, random)

    def build(self, plan: ShapePlan, count: int) -> ShapeModel:
        """The model of all the glands, with a diagnosis that is fitted on `count` of them."""
        examples = [(trial.proposal.features, stage.DIAGNOSES.index(trial.kind)) for trial in self.trials(plan, count)]
        features, kinds = zip(*examples)
        return self.model(fit_softmax(np.array(features), np.eye(len(stage.DIAGNOSES))[list(kinds)]))
