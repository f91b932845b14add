"""Where the chains start."""

from __future__ import annotations

import numpy as np

from binference._types import Array
from binference.mixtures.family import Groups
from binference.mixtures.matrices import square_norm
from binference.mixtures.observations import Observations
from binference.mixtures.prior import MFM
from binference.mixtures.state import Mixtures, choose, normalised

_POINTS = 4000


def starting_mixtures(
    prior: MFM, data: Observations, counts: Array, rng: np.random.Generator
) -> Mixtures:
    """Return a mixture with each of these numbers of components, fitted to a rough partition."""
    family, points = prior.family, data.positions(_POINTS, rng)
    live = np.arange(counts.max()) < counts[:, None]
    hyper = np.tile(family.start_hyper(), (len(counts), 1))
    each_hyper = hyper.repeat(counts, axis=0)
    flat = family.draw_prior(each_hyper, rng)

    firsts = np.cumsum(counts) - counts
    labels = np.concatenate([_partition(points, count, rng) for count in counts])
    labels += firsts.repeat(len(points))
    filled, component, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    groups = Groups(np.tile(points, (len(counts), 1)), component, sizes)
    for _ in range(3):
        flat[filled] = family.update(flat[filled], each_hyper[filled], groups, rng)

    log_weights, parameters = np.full(live.shape, -np.inf), np.zeros((*live.shape, flat.shape[1]))
    log_weights[live], parameters[live] = np.log(np.bincount(labels, None, len(flat)) + 0.5), flat
    concentration = prior.concentration.median() if prior.learned else prior.concentration
    return Mixtures(normalised(log_weights), parameters, hyper, np.full(len(counts), concentration))


def _partition(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Label each point by the nearest of `count` centres, seeded as in k-means++."""
    widths = np.ptp(points, axis=0)
    scaled = points / np.where(widths > 0, widths, 1)
    labels, nearest = np.zeros(len(points), int), np.full(len(points), 1e100)
    for label in range(count):
        distance = square_norm(scaled - scaled[choose(nearest, rng)])
        labels[distance < nearest], nearest = label, np.minimum(distance, nearest)
    return labels
