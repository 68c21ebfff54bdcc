"""One sweep of network 2 over a crop: P[i] moves a share of the way to f(P[i-1], I[i], P[i+1])."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.networks.guidance import guided_input, neighbour_maps
from pancreaseg.plan import RecurrentPlan

BATCH = 12  # slices a call on a CPU, so that the feature maps stay in cache
NEAR_BATCH = 6  # with `context_mm`, on any device: these slices share one area, which shapes the answer
FAINTEST = 0.1  # the least probability that is a sign of the gland
STRIDE = 16  # network 2 would pad an area to a multiple of about this


def update_order(slices: int, plan: RecurrentPlan) -> list[torch.Tensor]:
    """The groups of slices that are updated together, forward and then in reverse.

    Red-black groups hold no two slices that guide each other, so each can run as a batch.
    """
    index, colours = torch.arange(slices), plan.depth + 1
    forward = list(index.split(1)) if plan.order == "sequential" else [index[c::colours] for c in range(colours)]
    forward = [group for group in forward if len(group)]
    return forward + forward[::-1] if plan.bidirectional else forward


def _area(maps: torch.Tensor, context_mm: float | None, pixel_mm: float) -> Box | None:
    """The part of (n, channels, y, x) that network 2 is shown: all of it, or that much round any sign of the gland."""
    shape = np.array(maps.shape[2:])
    if context_mm is None:
        return boxes.box_between(0 * shape, shape, shape.tolist())
    if (found := boxes.bounding_box((maps.amax((0, 1)) > FAINTEST).cpu().numpy())) is None:
        return None
    size = np.ceil(np.add(boxes.sizes(found), 2 * context_mm / pixel_mm) / STRIDE) * STRIDE
    start = ((boxes.starts(found) + boxes.stops(found) - size) // 2).clip(0, (shape - size).clip(0))
    return boxes.box_between(start, start + size, shape.tolist())


def sweep(
    maps: Sequence[torch.Tensor],
    image: torch.Tensor,
    network: Callable[..., torch.Tensor],
    plan: RecurrentPlan,
    pixel_mm: float = 1.0,
    features: torch.Tensor | None = None,
) -> None:
    """Update in place the maps (z, y, x) of the network's first channels. The first, the gland's, is the guide.

    Any further channels are neighbouring organs, and a voxel is proposed only as far as it is none of them.
    If `features` (z, ...) is given, the network takes the features of the slices as its second argument, and sees the
    whole crop.
    """
    context_mm = plan.context_mm if features is None else None

    def propose(index: torch.Tensor) -> torch.Tensor:
        guides = neighbour_maps(maps[0], index, plan.depth)
        proposal = image.new_zeros(len(index), len(maps), *image.shape[1:])
        if area := _area(torch.cat([guides, maps[0][index, None]], 1), context_mm, pixel_mm):
            slices = guided_input(image[index, None], guides, plan.binary_guidance)[:, :, *area]
            logits = network(slices) if features is None else network(slices, features[index])
            own, organs = logits[:, : len(maps)].sigmoid(), logits[:, len(maps) :]
            proposal[:, :, *area] = own * (-organs.amax(1, keepdim=True)).sigmoid() if organs.numel() else own
        return proposal

    batch = NEAR_BATCH if context_mm else BATCH if image.device.type == "cpu" else 256
    previous, proposal = torch.empty(0, dtype=torch.long), image
    for group in update_order(len(image), plan):
        index = group.to(image.device)
        # At the turn the same slices come twice in a row with the same neighbours: the first answer serves again.
        if not torch.equal(group, previous):
            previous, proposal = group, torch.cat([propose(part) for part in index.split(batch)])
        for channel, probability in enumerate(maps):
            probability[index] = probability[index].lerp(proposal[:, channel], plan.update_share)
