"""The structures that a network can predict, and what a label says of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

GLAND = "pancreas"  # the whole gland, with whatever lies inside it
LESION, DUCT = "lesion", "duct"
INSIDE_GLAND = (LESION, DUCT)
NEIGHBOURS = ("duodenum", "stomach", "bowel", "arteries", "veins", "liver", "spleen", "kidneys", "spine")
GUT = NEIGHBOURS[:3]  # what the gland is most often confused with
STRUCTURES = (GLAND, *INSIDE_GLAND, *NEIGHBOURS)


@dataclass(frozen=True)
class Labels:
    """What one label says, as boolean masks on one grid.

    A structure with no mask is unknown, which is not background. Nothing at all is known where `ignored` is set.
    The mask of a structure in `incomplete` holds only some of it, such as the aorta of the arteries: its voxels are
    positives, and the voxels outside it are unknown.
    """

    masks: Mapping[str, np.ndarray]
    affine: np.ndarray
    ignored: np.ndarray | None = None
    incomplete: frozenset[str] = frozenset()
