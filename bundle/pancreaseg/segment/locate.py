"""The steps that find the gland in a whole scan, and crop to it."""

import nibabel as nib
import numpy as np
import torch
from torch.nn import functional

from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.networks.model import normalise
from pancreaseg.segment.coarse import ABSENT_LOGIT, certainty, predict_volume
from pancreaseg.segment.components import gland_parts
from pancreaseg.segment.state import Overview, Segmentation
from pancreaseg.segment.trunk import trunk_box


class FindTrunk:
    """Average the image down to network 1's grid, and leave out the table and the outer fat."""

    def __call__(self, state: Segmentation) -> None:
        plan, scale = state.plan, np.array([1, state.plan.coarse_factor, state.plan.coarse_factor])
        hu = functional.avg_pool2d(state.hu, plan.coarse_factor, ceil_mode=True)
        affine = state.affine @ nib.affines.from_matvec(np.diag(scale), (scale - 1) / 2)
        trunk = trunk_box(hu, state.spacing_mm[1] * plan.coarse_factor, plan.coarse.stride, plan.locate.min_field_mm)
        state.overview = Overview(hu, affine, trunk)


class RunNetwork1:
    """Map every structure of the plan over the trunk."""

    def __call__(self, state: Segmentation) -> None:
        overview = state.overview
        image = normalise(overview.hu[overview.trunk], *state.plan.window_hu)
        logits, overview.codes = predict_volume(state.model.coarse, image, overview.spacing_mm, state.plan)
        overview.logits, overview.gut = logits[: len(state.plan.outlined)], logits[-1] if state.plan.knows_gut else None


class CropToGland:
    """Put the maps on the working grid, within the plan's margin round the gland. They are empty if there is none."""

    def __call__(self, state: Segmentation) -> None:
        if state.given is None:
            self._crop(state, self._found(state))
        else:
            self._crop(state, found := self._given(state, state.given))
            state.set_gland(state.given[state.box].astype(np.float32) * (found is not None))
        state.record("coarse")

    @staticmethod
    def _found(state: Segmentation) -> Box | None:
        """The gland's box on network 1's grid. Some slice must show enough that is surely gland."""
        overview, logits = state.overview, state.overview.logits[0]
        probability = logits.sigmoid().cpu().numpy()
        gland = gland_parts(probability, overview.spacing_mm, state.plan)
        box, pixel_mm2 = boxes.bounding_box(gland), overview.spacing_mm[1] * overview.spacing_mm[2]
        if box is None or certainty(logits[box]).sum((1, 2)).max() * pixel_mm2 < state.plan.locate.min_section_mm2:
            return None
        state.findings.evidence["kept"] = float(gland.sum() / (probability > 0.5).sum())
        return boxes.shifted(box, boxes.starts(overview.trunk))

    @staticmethod
    def _given(state: Segmentation, given: np.ndarray) -> Box | None:
        state.findings.evidence["kept"] = 1.0
        pooled = functional.max_pool2d(torch.from_numpy(given).float(), state.plan.coarse_factor, ceil_mode=True)
        return boxes.bounding_box(pooled.numpy() > 0.5)

    @staticmethod
    def _crop(state: Segmentation, found: Box | None) -> None:
        if found is None:
            state.box = (slice(0, 1),) * 3
            state.maps = {name: state.hu.new_zeros(1, 1, 1) for name in state.plan.outlined}
            return
        overview, factor = state.overview, state.plan.coarse_factor
        margin = np.ceil(np.divide(state.plan.recurrent.crop_margin_mm, overview.spacing_mm) - 0.01)
        small, scale = boxes.padded(found, margin, overview.hu.shape), np.array([1, factor, factor])
        state.box = boxes.box_between(boxes.starts(small) * scale, boxes.stops(small) * scale, state.hu.shape)
        logits = torch.full_like(overview.hu[small[0]], ABSENT_LOGIT).repeat(len(overview.logits), 1, 1, 1)
        logits[:, :, overview.trunk[1], overview.trunk[2]] = overview.logits[:, small[0]]
        fine = functional.interpolate(logits[:, :, small[1], small[2]], scale_factor=float(factor), mode="bilinear")
        fine = fine[:, *(slice(0, n) for n in boxes.sizes(state.box))].sigmoid().contiguous()
        state.maps = dict(zip(state.plan.outlined, fine))


class DropStrays:
    """Keep only the parts of the map that could be one gland."""

    def __call__(self, state: Segmentation) -> None:
        state.set_gland(state.tidied_gland().probability)
