"""A directory with one file per organ. Each file is a binary mask, a map of instances or a probability map."""

from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from pancreaseg.errors import InputError
from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.io.labels.find import label_name
from pancreaseg.io.labels.placement import Grid, check_nested, laid_on
from pancreaseg.io.labels.segments import LabelFile, Segment
from pancreaseg.io.read import ROUNDING_TOLERANCE, read_image

MAX_CLASS_VALUE = 8  # integers up to this are parts of the organ, such as its head, body and tail


def _is_label_map(values: np.ndarray) -> bool:
    """Return whether the values are a single integer, a few classes, or the numbers of connected components."""
    labels = np.rint(values)
    if np.abs(values - labels).max() > ROUNDING_TOLERANCE:
        return False
    distinct_values = np.unique(labels[labels > 0])
    if labels.max() <= MAX_CLASS_VALUE or len(distinct_values) == 1:
        return True
    if labels.max() > 2 * len(distinct_values):  # instances are numbered from 1, with few gaps
        return False
    components, component_count = ndimage.label(labels)
    foreground = components > 0
    component_values = np.zeros(component_count + 1, labels.dtype)
    component_values[components[foreground]] = labels[foreground]
    return np.array_equal(component_values[components[foreground]], labels[foreground])


def _binarize_values(values: np.ndarray, source: str) -> np.ndarray:
    """Return the non-zero voxels of a label map, or those of a probability map that are above one half."""
    minimum = float(values.min())
    maximum = float(values.max())
    if minimum >= -ROUNDING_TOLERANCE:
        if _is_label_map(values):
            return values > 0.5
        for scale, lowest_maximum in ((1, 0), (100, 99), (255, 128)):
            if lowest_maximum <= maximum <= scale + ROUNDING_TOLERANCE:
                return values > scale / 2
    raise InputError(
        f"{source}: its values, from {minimum:.4g} to {maximum:.4g}, are neither a mask nor clearly probabilities out "
        "of 1, 100 or 255; threshold it, and save it as a mask of 0 and 1"
    )


def _draw_file(path: Path, grid: Grid) -> tuple[np.ndarray, Box]:
    image = read_image(path)
    check_nested(Grid.of(image), grid)
    whole = tuple(slice(0, size) for size in image.voxels.shape)
    box = whole if image.intercept else boxes.bounding_box(image.voxels) or (slice(0, 1),) * 3
    values = image.values(np.nan_to_num(image.voxels[box]))
    return laid_on(_binarize_values(values, image.source), Grid.of(image).cropped(box), grid)


def read_organ_files(directory: Path, files: list[Path]) -> LabelFile:
    """Return one segment per file, named as the file is. A file is read only when its segment is drawn."""
    segments = tuple(Segment(None, label_name(file), partial(_draw_file, file)) for file in files)
    reference = next((file for file in files if "pancrea" in file.name.lower()), files[0])
    return LabelFile(str(directory), segments, Grid.of(read_image(reference)))
