"""The corrector's batches, each sample a simulated click on a wrong mask; and its loss."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass
from itertools import chain, islice, repeat

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from pancreaseg import ranks
from pancreaseg.errors import InputError
from pancreaseg.geometry import boxes
from pancreaseg.networks.corrector import click_input, offsets_mm
from pancreaseg.networks.model import normalise
from pancreaseg.segment.pipeline import make_pipeline
from pancreaseg.structures import GLAND
from pancreaseg.training.budget import evenly_spaced
from pancreaseg.training.cache import CachedCase
from pancreaseg.training.fit import NetworkFit
from pancreaseg.training.mistakes import Attempt, Miss, Range, Spill, Waver, as_another_drew_it, bulk, wrong_mask
from pancreaseg.training.sharing import shared_out

SMALL_ERROR_VOXELS = 500
LEAST_BULK = 0.33  # the share of its surroundings that an error must fill to be worth a click
LEAST_SLICES = 4  # a thinner case shows nothing of how an error spreads


def attempts_by_origin(fit: NetworkFit, origins: Iterable[str]) -> dict[str, list[Attempt]]:
    """The model's predictions for the plan's number of cases of each of `origins`, and for a degraded copy of each."""
    assert fit.plan.corrector is not None
    pipeline = make_pipeline(fit.model, fit.plan, "recurrent")
    usable = [case for case in fit.data if GLAND in case.known and len(case.labelled_slices) >= LEAST_SLICES]

    def segment_case(indexed_case: tuple[int, CachedCase]) -> list[Attempt | None]:
        index, case = indexed_case
        return [
            Attempt.from_case(case, pipeline, random) for random in (None, np.random.default_rng([fit.seed, index]))
        ]

    attempts = {}
    for origin in origins:
        cases = evenly_spaced([case for case in usable if case.origin == origin], fit.plan.corrector.cases)
        pairs = shared_out(segment_case, list(enumerate(cases)), "segmenting", fit.model.format_version.device)
        attempts[origin] = [attempt for pair in pairs for attempt in pair if attempt]
    if not any(attempts.values()):
        raise InputError(f"no case shows the gland in {LEAST_SLICES} slices; take the corrector out of plan.json")
    return {origin: some for origin, some in attempts.items() if some}


@dataclass
class ClickBatches(torch.utils.data.Dataset):
    """Item i is the whole batch of step i. Its label holds the error, and each voxel's weight in the loss."""

    fit: InitVar[NetworkFit]  # not kept: its networks are on a device, and cannot be sent to a loader process
    shares: Mapping[str, float]  # of each origin of case
    damage: Sequence[Waver | Spill | Miss]
    label_noise: Mapping[str, float]  # the most, for each origin
    clicks_a_mask: int
    mended_mm: Range  # how far round a click its error is put right
    careless_share: float  # of clicks that are not at the deepest point
    rotation_degrees: Sequence[float]  # deviations about z, y and x
    log_zoom: float
    log_contrast: Range
    offset_hu: Range
    noise_hu: Range

    def __post_init__(self, fit: NetworkFit) -> None:
        assert fit.plan.corrector is not None
        self.settings, self.window_hu, self.seed = fit.plan.corrector, fit.plan.window_hu, [fit.seed, ranks.rank()]
        self.attempts = attempts_by_origin(fit, self.shares)
        self._offsets_mm = offsets_mm(self.settings.patch, self.settings.spacing_mm)

    def __len__(self) -> int:
        return self.settings.steps

    def _attempt(self, random: np.random.Generator) -> tuple[str, Attempt]:
        """Of one origin by its share, and then by its number of slices."""
        shares = np.array([self.shares[origin] for origin in self.attempts])
        origin, some = list(self.attempts.items())[random.choice(len(shares), p=shares / shares.sum())]
        slices = np.array([attempt.maps.shape[1] for attempt in some])
        return origin, some[random.choice(len(some), p=slices / slices.sum())]

    def _click(self, errors: torch.Tensor, random: np.random.Generator) -> tuple[np.ndarray, bool] | None:
        """About the deepest voxel of what is missed and what is too much, (2, z, y, x); and whether it is missed."""
        if (box := boxes.bounding_box((errors > 0.5).numpy().any(0))) is None:
            return None
        box = boxes.padded(box, 2, errors.shape[1:])
        errors = errors[:, *box]
        wrong = torch.from_numpy(np.argwhere(errors.numpy() > 0.5))
        depths = (bulk(errors) * errors)[*wrong.T].double().numpy()
        if depths.max(initial=0) < LEAST_BULK:
            return None
        if random.random() < self.careless_share:
            kind, *voxel = wrong[random.choice(len(wrong), p=depths**6 / (depths**6).sum())].tolist()
        else:
            kind, *voxel = wrong[int((depths * random.uniform(0.9, 1, len(depths))).argmax())].tolist()
        return voxel + boxes.starts(box), kind == 0

    def _patches(
        self, maps: torch.Tensor, voxel: np.ndarray, spacing_mm: np.ndarray, random: np.random.Generator
    ) -> torch.Tensor:
        """The maps round the voxel, turned and zoomed, and then one more that says where the case ends."""
        turn = Rotation.from_rotvec(random.normal(0, self.rotation_degrees), degrees=True).as_matrix()
        to_voxels = turn * np.exp(random.uniform(-self.log_zoom, self.log_zoom)) / spacing_mm
        centre, size = voxel + random.uniform(-0.3, 0.3, 3) + 0.5, torch.tensor(maps.shape[1:])
        grid = (
            self._offsets_mm @ torch.from_numpy(to_voxels).float() + torch.from_numpy(centre).float()
        ) * 2 / size - 1
        patches = functional.grid_sample(maps[None], grid.flip(-1)[None], padding_mode="border", align_corners=False)[0]
        return torch.cat([patches, (grid.abs().amax(-1) <= 1)[None]])

    def _image(self, hu: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
        noise = torch.from_numpy(random.standard_normal(hu.shape, np.float32)) * random.uniform(*self.noise_hu)
        hu = hu + hu.clamp(min=0) * np.expm1(random.uniform(*self.log_contrast)) + random.uniform(*self.offset_hu)
        return normalise(hu + noise, *self.window_hu)

    def _session(self, random: np.random.Generator) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The clicks of one user on one mask. Each is roughly put right, so that later errors are smaller."""
        origin, attempt = self._attempt(random)
        (hu, gland, heeded), mask = attempt.maps[:3].float(), wrong_mask(attempt, self.damage, random)
        gland = as_another_drew_it(attempt, gland, random.uniform(0, self.label_noise[origin]), random)
        for _ in range(self.clicks_a_mask):
            errors = torch.stack([gland - mask, mask - gland]).clamp(min=0)
            if (click := self._click(errors * heeded, random)) is None:
                return
            voxel, adds = click
            error = errors[0 if adds else 1]
            yield self._sample(torch.stack([hu, mask, error, heeded]), voxel, adds, attempt.spacing_mm, random)
            mended = attempt.lump(voxel, random.uniform(*self.mended_mm), random, rough=False).div_(4).clamp_(0, 1)
            mask = mask + error * mended * (1 if adds else -1)

    def _sample(
        self, maps: torch.Tensor, voxel: np.ndarray, adds: bool, spacing_mm: np.ndarray, random: np.random.Generator
    ) -> tuple[torch.Tensor, torch.Tensor]:
        hu, mask, error, heeded, in_scan = self._patches(maps, voxel, spacing_mm, random)
        changeable = 1 - mask if adds else mask
        label = torch.stack([(error / changeable.clamp(min=1e-3)).clamp(max=1), changeable * heeded * in_scan])
        return click_input(self._image(hu, random), mask, in_scan > 0, self._offsets_mm.norm(dim=-1), adds), label

    def __getitem__(self, step: int) -> dict[str, torch.Tensor]:
        random = np.random.default_rng([*self.seed, step])
        samples = chain.from_iterable(map(self._session, repeat(random)))
        images, labels = zip(*islice(samples, self.settings.batch))
        return {"image": torch.stack(images), "label": torch.stack(labels)}


class ClickLoss(torch.nn.Module):
    """Cross-entropy over the voxels that the click may change, so that the answer is a true chance.

    A sample is weighed by the size of the answer, and not of the error: that would teach it to answer too little.
    """

    def forward(self, logits: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        logits, (error, weight) = logits.flatten(1), label.flatten(2).unbind(1)
        entropy = functional.binary_cross_entropy_with_logits(logits, error, weight, reduction="none").sum(1)
        return (entropy / ((logits.detach().sigmoid() * weight).sum(1) + SMALL_ERROR_VOXELS)).mean()
