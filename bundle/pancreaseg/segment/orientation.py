"""Whether the anatomy agrees with the orientation that the header claims."""

import nibabel as nib
import numpy as np

from pancreaseg.geometry import boxes
from pancreaseg.geometry.grid import canonical, sparse_sample
from pancreaseg.geometry.scan import Scan
from pancreaseg.segment.mirrors import MIN_UPRIGHT, upright_share
from pancreaseg.segment.state import Neighbours, Segmentation

LANDMARK_ORGANS = {"liver", "spleen", "spine"}
MIN_SECTION_MM2 = {"liver": 2500.0, "spleen": 1000.0, "spine": 500.0, "kidneys": 1000.0}  # to be believed
MIN_LEAD_MM = 15.0  # how far an organ must lie on the wrong side of another
LIVER_OFF_CENTRE_MM = 10.0  # at least. In a mirror image network 1 finds some liver on either side.
MAX_TAIL_SLOPE = 0.45
LUNG_REACH_MM = 150.0
MAX_TILT_DEGREES = 31.0  # a gantry tilts up to 30


def _centre_mm(neighbours: Neighbours, name: str) -> np.ndarray:
    """An organ's (z, y, x). NaN if too little of it is seen, which makes every comparison false."""
    organ = neighbours.map_of(name)
    sections, plane = np.array([np.count_nonzero(p) for p in organ.probability]), organ.probability.sum(0, np.int32)
    if sections.max() * organ.spacing_mm[1:].prod() < MIN_SECTION_MM2[name]:
        return np.full(3, np.nan)
    medians = [np.searchsorted(counts.cumsum(), counts.sum() / 2) for counts in (sections, plane.sum(1), plane.sum(0))]
    return np.multiply(medians, organ.spacing_mm)


def organs_contradict(neighbours: Neighbours) -> bool:
    """The liver lies to the right of the spine and in front of it, to the right of the spleen, and over the kidneys."""
    liver, spleen, spine, kidneys = (_centre_mm(neighbours, name) for name in MIN_SECTION_MM2)
    leads_mm = [liver[1] - spine[1], liver[2] - spleen[2], liver[0] - kidneys[0]]
    return bool(liver[2] - spine[2] < LIVER_OFF_CENTRE_MM) or any(lead < -MIN_LEAD_MM for lead in leads_mm)


def tail_points_down(mask: np.ndarray) -> bool:
    """A gland rises from its head, on the right, to its tail. `mask` is (z, y, x) and whole."""
    z, x = np.nonzero(mask.any(1))
    return bool(np.ptp(z) and np.ptp(x) and np.corrcoef(z, x)[0, 1] > MAX_TAIL_SLOPE)


class CheckOrientation:
    """By the liver, the spleen and the spine. A model that does not know them has only the gland to go by."""

    def __call__(self, state: Segmentation) -> None:
        findings, gland = state.findings, state.gland_box()
        if set(state.plan.neighbours) >= LANDMARK_ORGANS:
            is_abdomen = gland is not None or not np.isnan(_centre_mm(state.neighbours, "kidneys")).any()
            findings.misoriented = is_abdomen and organs_contradict(state.neighbours)
            findings.evidence["upright"] = float(not findings.misoriented)
        elif gland:
            findings.evidence["upright"] = upright_share(state, gland[0])
            is_whole = not boxes.touches_edge(gland, state.hu.shape)
            findings.misoriented = findings.evidence["upright"] < MIN_UPRIGHT or (
                is_whole and tail_points_down(state.gland.mask)
            )


def lungs_are_below(scan: Scan, gland_ras: np.ndarray) -> bool:
    """Whether slices whose middle is largely air lie under the gland, and none over it."""
    sample, steps = sparse_sample(scan)
    affine = canonical(scan.voxels, scan.affine)[1] @ np.diag([*steps, 1])
    centre, spacing = nib.affines.apply_affine(np.linalg.inv(affine), gland_ras), nib.affines.voxel_sizes(affine)
    z, y, x = ((np.arange(n) - c) * mm for n, c, mm in zip(sample.shape, centre, spacing))
    behind = sample[:, (y > -90) & (y < 0)][:, :, np.abs(x) < 110]
    if not behind.size:
        return False
    lung = (((behind < -600) & (behind > -960)).mean((1, 2)) > 0.25) & (np.abs(z) < LUNG_REACH_MM)
    return bool(lung[z < 0].sum() * spacing[0] > 10 and not lung[z > 0].any())


def is_far_from_upright(scan: Scan) -> bool:
    """The networks see the scan's own planes, so these must be near the patient's."""
    cosines = np.abs(scan.affine[:3, :3] / scan.spacing_mm).max(0)
    return bool(cosines.min() < np.cos(np.radians(MAX_TILT_DEGREES)))
