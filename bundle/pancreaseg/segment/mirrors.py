"""The orientation check of a model that knows no organ but the gland: does it prefer a mirror image of the scan?"""

import torch

from pancreaseg.networks.model import normalise
from pancreaseg.segment.coarse import certainty, predict_slices
from pancreaseg.segment.state import Segmentation

SLICES = 4
MIRRORS = ((1,), (2,), (1, 2))
MIN_UPRIGHT, CLEARLY_UPRIGHT = 0.46, 0.62


def _share(state: Segmentation, levels: slice, count: int) -> float:
    overview, plan = state.overview, state.plan
    hu, logits = overview.hu[overview.trunk][levels], overview.logits[0, levels]
    some = torch.linspace(0, len(hu) - 1, count + 2)[1:-1].round().long().unique()
    slices = normalise(torch.cat([hu[some].flip(axes) for axes in MIRRORS]), *plan.window_hu)
    mirrored = predict_slices(state.model.coarse["axial"], slices, plan)[0][0]
    answers = torch.cat([logits[some], mirrored]).view(len(MIRRORS) + 1, -1)
    # So that a few certain voxels are not a certain gland.
    doubt = plan.locate.min_section_mm2 / (overview.spacing_mm[1] * overview.spacing_mm[2]) * len(some) / 2
    certain = (certainty(answers).sum(1) / (answers.sigmoid().sum(1) + doubt)) ** 2 + 1e-6
    return float(certain[0] / (certain[0] + certain[1:].max()))


def upright_share(state: Segmentation, gland_levels: slice) -> float:
    """How certain network 1 is of the scan as it lies, as a share of that and the same for the best mirror image.

    It has never seen a mirrored gland, so it does better the right way round. The gland's slices usually settle the
    matter; if they don't, the true gland may be elsewhere, and the whole scan is tried.
    """
    share = _share(state, gland_levels, SLICES)
    return share if share > CLEARLY_UPRIGHT else min(share, _share(state, slice(None), 3 * SLICES))
