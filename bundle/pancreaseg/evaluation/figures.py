"""The report's figures, each as PNG bytes."""

import io
from collections.abc import Sequence

import nibabel as nib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pancreaseg.data.folds import NO_PANCREAS
from pancreaseg.evaluation.error_slices import ErrorSlice
from pancreaseg.evaluation.metrics import POOR_SLICE_DICE
from pancreaseg.evaluation.summary import MIN_PATIENTS, Row, by_kind, steps_of
from pancreaseg.evaluation.words import step_name
from pancreaseg.results.preview import WINDOW_HU

KIND_NAMES = {"whole": "whole scans", "slab": "slabs", "slice": "single slices", NO_PANCREAS: "scans with no pancreas"}
COLOURS = {"whole": "#0072b2", "slab": "#d55e00", "slice": "#009e73", NO_PANCREAS: "#777777"}
AGREED, OVER, UNDER = (0.0, 0.62, 0.45), (0.9, 0.62, 0.0), (0.34, 0.5, 0.95)
LESION_COLOUR = "#ff2fd0"


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def dice_by_step(rows: Sequence[Row]) -> bytes | None:
    steps = steps_of(rows)
    if not steps:
        return None
    figure = Figure((9, 3.6), layout="constrained")
    axes, names = figure.subplots(), list(map(step_name, steps))
    for kind, some in by_kind(rows).items():
        table = np.array([[row[step] for step in steps] for row in some])
        axes.plot(names, table[:40].T, color=COLOURS[kind], alpha=0.15, linewidth=0.8)
        axes.plot(names, table.mean(0), "o-", color=COLOURS[kind], linewidth=2.2, label=f"{KIND_NAMES[kind]}, mean")
    axes.set(ylabel="Dice")
    axes.legend()
    return _png(figure)


def reliability(rows: Sequence[Row]) -> bytes:
    figure = Figure((9, 3.6), layout="constrained")
    curve, histogram = figure.subplots(1, 2)
    levels, groups = np.linspace(0, 1, 201), by_kind(rows)
    for kind, some in groups.items():
        dice = np.array([row["dice"] for row in some])
        curve.plot(levels, 100 * (dice[:, None] >= levels).mean(0), color=COLOURS[kind], label=KIND_NAMES[kind])
    curve.set(xlabel="Dice", ylabel="Cases at or above it (%)", ylim=(0, 103))
    curve.legend()
    for kind, some in groups.items():
        slices = [dice for row in some for dice in row["slices"]]
        label = (
            f"{KIND_NAMES[kind]}: {sum(row['poor_slices'] for row in some)} of {len(slices)} under {POOR_SLICE_DICE}"
        )
        histogram.hist(slices, np.linspace(0, 1, 21), histtype="step", linewidth=1.5, color=COLOURS[kind], label=label)
    histogram.axvline(POOR_SLICE_DICE, color="black", linestyle="--", linewidth=1)
    histogram.set(xlabel="Dice of a slice", ylabel="Slices")
    histogram.legend()
    return _png(figure)


def _bland_altman(axes: Axes, predicted: np.ndarray, true: np.ndarray, kind: str, patients: int) -> None:
    excess = predicted - true
    label = f"{KIND_NAMES[kind]}: bias {excess.mean():+.1f} mL"
    axes.axhline(excess.mean(), color=COLOURS[kind], linewidth=1)
    if patients >= MIN_PATIENTS:
        limit = 1.96 * excess.std(ddof=1)
        label += f", limits ±{limit:.1f}"
        for level in (excess.mean() - limit, excess.mean() + limit):
            axes.axhline(level, color=COLOURS[kind], linestyle="--", linewidth=1)
    axes.scatter((predicted + true) / 2, excess, 18, COLOURS[kind], label=label)


def volumes(rows: Sequence[Row]) -> bytes:
    """Single slices are left out where there are volumes: their millilitres are on another scale."""
    rows = [row for row in rows if row["kind"] != "slice"] or rows
    figure = Figure((9, 3.8), layout="constrained")
    scatter, bland_altman = figure.subplots(1, 2)
    for kind, some in by_kind(rows).items():
        predicted, true = (np.array([row[key] for row in some]) for key in ("volume_ml", "true_volume_ml"))
        scatter.scatter(true, predicted, 18, COLOURS[kind], label=KIND_NAMES[kind])
        _bland_altman(bland_altman, predicted, true, kind, len({row["patient"] for row in some}))
    scatter.axline((0, 0), slope=1, color="grey", linewidth=1)
    scatter.set(xlabel="True volume (mL)", ylabel="Predicted volume (mL)")
    scatter.legend()
    bland_altman.set(xlabel="Mean of the two (mL)", ylabel="Predicted - true (mL)")
    bland_altman.legend(loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    return _png(figure)


def draw_error_slice(error_slice: ErrorSlice) -> bytes:
    """Draw the agreed, extra and missed voxels and the labelled lesion's outline, in radiological orientation."""
    predicted = error_slice.predicted
    true = error_slice.true
    grey = np.full(true.shape, 0.12) if error_slice.hu is None else np.interp(error_slice.hu, WINDOW_HU, (0, 1))
    image = np.repeat(grey[..., None], 3, 2)
    opacity = 1 if error_slice.hu is None else 0.55
    for region, colour in ((predicted & true, AGREED), (predicted & ~true, OVER), (true & ~predicted, UNDER)):
        image[region] += opacity * (np.array(colour) - image[region])
    figure = Figure((3.6, 2.7), facecolor="black")
    axes = figure.add_axes((0, 0, 1, 1))
    _, row_mm, column_mm = nib.affines.voxel_sizes(error_slice.affine)
    axes.imshow(image.clip(0, 1)[:, ::-1], origin="lower", aspect=row_mm / column_mm)
    if error_slice.lesion.any():
        axes.autoscale(False)
        rows, columns = (np.arange(-1, size + 1) for size in true.shape)
        axes.contour(columns, rows, np.pad(error_slice.lesion[:, ::-1], 1), [0.5], colors=[LESION_COLOUR], linewidths=2)
    axes.set_axis_off()
    for side, x in (("R", 0.02), ("L", 0.95)):
        figure.text(x, 0.5, side, color="gold", weight="bold")
    return _png(figure)
