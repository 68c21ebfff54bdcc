"""Rendered scans by number, from bodies on disk and real glands."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pancreaseg.data.rendering.appearance import paint
from pancreaseg.data.rendering.arrangement import Arrangement, Graft, arrange
from pancreaseg.data.rendering.body import Body
from pancreaseg.data.rendering.disease import diseased
from pancreaseg.data.rendering.tissues import NEIGHBOUR_TISSUES
from pancreaseg.geometry.scan import Scan
from pancreaseg.shape.correspondence import GLAND_MM, corresponding_shapes, gland_volume
from pancreaseg.structures import DUCT, GLAND, LESION, Labels

FIELD_MM, FIELD_CENTRE_MM = np.array([290.0, 370.0]), np.array([-15.0, 0.0])  # in plane
BLOCK_MM = 60.0  # the networks see slices, so many short scans teach more than a few long ones
GLAND_LEVELS_MM = (-55.0, 45.0)  # where a block's middle lies
SURVEY_CHANCE, SURVEY_SLICE_MM = 0.15, 10.0  # thick slices from anywhere in the body
OTHER_GUT_CHANCE = 0.4
GRAFT_ROOM, LANDMARK_STEP = 16, 6  # voxels round a gland, for a tumour; every how many landmarks steer the warp
ZYX_TO_RAS = np.eye(4)[[2, 1, 0, 3]]


def _labels(scene: Arrangement, affine: np.ndarray) -> Labels:
    gland = scene.maps.gland > 0.5
    masks = {GLAND: gland, LESION: gland & (scene.maps.lesion > 0.5), DUCT: gland & (scene.maps.duct > 0.5)}
    for name, tissues in NEIGHBOUR_TISSUES.items():
        masks[name] = np.isin(scene.tissue, tissues, kind="table") & ~gland
    return Labels(masks, affine)


@dataclass(frozen=True)
class Renderer:
    """The bodies stay on disk, and are mapped two at a time. `glands` and `landmarks_mm` start with their own."""

    bodies: Sequence[Path]
    glands: Sequence[np.ndarray]
    landmarks_mm: np.ndarray

    @classmethod
    def build(cls, bodies: Sequence[Path], real_glands: Sequence[np.ndarray]) -> "Renderer":
        """`bodies` are files that `prepare_body` wrote, and `real_glands` are whole, as `gland_volume` gives them."""
        glands = []
        for body in map(Body.load, bodies):
            own = gland_volume(np.pad(body.gland(), 1), ZYX_TO_RAS @ np.diag([*body.spacing_mm, 1]))
            assert own is not None
            glands.append(own)
        glands += real_glands
        return cls(bodies, glands, corresponding_shapes(glands)[0][:, ::LANDMARK_STEP])

    def _graft(self, host: int, random: np.random.Generator) -> Graft:
        donor = int(random.integers(len(self.glands)))
        centres = {number: np.argwhere(self.glands[number] > 0.5).mean(0) for number in (donor, host)}
        landmarks = [self.landmarks_mm[number] - centres[number] * GLAND_MM for number in (donor, host)]
        gland = np.pad(self.glands[donor].astype(np.float32), GRAFT_ROOM)
        return Graft(diseased(gland, random), centres[donor] + GRAFT_ROOM, *landmarks)

    def render(self, seed: Sequence[int], spacing_mm: Sequence[float], length_mm: float = 0) -> tuple[Scan, Labels]:
        """A short block of slices; or with `length_mm`, that much of the body round the gland."""
        random, spacing = np.random.default_rng(seed), np.array(spacing_mm, float)
        host, other = random.integers(len(self.bodies), size=2).tolist()
        body = Body.load(self.bodies[host])
        gut_donor = Body.load(self.bodies[other]) if random.random() < OTHER_GUT_CHANCE else body
        slices = max(round((length_mm or BLOCK_MM) / spacing[0]), 2)
        level_mm = 0.0 if length_mm else random.uniform(*GLAND_LEVELS_MM)
        if not length_mm and random.random() < SURVEY_CHANCE:
            spacing[0], gut_donor = max(SURVEY_SLICE_MM, spacing[0]), body
            level_mm = (random.uniform(0.25, 0.75) * len(body.voxels) - body.centre[0]) * body.spacing_mm[0]
        shape = (slices, *np.rint(FIELD_MM / spacing[1:]).astype(int).tolist())
        corner_mm = np.array([level_mm, *FIELD_CENTRE_MM]) - spacing * shape / 2
        scene = arrange(body, gut_donor, self._graft(host, random), corner_mm, shape, spacing, random)
        affine = ZYX_TO_RAS @ np.diag([*spacing, 1])
        return Scan(paint(scene, random), affine, "a rendered scan"), _labels(scene, affine)
