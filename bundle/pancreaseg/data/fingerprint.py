"""Check each case, and summarise a dataset with every patient counting once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import nibabel as nib
import numpy as np
from tqdm import tqdm

from pancreaseg.data.anatomy import Anatomy
from pancreaseg.data.cases import Case, Dataset, naming_case
from pancreaseg.data.folds import GLAND_KINDS, NO_PANCREAS
from pancreaseg.data.legend import Meaning, describe
from pancreaseg.data.training_scans import compute_scan_digest
from pancreaseg.errors import InputError
from pancreaseg.geometry import boxes
from pancreaseg.geometry.grid import canonical, sparse_sample
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.checks import check_hounsfield
from pancreaseg.io.labels.read import read_label_file
from pancreaseg.io.labels.segments import LabelFile
from pancreaseg.structures import GLAND, INSIDE_GLAND, STRUCTURES, Labels

FINGERPRINT_VERSION = 2
MAX_CLIPPED_FRACTION = 0.2  # of the patients, whose images may be clipped inside `image_hu_range`
PLAUSIBLE_ML = (10.0, 400.0)
PLAUSIBLE_EXTENT_MM = (160.0, 180.0, 260.0)


@dataclass
class CaseFacts:
    name: str
    patient: str
    kind: str  # as `kind_of` gives it, or mask (no image), or partial (the gland is unknown)
    structures: list[str]  # those that the label marks
    digest: str | None = None  # of a sample of the voxels, to find one scan under two names
    spacing_mm: list[float] | None = None
    extent_mm: list[float] = field(default_factory=lambda: [0.0] * 3)
    volume_ml: float = 0.0
    uncut: bool = False
    slices: int = 0
    hu_quantiles: list[float] | None = None
    hu_range: list[float] | None = None  # the lowest and highest value in a sample of the image
    meanings: list[Meaning] = field(default_factory=list)


def kind_of(gland: np.ndarray) -> str:
    """`no_pancreas`, `slice`, `slab` if the volume's edge cuts the gland, or else `whole`."""
    box = boxes.bounding_box(gland)
    if box is None:
        return NO_PANCREAS
    if min(gland.shape) == 1:
        return "slice"
    return "slab" if boxes.touches_edge(box, gland.shape) else "whole"


def _checked_image(case: Case) -> tuple[Scan, str]:
    """The case's image, and a digest of a sample of its voxels."""
    scan = case.read_image()
    if not case.clipped_to_hu:
        check_hounsfield(scan)
    return scan, compute_scan_digest(scan)


def _measure_gland(facts: CaseFacts, labels: Labels, scan: Scan | None) -> None:
    stored = labels.masks[GLAND]
    gland, affine = canonical(stored, labels.affine)
    box, extent = boxes.bounding_box(stored), boxes.bounding_box(gland)
    assert box and extent
    spacing, kind = nib.affines.voxel_sizes(affine), kind_of(gland)
    facts.kind, facts.uncut, facts.slices = kind if scan else "mask", kind == "whole", gland.shape[0]
    facts.spacing_mm, facts.extent_mm = spacing.round(4).tolist(), (spacing * boxes.sizes(extent)).round(1).tolist()
    facts.volume_ml = round(int(gland[extent].sum()) * float(abs(np.linalg.det(affine[:3, :3]))) / 1000, 2)
    if scan:
        sample = sparse_sample(scan)[0]
        facts.hu_range = [float(sample.min()), float(sample.max())]
    if scan and not scan.clipped_to_hu:
        inside = scan.values(scan.voxels[box][stored[box]])
        facts.hu_quantiles = np.quantile(inside, (np.arange(200) + 0.5) / 200).round(1).tolist()


def _check_orientation(label: LabelFile) -> None:
    if label.grid and not label.grid.has_orientation:
        raise InputError(f"{label.source}: has no orientation (no qform or sform), and no image to infer it from")


def _examine(case: Case, needs_gland: bool) -> CaseFacts:
    scan, digest = _checked_image(case) if case.image else (None, None)
    reading = case.read_meanings()
    if reading and not scan:
        _check_orientation(reading.file)
    labels = case.lay(reading, scan)
    # A structure that every label covers only in part would have no negative examples, so it is not planned.
    marked = [name for name, mask in labels.masks.items() if name not in labels.incomplete and mask.any()]
    facts = CaseFacts(case.name, case.patient, NO_PANCREAS if case.no_pancreas else "partial", marked, digest)
    facts.meanings = reading.meanings if reading else []
    if case.no_pancreas and {GLAND, *INSIDE_GLAND} & set(marked):
        raise InputError(f"is listed as having no pancreas, but {case.label} marks one; mend whichever is wrong")
    if needs_gland and not case.no_pancreas:
        if GLAND not in marked:
            raise InputError(
                f"{case.label} marks no pancreas; label it, or if the scan shows none, list it under no_pancreas in "
                "dataset.json"
            )
        _measure_gland(facts, labels, scan)
    return facts


