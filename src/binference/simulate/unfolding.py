"""A measured histogram, with the response that made it."""

from __future__ import annotations

from typing import Any

import numpy as np

from binference import conjugate
from binference._arrays import indicator
from binference._checks import as_count
from binference._types import Array, Seed
from binference.bins import Bins
from binference.inputs import Likelihoods, Response, Selection
from binference.rows.passes import dense
from binference.simulate.continuous import one_axis
from binference.simulate.detection import on_truth
from binference.simulate.mock import Mock, truth_of
from binference.simulate.noise import Noise
from binference.simulate.shapes import fine_cells, masses


def mock_unfolding(
    n: int = 20_000,
    bins: Bins | None = None,
    *,
    population: Any = None,
    measured_bins: Bins | None = None,
    sigma: Any = 0.1,
    skew: float = 0.0,
    outliers: float = 0.0,
    efficiency: Any = None,
    n_simulated: int | None = None,
    response: Response | None = None,
    rng: Seed = None,
) -> Mock:
    """Simulate the counts of a detector that smears and loses events.

    Parameters
    ----------
    n : int
        The number of events that are counted.
    bins : Bins, optional
        The true bins; by default, 30 from 0 to 3.
    population : optional
        See `population`. By default "skewed".
    measured_bins : Bins, optional
        By default the true bins, halved. Events that are measured outside them are lost.
    sigma, skew, outliers : optional
        The errors, as in `mock_1d`.
    efficiency : callable or array_like of shape (K,), optional
        The probability of detection at each true value.
    n_simulated : int, optional
        Tally the response from this many events, flat in the bins. By default it is exact for a
        population that is flat within each bin.
    response : Response, optional
        Your own detector, in place of the arguments from `measured_bins` on. If it was tallied,
        the true one is drawn from what the tallies allow.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    Mock
        Its `measurements` are the counts.

    Examples
    --------
    >>> mock = mock_unfolding(1000, Bins.linear(0, 3, 10), efficiency=lambda z: 1 - z / 4, rng=0)
    >>> mock.response.matrix.shape, int(mock.measurements.sum())
    ((20, 10), 1000)
    """
    n, generator = as_count(n, "n", 0), np.random.default_rng(rng)
    if response is None:
        bins = one_axis(bins)
        measured_bins = bins.refine(2)[0] if measured_bins is None else one_axis(measured_bins)
        cells, parents = fine_cells(bins)
        selection = None if efficiency is None else Selection(efficiency, "on_truth")
        matrix = _smearing(cells, measured_bins, Noise(sigma, skew, outliers, 1))
        matrix *= on_truth(selection, bins)(cells.centers)
        averaged = matrix @ indicator(parents, bins.K)
        response = Response.from_matrix(averaged * bins.K / cells.K, bins, measured_bins)
        if n_simulated is not None:
            response = _tallied(response, as_count(n_simulated, "n_simulated", bins.K), generator)
    else:
        unused = (measured_bins, efficiency, n_simulated, skew or None, outliers or None)
        if any(part is not None for part in unused) or bins not in (None, response.basis.bins):
            raise ValueError("response fixes the bins, errors and efficiency. Leave those out.")
        bins = cells = response.basis.bins
        matrix, parents = _true_matrix(response, generator), np.arange(bins.K)
    weights = masses("skewed" if population is None else population, bins, cells, "population")
    joint = (matrix * weights).ravel()
    if not joint.any():
        raise ValueError("The detector sees none of the population, so nothing is counted.")
    seen_in, cell = np.divmod(generator.choice(joint.size, n, p=joint / joint.sum()), cells.K)
    truth = truth_of(bins, np.bincount(parents, weights), parents[cell], cells.centers[cell])
    counts = np.bincount(seen_in, minlength=len(matrix))
    return Mock(Likelihoods.from_binned(response, counts), bins, truth, counts, response=response)


def _smearing(cells: Bins, measured_bins: Bins, noise: Noise) -> Array:
    below = noise.cdf(measured_bins.edges[0][:, None] - cells.centers)
    return np.abs(np.diff(below, axis=0))[measured_bins.axis_index[0]]


def _tallied(response: Response, n: int, rng: np.random.Generator) -> Response:
    bins, measured_bins = response.basis.bins, response.measured_bins
    columns = dense(response.matrix).T
    outcomes = np.column_stack([columns, np.maximum(1 - columns.sum(axis=1), 0)])
    counts = rng.multinomial(n // bins.K, outcomes / outcomes.sum(axis=1, keepdims=True))
    true, seen_in = np.divmod(np.arange(counts.size).repeat(counts.ravel()), outcomes.shape[1])
    measured, found = np.append(measured_bins.centers, np.nan)[seen_in], seen_in < measured_bins.K
    return Response.from_events(bins.centers[true], measured, bins, measured_bins, found=found)


def _true_matrix(response: Response, rng: np.random.Generator) -> Array:
    if response.guards or response.fakes is not None or not response.basis.trivial:
        raise ValueError("response must be on plain bins, without guard components or fakes.")
    matrix = dense(response.matrix)
    if response.trials is None:
        return matrix
    missed = [np.maximum(1 - matrix.sum(axis=0), 0)] * response.can_miss
    tallies = np.vstack([matrix, *missed]) * response.trials
    drawn = np.exp(conjugate.log_gamma_draws(tallies + 1 / len(tallies), rng=rng))
    return (drawn / drawn.sum(axis=0))[: len(matrix)]
