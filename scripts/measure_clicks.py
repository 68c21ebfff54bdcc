"""What a simulated user gains by correcting a model's masks: python scripts/measure_clicks.py DATASET MODEL

The user clicks the deepest point of the error, on each case of the dataset's validation list.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np

from pancreaseg import Segmenter
from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.fingerprint import kind_of
from pancreaseg.geometry import boxes
from pancreaseg.geometry.overlap import dice
from pancreaseg.results.result import Result
from pancreaseg.segment.marks import axial_axis, distance_mm
from pancreaseg.structures import GLAND
from pancreaseg.training.simulated_user import next_click

CLICKS, SLICES, HARM = 10, 5, 0.005
BALL_MM = 8.0


def clicked(result: Result, label: np.ndarray, seconds: list[float]) -> Iterator[np.ndarray]:
    for _ in range(CLICKS):
        if click := next_click(result.mask.view(bool), label, result.scan.spacing_mm):
            point, start = nib.affines.apply_affine(result.affine, click[0]), time.process_time()
            result = result.correct(add=[point]) if click[1] else result.correct(remove=[point])
            seconds.append(time.process_time() - start)
        yield result.mask.view(bool)


def painted(result: Result, label: np.ndarray) -> Iterator[np.ndarray]:
    """A ball at each click, for comparison."""
    mask, spacing_mm = result.mask.astype(bool), result.scan.spacing_mm
    for _ in range(CLICKS):
        if click := next_click(mask, label, spacing_mm):
            voxel, reach = click[0], BALL_MM // spacing_mm
            box = boxes.box_between(voxel - reach, voxel + reach + 1, mask.shape)
            mask[box][distance_mm(box, tuple(voxel), spacing_mm) <= BALL_MM] = click[1]
        yield mask


def worst_redrawn(result: Result, label: np.ndarray) -> Iterator[np.ndarray]:
    """Each time, the slice with the most error."""
    axis = axial_axis(result.scan)
    for _ in range(SLICES):
        worst = int(np.moveaxis(result.mask.view(bool) != label, axis, 0).sum((1, 2)).argmax())
        result = result.correct(slices={worst: np.moveaxis(label, axis, 0)[worst]})
        yield result.mask.view(bool)


def evenly_redrawn(result: Result, label: np.ndarray) -> Iterator[np.ndarray]:
    """All at once, spread over the gland."""
    planes = np.moveaxis(label, axial_axis(result.scan), 0)
    parts = np.array_split(np.flatnonzero(planes.any((1, 2))), SLICES)
    numbers = [int(part[len(part) // 2]) for part in parts if len(part)]
    yield result.correct(slices={number: planes[number] for number in numbers}).mask.view(bool)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("model", type=Path)
    options = parser.parse_args()
    segmenter, curves, seconds = Segmenter(options.model), defaultdict(list), list[float]()
    for case in read_dataset(options.dataset).validation:
        scan = case.read_image()
        label, result = case.read_labels(scan, [GLAND]).masks[GLAND], segmenter.segment(scan)
        first = dice(result.mask.view(bool), label)
        ways = {
            "clicks": clicked(result, label, seconds),
            f"balls of radius {BALL_MM:g} mm": painted(result, label),
            "worst slices redrawn": worst_redrawn(result, label),
            f"{SLICES} slices redrawn at once": evenly_redrawn(result, label),
        }
        for way, masks in ways.items():
            curves[kind_of(label), way].append([first, *(dice(mask, label) for mask in masks)])
    print(f"| Cases | Correction | Mean Dice after each | Lowered it by over {HARM} |")
    for (kind, way), rows in sorted(curves.items()):
        harms, means = np.diff(rows) < -HARM, " ".join(f"{mean:.3f}" for mean in np.mean(rows, 0))
        print(f"| {len(rows)} {kind} | {way} | {means} | {harms.sum()} of {harms.size} |")
    print(f"A click took {np.median(seconds):.2f} s of CPU time at the median, and {max(seconds):.2f} s at most.")


if __name__ == "__main__":
    main()
