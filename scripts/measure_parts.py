"""The figures of docs/measurements.md on real masks: python scripts/measure_parts.py MASKS --picture extremes.png"""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pancreaseg.geometry import boxes
from pancreaseg.geometry.grid import rescaled
from pancreaseg.geometry.resample import resample
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.names import case_name, volumes_in
from pancreaseg.io.read import read_labels
from pancreaseg.measure.gland import Gland
from pancreaseg.measure.measurements import measurements, structure_values
from pancreaseg.measure.names import PARTS

NECK_STEPS, NECK_RANGE = 40, slice(8, 24)  # the neck is sought from 20% to 60% of the length
EXTREMES = 10
RESAMPLED = ("volume_ml", "head_ml", "body_ml", "tail_ml", "length_mm")


def on_blank_scan(mask: np.ndarray, affine: np.ndarray) -> Gland:
    """The scan leaves room round the mask, so that its edge does not cut it."""
    mask, affine = np.pad(mask, 1), boxes.box_affine(affine, (slice(-1, 0),) * 3)
    gland = Gland.of(Scan(np.zeros_like(mask, np.int16), affine, "blank"), mask)
    assert gland
    return gland


def gland_of(path: Path) -> Gland:
    label = read_labels(path)
    return on_blank_scan(label.voxels > 0, label.affine)


def resampled(gland: Gland, spacing_mm: float) -> Gland:
    shape = np.rint(gland.spacing_mm * gland.inside.shape / spacing_mm).astype(int).tolist()
    affine = rescaled(gland.affine, gland.inside.shape, shape)
    return on_blank_scan(resample(gland.inside, gland.affine, affine, shape) > 0.5, affine)


def change_by_resampling(gland: Gland) -> dict[str, float]:
    """From 1 mm to 2.5 mm."""
    fine = resampled(gland, 1.0)
    before, after = (measurements(one.scan, one, {}, None) for one in (fine, resampled(fine, 2.5)))
    return {f"{name}, % moved": 100 * abs(after[name] / before[name] - 1) for name in RESAMPLED}


def figures_of(path: Path) -> dict[str, float]:
    gland, start = gland_of(path), time.process_time()
    report = measurements(gland.scan, gland, {}, None)
    seconds = time.process_time() - start
    assert gland.course
    sections = np.histogram(gland.course.position_mm, NECK_STEPS, (0, gland.course.length_mm))[0]
    narrowest = NECK_RANGE.start + np.convolve(sections, np.ones(3), "same")[NECK_RANGE].argmin()
    return {
        **{f"{part}, % of volume": 100 * report[f"{part}_ml"] / report["volume_ml"] for part in PARTS},
        **{name: report[name] for name in ("volume_ml", "length_mm", *(f"{part}_thickness_mm" for part in PARTS))},
        "neck, % of length": 100 * (narrowest + 0.5) / NECK_STEPS,
        "CPU ms": 1000 * seconds,
        **change_by_resampling(gland),
    }


def draw(paths: list[Path], shares: np.ndarray, picture: Path) -> None:
    """Each gland from the front, and from below."""
    figure = Figure((18, 11), layout="constrained")
    panels = figure.subplots(4, 5).reshape(2, 2, 5).transpose(0, 2, 1).reshape(-1, 2)
    for path, share, pair in zip(paths, shares, panels):
        gland = gland_of(path)
        values, (z, y, x) = gland.picture_of(structure_values(gland, {})), gland.spacing_mm
        for axes, axis, aspect in zip(pair, (1, 0), (z / x, y / x)):
            axes.imshow(values.max(axis)[:, ::-1], origin="lower", aspect=aspect, interpolation="nearest")
            axes.set_axis_off()
        pair[0].set_title(f"{case_name(path)}: {share.round()}", parse_math=False)
    figure.savefig(picture, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("masks", type=Path, help="a folder of whole-gland masks")
    parser.add_argument("--picture", type=Path, help="draw the glands whose shares are farthest from the median")
    options = parser.parse_args()
    paths = volumes_in(options.masks)
    rows = [figures_of(path) for path in paths]
    table = np.array([list(row.values()) for row in rows])
    print(f"{len(rows)} masks: least, lower quartile, median, upper quartile, 95th percentile, most")
    for name, column in zip(rows[0], table.T):
        print(f"{name:22}", np.quantile(column, [0, 0.25, 0.5, 0.75, 0.95, 1]).round(1))
    if options.picture:
        shares = table[:, : len(PARTS)]
        farthest = np.argsort(-np.abs(shares - np.median(shares, 0)).max(1))[:EXTREMES]
        draw([paths[n] for n in farthest], shares[farthest], options.picture)


if __name__ == "__main__":
    main()
