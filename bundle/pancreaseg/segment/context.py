"""The 3D features of the crop, which a refinement network with 3D context computes once for all sweeps."""

import numpy as np

from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.networks.model import normalise
from pancreaseg.networks.volume_refiner import VolumeRefiner
from pancreaseg.segment.components import gland_parts
from pancreaseg.segment.state import Segmentation

MAX_ENCODING_COUNT = 3
MIN_MARGIN_FRACTION = 0.1  # of the plan's crop margin; a mask nearer to the crop's side may continue beyond it


def align_box(box: Box, strides: np.ndarray, shape: tuple[int, ...]) -> Box:
    """Widen `box` to sizes that are multiples of `strides`, as far as `shape` allows, so that no padding is needed."""
    sizes = np.ceil(boxes.sizes(box) / strides) * strides
    starts = (boxes.starts(box) - (sizes - boxes.sizes(box)) // 2).clip(0, (shape - sizes).clip(0))
    return boxes.box_between(starts, starts + sizes, shape)


def encode_crop(state: Segmentation, network: VolumeRefiner) -> None:
    """Set `state.features` if they are stale. The crop grows while the pancreas that they show reaches its side."""
    strides = np.array([network.slice_stride, network.stride, network.stride])
    encoding_count = 0
    while state.features is None:
        state.grow(align_box(state.box, strides, state.hu.shape))
        image = normalise(state.hu[state.box], *state.plan.window_hu)
        state.features = network.encode(image[:, None])
        encoding_count += 1
        if encoding_count < MAX_ENCODING_COUNT:
            probability = network.predict_unguided(state.features, *image.shape[1:])[:, 0].sigmoid().cpu().numpy()
            box = boxes.bounding_box(gland_parts(probability, state.spacing_mm, state.plan))
            state.grow_to_margin(MIN_MARGIN_FRACTION, box and boxes.shifted(box, boxes.starts(state.box)))
