"""A case's picture in the gallery: a curved coronal view along the mask, and axial slices from top to bottom."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from scipy import ndimage
from skimage.segmentation import find_boundaries

from pancreaseg.geometry.scan import Scan
from pancreaseg.results.preview import WINDOW_HU, Field

TILE_SIZE = (270, 190)  # width and height in pixels
SLICE_COUNT = 5
OUTLINE_COLOR = (255, 196, 0)
SURFACE_SMOOTHING_MM = 6.0


def reformat_along_mask(voxels: np.ndarray, mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Sample a (z, y, x) volume on a smooth coronal surface through the middle of `mask`.

    A flat plane misses most of a curved pancreas, and the mean of many planes is a blur.

    Returns:
        The (z, x) image. For an empty mask it is the middle coronal slice.
    """
    thickness = mask.sum(1)
    if not thickness.any():
        return voxels[:, voxels.shape[1] // 2]
    depth = np.einsum("zyx,y->zx", mask, np.arange(mask.shape[1])) / thickness.clip(1)
    nearest = ndimage.distance_transform_edt(
        thickness == 0, spacing_mm[::2], return_distances=False, return_indices=True
    )
    surface = ndimage.gaussian_filter(depth[tuple(nearest)], SURFACE_SMOOTHING_MM / spacing_mm[::2])
    z, x = np.indices(surface.shape)
    return ndimage.map_coordinates(voxels, [z, surface, x], order=1, mode="nearest")


def _resize_to_tile(plane: np.ndarray, spacing_mm: np.ndarray) -> Image.Image:
    """Return the plane in radiological convention and true to scale."""
    size_mm = np.multiply(plane.shape, spacing_mm)[::-1]
    width, height = np.rint(size_mm * np.divide(TILE_SIZE, size_mm).min()).clip(1).astype(int).tolist()
    image = Image.fromarray(plane[::-1, ::-1].astype(np.uint8)).resize((width, height), Image.Resampling.BILINEAR)
    return ImageOps.pad(image, TILE_SIZE)


def _render_tile(hu: np.ndarray, mask: np.ndarray, spacing_mm: np.ndarray, title: str) -> np.ndarray:
    pixels = np.array(_resize_to_tile(np.interp(hu, WINDOW_HU, (0, 255)), spacing_mm).convert("RGB"))
    pixels[find_boundaries(np.array(_resize_to_tile(255 * mask, spacing_mm)) > 127, mode="thick")] = OUTLINE_COLOR
    tile = Image.fromarray(pixels)
    width, height = TILE_SIZE
    labels = ((title, (8, 2), "la"), ("R", (8, height - 2), "ld"), ("L", (width - 8, height - 2), "rd"))
    for text, position, anchor in labels:
        ImageDraw.Draw(tile).text(
            position, text, "white", ImageFont.load_default(16), anchor, stroke_width=2, stroke_fill="black"
        )
    return np.pad(np.array(tile), ((0, 0), (2, 2), (0, 0)))


def render_thumbnail(scan: Scan, mask: np.ndarray) -> bytes:
    """Return the picture as JPEG. The front view outlines the whole mask's silhouette, so that every leak shows."""
    field = Field.round_gland(scan, mask)
    inside = field.values > 0
    front = reformat_along_mask(scan.values(field.stored), inside, field.spacing_mm)
    tiles = [_render_tile(front, inside.any(1), field.spacing_mm[::2], "Front")]
    top_down = range(field.gland[0].start, field.gland[0].stop)[::-1]
    titles = ["Top", *[""] * (SLICE_COUNT - 2), "Bottom"]
    for index, title in enumerate(titles):
        z = top_down[int((index + 0.5) / SLICE_COUNT * len(top_down))]
        tiles.append(_render_tile(scan.values(field.stored[z]), inside[z], field.spacing_mm[1:], title))
    jpeg = io.BytesIO()
    Image.fromarray(np.hstack(tiles)).save(jpeg, "JPEG", quality=85, subsampling=0)
    return jpeg.getvalue()
