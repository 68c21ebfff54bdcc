"""The tissues that are rendered: which labels make each, its HU, and the structure that it teaches."""

import re
from enum import IntEnum, auto


class Tissue(IntEnum):
    FAT = 0
    AIR = auto()
    MUSCLE = auto()
    BONE = auto()
    VERTEBRA = auto()
    CARTILAGE = auto()
    LUNG = auto()
    HEART = auto()
    FLUID = auto()
    SOFT = auto()
    LIVER = auto()
    SPLEEN = auto()
    KIDNEY = auto()
    ARTERY = auto()
    CAVA = auto()
    PORTAL = auto()
    GLAND = auto()
    DUODENUM = auto()
    STOMACH = auto()
    SMALL_BOWEL = auto()
    COLON = auto()


MOBILE = (Tissue.STOMACH, Tissue.SMALL_BOWEL, Tissue.COLON)  # the duodenum is tied to the gland
HOLLOW = (Tissue.DUODENUM, *MOBILE)

# The first pattern that is found in a label's name decides. Arms and unknown labels are left out.
PATTERNS = {
    Tissue.GLAND: "pancrea",
    Tissue.FLUID: "bladder|cyst|spinal.c",
    Tissue.SOFT: "adrenal|oesophag|esophag|prostate|uterus|thyroid",
    Tissue.LIVER: "liver",
    Tissue.SPLEEN: "spleen",
    Tissue.KIDNEY: "kidney",
    Tissue.HEART: "heart|atri|ventric|pulmonary",
    Tissue.PORTAL: "portal|splenic.vein|mesenteric.vein",
    Tissue.CAVA: "cava|vena|vein|ivc",
    Tissue.ARTERY: "aorta|arter|trunk",
    Tissue.DUODENUM: "duoden",
    Tissue.STOMACH: "stomach",
    Tissue.COLON: "colon|rectum",
    Tissue.SMALL_BOWEL: "bowel|intestin",
    Tissue.LUNG: "lung|trachea",
    Tissue.VERTEBRA: "vertebra|spine|sacrum",
    Tissue.CARTILAGE: "cartilage",
    Tissue.BONE: "rib|hip|femur|sternum|scapula|clavic",
    Tissue.MUSCLE: "muscle|autochthon|psoas|gluteus",
}

# HU without contrast, and what a typical dose adds in the arterial and in the portal phase. A hollow organ's are its
# wall's, and the kidney's are its cortex's.
HU = {
    Tissue.FAT: (-100, 0, 0),
    Tissue.AIR: (-1000, 0, 0),
    Tissue.MUSCLE: (45, 6, 14),
    Tissue.BONE: (420, 0, 0),
    Tissue.VERTEBRA: (170, 5, 10),
    Tissue.CARTILAGE: (100, 0, 0),
    Tissue.LUNG: (-820, 0, 0),
    Tissue.HEART: (42, 170, 90),
    Tissue.FLUID: (14, 0, 0),
    Tissue.SOFT: (32, 35, 40),
    Tissue.LIVER: (54, 16, 54),
    Tissue.SPLEEN: (47, 65, 68),
    Tissue.KIDNEY: (33, 140, 140),
    Tissue.ARTERY: (42, 270, 120),
    Tissue.CAVA: (41, 45, 80),
    Tissue.PORTAL: (41, 75, 125),
    Tissue.GLAND: (42, 62, 52),
    Tissue.DUODENUM: (35, 45, 48),
    Tissue.STOMACH: (34, 34, 42),
    Tissue.SMALL_BOWEL: (35, 50, 54),
    Tissue.COLON: (28, 22, 30),
}

NEIGHBOUR_TISSUES = {
    "duodenum": (Tissue.DUODENUM,),
    "stomach": (Tissue.STOMACH,),
    "bowel": (Tissue.SMALL_BOWEL, Tissue.COLON),
    "arteries": (Tissue.ARTERY,),
    "veins": (Tissue.CAVA, Tissue.PORTAL),
    "liver": (Tissue.LIVER,),
    "spleen": (Tissue.SPLEEN,),
    "kidneys": (Tissue.KIDNEY,),
    "spine": (Tissue.VERTEBRA,),
}


def tissue_named(name: str) -> Tissue:
    return next((tissue for tissue, pattern in PATTERNS.items() if re.search(pattern, name.lower())), Tissue.FAT)
