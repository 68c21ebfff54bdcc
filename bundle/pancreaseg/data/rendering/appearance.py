"""From tissues to HU: a contrast phase, each organ's texture and contents, and the scanner's blur and noise."""

from collections.abc import Sequence

import numpy as np

from pancreaseg.data.rendering.arrangement import Arrangement
from pancreaseg.data.rendering.fields import blurred, smooth_noise
from pancreaseg.data.rendering.tissues import HOLLOW, HU, Tissue

PLAIN_CHANCE, ARTERIAL_CHANCE = 0.17, 0.3
DOSE = (0.45, 1.4)
FATTY_LIVER_CHANCE, FATTY_GLAND_CHANCE = 0.2, 0.3
TUMOUR_ENHANCEMENT = (0.0, 1.0)  # from a cyst to the gland's own
ORAL_CONTRAST_CHANCE, ORAL_CONTRAST_HU = 0.3, (90.0, 380.0)
GUT_LIKE_GLAND_CHANCE = 0.4
GUT_WALL = (0.45, 1.35)  # the depth at which the lumen starts; from 1 up, the gut is collapsed
GUT_GAS = (0.5, 2.6)  # a threshold on a field of unit deviation
GUT_MOTTLE_HU = (0.0, 14.0)
GAS_HU, STENT_HU = -700.0, (400.0, 1500.0)
NOISE_HU = (6.0, 28.0)  # before the scanner's blur
THICK_SLICE_CHANCE = 0.35


