"""The standard problems on which speed is quoted, one per field that uses the library.

NumPy and SciPy only, so that any package can be timed on the same matrices:

    problem = make("photoz-broad")            # the standard size
    problem = make("survey", n=10**7, seed=3)  # another size, another catalogue

"smooth" is the catalogue of "photoz-broad", to be fitted under a second-order random walk.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, softmax


@dataclass(frozen=True)
class Problem:
    """Likelihood rows, their multiplicities, the Dirichlet concentration and the truth."""

    likelihood: np.ndarray
    weights: np.ndarray
    alpha: float
    truth: np.ndarray
    edges: tuple[np.ndarray, ...] = ()
    efficiency: np.ndarray | None = None  # a selection on the measurement


def _gaussian_rows(mean: np.ndarray, sigma: np.ndarray, edges: np.ndarray) -> np.ndarray:
    rows = np.empty((mean.size, edges.size - 1))
    for start in range(0, mean.size, 50_000):
        part = slice(start, start + 50_000)
        rows[part] = np.diff(ndtr((edges - mean[part, None]) / sigma[part, None]), axis=1)
    return rows


def _redshifts(rng: np.random.Generator, n: int, k: int) -> tuple[np.ndarray, ...]:
    edges = np.linspace(0.0, 3.0, k + 1)
    z = (edges[1:] + edges[:-1]) / 2
    truth = z**2 * np.exp(-((z / 0.6) ** 1.5)) * (1 + 0.6 * np.exp(-0.5 * ((z - 1.3) / 0.1) ** 2))
    truth /= truth.sum()
    return edges, truth, edges[rng.choice(k, n, p=truth)] + rng.uniform(0, 3.0 / k, n)


def _photoz(rng: np.random.Generator, n: int, k: int, low: float, high: float) -> Problem:
    edges, truth, z = _redshifts(rng, n, k)
    sigma = rng.uniform(low, high, n)
    rows = _gaussian_rows(rng.normal(z, sigma), sigma, edges)
    return Problem(rows, np.ones(n), 1.0, truth, (edges,))


def _survey(rng: np.random.Generator, n: int) -> Problem:
    """Bimodal rows: each object has its own chance of a mirrored redshift."""
    edges, truth, z = _redshifts(rng, n, 100)
    sigma, flip = rng.uniform(0.02, 0.1, n), rng.beta(1, 9, n)
    seen = rng.normal(np.where(rng.random(n) < flip, 3.0 - z, z), sigma)
    rows = _gaussian_rows(seen, sigma, edges)
    for start in range(0, n, 50_000):
        part = slice(start, start + 50_000)
        rows[part] = (1 - flip[part, None]) * rows[part] + flip[part, None] * rows[part, ::-1]
    return Problem(rows, np.ones(n), 1.0, truth, (edges,))


def _cmd(rng: np.random.Generator, n: int) -> Problem:
    """A 20 x 20 colour-magnitude grid: a thin sequence, a clump and many empty cells."""
    edges = np.linspace(0.0, 1.0, 21)
    x, y = np.meshgrid(*2 * [(edges[1:] + edges[:-1]) / 2], indexing="ij")
    truth = np.exp(-0.5 * ((y - x) / 0.06) ** 2) + 2 * np.exp(
        -0.5 * (((x - 0.7) / 0.05) ** 2 + ((y - 0.25) / 0.05) ** 2)
    )
    truth = (truth / truth.sum()).ravel()
    axes = []
    for cell in np.unravel_index(rng.choice(400, n, p=truth), (20, 20)):
        sigma = rng.uniform(0.01, 0.05, n)
        seen = rng.normal(edges[cell] + rng.uniform(0, 0.05, n), sigma)
        axes.append(_gaussian_rows(seen, sigma, edges))
    rows = (axes[0][:, :, None] * axes[1][:, None, :]).reshape(n, 400)
    rows[rows < 1e-8 * rows.max(axis=1, keepdims=True)] = 0.0
    return Problem(rows, np.ones(n), 1.0, truth, (edges, edges))


def _quantify(rng: np.random.Generator, n: int) -> Problem:
    """Ten classes seen through a calibrated classifier trained on equal classes."""
    truth = rng.dirichlet(np.ones(10))
    centres = rng.normal(size=(10, 4))
    features = rng.normal(centres[rng.choice(10, n, p=truth)])
    rows = softmax(features @ centres.T - 0.5 * (centres**2).sum(axis=1), axis=1)
    return Problem(rows, np.ones(n), 1.0, truth)


def _unfold(rng: np.random.Generator, n: int) -> Problem:
    """A falling spectrum: 40 measured bins, 20 true bins, rising efficiency."""
    edges = np.linspace(0.0, 10.0, 21)
    energy = (edges[1:] + edges[:-1]) / 2
    truth = np.exp(-energy / 1.5) / np.exp(-energy / 1.5).sum()
    smear = _gaussian_rows(energy, 0.25 + 0.06 * energy, np.linspace(0.0, 10.0, 41))
    response = (smear * (0.4 + 0.05 * energy)[:, None]).T
    counts = rng.poisson(n * response @ truth).astype(float)
    seen = counts > 0
    return Problem(response[seen], counts[seen], 1.0, truth, (edges,), response.sum(axis=0))


def _stocks(rng: np.random.Generator, n: int) -> Problem:
    """70 source populations in 14 close families, 90 markers, most sources absent."""
    base = rng.beta(2, 2, 90)
    family = rng.beta(base * 20, (1 - base) * 20, (14, 90)).clip(0.01, 0.99).repeat(5, axis=0)
    freq = rng.beta(family * 150, (1 - family) * 150).clip(0.005, 0.995)
    truth = rng.dirichlet(np.full(70, 0.1))
    genes = rng.binomial(2, freq[rng.choice(70, n, p=truth)])
    rows = softmax(genes @ np.log(freq).T + (2 - genes) @ np.log1p(-freq).T, axis=1)
    return Problem(rows, np.ones(n), 1 / 70, truth)


PROBLEMS: dict[str, tuple[int, Callable[[np.random.Generator, int], Problem]]] = {
    "small": (300, lambda rng, n: _photoz(rng, n, 10, 0.1, 0.3)),
    "photoz-narrow": (20_000, lambda rng, n: _photoz(rng, n, 30, 0.05, 0.2)),
    "photoz-broad": (20_000, lambda rng, n: _photoz(rng, n, 30, 0.2, 0.4)),
    "smooth": (20_000, lambda rng, n: _photoz(rng, n, 30, 0.2, 0.4)),
    "survey": (1_000_000, _survey),
    "cmd": (50_000, _cmd),
    "quantify": (10_000, _quantify),
    "unfold": (100_000, _unfold),
    "stocks": (2_000, _stocks),
}


def make(name: str, n: int | None = None, seed: int = 0) -> Problem:
    """Build the problem `name` with `n` objects."""
    default, build = PROBLEMS[name]
    return build(np.random.default_rng(seed), n or default)
