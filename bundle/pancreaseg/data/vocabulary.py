"""The names that label sets use, and the structure that each stands for."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from pancreaseg.structures import DUCT, GLAND, INSIDE_GLAND, LESION, STRUCTURES

OTHER = "other"  # something that is none of the structures
IGNORE = "ignore"  # nnU-Net's mark for voxels that nobody labelled
MEANINGS = (*STRUCTURES, OTHER, IGNORE)

FILLERS = r"\d+|left|right|l|r|lt|rt|of|the|and|with|whole|label|mask|seg|segment|segmentation"
PANCREAS = r"pan[ck]reas|pancreatic|panc"
PARTS = r"gland|head|neck|body|tail|uncinate|process|parenchyma|tissue|normal|healthy"
PANCREATIC_LESIONS = r"pdac|ipmn|pnet|pannet"
LESIONS = r"lesions?|tumou?rs?|cancer|mass(es)?|cysts?|(adeno)?carcinoma|neoplasm|metastas[ie]s"
LESION_TYPES = r"ductal|cystic|solid|neuroendocrine|primary"
# Each pattern is a whole name, without its fillers. The odd spellings are those of AMOS, BTCV and AbdomenAtlas.
NEIGHBOURS = {
    "duodenum": r"duodenum",
    "stomach": r"stomach|sto",
    "bowel": r"(small |large )?(bowel|intestines?)( small| large)?|(sigmoid )?colon|jejunum|ileum|rectum",
    "arteries": r"(abdominal )?(aorta|arota)|sma|(co?eliac|brachiocephalic) (trunk|truck|axis)"
    r"|(?!pulmonary)(\w+ )*arter(y|ies)",
    "veins": r"veins|ivc|smv|postcava|((inferior|superior) )?vena cava( inferior| superior)?"
    r"|((portal|splenic|superior|inferior|mesenteric) (veins? )?)+veins?",
    "liver": r"liver",
    "spleen": r"spleen",
    "kidneys": r"kidneys?|[lr]kid",
    "spine": r"spine|sacrum|vertebrae?( [cts])?",
}
# Whole names, and then words of which one is enough, for what is none of the structures.
OTHER_NAMES = r"background|clear|body|external|gall|eso|[lr]a[dg]|cbd|(\w+ )+(veins?|vena|vessels?)"
OTHER_WORDS = (
    r"adrenals?|gallbladder|bladder|bile|biliary|o?esophagus|prostate|uterus|lungs?|trachea|bronchus|pulmonary|heart"
    r"|atrial|brain|skull|face|thyroid|spinal|spinalcord|cord|ribs?|costal|sternum|clavicula|scapula|humerus|femur"
    r"|femoral|hip|bones?|autochthon|gluteus|iliopsoas|muscles?|fat|skin|lymph|stent|couch|scribbles"
)
PLANNING_VOLUMES = r"ptv|ctv|itv|prv"  # radiotherapy's margins round something else
# For each structure that label sets divide, a pattern for each part that a complete annotation names.
REQUIRED_PARTS = {
    "bowel": (r"\b(small|ileum)\b", r"\b(large|(?<!sigmoid )colon)\b"),
    "arteries": (r"\b(aorta|arota)\b", r"\b(co?eliac|sma|mesenteric|iliac)\b"),
    "veins": (r"\b(ivc|postcava|(?<!superior )vena cava(?! superior))\b", r"\bportal\b"),
    "kidneys": (r"\b(left|l|lt|lkid)\b", r"\b(right|r|rt|rkid)\b"),
    "spine": tuple(rf"\b{level}\b" for level in ("t 10", "t 11", "t 12", "l 1", "l 2", "l 3", "l 4", "l 5")),
}
GROUP_NAMES = r"bowel|intestines?|arter(y|ies)|veins|kidneys?|spine|vertebrae"
GROUP_NAME_FILLERS = r"the|whole|label|mask|seg|segment|segmentation"


def _split_name(name: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", plain).lower())


def _words(name: str) -> list[str]:
    return _without(FILLERS, _split_name(name))


def _without(pattern: str, words: list[str]) -> list[str]:
    return [word for word in words if not re.fullmatch(pattern, word)]


def _has(pattern: str, words: list[str]) -> bool:
    return _without(pattern, words) != words


def _in_pancreas(words: list[str]) -> str | None:
    rest = _without(f"{PANCREAS}|{PARTS}", words)
    if not rest:
        return GLAND if _has(PANCREAS, words) else None
    if _without("main", rest) in (["duct"], ["mpd"]):
        return DUCT
    lesions = f"{LESIONS}|{PANCREATIC_LESIONS}"
    return LESION if _has(lesions, rest) and not _without(f"{lesions}|{LESION_TYPES}", rest) else None


def _neighbour(words: list[str]) -> str | None:
    return next((name for name, pattern in NEIGHBOURS.items() if re.fullmatch(pattern, " ".join(words))), None)


def _alone(words: list[str]) -> str | None:
    """What a name means with no regard to the others in its set."""
    if words in (["ignore"], ["ignored"]):
        return IGNORE
    if found := _in_pancreas(words) or _neighbour(words):
        return found
    is_other = re.fullmatch(OTHER_NAMES, " ".join(words)) or _has(OTHER_WORDS, words)
    return OTHER if _has(PLANNING_VOLUMES, words) or (is_other and not _has(PANCREAS, words)) else None


def _owns_lesions(names: list[list[str]]) -> bool:
    """Whether a bare `tumor` or `duct` among these names can only be the pancreas's."""
    organs = {_alone(words) for words in names if words not in (["background"], ["clear"])}
    if GLAND not in organs:
        return organs <= {*INSIDE_GLAND, IGNORE, None}
    return not organs & {"liver", "kidneys"}


def _among(words: list[str], names: list[list[str]]) -> str | None:
    found = _alone(words)
    if found in INSIDE_GLAND and not _has(f"{PANCREAS}|{PANCREATIC_LESIONS}|mpd", words):
        return found if _owns_lesions(names) else None
    if words == ["body"] and (["head"] in names or ["tail"] in names):
        return None  # the gland's body, and not the patient's
    if found is None and (organ := _neighbour(_without(LESIONS, words))):
        return organ if organ in map(_alone, names) else OTHER  # a cyst is part of its kidney, but is not a kidney
    return found


def meanings_of(names: Iterable[str], given: Mapping[str, str]) -> dict[str, str | None]:
    """The meaning of each name of one label set, or None where it is not known. What is `given` comes first."""
    words = {name: _words(given.get(name, name)) for name in names}
    return {name: given.get(name) or _among(words[name], list(words.values())) for name in words}


def find_named_parts(structure: str, names: Iterable[str]) -> frozenset[str] | None:
    """Find which parts of `structure` a label set names, if it names only some, as `aorta` is of the arteries.

    Args:
        structure: One of `MEANINGS`.
        names: All names of the label set that map to `structure`.

    Returns:
        None if the structure is complete. Otherwise its named parts, in a form that ignores their spelling.
    """
    if structure not in REQUIRED_PARTS:
        return None
    split_names = [_without(GROUP_NAME_FILLERS, _split_name(name)) for name in names]
    part_names = [" ".join(words) for words in split_names if not _has(LESIONS, words)]
    if any(re.fullmatch(GROUP_NAMES, name) for name in part_names):
        return None
    required_parts = REQUIRED_PARTS[structure]
    parts = {name: {part for part in required_parts if re.search(part, name)} for name in part_names}
    named_parts = frozenset(part for name in part_names for part in parts[name] or [name])
    return None if named_parts.issuperset(required_parts) else named_parts