def examine(case: Case, needs_gland: bool = True) -> CaseFacts:
    """Measure a case, and refuse it if it is unfit to train on."""
    with naming_case(case.name):
        return _examine(case, needs_gland)


def _check_anatomy(entry: Anatomy) -> None:
    label = read_label_file(entry.label)
    _check_orientation(label)
    values = [segment.value for segment in label.segments]
    if not values:
        raise InputError(f"{entry.label}: marks nothing; take it out of the anatomy list")
    if unnamed := [value for value in values if value not in entry.names]:
        raise InputError(f"{entry.label}: has the values {unnamed[:8]}, which have no name; add them to its labels")


def _quantile(values: Sequence[Any], patients: Sequence[str], share: float) -> list[float]:
    """Column by column, with each patient's rows sharing one vote."""
    counts = Counter(patients)
    table, weights = np.array(values, float).reshape(len(patients), -1), np.array([1 / counts[p] for p in patients])
    order = table.argsort(0)
    rows = (weights[order].cumsum(0) >= share * weights.sum() - 1e-9).argmax(0)
    return np.take_along_axis(table, order, 0)[rows, range(table.shape[1])].tolist()


def _implausible(facts: CaseFacts) -> bool:
    too_small = facts.uncut and facts.volume_ml < PLAUSIBLE_ML[0]
    return too_small or facts.volume_ml > PLAUSIBLE_ML[1] or any(np.greater(facts.extent_mm, PLAUSIBLE_EXTENT_MM))


def _refuse_copies(checked: Sequence[CaseFacts]) -> None:
    seen: dict[str, CaseFacts] = {}
    for facts in checked:
        if facts.digest and (first := seen.setdefault(facts.digest, facts)).patient != facts.patient:
            raise InputError(f"cases {first.name} and {facts.name} are one scan under two patients; remove one")


def examine_all(dataset: Dataset) -> list[CaseFacts]:
    """Check every case, and say how its label was read. Returns the facts of those that may be learnt from."""
    labelled, held = len(dataset.training) + len(dataset.masks), len(dataset.validation)
    cases = tqdm(
        (*dataset.training, *dataset.masks, *dataset.validation, *dataset.unlabelled),
        "checking",
        leave=False,
        disable=None,
        unit="case",
    )
    checked = [examine(case, needs_gland=number < labelled + held) for number, case in enumerate(cases)]
    _refuse_copies(checked)
    for entry in dataset.anatomy:
        _check_anatomy(entry)
    print(f"Label values were taken as:\n{describe(meaning for facts in checked for meaning in facts.meanings)}")
    print(dataset.describe_patients())
    for line in dataset.left_out:
        print(f"Left out: {line}")
    return [*checked[:labelled], *(facts for facts in checked[labelled + held :] if facts.structures)]


def fingerprint(facts: list[CaseFacts]) -> dict[str, Any]:
    imaged = [f for f in facts if f.kind in GLAND_KINDS]
    if not imaged:
        raise InputError("no training scan with a pancreas is left; add labelled patients")
    stacks = [f for f in imaged if f.slices > 1] or imaged
    whole = [f for f in facts if f.uncut and not _implausible(f)]
    sized = whole or [f for f in facts if GLAND in f.structures]
    marked = {name for f in facts if f.kind != "mask" for name in f.structures}
    hu = [(value, f.patient) for f in imaged for value in f.hu_quantiles or ()]

    def quantile(group: list[CaseFacts], name: str, share: float) -> list[float]:
        return _quantile([getattr(f, name) for f in group], [f.patient for f in group], share)

    def hu_quantile(share: float) -> float:
        return _quantile([value for value, _ in hu], [patient for _, patient in hu], share)[0]

    return {
        "format_version": FINGERPRINT_VERSION,
        "structures": [name for name in STRUCTURES if name in marked],
        "patients": len({f.patient for f in imaged}),
        "slices": sum(f.slices for f in imaged),
        "whole_glands": len({f.patient for f in whole}),
        "spacing_mm": [quantile(stacks, "spacing_mm", 0.5)[0], *quantile(imaged, "spacing_mm", 0.5)[1:]],
        "organ_extent_mm": {"median": quantile(sized, "extent_mm", 0.5), "p95": quantile(sized, "extent_mm", 0.95)},
        "organ_volume_ml": [quantile(whole, "volume_ml", s)[0] for s in (0.02, 0.5, 0.98)] if whole else None,
        "organ_hu": [hu_quantile(share) for share in (0.005, 0.5, 0.995)] if hu else None,
        "image_hu_range": [
            quantile(imaged, "hu_range", 1 - MAX_CLIPPED_FRACTION)[0],
            quantile(imaged, "hu_range", MAX_CLIPPED_FRACTION)[1],
        ],
        "implausible": [
            f"{f.name}: the organ is {f.volume_ml:.0f} mL and {' x '.join(f'{mm:.0f}' for mm in f.extent_mm)} mm"
            for f in facts
            if _implausible(f)
        ],
        "cases": [
            {k: v for k, v in vars(f).items() if k not in ("hu_quantiles", "hu_range", "meanings")} for f in facts
        ],
    }
