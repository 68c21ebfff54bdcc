"""The small softmax regression behind the shape stage's diagnosis and the confidence."""

import numpy as np
from scipy.special import log_softmax

RIDGE = 0.3


def fit_softmax(features: np.ndarray, targets: np.ndarray, ridge: float = RIDGE) -> np.ndarray:
    """Weights (features, classes) for targets that are shares of one. Feature 0 is the constant."""
    from scipy.optimize import minimize  # slow to import, and only training needs it

    mean, scale = features.mean(0), features.std(0) + 1e-3
    mean[0], scale[0] = 0, 1
    standard, shape = (features - mean) / scale, (features.shape[1], targets.shape[1])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(standard @ flat.reshape(shape), axis=1)
        penalised = flat * (np.arange(flat.size) >= shape[1])
        gradient = (standard.T @ (np.exp(logs) - targets)).ravel() + ridge * penalised
        return -(targets * logs).sum() + ridge / 2 * penalised @ penalised, gradient

    weights = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B").x.reshape(shape) / scale[:, None]
    weights[0] -= mean @ weights
    return weights
