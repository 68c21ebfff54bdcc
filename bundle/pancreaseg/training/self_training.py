"""Maps that a model makes for training: labels where a case has none, and out-of-fold guidance."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage
from skimage.registration import phase_cross_correlation
from torch.nn import functional

from pancreaseg.geometry.grid import rescaled
from pancreaseg.geometry.overlap import dice
from pancreaseg.geometry.resample import resample
from pancreaseg.networks.model import normalise
from pancreaseg.segment.coarse import predict_slices
from pancreaseg.segment.components import without_strays
from pancreaseg.segment.pipeline import Pipeline
from pancreaseg.structures import GLAND, STRUCTURES
from pancreaseg.training.cache import PAD, CachedCase, GridLabel, as_bytes, save_array, store
from pancreaseg.training.sharing import shared_out
from pancreaseg.training.targets import IGNORED

ZOOMS = (0.92, 1.1)  # the teacher answers at each. Where the answers differ, it is unsure.
UNSURE = (0.25, 0.7)  # probabilities that give no loss
LESION_ODDS = 2.0  # a teacher draws too little of a gland that has a lesion, so its odds there are raised this much
LESION_RIM_MM = 5.0  # this near a known lesion, what the teacher leaves out gives no loss
FAT_BELOW_HU, RIM_VOXELS = -15.0, 2
SAME_GLAND_DICE = 0.5  # two of a patient's scans teach each other if their masks agree this well, once aligned


def gland_on_grid(pipeline: Pipeline, case: CachedCase, zoom: float = 1.0, hu: np.ndarray | None = None) -> np.ndarray:
    """The model's map over the whole of a cached case, with the image, or `hu` in its place, enlarged by `zoom`."""
    hu = np.load(case.image) if hu is None else hu
    affine = np.diag([*case.spacing_mm, 1])
    shape = (hu.shape[0], round(hu.shape[1] * zoom), round(hu.shape[2] * zoom))
    zoomed_affine = rescaled(affine, hu.shape, shape)
    zoomed = MetaTensor(torch.from_numpy(resample(hu, affine, zoomed_affine, shape))[None], torch.from_numpy(affine))
    gland = pipeline.inferer(zoomed, pipeline.network).meta["outcome"].gland
    return resample(gland.within(affine, shape), zoomed_affine, affine, hu.shape)