class Painter:
    """Draws one scan. Each method paints over what the ones before it left."""

    def __init__(self, scene: Arrangement, random: np.random.Generator) -> None:
        self.scene, self.tissue, self.random = scene, scene.tissue, random
        self.fine, self.medium, self.broad = (self.noise(grain_mm) for grain_mm in (3.2, 9.0, 35.0))
        self.levels = self._levels()
        self.hu = self.levels[self.tissue]

    def noise(self, grain_mm: float | Sequence[float]) -> np.ndarray:
        return smooth_noise(self.random, self.tissue.shape, self.scene.spacing_mm, grain_mm)

    def _levels(self) -> np.ndarray:
        """Each tissue's HU in this patient and phase."""
        random = self.random
        plain, arterial, portal = np.array([HU[tissue] for tissue in Tissue], np.float32).T
        lateness = random.uniform(0, 0.5) if random.random() < ARTERIAL_CHANCE else random.uniform(0.8, 1)
        dose = random.uniform(*DOSE) * (random.random() > PLAIN_CHANCE)
        uptake = dose * (arterial + lateness * (portal - arterial)) * np.exp(random.normal(0, 0.16, len(Tissue)))
        levels = plain + uptake + random.normal(0, 4, len(Tissue))
        levels[Tissue.FAT] += random.uniform(-15, 10) + self.scene.thinness * random.uniform(0, 45)
        levels[Tissue.LIVER] -= random.uniform(0, 50) * (random.random() < FATTY_LIVER_CHANCE)
        if random.random() < GUT_LIKE_GLAND_CHANCE:
            alike = [Tissue.DUODENUM, Tissue.STOMACH, Tissue.SMALL_BOWEL]
            levels[alike] = levels[Tissue.GLAND] + random.normal(0, 7, len(alike))
        levels[Tissue.VERTEBRA] += random.uniform(-70, 90)
        return levels.astype(np.float32)

    def _depth(self, *tissues: Tissue, passes: int = 2) -> tuple[np.ndarray, np.ndarray]:
        """Where these tissues are, and there a value from 0 at their surface to 1 a few millimetres in."""
        inside = smooth = np.isin(self.tissue, tissues, kind="table")
        for number in range(passes):
            smooth = blurred(smooth, (0.25 * (number == 0), 0.33, 0.33))
        return inside, 2 * smooth[inside] - 1

    def _mix(self, where: np.ndarray, hu: np.ndarray | float, share: np.ndarray) -> None:
        self.hu[where] += (hu - self.hu[where]) * share.clip(0, 1)

    def solid_organs(self) -> None:
        random, levels = self.random, self.levels
        upright = self.noise((22.0, 5.0, 5.0))  # small vessels cross the slices
        fat, liver, muscle = (self.tissue == kind for kind in (Tissue.FAT, Tissue.LIVER, Tissue.MUSCLE))
        self._mix(fat, levels[Tissue.CAVA], upright[fat] + 0.35 * self.broad[fat] - random.uniform(1.7, 2.8))
        self._mix(liver, levels[Tissue.PORTAL], (0.5 * upright[liver] + self.medium[liver] - 2) * 2)
        self._mix(muscle, levels[Tissue.FAT], (self.medium[muscle] + self.fine[muscle] / 2 - random.uniform(0, 2)) / 3)
        spleen = self.tissue == Tissue.SPLEEN
        self.hu[spleen] += self.medium[spleen] * max(levels[Tissue.ARTERY] - 200, 0) * 0.08
        kidney, depth = self._depth(Tissue.KIDNEY, passes=4)
        medulla = HU[Tissue.KIDNEY][0] + (levels[Tissue.KIDNEY] - HU[Tissue.KIDNEY][0]) * random.uniform(0.3, 1)
        self._mix(kidney, medulla, (depth + 0.15 * self.medium[kidney] - 0.85) * 8)
        spine, depth = self._depth(Tissue.VERTEBRA, passes=1)
        self.hu[spine] += (1 - depth) * random.uniform(200, 600) + self.fine[spine] * 20

    def gut(self) -> None:
        """A wall with folds, round fluid, oral contrast, food or gas."""
        random = self.random
        inside, depth = self._depth(*HOLLOW, passes=4)
        organ, fine, medium, broad = (part[inside] for part in (self.tissue, self.fine, self.medium, self.broad))
        wall, gas, mottle = (random.uniform(low, high, len(Tissue)) for low, high in (GUT_WALL, GUT_GAS, GUT_MOTTLE_HU))
        wall[[Tissue.COLON, Tissue.SMALL_BOWEL]] += (-0.45, 0.1)
        gas[[Tissue.COLON, Tissue.STOMACH]] -= (1.1, 0.5)
        mottle[Tissue.COLON] *= 8
        lumen = (depth - wall[organ] + 0.16 * self.noise(28.0)[inside] + 0.07 * fine + 0.07 * medium) * 6 + 0.5
        contents = random.uniform(0, 35, len(Tissue))[organ] + mottle[organ] * fine
        if random.random() < ORAL_CONTRAST_CHANCE:
            reached = (self.noise(70.0)[inside] + random.normal(0.3, 0.8, len(Tissue))[organ]).clip(0, 1)
            contents += reached * random.uniform(*ORAL_CONTRAST_HU)
        bubbles = np.where(organ == Tissue.STOMACH, self._height_in_stomach()[inside], 0.8 * broad + 0.6 * medium)
        contents += (GAS_HU - contents) * ((bubbles - gas[organ]) * 4).clip(0, 1)
        self.hu[inside] += (0.12 * medium + 0.14 * fine) * random.uniform(0.2, 1) * (self.hu[inside] - 10)
        self._mix(inside, contents, lumen)

    def _height_in_stomach(self) -> np.ndarray:
        """In deviations from its middle. Gas rises to the front of a patient who lies on their back."""
        rows = np.nonzero((self.tissue == Tissue.STOMACH).any(0))[0]
        height = (np.arange(self.tissue.shape[1]) - rows.mean()) / (rows.std() + 1) if rows.size else np.zeros(1)
        return np.broadcast_to(height[:, None], self.tissue.shape)

    def gland(self) -> None:
        """Lobules with fat between them, most of it near the surface; then what lies in the gland."""
        random, levels, maps = self.random, self.levels, self.scene.maps
        near = maps.gland > 0
        fine, rim = self.fine[near], 1 - blurred(maps.gland, (0, 0.33, 0.33))[near]
        fatty = random.uniform(0.1, 0.45) if random.random() < FATTY_GLAND_CHANCE else random.uniform(0, 0.08)
        fat = (fatty * (1 + 0.8 * fine + 0.3 * self.broad[near] + rim)).clip(0, 0.9)
        parenchyma = levels[Tissue.GLAND] + fat * (levels[Tissue.FAT] - levels[Tissue.GLAND]) + 3 * self.medium[near]
        self._mix(near, parenchyma, (maps.gland[near] - 0.5) * 1.6 + 0.55 + random.uniform(0, 0.14) * fine)
        tumour = 12 + (levels[Tissue.GLAND] - 12) * random.uniform(*TUMOUR_ENHANCEMENT)
        self._mix(near, tumour + (tumour - 8) * random.uniform(0, 0.25) * self.medium[near], maps.lesion[near])
        for part, hu in ((maps.duct, 15.0), (maps.bile_duct, 15.0), (maps.stent, random.uniform(*STENT_HU))):
            self._mix(part > 0, hu, part[part > 0])

    def scanned(self) -> np.ndarray:
        random = self.random
        hu = blurred(self.hu, (0, 0.08, 0.08)) + self.broad * np.float32(random.uniform(0, 5))
        thickness = random.uniform(0.15, 0.33) if random.random() < THICK_SLICE_CHANCE else random.uniform(0, 0.1)
        hu = blurred(hu, (thickness, 0, 0))
        hu += random.standard_normal(hu.shape, np.float32) * np.float32(np.exp(random.uniform(*np.log(NOISE_HU))))
        return blurred(hu, (0, *[random.uniform(0.05, 0.2)] * 2))


def paint(scene: Arrangement, random: np.random.Generator) -> np.ndarray:
    painter = Painter(scene, random)
    painter.solid_organs()
    painter.gut()
    painter.gland()
    return painter.scanned()
