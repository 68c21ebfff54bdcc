"""Fitting the shape model to a scan: fit the GMM, move the landmarks, align, project; then shrink the radius."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from pancreaseg.plan import ShapePlan
from pancreaseg.shape.gmm import Gaussians, chan_vese_force
from pancreaseg.shape.model import POSE_MODES, ShapeModel
from pancreaseg.shape.placement import place

# For each radius in voxels: how far along its normal a landmark looks, in mm, and the cap on iterations.
SCHEDULE = ((2, 9.0, 3), (1, 6.0, 3), (0, 4.0, 2))
PROBES = np.array([-0.8, -0.4, 0.0, 0.4, 0.8], np.float32)  # along the normal, as shares of the reach
CONVERGED = 1e-4
CUBE_STEP = 5  # the Gaussians need only every few landmarks
NOISE_MM2 = 10.0  # the variance of a landmark's step, against modes of unit variance
INWARD_MM, STRAY_MM = 4.0, 10.0  # the lengths at which an inward step, and a stray point's pull, count half
STRAY_POINTS = 300


@dataclass(frozen=True)
class Fit:
    """Surfaces as (starts, landmarks, 3), the best placed first. A map may lack a part or leak, so there are two
    sets: `covering` surfaces are drawn to all of the map, and `trimming` ones may leave some of it out.
    """

    covering: np.ndarray
    trimming: np.ndarray
    strain: tuple[float, float]  # how far each set is from the mean shape, in deviations


@dataclass(frozen=True)
class Steps:
    """Landmark `index` wants to move `length_mm` along `direction`. All are (surfaces, steps, ...)."""

    index: np.ndarray
    direction: np.ndarray
    length_mm: np.ndarray
    weight: np.ndarray


def _sample(volumes: torch.Tensor, voxels: np.ndarray) -> np.ndarray:
    """(channels, z, y, x) at the points (..., 3), interpolated. Outside, the edge is repeated."""
    grid = torch.from_numpy(((2 * voxels + 1) / np.array(volumes.shape[1:], np.float32) - 1)[..., ::-1].copy())
    values = functional.grid_sample(volumes[None], grid.view(1, 1, 1, -1, 3), "bilinear", "border", False)
    return values.view(-1, *voxels.shape[:-1]).numpy()


def _fit_gaussians(
    volumes: torch.Tensor, spacing_mm: np.ndarray, landmarks: np.ndarray, normals: np.ndarray, radius: int
) -> tuple[Gaussians, float, float]:
    """The Gaussians of the cubes round the landmarks, and the mean posterior inside the surface and outside it."""
    cube = np.argwhere(np.ones([2 * radius + 1] * 3)).astype(np.float32) - radius
    cube = cube[cube.any(1)]
    hu, prior = _sample(volumes, landmarks[::CUBE_STEP, None] / spacing_mm + cube)
    inside = normals[::CUBE_STEP] @ (cube * spacing_mm).T < 0  # the surface is flat on this scale
    on_edge = (prior.max(1) > 0.5) & (prior.min(1) < 0.5)  # cubes in a leak or a missing part would mislead
    if on_edge.sum() >= 5:
        hu, prior, inside = hu[on_edge], prior[on_edge], inside[on_edge]
    gaussians = Gaussians.fit(hu, inside)
    posterior = gaussians.posterior(hu, prior)
    return gaussians, float(posterior[inside].mean()), float(posterior[~inside].mean())


def _normal_steps(posterior: np.ndarray, means: tuple[float, float], normals: np.ndarray, reach_mm: float) -> Steps:
    """The Chan-Vese force, averaged along the normal. A landmark that sees no edge there has no say."""
    length = chan_vese_force(posterior, *means).mean(0) * reach_mm
    edge = (np.maximum.accumulate(posterior, 0) - posterior).max(0)
    index = np.broadcast_to(np.arange(normals.shape[1]), length.shape)
    return Steps(index, normals, length, edge / (1 + (length.clip(None, 0) / INWARD_MM) ** 2))


def _stray_steps(landmarks: np.ndarray, normals: np.ndarray, points: np.ndarray, pulled: np.ndarray) -> Steps:
    """Points of the map that lie outside a surface pull on their nearest landmark."""
    surface, some = np.arange(len(landmarks))[:, None], torch.from_numpy(landmarks[:, ::3])
    nearest = 3 * (torch.from_numpy(-2 * points) @ some.mT).add_((some**2).sum(2)[:, None]).numpy().argmin(2)
    offset = points - landmarks[surface, nearest]
    length = np.linalg.norm(offset, axis=2) + 1e-6
    outside = ((offset * normals[surface, nearest]).sum(2) > 0) & pulled[:, None]
    return Steps(nearest, offset / length[..., None], length, outside / (1 + (length / STRAY_MM) ** 2))


def _moved(model: ShapeModel, coefficients: np.ndarray, *steps: Steps) -> np.ndarray:
    """The pose and modes that best take these steps. Landmarks with no say follow, as the training shapes do."""
    modes = torch.from_numpy(model.modes)
    prior = torch.full((modes.shape[2],), NOISE_MM2)
    prior[:3] = 1e-3  # shifts are free
    matrix, vector = torch.diag(prior), -torch.from_numpy(coefficients) * prior
    for step in steps:
        direction, weight = torch.from_numpy(step.direction), torch.from_numpy(step.weight).float()
        rows = (direction[..., None] * modes[torch.tensor(step.index)]).sum(2)
        weighted = (rows * weight[..., None]).mT
        matrix, vector = (
            matrix + weighted @ rows,
            vector + (weighted @ torch.from_numpy(step.length_mm)[..., None])[..., 0],
        )
    return coefficients + torch.linalg.solve(matrix, vector).numpy()


def _projected(model: ShapeModel, coefficients: np.ndarray, plan: ShapePlan) -> np.ndarray:
    """Take the pose away, go `projection` of the way to the kernel model's back-projection, and restore the pose."""
    bare = coefficients.copy()
    bare[:, :POSE_MODES] = 0
    shapes = model.landmarks(bare)
    projected = model.kernel.project(shapes.reshape(len(shapes), -1), plan.anchor).reshape(shapes.shape)
    return coefficients + plan.projection * (model.coefficients(projected) - bare)