def aligned(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """One map on another's array, shifted by whole voxels to where the two overlap most."""
    shape = np.maximum(moving.shape, fixed.shape)
    first, second = (np.pad(part, [(0, n) for n in shape - part.shape]) for part in (fixed, moving))
    shift = phase_cross_correlation(first, second, normalization=None)[0]
    return ndimage.shift(second, shift, order=0)[tuple(map(slice, fixed.shape))]


def consensus(own: np.ndarray, other_phases: Sequence[np.ndarray]) -> np.ndarray:
    """A map, averaged with those of the patient's other scans that show the same gland."""
    others = [aligned(other, own) for other in other_phases]
    others = [other for other in others if dice(other > 0.5, own > 0.5, if_empty=0) >= SAME_GLAND_DICE]
    return (own + np.mean(others, 0)) / 2 if others else own


def without_fatty_rim(probability: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """A teacher that has learnt from generous outlines takes in some fat, and its pupil would take in more."""
    core = ndimage.binary_erosion(probability > 0.5, np.ones((1, 3, 3)), RIM_VOXELS)
    is_fat = ndimage.gaussian_filter(hu.astype(np.float32), (0, 0.6, 0.6)) < FAT_BELOW_HU
    return probability * (core | ~is_fat)


@dataclass(frozen=True)
class Teacher:
    """Adds to each label what it leaves unsaid. What it does say always holds."""

    pipeline: Pipeline
    structures: Sequence[str]  # that it adds, besides the gland
    folder: Path
    tag: str

    def _index(self, case: CachedCase) -> Path:
        return self.folder / f"{case.index.stem}-{self.tag}.json"

    def _add_structures(self, case: CachedCase, label: GridLabel) -> None:
        """As network 1 sees them: neighbours outside the label's gland, and the others inside it."""
        if not (missing := [name for name in self.structures if name not in label.known]):
            return
        plan = self.pipeline.inferer.plan
        network = self.pipeline.inferer.frozen_model(self.pipeline.network).coarse["axial"]
        hu = torch.from_numpy(np.load(case.image)).float().to(network.head.weight.device)
        image = normalise(functional.avg_pool2d(hu, plan.coarse_factor, ceil_mode=True), *plan.window_hu)
        logits, outside = predict_slices(network, image, plan)
        inside = torch.zeros_like(outside)
        for name, channel in zip(plan.outlined[1:], logits[1:]):
            inside[channel > 0] = STRUCTURES.index(name)
        codes = torch.stack([inside, outside]).cpu().numpy().repeat(plan.coarse_factor, 2).repeat(plan.coarse_factor, 3)
        codes = np.where(label.gland > 0.5, *codes[..., : hu.shape[1], : hu.shape[2]])
        free = (label.codes == 0) & np.isin(codes, [STRUCTURES.index(name) for name in missing])
        label.codes[free], label.known = codes[free], (*label.known, *missing)

    def with_structures(self, case: CachedCase) -> CachedCase:
        if GLAND not in case.known or set(self.structures) <= set(case.known):
            return case
        if self._index(case).exists():
            return CachedCase.load(self._index(case))
        self._add_structures(case, label := case.read_label())
        return store(self._index(case), case.image, label, case.spacing_mm, case.patient, case.origin)

    def _with_gland(self, case: CachedCase, probability: np.ndarray, answers: Sequence[np.ndarray]) -> CachedCase:
        """The case weighs less as the teacher's answers differ. A lesion that it missed has the most to teach."""
        label = case.read_label()
        known_gland, unlabelled = label.gland > 0.5, label.codes == 0
        rim = np.zeros_like(known_gland)
        if not known_gland.any():
            probability = without_fatty_rim(probability, np.load(case.image))
        else:
            probability = LESION_ODDS * probability / (1 + (LESION_ODDS - 1) * probability)
            rim = ndimage.distance_transform_edt(~known_gland, case.spacing_mm) <= LESION_RIM_MM
        probability = np.maximum(probability * unlabelled, label.gland)
        probability = without_strays(probability, case.spacing_mm, self.pipeline.inferer.plan)
        label.gland, label.known = np.maximum(probability > 0.5, label.gland), (GLAND, *label.known)
        label.codes[unlabelled & (rim | (probability > UNSURE[0])) & (probability < UNSURE[1])] = IGNORED
        self._add_structures(case, label)
        first, second = ((answer > 0.5) | known_gland for answer in answers)
        weight = dice(first, second, if_empty=0) ** 2 if np.max(answers) > 0.5 else 0.0
        return store(self._index(case), case.image, label, case.spacing_mm, case.patient, "model-labelled", weight)

    def _label_patient(self, cases: Sequence[CachedCase]) -> list[CachedCase]:
        """A gland that the teacher misses may be there all the same, so such a case keeps only its own label."""
        unlabelled = [case for case in cases if GLAND not in case.known]
        if not all(self._index(case).exists() for case in unlabelled):
            answers = [[gland_on_grid(self.pipeline, case, zoom) for zoom in ZOOMS] for case in unlabelled]
            means = [np.mean(maps, 0) for maps in answers]
            for number, case in enumerate(unlabelled):
                others = [mean for n, mean in enumerate(means) if n != number and len(mean) > 1]
                self._with_gland(case, consensus(means[number], others), answers[number])
        guessed = [CachedCase.load(self._index(case)) for case in unlabelled]
        kept = [guess if guess.weight else case for guess, case in zip(guessed, unlabelled)]
        return [*(self.with_structures(case) for case in cases if GLAND in case.known), *(c for c in kept if c.known)]

    def label(self, cases: Sequence[CachedCase]) -> list[CachedCase]:
        by_patient = defaultdict(list)
        for case in cases:
            by_patient[case.patient].append(case)
        device = self.pipeline.network.format_version.device
        labelled = shared_out(self._label_patient, list(by_patient.values()), "labelling", device)
        return [case for some in labelled for case in some]


def with_predicted_guidance(pipeline: Pipeline, folder: Path, case: CachedCase) -> CachedCase:
    """Guide a case by the map of a model that has not seen it. A single slice has no neighbours to predict."""
    if len(case.centres) < 2:
        return case
    path = folder / case.gland.name
    if not path.exists():
        save_array(path, as_bytes(np.pad(gland_on_grid(pipeline, case), [(PAD, PAD), (0, 0), (0, 0)])))
    return replace(case, guide=path, known_ends=(False, False))
