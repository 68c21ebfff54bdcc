"""What the report calls each metric."""

from pancreaseg.evaluation.summary import STRUCTURE_COLUMNS

METRIC_NAMES = {
    "dice": "Dice",
    "slice_dice": "Mean Dice of a slice",
    "jaccard": "Jaccard index",
    "precision": "Precision",
    "recall": "Recall",
    "surface_dice": "Surface within 2 mm",
    "lesion_coverage": "Share of the lesion covered",
    "voe": "Volumetric overlap error",
    "rvd": "Relative volume difference",
    "fn": "False negatives: missed, over the union",
    "fp": "False positives: extra, over the union",
    "rmse": "Root mean square error",
    "hausdorff_mm": "Hausdorff distance (mm)",
    "hd95_mm": "95th percentile distance (mm)",
    "mean_surface_mm": "Mean surface distance (mm)",
    "false_positive_ml": "Extra volume (mL)",
    "error_ml": "Error volume: extra and missed (mL)",
    **{column: f"Dice of the {structure}" for structure, column in STRUCTURE_COLUMNS.items()},
}


def step_name(column: str) -> str:
    return column.removeprefix("dice_").replace("_", " ").replace("coarse", "network 1")


def metric_name(column: str) -> str:
    return METRIC_NAMES.get(column) or f"Dice after {step_name(column)}"
