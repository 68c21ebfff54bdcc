"""The augmentations that `configs/train.yaml` lists. Each changes a whole batch, by draws from the batch's own seed."""

from pancreaseg.training.augment.anatomy import Mirror, RandSlabCrop, Warp
from pancreaseg.training.augment.appearance import (
    Blur,
    ContrastPhase,
    Floor,
    GlandEnhancement,
    Mottle,
    Noise,
    RandomFilter,
    RepaintFat,
    Unevenness,
    WeakContrast,
)
from pancreaseg.training.augment.clinical import RandLesion, RandSliceThickness, RandStructureEnhancement
from pancreaseg.training.augment.guidance import DamageGuidance, Displace, Drop, Fade, Haze, Leak, ShiftGuidance, Soften
from pancreaseg.training.augment.prepare import Augment

__all__ = [
    "Augment",
    "Blur",
    "ContrastPhase",
    "DamageGuidance",
    "Displace",
    "Drop",
    "Fade",
    "Floor",
    "GlandEnhancement",
    "Haze",
    "Leak",
    "Mirror",
    "Mottle",
    "Noise",
    "RandLesion",
    "RandSlabCrop",
    "RandSliceThickness",
    "RandStructureEnhancement",
    "RandomFilter",
    "RepaintFat",
    "ShiftGuidance",
    "Soften",
    "Unevenness",
    "Warp",
    "WeakContrast",
]
