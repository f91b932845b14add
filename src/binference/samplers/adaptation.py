"""Warm-up: one step size and one metric, learnt from all chains together."""

from __future__ import annotations

import numpy as np

from binference._types import Array
from binference.model import squares
from binference.samplers.dynamics import Metric

SHRINK = 1.0
MODE = "cov"

def adapted_step(step: float, acceptance: float, target: float, gain: float) -> float:
    """Move the step size towards the target; with many chains, one transition is evidence."""
    return float(min(1.5, step * np.exp(gain * (acceptance - target))))


def adapted_metric(metric: Metric, positions: Array, forces: Array) -> Metric:
    """Blend the covariance of `positions`, of shape (draws, chains, n), with the last metric."""
    x = positions.reshape(-1, positions.shape[-1])
    x = x - x.mean(axis=0)
    effective = len(x) / 3
    old = metric.covariance
    variance = (x * x).mean(axis=0)
    variance = (effective * variance + 3 * squares.diagonal(old)) / (effective + 3)
    if old.ndim == 1:
        return Metric(variance)
    if MODE == "scale":
        old = squares.scaled(old, np.sqrt(variance / squares.diagonal(old)))
    weight = effective / (effective + SHRINK * len(old))
    return Metric(weight * (x.T @ x) / len(x) + (1 - weight) * old)


def slowest_correlation(positions: Array) -> float:
    """Return the correlation between successive `positions` in the slowest coordinates."""
    x = positions - positions.mean(axis=(0, 1))
    jumps = np.mean(np.diff(x, axis=0) ** 2, axis=(0, 1))
    correlation = 1 - 0.5 * jumps / (np.mean(x * x, axis=(0, 1)) + 1e-300)
    return float(np.clip(np.sort(correlation)[-3:].mean(), 0.05, 0.98))
