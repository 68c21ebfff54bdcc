"""Flags for a mask whose geometry is not a pancreas's, whoever made it.

On 124 expert masks the volume is 22 to 207 mL, the length 111 to 295 mm and the thickness 15 to 34 mm, and none has a
detached component. The limits here lie outside those ranges.
"""

from pancreaseg.measure.gland import Gland
from pancreaseg.measure.parts import thickness_mm

VOLUME_RANGE_ML = (10.0, 250.0)
LENGTH_RANGE_MM = (80.0, 350.0)
MAX_THICKNESS_MM = 40.0
MAX_UNFLAGGED_GAP_MM = 15.0


def get_mask_flags(pancreas: Gland | None, volume_range_ml: tuple[float, float] = VOLUME_RANGE_ML) -> list[str]:
    """Return the flags that need no model. No lower limit applies to a mask that the scan's edge cuts."""
    if pancreas is None:
        return ["nothing_found"]
    is_cut = bool(pancreas.cut_faces)

    def is_outside(value: float, limits: tuple[float, float]) -> bool:
        return value > limits[1] or (value < limits[0] and not is_cut)

    course = pancreas.course
    volume_ml = len(pancreas.hu) * pancreas.scan.voxel_ml
    is_too_thick = course is not None and thickness_mm(volume_ml, course.length_mm) > MAX_THICKNESS_MM
    flags = {
        "cut_by_edge": is_cut,
        "implausible_volume": is_outside(volume_ml, volume_range_ml),
        "implausible_shape": is_too_thick or is_outside(course.length_mm if course else 0, LENGTH_RANGE_MM),
        "detached_component": course is not None and course.gap_mm > MAX_UNFLAGGED_GAP_MM,
    }
    return [flag for flag, is_raised in flags.items() if is_raised]
