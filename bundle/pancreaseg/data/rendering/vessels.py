"""The vessels round the gland that public label maps lack: mesenteric, renal, splenic and hepatic."""

from collections.abc import Iterator

import numpy as np

from pancreaseg.data.rendering.fields import tube
from pancreaseg.data.rendering.tissues import Tissue
from pancreaseg.geometry import boxes

MESENTERIC_LENGTH_MM = 95.0
ROOM_MM = 6.0  # a vessel seeks fat, but no further from the organs than this
Vessel = tuple[Tissue, float, np.ndarray]  # its tissue, its radius in mm, and its path in voxels


def _at_level(points: np.ndarray, z: float) -> np.ndarray:
    """The centre of a structure in its slice nearest to z."""
    gaps = np.abs(points[:, 0] - z)
    return np.array([z, *points[gaps == gaps.min(), 1:].mean(0)])


def _descent(start: np.ndarray, room_mm: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """A path towards the feet and a little forward, which keeps to the fat."""
    path = [np.rint(start).astype(int)]
    for z in range(path[0][0] - 1, max(int(start[0] - MESENTERIC_LENGTH_MM / spacing_mm[0]), 0), -1):
        near = boxes.box_between(path[-1][1:] - 1, path[-1][1:] + 2, room_mm.shape[1:])
        y, x = np.mgrid[near]
        astray = np.hypot(y - start[1] - 0.25 * (start[0] - z), x - start[2]) * spacing_mm[2]
        best = (room_mm[z][near].clip(None, ROOM_MM) - 0.3 * astray).argmax()
        path.append(np.array([z, y.flat[best], x.flat[best]]))
    return np.array(path[::4], float)


def _vessels(tissue: np.ndarray, room_mm: np.ndarray, spacing_mm: np.ndarray) -> Iterator[Vessel]:
    kinds = (Tissue.GLAND, Tissue.ARTERY, Tissue.CAVA, Tissue.PORTAL, Tissue.KIDNEY)
    gland, aorta, cava, portal, kidneys = (np.argwhere(tissue == kind) for kind in kinds)
    if not len(aorta):
        return
    forward, right, up = np.eye(3)[[1, 2, 0]] / spacing_mm
    root = _at_level(aorta, np.quantile(gland[:, 0], 0.6))
    behind_neck = root + 30 * forward - 18 * up
    yield (
        Tissue.ARTERY,
        3.6,
        np.vstack([root, root + 22 * forward - 4 * up, _descent(behind_neck, room_mm, spacing_mm)]),
    )
    coeliac = root + 18 * up + 26 * forward
    yield Tissue.ARTERY, 3.0, np.array([root + 18 * up, coeliac, coeliac + 25 * right + 8 * forward + 4 * up])
    splenic = [coeliac]
    for turn, x in enumerate(range(int(root[2] - 12 / spacing_mm[2]), gland[:, 2].min(), -int(14 / spacing_mm[2]))):
        section = gland[gland[:, 2] == x]
        if len(section):  # it winds along the gland's upper edge
            splenic.append(section[section[:, 0].argmax()] + (2 + 7 * (turn % 2)) * up - 7 * forward)
    yield Tissue.ARTERY, 2.6, np.array(splenic)
    central = portal[np.abs(portal[:, 2] - root[2] - 15 / spacing_mm[2]) * spacing_mm[2] < 25]
    if len(central):
        confluence = _at_level(central, central[:, 0].min() + 1)
        yield Tissue.PORTAL, 5.5, _descent(confluence, room_mm, spacing_mm)
    for kidney in (kidneys[kidneys[:, 2] < root[2]], kidneys[kidneys[:, 2] >= root[2]]):
        if len(kidney) and len(cava):
            hilum = kidney.mean(0)
            level = (hilum[0] + root[0]) / 2 - 6 / spacing_mm[0]
            crossing = [_at_level(aorta, level) + 15 * forward] if hilum[2] < root[2] else []
            yield Tissue.CAVA, 4.2, np.array([hilum, *crossing, _at_level(cava, level)])
            yield Tissue.ARTERY, 2.4, np.array([hilum - 4 * forward, _at_level(aorta, level)])


def add_vessels(tissue: np.ndarray, room_mm: np.ndarray, spacing_mm: np.ndarray) -> None:
    """Draw them into the fat of a tissue map. `room_mm` is each voxel's distance from the nearest organ."""
    for kind, radius_mm, path in list(_vessels(tissue, room_mm, spacing_mm)):
        tissue[(tube(tissue.shape, spacing_mm, path, radius_mm) > 0.5) & (tissue == Tissue.FAT)] = kind
