"""One click: the corrector finds the error round it, and the part of that which joins the click is put right."""

from dataclasses import dataclass, replace

import nibabel as nib
import numpy as np
import torch

from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.connected import connected_parts
from pancreaseg.geometry.resample import resample
from pancreaseg.geometry.scan import Scan
from pancreaseg.networks.corrector import Corrector, click_input, offsets_mm
from pancreaseg.networks.model import PancreasNet, normalise
from pancreaseg.plan import CorrectorPlan, Plan
from pancreaseg.segment.marks import Marks, Voxel, depths_mm, distance_mm

SURE_MM = 1.5  # this near a click, the mask changes whatever the corrector says
DEEP_MM = 5.0  # a change this deep in a redrawn slice is a wrong part, and not only a wrong outline
CLICKS_A_SLICE = 3  # in each direction


@dataclass(frozen=True)
class ClickModel:
    """A trained corrector, and what it needs of the plan."""

    network: Corrector
    settings: CorrectorPlan
    window_hu: tuple[float, float]

    @classmethod
    def of(cls, model: PancreasNet, plan: Plan) -> "ClickModel | None":
        """None for a model that was not trained for clicks."""
        if model.corrector is None or plan.corrector is None:
            return None
        return cls(model.corrector, plan.corrector, plan.window_hu)

    def apply(self, scan: Scan, mask: np.ndarray, voxel: Voxel, adds: bool, marks: Marks) -> None:
        """Change the mask only in the click's direction. `scan` and `mask` are (z, y, x)."""
        if mask[voxel] == adds:
            return
        reach = np.array(self.settings.patch) * self.settings.spacing_mm / 2 // scan.spacing_mm
        box = boxes.box_between(voxel - reach, voxel + reach + 1, mask.shape)
        from_click_mm = distance_mm(box, voxel, scan.spacing_mm)
        wrong = (self._margins(scan, mask, box, voxel, adds) > 0) | (from_click_mm < SURE_MM)
        # A click in a redrawn slice is the later word on that slice.
        others = replace(marks, planes={z: plane for z, plane in marks.planes.items() if z != voxel[0]})
        wrong &= (mask[box] != adds) & ~others.held(box, scan.spacing_mm, not adds, from_click_mm)
        parts = connected_parts(wrong, by_corners=True)[0]
        mask[box][parts == parts[tuple(voxel - boxes.starts(box))]] = adds

    def follow(self, scan: Scan, mask: np.ndarray, z: int, plane: np.ndarray, marks: Marks) -> None:
        """Click for the person, at the deepest points of what they have changed in a redrawn slice."""
        for adds in (True, False) * CLICKS_A_SLICE:
            change = (plane == adds) & (mask[z] != adds)
            voxels, depths = depths_mm(change, scan.spacing_mm[1:])
            if depths.max(initial=0) >= DEEP_MM:
                self.apply(scan, mask, (z, *voxels[depths.argmax()]), adds, marks)

    def _margins(self, scan: Scan, mask: np.ndarray, box: Box, voxel: Voxel, adds: bool) -> np.ndarray:
        """Over the box, how far the corrector's logit is above the one that the plan asks for there."""

        def normalised(part: np.ndarray) -> torch.Tensor:
            return normalise(torch.from_numpy(scan.values(part)), *self.window_hu)

        settings, step = self.settings, self.settings.spacing_mm / scan.spacing_mm
        offsets = offsets_mm(settings.patch, settings.spacing_mm)
        indices, from_click_mm = offsets.numpy() / scan.spacing_mm + voxel, offsets.norm(dim=-1)
        to_scan = nib.affines.from_matvec(np.diag(step), indices[0, 0, 0])
        slack = np.maximum(step, 1) / 2  # a scan thinner than the patch's voxels still fills some
        in_scan = torch.from_numpy(((indices >= -slack) & (indices <= np.subtract(mask.shape, 1) + slack)).all(-1))
        image = torch.from_numpy(resample(scan.voxels, np.eye(4), to_scan, settings.patch, normalised))
        share = torch.from_numpy(resample(mask, np.eye(4), to_scan, settings.patch))
        patch = click_input(image, share, in_scan, from_click_mm, adds)[None]
        with torch.no_grad():
            logits = self.network.eval()(patch.to(self.network.answer.weight.device))[0, 0].cpu()
        needed = settings.add_logit if adds else settings.remove_logit
        margins = logits - needed - (from_click_mm / settings.doubt_mm) ** 2
        return resample(margins.numpy(), to_scan, boxes.box_affine(np.eye(4), box), boxes.sizes(box))
