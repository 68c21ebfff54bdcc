"""Robust kernel PCA of shapes, and the way back from feature space. Shapes are rows: (count, 3 * landmarks)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

VARIANCE_KEPT = 0.97
OUTLIER_MEDIANS = 2.0  # a landmark's residual counts as corruption beyond this many medians


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A matrix product on torch's threads. In the fitting loop, numpy's own would compete with them for the cores."""
    return (torch.from_numpy(first) @ torch.from_numpy(second)).numpy()


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return ((first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T).clip(0)


@dataclass(frozen=True)
class KernelModel:
    shapes: np.ndarray
    width: float
    alphas: np.ndarray  # (shapes, modes): the eigenvectors, scaled to unit length in feature space
    variances: np.ndarray  # of every mode, kept or not

    @classmethod
    def fit(cls, shapes: np.ndarray, modes: int | None = None) -> "KernelModel":
        """Centred kernel PCA. The Gaussian's width is the median distance between the shapes."""
        distances = squared_distances(*[shapes.astype(np.float64)] * 2)
        width = max(float(np.median(np.sqrt(distances[np.triu_indices(len(shapes), 1)]))), 1e-3)
        kernel = np.exp(-distances / (2 * width**2))
        values, vectors = np.linalg.eigh(kernel - kernel.mean(0) - kernel.mean(1)[:, None] + kernel.mean())
        values, vectors = values[::-1].clip(1e-9), vectors[:, ::-1]
        modes = modes or int(np.searchsorted(values.cumsum(), VARIANCE_KEPT * values.sum())) + 1
        return cls(shapes, width, vectors[:, :modes] / np.sqrt(values[:modes]), values / len(shapes))

    @cached_property
    def _gram(self) -> np.ndarray:
        return product(self.shapes, self.shapes.T).astype(np.float64)

    def _kernel(self, products: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """k(C, S_i), from each C's products with the training shapes and its own squared length."""
        return np.exp((2 * products - norms[:, None] - self._gram.diagonal()) / (2 * self.width**2))

    @cached_property
    def _kernel_means(self) -> np.ndarray:
        return self._kernel(self._gram, self._gram.diagonal()).mean(0)

    def similarities(self, shapes: np.ndarray) -> np.ndarray:
        return self._kernel(product(shapes, self.shapes.T), (shapes**2).sum(1))

    def scores(self, similarities: np.ndarray) -> np.ndarray:
        """beta: the coordinates along the modes."""
        centred = similarities - self._kernel_means
        return (centred - centred.mean(1, keepdims=True)) @ self.alphas

    def expansion(self, scores: np.ndarray) -> np.ndarray:
        """g: the projected point, as a weighted sum of the training shapes in feature space."""
        h = scores @ self.alphas.T
        return h + (1 - h.sum(1, keepdims=True)) / len(self.shapes)

    def preimage(self, g: np.ndarray, nearest: np.ndarray, anchor: float, iterations: int = 30) -> np.ndarray:
        """Ma et al., Eq. 9 as corrected: iterate from the nearest training shape. `anchor` is lambda s^2.

        Every iterate is a weighted sum of training shapes, so only the weights are iterated.
        """
        start = weights = np.eye(len(self.shapes))[nearest]
        for _ in range(iterations):
            products = weights @ self._gram
            pulls = g * self._kernel(products, (products * weights).sum(1)) + anchor * start
            total = pulls.sum(1, keepdims=True)
            previous, weights = weights, np.where(total > 1e-6, pulls / total.clip(1e-6), start)
            if np.abs(weights - previous).max() < 1e-5:
                break
        return product(weights.astype(self.shapes.dtype), self.shapes)

    def project(self, shapes: np.ndarray, anchor: float = 0.0) -> np.ndarray:
        similarities = self.similarities(shapes)
        return self.preimage(self.expansion(self.scores(similarities)), similarities.argmax(1), anchor)


def without_corruption(shapes: np.ndarray, rounds: int = 6) -> np.ndarray:
    """Robust kernel PCA: alternate reconstruction with soft-thresholding of each landmark's residual.

    A shape is reconstructed from the others, for a kernel model reproduces its own training shapes, faults and all.
    """
    clean, groups = shapes, np.arange(len(shapes)) % 8
    for _ in range(rounds):
        rebuilt = np.empty_like(shapes)
        for group in np.unique(groups):
            rebuilt[groups == group] = KernelModel.fit(clean[groups != group]).project(clean[groups == group])
        residuals = (shapes - rebuilt).reshape(len(shapes), -1, 3)
        lengths = np.linalg.norm(residuals, axis=2, keepdims=True) + 1e-9
        corruption = residuals * (1 - OUTLIER_MEDIANS * np.median(lengths) / lengths).clip(0)
        clean = shapes - corruption.reshape(shapes.shape)
    return clean
