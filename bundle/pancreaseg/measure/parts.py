"""Head, body and tail, by length along the centreline. docs/measurements.md gives the rule's grounds."""

import numpy as np

from pancreaseg.measure.centreline import Course
from pancreaseg.measure.gland import Gland
from pancreaseg.measure.names import PARTS

HEAD_SHARE = 0.4  # of the length; body and tail halve the rest
BORDERS = np.array([0, HEAD_SHARE, (1 + HEAD_SHARE) / 2, 1])
PROFILE_STEPS = 10
MAX_EXCLUDED_FRACTION = 0.15
BODY_AND_TAIL_MM = 115.0  # in a gland of median length; with less than this in view, the edge has reached the body
# The head is the gland's lowest part and the farthest to the right. The tail is the highest and the farthest left.
BEYOND_FACE = {(0, 0): "head", (2, -1): "head", (0, -1): "tail", (2, 0): "tail"}


def whole_course(gland: Gland) -> Course | None:
    """Return the centreline, or None if the scan's edge cuts the mask or much of the mask is far from the rest."""
    course = None if gland.cut_faces else gland.course
    return course if course and course.excluded_fraction <= MAX_EXCLUDED_FRACTION else None


def part_numbers(course: Course) -> np.ndarray:
    """Each voxel's place in PARTS."""
    head_end, body_end = BORDERS[1:3] * course.length_mm
    return (course.position_mm >= head_end).astype(np.uint8) + (course.position_mm >= body_end)


def missing_parts(gland: Gland) -> list[str]:
    """The parts that lie beyond the scan's edge, in whole or in part."""
    if not gland.cut_faces:
        return []
    if gland.course is None:
        return list(PARTS)
    numbers = part_numbers(gland.course)
    missing = {PARTS[n] for on_face in gland.cut_faces.values() for n in np.unique(numbers[on_face])}
    missing |= {BEYOND_FACE[face] for face in gland.cut_faces if face in BEYOND_FACE}
    missing |= {"body"} if gland.course.length_mm < BODY_AND_TAIL_MM else set()
    return [part for part in PARTS if part in missing]


def thickness_mm(volume_ml: float, length_mm: float) -> float:
    """The diameter of a round rod of this volume and length."""
    return round(float(2 * np.sqrt(1000 * volume_ml / length_mm / np.pi)), 1)


def thickness_profile_mm(course: Course, voxel_ml: float) -> list[float]:
    """In equal steps from head to tail."""
    counts = np.histogram(course.position_mm, PROFILE_STEPS, (0, course.length_mm))[0]
    return [thickness_mm(count * voxel_ml, course.length_mm / PROFILE_STEPS) for count in counts]
