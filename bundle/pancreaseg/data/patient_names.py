"""Infer patients from file and directory names. Ambiguous names are merged, since merging cannot leak a patient."""

import re
from collections.abc import Sequence

UNNAMED_PATIENT = "unnamed"
MIN_DIRECTORY_COUNT = 3  # one file name in this many directories is a description, and not a patient

PHASE = (
    r"((early|late)[ _-]?)?(arterial|portal([ _-]?venous)?|venous|delayed|equilibrium|native|plain|unenhanced"
    r"|(no|non|pre|post)[ _-]?contrast)([ _-]?phase)?"
)
VISIT = r"baseline|screening|follow[ _-]?up([ _-]?\d+)?|(pre|post)[ _-]?(op|treatment)|(visit|time[ _-]?point)[ _-]?\d+"
ACQUISITION = r"ct|cect|ncct|nc|none|art|ven|pvp?|(series|phase)[ _-]?\d+(-[0-9a-f]+)?|ses-[a-z0-9]+"
# These describe a scan after a patient's name or in a patient's directory. Alone, they may be all that identifies it.
TIME = r"(19|20)\d\d[_-]?(0[1-9]|1[0-2])[_-]?[0-3]\d|pre|post|before|after|fu\d*|tp?\d|(day|week|month|year)[ _-]?\d+"
FILE_ROLE = r"images?|imaging|img|scans?|volume|dicom|series|phase|labels?|masks?|seg|segmentations?|pancreas"

DATASET_DIRECTORY = re.compile(
    r"train(ing)?|val(id(ation)?)?|test(ing)?|(images|labels)t[rs]|unlabell?ed|data(set)?|nifti|raw", re.IGNORECASE
)
DESCRIPTION = re.compile(rf"({PHASE}|{VISIT}|{ACQUISITION}|{FILE_ROLE}|[\W_])+", re.IGNORECASE)
TIMED_DESCRIPTION = re.compile(rf"({PHASE}|{VISIT}|{ACQUISITION}|{FILE_ROLE}|{TIME}|[\W_])+", re.IGNORECASE)
AFFIXES = re.compile(rf"^(({PHASE}|{VISIT})[ _-]+)+|([ _-]+({PHASE}|{VISIT}|{ACQUISITION}|{TIME}))+$", re.IGNORECASE)

NameParts = tuple[str, ...]  # a scan's directories, outermost first, and then its name


def _select_candidates(name_parts: NameParts) -> NameParts:
    """Return the parts that may name a patient, without their phase, visit and series affixes."""
    names = [part for part in name_parts if not DESCRIPTION.fullmatch(part)]
    names = [name for name in names if not DATASET_DIRECTORY.fullmatch(name)] or names[-1:]
    candidates = [AFFIXES.sub("", name) for name in names if not TIMED_DESCRIPTION.fullmatch(name)]
    return tuple(candidates or names[-1:] or [UNNAMED_PATIENT])


def _are_numbered(names: set[str]) -> bool:
    return all(re.search(r"\D\d", name) for name in names)


def _is_named_by_directory(paths: set[NameParts]) -> bool:
    """Decide for paths that are linked by shared names: there are usually more patients than scans of each."""
    directories = {path[:-1] for path in paths}
    names = {path[-1] for path in paths}
    if len(names) == 1:
        return len(directories) >= MIN_DIRECTORY_COUNT
    if len(directories) == len(names):
        return _are_numbered({directory[-1] for directory in directories}) or not _are_numbered(names)
    return len(directories) > len(names)


def _find_paths_named_by_directory(paths: Sequence[NameParts]) -> set[NameParts]:
    """Return the paths whose last part describes a scan, as `march` does in `{ann,bob}/{march,june}`."""
    from scipy.cluster.hierarchy import DisjointSet  # `segment` imports this module, and must start quickly

    nested_paths = {path for path in paths if len(path) > 1}
    components = DisjointSet(nested_paths)
    first_paths: dict[str | NameParts, NameParts] = {}
    for path in nested_paths:
        for key in (path[:-1], path[-1]):
            components.merge(path, first_paths.setdefault(key, path))
    return {path for component in components.subsets() if _is_named_by_directory(component) for path in component}


def infer_patients(scans: Sequence[NameParts]) -> list[str]:
    """Return a patient for each scan: `arterial/p1`, `p1_venous`, `p1/ct` and `p1/baseline` all give `p1`."""
    paths = [_select_candidates(name_parts) for name_parts in scans]
    while named_by_directory := _find_paths_named_by_directory(paths):
        paths = [path[:-1] if path in named_by_directory else path for path in paths]
    return [path[-1] for path in paths]


def remove_channel_suffix(name: str) -> str:
    """nnU-Net ends an image's name with the number of its channel."""
    return re.sub(r"_\d{4}$", "", name)
