"""Network 1 over a whole scan."""

from collections.abc import Mapping

import torch
from torch.nn import functional

from pancreaseg.networks.unet import UNet
from pancreaseg.plan import Plan
from pancreaseg.structures import GUT, STRUCTURES

ABSENT_LOGIT = -12.0
LOGIT_LIMIT = 9.0  # keeps the map away from 0 and 1
VIEW_AXIS = {"axial": 0, "coronal": 1, "sagittal": 2}
CPU_BATCH_VOXELS = 120_000
# Logits (channels, z, y, x) of the outlined structures and then of the gut, if it is known; and the neighbours' codes.
Prediction = tuple[torch.Tensor, torch.Tensor]


def certainty(logits: torch.Tensor) -> torch.Tensor:
    """Near 1 for voxels that are surely gland, and near 0 already at even odds."""
    return logits.sigmoid() ** 4


def predict_slices(network: UNet, slices: torch.Tensor, plan: Plan) -> Prediction:
    voxels = CPU_BATCH_VOXELS * network.stem_stride**2 if slices.device.type == "cpu" else 4_000_000
    count, outlined, codes = len(plan.outlined), [], []
    code_of = torch.tensor([STRUCTURES.index(name) for name in plan.structures], device=slices.device).byte()
    for part in slices.split(max(1, voxels // (slices.shape[1] * slices.shape[2]))):
        logits = network(part[:, None])
        gut = [logits[:, count : count + len(GUT)].amax(1)] if plan.knows_gut else []
        outlined.append(torch.stack([*logits[:, :count].unbind(1), *gut]))
        if plan.neighbours:
            best, channel = logits[:, count:].max(1)
            codes.append(code_of[count + channel] * (best > 0))
    return torch.cat(outlined, 1), torch.cat(codes) if codes else torch.zeros_like(slices, dtype=torch.uint8)


def _scouted(network: UNet, image: torch.Tensor, slice_mm: float, plan: Plan) -> Prediction:
    """Look at every few slices, and then only at those near a sign of the gland.

    A slice that is passed over takes its neighbouring organs from the nearest scout.
    """
    step, index = max(1, round(plan.locate.scout_mm / slice_mm)), torch.arange(len(image), device=image.device)
    scouts = (index % step == 0) | (index == len(image) - 1)
    logits = image.new_full((len(plan.outlined) + plan.knows_gut, *image.shape), ABSENT_LOGIT)
    logits[:, scouts], codes = predict_slices(network, image[scouts], plan)
    codes = codes[((index + step // 2) // step).clamp(max=len(codes) - 1)]
    seen = (logits[0].amax((1, 2)).sigmoid() > plan.locate.scout_probability).float()
    near = functional.max_pool1d(seen[None], 2 * step + 1, 1, step)[0].bool() & ~scouts
    if near.any():
        logits[:, near], codes[near] = predict_slices(network, image[near], plan)
    return logits, codes


def _resized(volumes: torch.Tensor, slices: int) -> torch.Tensor:
    return functional.interpolate(volumes[None], size=(slices, *volumes.shape[2:]), mode="trilinear")[0]


def predict_volume(
    networks: Mapping[str, UNet], image: torch.Tensor, spacing_mm: tuple[float, ...], plan: Plan
) -> Prediction:
    """The mean logit over the views (Ma et al., Eq. 1, as corrected). `image` is (z, y, x) and normalised."""
    if len(networks) == 1:
        return _scouted(networks["axial"], image, spacing_mm[0], plan)
    axial, codes = predict_slices(networks["axial"], image, plan)
    views, cubic = [axial], _resized(image[None], max(1, round(len(image) * spacing_mm[0] / spacing_mm[1])))[0]
    for view, network in networks.items():
        # A slab thinner than a network's stride shows it no anatomy from the side.
        if view != "axial" and len(cubic) >= 2 * network.stride:
            logits = predict_slices(network, cubic.movedim(VIEW_AXIS[view], 0), plan)[0]
            views.append(_resized(logits.movedim(1, 1 + VIEW_AXIS[view]), len(image)))
    return torch.stack(views).clamp(-LOGIT_LIMIT, LOGIT_LIMIT).mean(0), codes
