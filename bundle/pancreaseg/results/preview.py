"""A picture in which errors show: axial slices from the gland's lowest to its highest, and the whole from the front."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pancreaseg.files import atomic
from pancreaseg.geometry import boxes
from pancreaseg.geometry.boxes import Box
from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.scan import Scan
from pancreaseg.measure.names import STRUCTURE_VALUES

WINDOW_HU = (-160, 240)
ROWS, COLUMNS = 3, 3  # the first panel is the view from the front
MARGIN_MM = np.array([15.0, 25.0, 35.0])  # (z, y, x); widest to the sides, where a missed tail would lie
MIN_FIELD_MM = np.array([110.0, 140.0, 210.0])  # so that a mask that is too small looks it
COLOURS = {  # each is drawn over those before it
    **{"undivided": "#b6f25a", "head": "#ffa31a", "body": "#21d19f", "tail": "#4db2ff"},
    **{"duct": "#d98cff", "lesion": "#ff3d6e"},
}
WORDS: dict = {"color": "white", "parse_math": False}


@dataclass(frozen=True)
class Field:
    """The part of the scan that is shown, as (z, y, x)."""

    scan: Scan
    stored: np.ndarray
    values: np.ndarray
    spacing_mm: np.ndarray
    gland: Box

    @classmethod
    def round_gland(cls, scan: Scan, structures: np.ndarray) -> "Field":
        """The whole scan if there is no gland."""
        (stored, affine), (values, _) = canonical(scan.voxels, scan.affine), canonical(structures, scan.affine)
        spacing_mm = nib.affines.voxel_sizes(affine)
        gland = boxes.bounding_box(values) or tuple(slice(0, n) for n in values.shape)
        margin_mm = np.maximum(MARGIN_MM, (MIN_FIELD_MM - boxes.sizes(gland) * spacing_mm) / 2)
        box = boxes.padded(gland, np.ceil(margin_mm / spacing_mm), values.shape)
        return cls(scan, stored[box], values[box], spacing_mm, boxes.shifted(gland, -boxes.starts(box)))


def _show(axes: Axes, hu: np.ndarray, aspect: float, sides: str) -> None:
    """In radiological convention. The letters of the sides (left, right, top) stand outside the picture."""
    axes.imshow(hu, "gray", vmin=WINDOW_HU[0], vmax=WINDOW_HU[1], origin="lower", aspect=aspect)
    axes.set(xlim=(hu.shape[1] - 0.5, -0.5), ylim=(-0.5, hu.shape[0] - 0.5))
    for side, place, offset in zip(sides, ((0, 0.5), (1, 0.5), (0.5, 1)), ((-7, 0), (7, 0), (0, 7))):
        axes.annotate(side, place, offset, "axes fraction", "offset points", color="gold", ha="center", va="center")


def _outline(axes: Axes, region: np.ndarray, name: str) -> None:
    if region.any():
        y, x = (np.arange(-1, n + 1) for n in region.shape)
        axes.contour(x, y, np.pad(region, 1), [0.5], colors=COLOURS[name], linewidths=1.2)


def _draw_slice(axes: Axes, field: Field, z: int, number: int) -> None:
    _show(axes, field.scan.values(field.stored[z]), field.spacing_mm[1] / field.spacing_mm[2], "RLA")
    for name in COLOURS:
        _outline(axes, field.values[z] == STRUCTURE_VALUES[name], name)
    axes.text(0, 1.01, f"{number}", transform=axes.transAxes, va="bottom", **WORDS)


def _silhouette(values: np.ndarray) -> np.ndarray:
    """From the front, as RGBA."""
    image = np.zeros((*values.shape[::2], 4))
    for name, colour in COLOURS.items():
        image[(values == STRUCTURE_VALUES[name]).any(1)] = to_rgba(colour, 0.7)
    return image


def _draw_front(axes: Axes, field: Field, levels: np.ndarray) -> None:
    """The gland over the mean of the coronal slices that it crosses, with the level of each axial slice."""
    depths = np.unique(np.linspace(field.gland[1].start, field.gland[1].stop - 1, 16).astype(int))
    aspect = field.spacing_mm[0] / field.spacing_mm[2]
    _show(axes, field.scan.values(field.stored[:, depths]).clip(*WINDOW_HU).mean(1), aspect, "RLS")
    axes.imshow(_silhouette(field.values), origin="lower", aspect=aspect, interpolation="nearest")
    for z in levels:
        axes.axhline(z, color="white", linewidth=0.4, alpha=0.6)
    for number, z in {1: levels[0], len(levels): levels[-1]}.items():
        axes.text(0.99, z, f"{number}", transform=axes.get_yaxis_transform(), ha="right", va="center", size=8, **WORDS)
    axes.text(0, 1.01, "front", transform=axes.transAxes, va="bottom", **WORDS)


def write_preview(path: Path, scan: Scan, structures: np.ndarray, caption: str) -> None:
    """`structures` holds STRUCTURE_VALUES on the scan's grid."""
    field, figure = Field.round_gland(scan, structures), Figure(figsize=(14, 10), facecolor="black")
    spacing = {"left": 0.02, "right": 0.98, "bottom": 0.045, "top": 0.91, "wspace": 0.1, "hspace": 0.1}
    front, *panels = figure.subplots(ROWS, COLUMNS, gridspec_kw=spacing).flat
    levels = np.unique(np.linspace(field.gland[0].start, field.gland[0].stop - 1, len(panels)).round().astype(int))
    _draw_front(front, field, levels)
    for number, (axes, z) in enumerate(zip(panels, levels), 1):
        _draw_slice(axes, field, z, number)
    for axes in figure.axes:
        axes.set_axis_off()
    present = np.unique(field.values[field.gland]) if field.values.any() else ()
    key = [Patch(color=COLOURS[name], label=name) for name, value in STRUCTURE_VALUES.items() if value in present]
    figure.legend(
        handles=key, loc="lower center", ncols=len(STRUCTURE_VALUES), frameon=False, labelcolor="white", fontsize=12
    )
    figure.suptitle(textwrap.fill(caption.encode(errors="backslashreplace").decode(), 120), size=14, **WORDS)
    with atomic(path) as partial:
        figure.savefig(partial, dpi=100, pil_kwargs={"compress_level": 3})
