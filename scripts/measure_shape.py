"""The shape model's figures, from a dataset's whole-gland masks: python scripts/measure_shape.py DATASET"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import ndimage

from pancreaseg.data.dataset import read_dataset
from pancreaseg.geometry.connected import largest_part
from pancreaseg.geometry.overlap import dice
from pancreaseg.plan import ShapePlan
from pancreaseg.shape.kernel import KernelModel, without_corruption
from pancreaseg.shape.pose import procrustes
from pancreaseg.shape.stage import DIAGNOSES
from pancreaseg.training.shape_training import GROUPS, MAX_DAMAGED, ShapeTraining, Trial, whole_glands

MODES = (5, 10, 20, 40)
Projection = Callable[[np.ndarray], np.ndarray]


def distance_mm(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The mean distance between corresponding landmarks."""
    difference = first - second
    return np.linalg.norm(difference.reshape(*difference.shape[:-1], -1, 3), axis=-1).mean(-1)


def linear(shapes: np.ndarray, modes: int, normal: np.ndarray) -> tuple[float, Projection, np.ndarray]:
    """The share of variance that the modes hold, the projection onto them, and shapes drawn from them."""
    mean = shapes.mean(0)
    values, vectors = np.linalg.eigh((shapes - mean) @ (shapes - mean).T)
    values, vectors = values[::-1], vectors[:, ::-1]
    axes = vectors[:, :modes].T @ (shapes - mean) / np.sqrt(values[:modes, None])
    drawn = mean + normal * np.sqrt(values[:modes] / len(shapes)) @ axes
    return values[:modes].sum() / values.sum(), lambda x: mean + (x - mean) @ axes.T @ axes, drawn


def kernel(shapes: np.ndarray, modes: int, normal: np.ndarray) -> tuple[float, Projection, np.ndarray]:
    model = KernelModel.fit(shapes, modes)
    g = model.expansion(normal * np.sqrt(model.variances[:modes]))
    drawn = model.preimage(g, (g @ model.similarities(shapes)).argmax(1), anchor=0)
    return model.variances[:modes].sum() / model.variances.sum(), model.project, drawn


def model_quality(shapes: np.ndarray, random: np.random.Generator) -> None:
    print("| Model | Modes | Compactness | Generalisation (mm) | Specificity (mm) |")
    for modes in MODES:
        normal = random.normal(size=(200, modes))
        for build in (kernel, linear):
            share, _, drawn = build(shapes, modes, normal)
            left_out = [
                build(np.delete(shapes, i, 0), modes, normal[:1])[1](shapes[[i]])[0] for i in range(len(shapes))
            ]
            specificity = np.mean([distance_mm(shapes, shape).min() for shape in drawn])
            general = distance_mm(np.array(left_out), shapes).mean()
            print(f"| {build.__name__} | {modes} | {share:.2f} | {general:.2f} | {specificity:.2f} |")


def robustness(shapes: np.ndarray, random: np.random.Generator) -> None:
    """In a fifth of the training shapes, a quarter of the surface is moved by about 30 mm."""
    truth, unseen = np.delete(shapes, np.s_[::GROUPS], 0), shapes[::GROUPS]
    training = truth.copy()
    for shape in training.reshape(len(truth), -1, 3)[::5]:
        distances = np.linalg.norm(shape - shape[random.integers(len(shape))], axis=1)
        shape[distances < np.quantile(distances, 0.25)] += random.normal(0, 20, 3)
    for name, model in (
        ("plain", KernelModel.fit(training)),
        ("robust", KernelModel.fit(without_corruption(training))),
    ):
        errors = (distance_mm(model.project(x), y).mean() for x, y in ((training[::5], truth[::5]), (unseen, unseen)))
        print("{}: corrupted shapes are rebuilt to {:.2f} mm, unseen whole ones to {:.2f} mm".format(name, *errors))


def tidied_dice(trial: Trial) -> list[float]:
    """Untouched, smoothed, and smoothed with only the largest component kept."""
    smooth = ndimage.gaussian_filter(trial.probability, 1.5) > 0.5
    masks = (trial.probability > 0.5, smooth, largest_part(smooth, by_corners=True))
    return [dice(mask, trial.truth) for mask in masks]


def rescue(glands: dict[str, np.ndarray], plan: ShapePlan, random: np.random.Generator) -> None:
    """Each half of the patients builds a template, a model and a diagnosis, which rescue the other half."""
    rows: dict[str, list[list[float]]] = {kind: [] for kind in DIAGNOSES}
    for half in (0, 1):
        model = ShapeTraining.register(dict(list(glands.items())[1 - half :: 2])).build(plan, MAX_DAMAGED)
        for gland in list(glands.values())[half::2]:
            for kind in DIAGNOSES:
                trial = Trial.make(model, gland, kind, plan, random)
                rows[kind].append([*tidied_dice(trial), trial.dice(model.gate, plan.strength)])
    print(f"| Damage | Untouched | Smoothed | And largest component | Shape stage at {plan.strength} | Made worse |")
    for kind, table in rows.items():
        worse = sum(row[3] < row[0] - 0.01 for row in table)
        print(
            f"| {kind} | " + " | ".join(f"{mean:.3f}" for mean in np.mean(table, 0)) + f" | {worse} of {len(table)} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--strength", type=float, default=0.25)
    options, random = parser.parse_args(), np.random.default_rng(1)
    glands = whole_glands(read_dataset(options.dataset))
    training = ShapeTraining.register(glands)
    fits = training.correspondence_dice()
    worst = ", ".join(f"{training.patients[i]} {fits[i]:.3f}" for i in np.argsort(fits)[:10])
    print(f"{len(fits)} glands, {training.registered.shape[1]} landmarks: Dice {np.mean(fits):.3f}. Worst: {worst}")
    shapes = procrustes(training.registered).reshape(len(fits), -1)
    model_quality(shapes, random)
    robustness(shapes, random)
    rescue(glands, ShapePlan(strength=options.strength), random)


if __name__ == "__main__":
    main()
