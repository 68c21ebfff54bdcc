"""Seeded phantoms: a curved gland among look-alike organs, in HU. They test the code, and say nothing of accuracy."""

from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from pancreaseg.files import write_json

FIELD_MM = (330.0, 260.0, 168.0)
# Name, centre (right, anterior, superior), radii and HU, painted in this order. The stomach's wall and the bowel have
# the gland's own density.
ORGANS = (
    ("background", (0, 0, 0), (150, 108, 1e4), 45),  # muscle
    ("background", (0, 0, 0), (138, 97, 1e4), -100),  # fat
    ("lung", (78, 0, 105), (52, 70, 48), -820),
    ("lung", (-78, 0, 105), (52, 70, 48), -820),
    ("liver", (88, 8, 22), (44, 66, 48), 115),
    ("spleen", (-102, -32, 28), (22, 34, 32), 125),
    ("stomach", (-48, 58, 30), (38, 24, 28), 85),
    ("stomach", (-48, 58, 30), (30, 16, 21), 10),
    ("kidney", (62, -48, -32), (22, 22, 42), 185),
    ("kidney", (-62, -52, -28), (22, 22, 42), 185),
    ("duodenum", (58, 16, -38), (10, 12, 34), 80),
    ("small bowel", (-62, 42, -48), (26, 13, 16), 88),
    ("small bowel", (-10, 66, -52), (30, 11, 13), 88),
    ("aorta", (-8, -18, 0), (11, 11, 1e4), 210),
    ("inferior vena cava", (20, -16, 0), (11, 8, 1e4), 130),
    ("spine", (0, -56, 0), (21, 21, 1e4), 450),
)
VALUES = {
    name: n
    for n, name in enumerate(dict.fromkeys(["background", "pancreas", "pancreatic lesion", *(o[0] for o in ORGANS)]))
}
LESION_HU, LESION_RADIUS_MM = 150, 16
# From head to tail: the centre line and its radius.
GLAND = np.array(
    [(30, 14, -38, 12), (33, 20, -20, 17), (14, 34, -2, 11), (-18, 26, 6, 13), (-48, 4, 14, 12), (-72, -14, 22, 9)]
)


def make_phantom(
    seed: int,
    spacing_mm: tuple[float, float, float] = (2.0, 2.0, 3.0),
    gland_scale: float = 1.0,
    lesion: bool = False,
    organs: bool = False,
) -> tuple[nib.Nifti1Image, nib.Nifti1Image]:
    """A CT and its label, stored as RAS. The label has the VALUES of the gland, its `lesion` and the other `organs`."""
    random, shape = np.random.default_rng(seed), np.rint(np.divide(FIELD_MM, spacing_mm)).astype(int)
    size, shift = random.uniform(0.9, 1.04, 3), random.normal(0, 3, 3)
    axes = np.ix_(*(((np.arange(n) - n / 2) * mm).astype(np.float32) for n, mm in zip(shape, spacing_mm)))

    def ellipsoid(centre: np.ndarray, radii: np.ndarray) -> np.ndarray:
        x, y, z = (
            ((axis - c) / r) ** 2 for axis, c, r in zip(axes, (centre * size + shift).tolist(), (radii * size).tolist())
        )
        return x + y <= 1 - z

    hu, label = np.full(shape, -1000, np.float32), np.zeros(shape, np.uint8)
    for number, (name, centre, radii, density) in enumerate(ORGANS):
        jitter = float(number > 1)
        place = ellipsoid(centre + jitter * random.normal(0, 3, 3), radii * (1 + jitter * random.normal(0, 0.06, 3)))
        hu[place], label[place] = density + random.normal(0, 6), VALUES[name] * organs
    knots = (GLAND + random.normal(0, (4, 4, 4, 1.2), GLAND.shape)) * gland_scale
    gland = np.zeros(shape, bool)
    for point in ndimage.zoom(knots, (6, 1), order=2, mode="nearest"):
        gland |= ellipsoid(point[:3], np.full(3, point[3]))
    hu[gland] = random.uniform(70, 105) + random.normal(0, 10, int(gland.sum()))
    label[gland] = VALUES["pancreas"]
    if lesion:
        place = ellipsoid(random.choice(knots[1:-1])[:3], np.full(3, LESION_RADIUS_MM))
        hu[place], label[place] = LESION_HU, VALUES["pancreatic lesion"]
    hu = ndimage.gaussian_filter(hu, 0.5) + random.standard_normal(shape, np.float32) * 9
    affine = nib.affines.from_matvec(np.diag(spacing_mm), -np.array(FIELD_MM) / 2)
    return nib.Nifti1Image(np.rint(hu).astype(np.int16), affine), nib.Nifti1Image(label, affine)


def write_dataset(folder: Path, training: int, validation: int = 0, **options: object) -> Path:
    """A Decathlon-style dataset. Validation scans go in `validation/images` and `validation/labels`."""
    lists: dict[str, list[dict[str, str]]] = {"training": [], "validation": []}
    for seed in range(training + validation):
        part, entry = "training" if seed < training else "validation", {}
        for role, image in zip(("image", "label"), make_phantom(seed, **options)):  # type: ignore[arg-type]
            entry[role] = f"{part}/{role}s/phantom_{seed:03}.nii.gz"
            (folder / entry[role]).parent.mkdir(parents=True, exist_ok=True)
            nib.save(image, folder / entry[role])
        lists[part].append(entry)
    write_json(folder / "dataset.json", {"name": "Phantoms", "labels": {"0": "background", "1": "pancreas"}, **lists})
    return folder
