"""One scan on its way through the steps."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import nibabel as nib
import numpy as np
import torch

from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.maps import Map
from pancreaseg.networks.unet import UNet
from pancreaseg.networks.volume_refiner import VolumeRefiner
from pancreaseg.plan import Plan
from pancreaseg.segment.components import without_strays
from pancreaseg.shape.model import ShapeModel
from pancreaseg.structures import GLAND, STRUCTURES


@dataclass(frozen=True)
class FrozenModel:
    """A model made ready for inference on one device."""

    coarse: Mapping[str, UNet]
    refiner: UNet | VolumeRefiner
    shape: ShapeModel | None


@dataclass
class Trace:
    """A record, for the report and for scoring. No step reads it."""

    maps: dict[str, Map] = field(default_factory=dict)  # the gland after each stage and sweep
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - start


@dataclass
class Findings:
    """What the steps have learnt of the scan, besides its maps."""

    sweeps: int = 0
    misoriented: bool = False
    phase: str | None = None
    evidence: dict[str, float] = field(default_factory=dict)  # for the confidence
    shape: dict[str, Any] | None = None  # None until the shape stage has had its turn


@dataclass(frozen=True)
class Neighbours:
    """The organs round the gland, on network 1's grid, each by its place in STRUCTURES."""

    names: tuple[str, ...]
    codes: np.ndarray
    affine: np.ndarray

    def map_of(self, *names: str) -> Map:
        return Map(np.any([self.codes == STRUCTURES.index(name) for name in names], 0), self.affine)


@dataclass
class Overview:
    """The whole scan on network 1's grid, which is coarser in plane. Its answers cover only the `trunk`."""

    hu: torch.Tensor
    affine: np.ndarray
    trunk: Box
    logits: torch.Tensor = field(init=False)  # (outlined structures, z, y, x)
    gut: torch.Tensor | None = None  # the highest logit of duodenum, stomach and bowel
    codes: torch.Tensor = field(init=False)

    @property
    def trunk_affine(self) -> np.ndarray:
        return boxes.box_affine(self.affine, self.trunk)

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return tuple(nib.affines.voxel_sizes(self.affine).tolist())


@dataclass(frozen=True)
class Outcome:
    """What is kept of a Segmentation once its steps have run. It holds neither the image nor the networks."""

    maps: Mapping[str, Map]  # the gland, and what the model outlines inside it
    neighbours: Neighbours
    findings: Findings
    trace: Trace

    @property
    def gland(self) -> Map:
        return self.maps[GLAND]


@dataclass
class Segmentation:
    """`hu` covers the working grid. `maps`, the probability of each structure that is outlined, cover only `box`."""

    plan: Plan
    model: FrozenModel
    hu: torch.Tensor
    affine: np.ndarray
    given: np.ndarray | None = None  # a mask on the working grid, to go on from in place of network 1's
    overview: Overview = field(init=False)
    box: Box = field(init=False)
    maps: dict[str, torch.Tensor] = field(init=False)
    features: torch.Tensor | None = None  # a VolumeRefiner's, over `box`
    findings: Findings = field(default_factory=Findings)
    trace: Trace = field(default_factory=Trace)

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return tuple(nib.affines.voxel_sizes(self.affine).tolist())

    @property
    def gland(self) -> Map:
        return self.map_of(GLAND)

    @property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.plan.neighbours, self.overview.codes.cpu().numpy(), self.overview.trunk_affine)

    def map_of(self, name: str) -> Map:
        return Map(self.maps[name].cpu().numpy(), boxes.box_affine(self.affine, self.box))

    def gland_box(self) -> Box | None:
        """The box round the present mask, on the working grid."""
        box = boxes.bounding_box(self.gland.mask)
        return box and boxes.shifted(box, boxes.starts(self.box))

    def set_gland(self, probability: np.ndarray) -> None:
        self.maps[GLAND] = torch.from_numpy(probability).to(self.hu.device)

    def grow(self, box: Box) -> None:
        """Enlarge the crop so that it also covers `box`."""
        box = boxes.union(self.box, box)
        if box != self.box:
            for name, probability in self.maps.items():
                self.maps[name] = probability.new_zeros(boxes.sizes(box))
                self.maps[name][boxes.shifted(self.box, -boxes.starts(box))] = probability
            self.box = box
            self.features = None

    def grow_to_margin(self, share: float, gland: Box | None) -> None:
        """Restore the plan's margin round the box `gland`, once less than `share` of it is left on some side."""
        margin = np.divide(self.plan.recurrent.crop_margin_mm, self.spacing_mm)
        if gland is not None:
            needed = boxes.padded(gland, np.ceil(share * margin - 0.01), self.hu.shape)
            if boxes.union(self.box, needed) != self.box:
                self.grow(boxes.padded(gland, np.ceil(margin - 0.01), self.hu.shape))

    def tidied_gland(self) -> Map:
        """A copy of the gland's map without its stray parts."""
        return self.gland._replace(probability=without_strays(self.gland.probability, self.spacing_mm, self.plan))

    def record(self, step: str) -> None:
        """Note the gland as it would be handed over if this step were the last."""
        self.trace.maps[step] = self.tidied_gland()

    def outcome(self) -> Outcome:
        gland = self.tidied_gland()
        reported = [name for name in self.plan.outlined[1:] if name in self.plan.reported_structures]
        inside = {name: np.minimum(self.map_of(name).probability, gland.probability) for name in reported}
        maps = {GLAND: gland, **{name: Map(probability, gland.affine) for name, probability in inside.items()}}
        return Outcome(maps, self.neighbours, self.findings, self.trace)
