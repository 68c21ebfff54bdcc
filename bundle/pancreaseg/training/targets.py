"""From what a label says to what the networks are scored on, and the loss over it.

A label is held as the gland's share of each voxel, and a map of codes for the other structures: each one's place in
STRUCTURES, 0 for none of them, or IGNORED. `known` says which of STRUCTURES the label speaks of.
"""

from collections.abc import Sequence

import torch
from monai.losses import DiceLoss
from torch.nn import functional

from pancreaseg.plan import Plan
from pancreaseg.structures import GLAND, INSIDE_GLAND, NEIGHBOURS, STRUCTURES

IGNORED = 255
UNKNOWN = -1.0  # a target that gives no loss
INSIDE_WEIGHT, NEIGHBOURS_WEIGHT = 0.4, 0.75  # each group's mean loss, against the gland's
UNGUIDED_WEIGHT = 1.0


def is_any_of(codes: torch.Tensor, names: Sequence[str]) -> torch.Tensor:
    table = torch.zeros(IGNORED + 1, dtype=torch.bool)
    table[[STRUCTURES.index(name) for name in names]] = True
    return table.to(codes.device)[codes.int()]


def targets(gland: torch.Tensor, codes: torch.Tensor, known: torch.Tensor, structures: Sequence[str]) -> torch.Tensor:
    """(n, structures, y, x), from 0 to 1 or UNKNOWN.

    A label also tells of structures that it does not name: the gland is no neighbour, and a neighbour is neither the
    gland nor another neighbour.
    """
    claimed, heeded, channels = (gland > 0.5) | is_any_of(codes, NEIGHBOURS), codes != IGNORED, []
    for name in structures:
        code = STRUCTURES.index(name)
        told = known[:, code, None] | (claimed & (name not in INSIDE_GLAND))
        channels.append(torch.where(told & heeded, gland if name == GLAND else (codes == code).float(), UNKNOWN))
    return torch.cat(channels, 1)


class PartialLabelLoss(torch.nn.Module):
    """The plan's loss for each structure, over the voxels where its target is known."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        squared, self.cross_entropy = plan.training.loss == "squared_dice", plan.training.loss == "dice_ce"
        smooth = 0.1 if squared else 1e-5
        self.dice = DiceLoss(batch=True, squared_pred=squared, smooth_nr=smooth, smooth_dr=smooth, reduction="none")
        groups = ((1.0, 1), (INSIDE_WEIGHT, len(plan.outlined) - 1), (NEIGHBOURS_WEIGHT, len(plan.neighbours)))
        self.weights = [weight / count for weight, count in groups for _ in range(count)]

    def forward(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """`logits` may have one channel more than `target`: a `VolumeRefiner`'s unguided logits of the pancreas."""
        weights = self.weights[: target.shape[1]]
        if logits.shape[1] > target.shape[1]:
            target = torch.cat([target, target[:, :1]], 1)
            weights = [*weights, UNGUIDED_WEIGHT]
        logits, known, target = logits.contiguous(), (target != UNKNOWN).float(), target.clamp(min=0)
        losses = self.dice(logits.sigmoid() * known, target).view(-1)
        if self.cross_entropy:
            voxels = functional.binary_cross_entropy_with_logits(logits, target, known, reduction="none")
            losses = losses + voxels.sum((0, 2, 3)) / known.sum((0, 2, 3)).clamp(min=known[0, 0].numel())
        return losses @ losses.new_tensor(weights)
