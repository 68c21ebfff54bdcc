"""The measurements' names, in the order of the summary's columns. It imports nothing, since usage errors need them."""

PARTS = ("head", "body", "tail")
DENSITIES = ("hu_median", "hu_q1", "hu_q3", "hu_core", "fat_share")
SIZES = ("length_mm", "thickness_mm")
SPACINGS = ("spacing_x_mm", "spacing_y_mm", "spacing_z_mm")
MEASUREMENTS = (
    *("volume_ml", "hu_mean", "hu_deviation", *DENSITIES, "spleen_hu", "hu_minus_spleen"),
    *("phase", "slice_thickness_mm", *SPACINGS, *SIZES, "missing_parts"),
    *(f"{part}_{name}" for name in ("ml", *DENSITIES, *SIZES) for part in PARTS),
    *("lesion_ml", "lesion_count", "lesion_diameter_mm", "lesion_part", "upstream_thickness_mm", "duct_ml"),
)
# The values of a structure map. `undivided` is a pancreas that has no parts, as when the scan's edge cuts it.
STRUCTURE_VALUES = {"head": 1, "body": 2, "tail": 3, "lesion": 4, "duct": 5, "undivided": 6}
NESTED = ("extent_mm", "centre_ras_mm", "thickness_profile_mm")  # in the report alone