def fit(
    model: ShapeModel,
    hu: np.ndarray,
    probability: np.ndarray,
    spacing_mm: np.ndarray,
    plan: ShapePlan,
    only_trimming: bool = False,
) -> Fit:
    """Fit every start under both assumptions at once. Landmarks are in mm from the first voxel of the map.

    With `only_trimming`, the one set that is fitted stands for both.
    """
    spacing_mm = spacing_mm.astype(np.float32)
    volumes = torch.from_numpy(np.stack([hu, probability]).astype(np.float32, copy=False))
    voxels = np.flatnonzero(probability > 0.5)
    points = np.column_stack(np.unravel_index(voxels, probability.shape)).astype(np.float32) * spacing_mm
    placed = model.coefficients(place(model, probability, spacing_mm, points.mean(0), plan.starts))
    points = points[np.linspace(0, len(points) - 1, STRAY_POINTS).astype(int)]
    sets, starts = [False] if only_trimming else [True, False], len(placed)
    coefficients, covering = np.tile(placed, (len(sets), 1)), np.repeat(sets, starts)
    for radius, reach_mm, iterations in SCHEDULE:
        for iteration in range(iterations):
            landmarks = model.landmarks(coefficients)
            normals = model.topology.normals(landmarks)
            if radius and not iteration:  # at radius 0 there is nothing to fit, and radius 1's Gaussians serve
                gaussians, inside, outside = _fit_gaussians(volumes, spacing_mm, landmarks[0], normals[0], radius)
            probes = landmarks + normals * (reach_mm * PROBES[:, None, None, None])
            posterior = gaussians.posterior(*_sample(volumes, probes / spacing_mm))
            steps = [_normal_steps(posterior, (inside, outside), normals, reach_mm)]
            steps += [] if only_trimming else [_stray_steps(landmarks, normals, points, covering)]
            coefficients = _projected(model, _moved(model, coefficients, *steps), plan)
            if np.linalg.norm(model.landmarks(coefficients) - landmarks) < CONVERGED * np.linalg.norm(landmarks):
                break
    landmarks, strain = model.landmarks(coefficients), np.sqrt((coefficients[:, 3:] ** 2).mean(1))
    return Fit(landmarks[:starts], landmarks[-starts:], (float(strain[:starts].mean()), float(strain[-starts:].mean())))
